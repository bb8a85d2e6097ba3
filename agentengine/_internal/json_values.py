"""Checks that a JSON value means the same to every reader, and gives its canonical text."""

from typing import Any, TypeVar

import msgspec
import rfc8785

T = TypeVar("T")

# Past this, a reader that holds numbers as doubles changes the value.
MAX_EXACT_INTEGER = 2**53


class InexactIntegerError(ValueError):
    def __init__(self) -> None:
        super().__init__("it holds an integer too large for JSON to carry exactly; pass it as a string")


class TooDeepError(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it nests more than {limit} levels deep; flatten it, or raise --max-json-depth")


def parse(text: bytes, kind: type[T], max_depth: int) -> T:
    """Raises `msgspec.DecodeError`, or `TooDeepError` for nesting that the parser itself cannot follow."""
    try:
        return msgspec.json.decode(text, type=kind)
    except RecursionError:
        raise TooDeepError(max_depth) from None


def check(value: Any, max_depth: int, max_integer: int = MAX_EXACT_INTEGER) -> None:
    """Raise `TooDeepError` or `InexactIntegerError` for a parsed JSON value that cannot travel."""
    level, depth = [value], 0
    while level:
        if any(isinstance(each, int) and abs(each) > max_integer for each in level):
            raise InexactIntegerError
        containers = [each for each in level if isinstance(each, dict | list)]
        depth += 1
        if containers and depth > max_depth:
            raise TooDeepError(max_depth)
        level = [
            inner for each in containers for inner in (each.values() if isinstance(each, dict) else each)
        ]


def canonical(value: Any) -> str:
    """Compact, with sorted keys and `164.0` as `164` (RFC 8785), for a value that `check` passed."""
    return rfc8785.dumps(_widest_integers_as_floats(value)).decode()


def _widest_integers_as_floats(value: Any) -> Any:
    # The library stops one short of 2**53, which a double holds exactly and prints the same.
    if isinstance(value, dict):
        return {key: _widest_integers_as_floats(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_widest_integers_as_floats(inner) for inner in value]
    return float(value) if isinstance(value, int) and abs(value) == MAX_EXACT_INTEGER else value
