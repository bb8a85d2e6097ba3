"""Checks the size, depth and integers of JSON values, and writes their canonical text."""

import re
from typing import Any, TypeVar

import msgspec
import rfc8785

T = TypeVar("T")
Text = bytes | bytearray | memoryview

# A reader that stores numbers as doubles would change an integer larger than this.
MAX_EXACT_INTEGER = 2**53

_CHUNK_BYTES = 64 * 1024
_CONTAINERS = (dict, list)
_PLAIN_TYPES = {str, int, float, bool, type(None), list, tuple, dict}
_EMPTY = re.compile(r"(\{\s*\})?")


class InexactIntegerError(ValueError):
    def __init__(self) -> None:
        super().__init__("it holds an integer too large for JSON to carry exactly; pass it as a string")


class TooDeepError(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it nests more than {limit} levels deep; flatten it, or raise --max-json-depth")


def parse(text: Text, kind: type[T], max_depth: int) -> T:
    """Parse JSON text as `kind`.

    Raises `msgspec.DecodeError`, or `TooDeepError` if the nesting is too deep for the parser itself.
    """
    try:
        return msgspec.json.decode(text, type=kind)
    except RecursionError:
        raise TooDeepError(max_depth) from None


def count_bytes(text: Text, wanted: bytes, stop_after: int) -> int:
    """Count the bytes of the text that are in `wanted`, and stop once the count exceeds `stop_after`.

    It works in chunks, so that it never copies a large text whole.
    """
    count, whole = 0, memoryview(text)
    for start in range(0, len(whole), _CHUNK_BYTES):
        chunk = bytes(whole[start : start + _CHUNK_BYTES])
        if (count := count + len(chunk) - len(chunk.translate(None, wanted))) > stop_after:
            break
    return count


def punctuation(text: Text, stop_after: int) -> int:
    """Count the punctuation bytes of JSON text, including those in strings.

    This bounds the cost of parsing, because the text has at most one more value than that.
    """
    return count_bytes(text, b'[]{},:"', stop_after)


def least_size(text: Text, limit: int) -> int:
    """Return a lower bound on the size of JSON text without its spaces and escapes. It does not parse it.

    The bound is only as close as a comparison with `limit` needs. Raises `msgspec.DecodeError`.
    """
    if len(text) <= limit:
        return 0
    if (size := punctuation(text, limit)) > limit:
        return size
    compact = msgspec.json.format(text, indent=-1)
    # An escape of up to six bytes stands for at least one.
    return max(size, len(compact) - 5 * compact.count(b"\\"))


def least_size_of(value: Any, max_depth: int, stop_after: int, *, only_plain: bool = False) -> int:
    """Return a lower bound on a value's length, as JSON or as Python prints it.

    It stops once the count exceeds `stop_after`. With `only_plain`, it returns 0 if it meets anything that
    may have no JSON form.
    """
    size, level, seen = 0, [value], set()
    for _ in range(max_depth):
        if only_plain and not _PLAIN_TYPES.issuperset(map(type, level)):
            return 0
        inner: list[Any] = []
        for each in level:
            if (kind := type(each)) is str:
                size += len(each) + 2
            elif kind in (list, tuple, dict) and id(each) not in seen:
                seen.add(id(each))
                size += 1 + len(each) * (2 if kind is dict else 1)
                if size <= stop_after:
                    inner += (*each, *each.values()) if kind is dict else each
            if size > stop_after:
                return size
        if not (level := inner):
            break
    return size


def check(value: Any, max_depth: int, *, exact_as_doubles: bool = True) -> None:
    """Raise `TooDeepError` or `InexactIntegerError` if a parsed JSON value cannot be sent safely.

    A value that is sent only as JSON text keeps every integer exact, so it needs no `exact_as_doubles`.
    """
    level, depth = [value], 0
    while level:
        # Most levels have no integers or no containers. The set of types shows that without a loop in Python.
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
    """Return a value's canonical JSON (RFC 8785): compact, with sorted keys, and `164.0` as `164`.

    Unlike in the RFC, an integer keeps all of its digits. Raises `ValueError` for NaN, an infinity or a lone
    surrogate.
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
    """Return the canonical form of JSON text, so that equal values compare equal. Other text is unchanged."""
    try:
        return canonical(msgspec.json.decode(text))
    except (ValueError, RecursionError):
        return text


def is_empty(arguments: str) -> bool:
    """Return whether a call's arguments are blank or `{}`."""
    return _EMPTY.fullmatch(arguments.strip()) is not None
