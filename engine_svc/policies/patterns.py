"""Operators' regular expressions, on RE2: a search takes time linear in the text, whatever the pattern."""

import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import re2


def _options() -> Any:
    options = re2.Options()
    options.case_sensitive = options.log_errors = False
    options.never_capture = True
    return options


def check(pattern: str) -> str:
    """Raises `ValueError` with the rest of a sentence about the pattern."""
    if "\b" in pattern:
        raise ValueError("holds a backspace, which is what \\b means in double quotes. Use single quotes.")
    if pattern.endswith("\n"):
        raise ValueError("ends with a line break, as text under | or > does. Use |- or single quotes.")
    if re.fullmatch(r"""r(['"]).*\1""", pattern):
        raise ValueError("is written as a Python string. Remove the r, and use single quotes.")
    try:
        compiled = re2.compile(pattern.encode(), _options())
    except re2.error as error:
        fault = error.args[0].decode(errors="replace")[:200]
        raise ValueError(
            f"is not a valid pattern ({fault}). Correct it; RE2 has no lookaround or backreference."
        ) from None
    if compiled.search(b""):
        raise ValueError("matches empty text. Make it need at least one character.")
    return pattern


class Patterns:
    """Patterns by number."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._each = [re2.compile(pattern.encode(), _options()) for pattern in patterns]
        self._together = re2.Set.SearchSet(_options())
        try:
            # The empty one is always found, so its absence shows that the search ran out of memory.
            for pattern in (*patterns, ""):
                self._together.Add(pattern)
            self._together.Compile()
        except re2.error:
            self._together = None

    def found_in(self, text: bytes) -> set[int]:
        """One pass over the text, unless the patterns are too large to be searched for together."""
        found = set(self._together.Match(text) or ()) if self._together else set()
        if len(self._each) in found:
            return found - {len(self._each)}
        return {number for number, pattern in enumerate(self._each) if pattern.search(text)}

    def spans(self, numbers: Iterable[int], text: bytes) -> Iterator[tuple[int, int]]:
        """Where these patterns match, by start. Those of different patterns may overlap."""
        searches = (self._each[number].finditer(text) for number in numbers)
        return heapq.merge(*((match.span() for match in search) for search in searches))
