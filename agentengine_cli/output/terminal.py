"""Writes to the terminal, and escapes text so that users, models and apps cannot control the terminal."""

import json
import re
import sys
from typing import Any

import typer

# Control characters, and the marks that reorder the text around them.
_CONTROLS = (*range(32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS if chr(code) not in "\n\t"}
# Letters and marks that draw nothing: fillers, the blank Braille cell and variation selectors.
_INVISIBLE = {
    *"\u034f\u115f\u1160\u2800\u3164\uffa0",
    *map(chr, (*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0))),
}
_BASE64 = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{40,}")
_SHORT_JSON_LENGTH = 200


def escape_controls(text: str) -> str:
    """Escape the control characters, except for line breaks and tabs."""
    return text.replace("\r\n", "\n").translate(_ESCAPES)


def one_line(text: str) -> str:
    """Escape the control characters and the line breaks."""
    return escape_controls(text).replace("\n", "\\n")


def escape_invisible(text: str) -> str:
    """Escape line breaks, and every character that is invisible or only looks like a space.

    This is for text that a person must read exactly, such as the arguments that they approve.
    """
    return "".join(
        each if each.isprintable() and each not in _INVISIBLE else ascii(each)[1:-1] for each in text
    )


def compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def json_without_base64(value: object) -> str:
    """Return `compact_json` of the value, with the data of each data URL left out."""
    return _BASE64.sub("...", compact_json(value))


def short_json(value: object) -> str:
    text = json_without_base64(value)
    return text[:_SHORT_JSON_LENGTH] + "..." * (len(text) > _SHORT_JSON_LENGTH)


def print_out(text: str, end: str = "\n") -> None:
    """Print a command's result, escaped, on standard output."""
    sys.stdout.write(escape_controls(text) + end)
    sys.stdout.flush()


def print_err(text: str) -> None:
    """Print anything that is not the result, escaped, on standard error."""
    sys.stderr.write(escape_controls(text) + "\n")
    sys.stderr.flush()


def print_json(value: dict[str, Any]) -> None:
    print_out(json.dumps(value, indent=2))


def confirm(question: str, yes: bool) -> None:
    """Ask the question, and exit unless the answer is yes. Nothing is asked with `yes`, or in a pipe."""
    if not yes and sys.stdin.isatty():
        typer.confirm(one_line(question), abort=True, err=True)
