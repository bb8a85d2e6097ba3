"""Checks that a JSON value means the same to every reader, and gives its canonical text."""

import re
from typing import Any, TypeVar

import msgspec
import rfc8785

T = TypeVar("T")
Text = bytes | bytearray | memoryview

# Past this, a reader that holds numbers as doubles changes the value.
MAX_EXACT_INTEGER = 2**53

_PIECE_BYTES = 64 * 1024
_CONTAINERS = (dict, list)
_PLAIN = {str, int, float, bool, type(None), list, tuple, dict}
_EMPTY = re.compile(r"(\{\s*\})?")


class InexactIntegerError(ValueError):
    def __init__(self) -> None:
        super().__init__("it holds an integer too large for JSON to carry exactly; pass it as a string")


class TooDeepError(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it nests more than {limit} levels deep; flatten it, or raise --max-json-depth")


def parse(text: Text, kind: type[T], max_depth: int) -> T:
    """Raises `msgspec.DecodeError`, or `TooDeepError` for nesting that the parser itself cannot follow."""
    try:
        return msgspec.json.decode(text, type=kind)
    except RecursionError:
        raise TooDeepError(max_depth) from None


def count_bytes(text: Text, wanted: bytes, enough: int) -> int:
    """How many bytes of the text are among `wanted`. It copies little at a time, and stops past `enough`."""
    count, whole = 0, memoryview(text)
    for start in range(0, len(whole), _PIECE_BYTES):
        piece = bytes(whole[start : start + _PIECE_BYTES])
        if (count := count + len(piece) - len(piece.translate(None, wanted))) > enough:
            break
    return count


def punctuation(text: Text, enough: int) -> int:
    """How many bytes of JSON text are punctuation, in strings too. It has at most one value more."""
    return count_bytes(text, b'[]{},:"', enough)


def least_size(text: Text, limit: int) -> int:
    """How large JSON text is at least without its spaces and escapes, found without parsing it.

    It measures only as closely as it must to compare with `limit`. Raises `msgspec.DecodeError`.
    """
    if len(text) <= limit:
        return 0
    if (size := punctuation(text, limit)) > limit:
        return size
    compact = msgspec.json.format(text, indent=-1)
    # An escape of up to six bytes stands for at least one.
    return max(size, len(compact) - 5 * compact.count(b"\\"))


def least_size_of(value: Any, max_depth: int, enough: int, *, only_plain: bool = False) -> int:
    """How long a value is at least, as JSON or as Python prints it. It stops counting past `enough`.

    With `only_plain` it is 0 for a value in which it meets anything that may have no JSON form.
    """
    size, level, seen = 0, [value], set()
    for _ in range(max_depth):
        if only_plain and not _PLAIN.issuperset(map(type, level)):
            return 0
        inner: list[Any] = []
        for each in level:
            if (kind := type(each)) is str:
                size += len(each) + 2
            elif kind in (list, tuple, dict) and id(each) not in seen:
                seen.add(id(each))
                size += 1 + len(each) * (2 if kind is dict else 1)
                if size <= enough:
                    inner += (*each, *each.values()) if kind is dict else each
            if size > enough:
                return size
        if not (level := inner):
            break
    return size


def check(value: Any, max_depth: int, *, exact_as_doubles: bool = True) -> None:
    """Raise `TooDeepError` or `InexactIntegerError` for a parsed JSON value that cannot travel.

    A value that travels only as JSON text keeps every integer, and needs no `exact_as_doubles`.
    """
    level, depth = [value], 0
    while level:
        # Most levels lack one kind or the other, and this finds that out without a loop in Python.
        kinds = set(map(type, level))
        if exact_as_doubles and any(issubclass(kind, int) for kind in kinds):
            integers = [each for each in level if isinstance(each, int)]
            if max(map(abs, integers)) > MAX_EXACT_INTEGER:
                raise InexactIntegerError
        if not any(issubclass(kind, _CONTAINERS) for kind in kinds):
            return
        if (depth := depth + 1) > max_depth:
            raise TooDeepError(max_depth)
        containers = [each for each in filter(None, level) if isinstance(each, _CONTAINERS)]
        level = [
            inner for each in containers for inner in (each.values() if isinstance(each, dict) else each)
        ]


def canonical(value: Any) -> str:
    """Compact, with sorted keys and `164.0` as `164` (RFC 8785), but an integer keeps all of its digits.

    Raises `ValueError` for NaN, an infinity or a lone surrogate.
    """
    return msgspec.json.encode(_in_canonical_form(value)).decode()


def _in_canonical_form(value: Any) -> Any:
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: key.encode("utf-16-be"))
        return {key: _in_canonical_form(value[key]) for key in keys}
    if isinstance(value, list):
        return [_in_canonical_form(inner) for inner in value]
    return msgspec.Raw(rfc8785.dumps(value)) if isinstance(value, float) else value


def normalized(text: str) -> str:
    """Text that is equal for two spellings of one JSON value. What is not JSON stays as it is."""
    try:
        return canonical(msgspec.json.decode(text))
    except (ValueError, RecursionError):
        return text


def is_empty(arguments: str) -> bool:
    """Whether a call's arguments are blank or `{}`."""
    return _EMPTY.fullmatch(arguments.strip()) is not None
