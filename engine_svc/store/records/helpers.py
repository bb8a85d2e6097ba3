"""Times, ids, digests and redaction, in the forms that records store."""

import hashlib
import secrets
import time
from collections.abc import Collection, Mapping


def now() -> int:
    """Return the time in microseconds since 1970."""
    return time.time_ns() // 1000


def new_id(prefix: str) -> str:
    """Return a new id that cannot be guessed. Ids with the same prefix sort by age."""
    return f"{prefix}_{now():013x}{secrets.token_hex(8)}"


def digest(*parts: bytes) -> str:
    """Return a hash of the parts, as 32 hexadecimal digits."""
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def redacted(arguments: Mapping[str, object], fields: Collection[str]) -> dict[str, object]:
    """Return a call's arguments with the values of `fields`, its tool's `redact_fields`, hidden."""
    return {name: "[REDACTED]" if name in fields else value for name, value in arguments.items()}
