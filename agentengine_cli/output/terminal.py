"""Text to and from the terminal. Whatever users, models and apps wrote stays text there."""

import getpass
import json
import re
import sys

from agentengine._internal.errors import SetupError

# Control characters, and the marks that reorder the text around them.
_CONTROLS = (*range(32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS if chr(code) not in "\n\t"}
# Letters and marks that draw nothing: fillers, the blank Braille cell and variation selectors.
_BLANKS = {
    *"\u034f\u115f\u1160\u2800\u3164\uffa0",
    *map(chr, (*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0))),
}
_BASE64 = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{40,}")
_BRIEF_CHARACTERS = 200


def plain(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_ESCAPES)


def one_line(text: str) -> str:
    return plain(text).replace("\n", "\\n")


def exact(text: str) -> str:
    """One line, with every character that draws nothing or passes for a space spelled out."""
    return "".join(each if each.isprintable() and each not in _BLANKS else ascii(each)[1:-1] for each in text)


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def parse_json(typed: str, what: str, advice: str) -> object:
    try:
        return json.loads(typed)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{what} is not JSON: {error}. {advice}") from None


def without_base64(value: object) -> str:
    """As `compact`, with the data of each data URL left out."""
    return _BASE64.sub("...", compact(value))


def brief(value: object) -> str:
    text = without_base64(value)
    return text[:_BRIEF_CHARACTERS] + "..." * (len(text) > _BRIEF_CHARACTERS)


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return ""


def say(text: str, end: str = "\n") -> None:
    """A command's result, on standard output."""
    sys.stdout.write(plain(text) + end)
    sys.stdout.flush()


def note(text: str) -> None:
    """Anything but the result, on standard error."""
    sys.stderr.write(plain(text) + "\n")
    sys.stderr.flush()
