"""Operators' regular expressions. They run on RE2, so a search takes linear time whatever the pattern."""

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
    """Return the pattern if it is valid, or raise `ValueError`.

    The error's message is the rest of a sentence whose subject is the pattern.
    """
    if "\b" in pattern:
        raise ValueError("holds a backspace, which is what \\b means in double quotes. Use single quotes.")
    if pattern.endswith("\n"):
        raise ValueError("ends with a line break, as text under | or > does. Use |- or single quotes.")
    if re.fullmatch(r"""r(['"]).*\1""", pattern):
        raise ValueError("is written as a Python string. Remove the r, and use single quotes.")
    try:
        compiled = re2.compile(pattern.encode(), _options())
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")[:200]
        raise ValueError(
            f"is not a valid pattern ({reason}). Correct it; RE2 has no lookaround or backreference."
        ) from None
    if compiled.search(b""):
        raise ValueError("matches empty text. Make it need at least one character.")
    return pattern


class Patterns:
    """A list of compiled patterns that are searched for together. Each is known by its index."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._regexes = [re2.compile(pattern.encode(), _options()) for pattern in patterns]
        self._regex_set = re2.Set.SearchSet(_options())
        try:
            # The empty pattern always matches, so its absence from a result shows that the search ran out of
            # memory.
            for pattern in (*patterns, ""):
                self._regex_set.Add(pattern)
            self._regex_set.Compile()
        except re2.error:
            self._regex_set = None

    def found_in(self, text: bytes) -> set[int]:
        """Return the indexes of the patterns that match.

        This takes one pass over the text, unless the patterns are too large to be searched for together.
        """
        found = set(self._regex_set.Match(text) or ()) if self._regex_set else set()
        if len(self._regexes) in found:
            return found - {len(self._regexes)}
        return {number for number, pattern in enumerate(self._regexes) if pattern.search(text)}

    def spans(self, numbers: Iterable[int], text: bytes) -> Iterator[tuple[int, int]]:
        """Return the spans that these patterns match, ordered by start. Different patterns' may overlap."""
        searches = (self._regexes[number].finditer(text) for number in numbers)
        return heapq.merge(*((match.span() for match in search) for search in searches))
