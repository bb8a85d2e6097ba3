"""Reads the text files that users write. No message quotes a value, since any of them may be a secret."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import Variable, parse_variables

from agentengine._internal.errors import SetupError

MAX_FILE_BYTES = 256 * 1024

_VARIABLE_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
CURLY_QUOTES = tuple("\u2018\u2019\u201c\u201d")


def read_text(path: Path) -> str:
    """The file's UTF-8 text, with `\\n` for every line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Check its path and permissions.") from None
    if len(data) > MAX_FILE_BYTES:
        raise SetupError(
            f"{path} is {path.stat().st_size:,} bytes, and the limit is {MAX_FILE_BYTES:,}. Make it smaller."
        )
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "surrogateescape").read()
    if foreign := re.search("[\0\udc80-\udcff]", text):
        line = text.count("\n", 0, foreign.start()) + 1
        raise SetupError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.")
    return text


def read_dotenv(path: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables of a .env file, if there is one. `${NAME}` is expanded outside single quotes."""
    if not path.exists() or path.is_dir():  # Some people call their virtual environment .env.
        return {}
    values: dict[str, str] = {}
    known, room = dict(environ), MAX_FILE_BYTES
    for name, value, (source, line), broken in parse_stream(io.StringIO(read_text(path))):
        if name is None and not broken:
            continue
        # A statement's text begins with the blank lines before it.
        line += source.removesuffix(source.lstrip()).count("\n")
        where = f"{path}, line {line}"
        if name is None or value is None or not _VARIABLE_NAME.fullmatch(name):
            raise SetupError(f"{where}: this is not NAME=value. Correct it, and close any open quote.")
        written = source.partition("=")[2].lstrip()
        if written.startswith(CURLY_QUOTES):
            raise SetupError(f"{where}: the value of {name} is in curly quotes. Use straight ones.")
        if not written.startswith("'"):
            value = _expand(value, known, room, f"{where}: the value of {name}")
        room -= len(value)
        if values.get(name) not in (None, "", value):
            raise SetupError(f"{where}: {name} is set a second time, to another value. Keep one of them.")
        values[name] = value
        known[name] = environ.get(name) or value
    return values


def _expand(value: str, known: Mapping[str, str], room: int, what: str) -> str:
    text = ""
    for part in parse_variables(value):
        if isinstance(part, Variable) and part.name not in known and part.default is None:
            raise SetupError(
                f"{what} uses ${{...}} with a variable that is not set. "
                "Set that variable above it, or put the value in single quotes."
            )
        text += part.resolve(known)
        if len(text) > room:
            raise SetupError(f"{what} expands the file past {MAX_FILE_BYTES:,} characters. Make it smaller.")
    return text
