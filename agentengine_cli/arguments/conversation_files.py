"""Reads the file that `agentengine sessions import` is given."""

import json
import re
from pathlib import Path

from agentengine._internal.config.settings import MIB
from agentengine._internal.config.user_files import read_text
from agentengine._internal.errors import SetupError

# The engine's own limit is not known here. This one only stops a wrong file from filling the memory.
_MAX_FILE_BYTES = 128 * MIB
_WHITESPACE = re.compile(r"[ \t\n]*")
_FORMAT_ADVICE = (
    'Give a JSON list of items such as {"role": "user", "content": "Hi"}, or one item on each line.'
)


def read_items(path: Path) -> list[object]:
    """Return a file's items. It holds a JSON list, an object with that list as `items`, or JSON Lines."""
    match values := _read_json_values(path):
        case [list(items)] | [{"items": list(items)}]:
            return items
        case [first, *_] if isinstance(first, dict) and first.keys() & {"role", "type"}:
            return values
    raise SetupError(f"{path} does not hold the items of one conversation. {_FORMAT_ADVICE}")


def _read_json_values(path: Path) -> list[object]:
    """Return the JSON values that follow one another in the file."""
    text, decoder = read_text(path, _MAX_FILE_BYTES), json.JSONDecoder()
    values, end = [], 0
    try:
        while (gap := _WHITESPACE.match(text, end)) and gap.end() < len(text):
            value, end = decoder.raw_decode(text, gap.end())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not JSON: {error}. {_FORMAT_ADVICE}") from None
    return values
