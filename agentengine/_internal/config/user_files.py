"""Reads the text files that users write, such as .env. No error quotes a value, since it may be a secret."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import Variable, parse_variables

from agentengine._internal.errors import SetupError

MAX_FILE_BYTES = 256 * 1024

_VARIABLE_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_BARE_VARIABLE = re.compile(r"\$([A-Za-z]\w*)")
# Matches what only a shell expands: a command, an operator other than `:-`, or a variable inside another.
_SHELL_ONLY = re.compile(r"^\$\(|\$\{\w+:[^-]|\$\{[^}]*?\$\{")
# Matches what backslash escapes make of a Windows path, such as "C:\new" or "..\bin".
_MANGLED_PATH = re.compile(r"[\a\b\f\v]|^[A-Za-z]:(\\.*)?[\t\n\r]")
# A long run of spaces is rejected, because python-dotenv takes quadratic time to parse it.
_MANY_SPACES = re.compile(r"(?<![^\S\n])[^\S\n]{1001}")
CURLY_QUOTES = tuple("\u2018\u2019\u201c\u201d")


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Return the file's UTF-8 text, with `\\n` for every line ending, or raise `SetupError`."""
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            data = file.read(limit + 1) if size <= limit else b""
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Check its path and permissions.") from None
    if (size := max(size, len(data))) > limit:  # A pipe has no size of its own.
        raise SetupError(f"{path} is {size:,} bytes, and the limit is {limit:,}. Make it smaller.")
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "surrogateescape").read()
    if invalid := re.search("[\0\udc80-\udcff]", text):
        line = text.count("\n", 0, invalid.start()) + 1
        raise SetupError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.")
    return text


def read_dotenv(path: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables of a .env file, if it exists. `${NAME}` is expanded except in single quotes."""
    if not path.exists() or path.is_dir():  # Some people call their virtual environment .env.
        return {}
    text = read_text(path)
    if spaces := _MANY_SPACES.search(text):
        line = text.count("\n", 0, spaces.start()) + 1
        raise SetupError(f"{path}, line {line}: this has more than 1,000 spaces in a row. Remove them.")
    values: dict[str, str] = {}
    known, length_left = dict(environ), MAX_FILE_BYTES
    for name, value, (source, line), is_malformed in parse_stream(io.StringIO(text)):
        if name is None and not is_malformed:
            continue
        # A statement's text begins with the blank lines before it.
        line += source.removesuffix(source.lstrip()).count("\n")
        where = f"{path}, line {line}"
        if name is None or value is None or not _VARIABLE_NAME.fullmatch(name):
            raise SetupError(f"{where}: this is not NAME=value. Correct it, and close any open quote.")
        raw_value = source.partition("=")[2].lstrip()
        if raw_value.startswith(CURLY_QUOTES):
            raise SetupError(f"{where}: the value of {name} is in curly quotes. Use straight ones.")
        if raw_value.startswith('"') and _MANGLED_PATH.search(value):
            raise SetupError(
                f"{where}: the value of {name} has a backslash that double quotes make an escape. "
                "Use single quotes."
            )
        if not raw_value.startswith("'"):
            value = _expand(value, known, length_left, f"{where}: the value of {name}")
        length_left -= len(value)
        if values.get(name) not in (None, "", value):
            raise SetupError(f"{where}: {name} is set a second time, to another value. Keep one of them.")
        values[name] = value
        known[name] = environ.get(name) or value
    return values


def _expand(value: str, known: Mapping[str, str], max_length: int, what: str) -> str:
    """Expand the variables in a value, up to `max_length` characters. `what` begins any error message."""
    if _SHELL_ONLY.search(value) or any(name in known for name in _BARE_VARIABLE.findall(value)):
        raise SetupError(
            f"{what} has a $ that only a shell would expand. "
            "Write ${NAME} or ${NAME:-default}, or put the value in single quotes to keep it as it is."
        )
    text = ""
    for part in parse_variables(value):
        if not isinstance(part, Variable):
            text += part.resolve(known)
        elif part.name in known or part.default is not None:
            text += known.get(part.name) or part.default or ""
        else:
            raise SetupError(
                f"{what} uses ${{...}} with a variable that is not set. "
                "Set that variable above it, or put the value in single quotes."
            )
        if len(text) > max_length:
            raise SetupError(f"{what} expands the file past {MAX_FILE_BYTES:,} characters. Make it smaller.")
    return text
