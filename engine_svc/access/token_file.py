"""Reads and extends the file of clients' tokens.

The file holds only the hashes of the tokens, and no error message quotes a hash.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import secrets
import shutil
import textwrap
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from agentengine._internal.config.manifest import Label
from agentengine._internal.config.user_files import MAX_FILE_BYTES, read_text
from agentengine._internal.config.yaml_files import YamlFile, first_problem
from agentengine._internal.errors import SetupError
from engine_svc.access import expiry
from engine_svc.access.callers import LOCAL, PERMISSIONS, Caller, Permission

_HEADING = "# The engine's clients. It holds only the hashes of their tokens. Remove an entry to revoke it.\n"
# A token without one of these keys has no such limit, so an empty value is treated as a mistake.
_FIX_FOR_EMPTY_KEY = {
    "apps": "List the token's apps, or remove the key to allow all.",
    "expires_at": "Give a date, as in 2027-04-01, or remove the key for a token that never expires.",
}


def _check_name(name: str) -> str:
    if name == LOCAL.name:
        raise ValueError(f"is {name}, which stands for a client with no token. Choose another.")
    if len(name) > 128:
        raise ValueError(f"has {len(name):,} characters, and the limit is 128. Shorten it.")
    return name


def _check_hash(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError("should be the token's SHA-256, as 64 hex digits. Use `agentengine tokens create`.")
    return text.lower()


class _Entry(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    name: Annotated[Label, AfterValidator(_check_name)]
    sha256: Annotated[str, AfterValidator(_check_hash)]
    permissions: list[Permission] = Field(min_length=1)
    apps: list[Label] = []
    expires_at: Annotated[datetime | None, BeforeValidator(expiry.parse)] = None

    def caller(self) -> Caller:
        permissions = PERMISSIONS if "admin" in self.permissions else self.permissions
        apps = frozenset(self.apps) or None
        return Caller(self.name, frozenset(permissions), apps, self.sha256, self.expires_at)


class _Document(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    tokens: list[_Entry] = []


def sha256(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def read(path: Path) -> list[Caller]:
    """Return the caller of each token in the file.

    Any mistake in the file raises `SetupError`, even an unknown key, because a misspelt `apps` would open
    every app to a token.
    """
    file = YamlFile(path)
    document = file.validate_known(_Document)
    seen: set[tuple[str, str]] = set()
    for index, entry in enumerate(document.tokens):
        for key, fix in _FIX_FOR_EMPTY_KEY.items():
            if key in file.contents["tokens"][index] and not getattr(entry, key):
                raise SetupError(f"{file.where(['tokens', index, key])} is empty. {fix}")
        for key, value in (("name", entry.name), ("sha256", entry.sha256)):
            if (key, value) in seen:
                where = file.where(["tokens", index, key])
                raise SetupError(f"{where} is the same as an earlier token's. Keep one of them.")
            seen.add((key, value))
    return [entry.caller() for entry in document.tokens]


def add(
    path: Path, name: str, permissions: list[str], apps: list[str], expires_at: datetime | None = None
) -> str:
    """Create a token, add its hash to the file, and return the token."""
    token = f"ae_{secrets.token_urlsafe(32)}"
    entry: dict[str, Any] = {"name": name, "sha256": sha256(token), "permissions": permissions}
    entry |= {"apps": apps} if apps else {}
    entry |= {"expires_at": expiry.format_time(expires_at)} if expires_at else {}
    try:
        _Entry.model_validate(entry)
    except ValidationError as error:
        keys, problem = first_problem(error)
        argument = {"name": "The name", "permissions": "--permission", "apps": "--app"}[str(keys[0])]
        raise SetupError(f"{argument} {problem}") from None
    try:
        with contextlib.ExitStack() as stack:
            folder = os.open(path.resolve().parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
            if path.exists() and any(each.name == name for each in read(path)):
                raise SetupError(
                    f"{path} already has a token named {name!r}. Choose another name, or remove that entry."
                )
            _write_atomically(path, _with_entry(path, entry))
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Check its path and permissions.") from None
    return token


def _with_entry(path: Path, entry: dict[str, Any]) -> str:
    """Return the file's text with the entry added.

    The entry is appended as text, which preserves comments. If the file's layout does not allow that, the
    whole file is generated again.
    """
    text = read_text(path) if path.exists() else _HEADING
    before = yaml.safe_load(text) or {}
    expected = before | {"tokens": [*(before.get("tokens") or []), entry]}
    start = re.sub(r"(?m)^tokens: *\[\]", "tokens:", text).rstrip("\n") + "\n"
    indent = re.search(r"(?m)^( *)- ", text)
    appended = (
        start
        + ("" if "tokens" in before else "tokens:\n")
        + textwrap.indent(_dump_yaml([entry]), indent[1] if indent else "  ")
    )
    with contextlib.suppress(yaml.YAMLError):
        if yaml.safe_load(appended) == expected:
            return appended
    # Take the entries from the model, which has their values as they were written. YAML's own types would
    # turn an app called 007 into 7.
    entries = [each.model_dump(exclude_unset=True) for each in YamlFile(path).validate(_Document).tokens]
    return _dump_yaml(before | {"tokens": [*entries, entry]})


def _dump_yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _write_atomically(path: Path, text: str) -> None:
    """Replace the file in one step, because an engine may be reading it."""
    if len(content := text.encode()) > MAX_FILE_BYTES:
        raise SetupError(f"{path} would pass the limit of {MAX_FILE_BYTES:,} bytes. Remove unused tokens.")
    target = path.resolve()
    temporary = target.with_name(f".{target.name}.new")
    temporary.write_bytes(content)
    if target.exists():
        shutil.copymode(target, temporary)
    temporary.replace(target)
