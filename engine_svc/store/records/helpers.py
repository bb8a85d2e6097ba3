"""Times, ids, digests and redaction, in the forms that records store."""

import hashlib
import secrets
import time
from collections.abc import Collection, Mapping


def now() -> int:
    return time.time_ns() // 1000


def new_id(prefix: str) -> str:
    """Unguessable, and sorted by age."""
    return f"{prefix}_{now():013x}{secrets.token_hex(8)}"


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def redacted(arguments: Mapping[str, object], fields: Collection[str]) -> dict[str, object]:
    """A call's arguments without the values of its tool's `redact_fields`."""
    return {name: "[REDACTED]" if name in fields else value for name, value in arguments.items()}
