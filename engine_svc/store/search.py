"""Searches executions by time and by text. There is no text index, so a request scans a bounded number."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from engine_svc.store.mapping import TEXT_START_LENGTH, Record
from engine_svc.store.records import Execution

MAX_EXECUTIONS = 10_000
MAX_CHARACTERS = 8_000_000
# Only this much of a message is searched.
MESSAGE_LENGTH = TEXT_START_LENGTH

_ROWS_PER_QUERY = 250
# An execution's id holds a time just before its `created_at`. This margin, in microseconds, covers the gap.
_ID_MARGIN = 60_000_000
_ID_PREFIX = re.compile(r"exec_[0-9a-f]+")


class SearchCandidate(Record):
    """The columns of an execution that a search looks at."""

    table = Execution.table
    visible_if = Execution.visible_if
    id: str
    session_id: str
    user_id: str
    created_at: int
    message_preview: str
    message: str


# Reads executions, newest first. Its arguments are SQL expressions for columns, the first id, and a row
# limit.
PageReader = Callable[[Mapping[str, str], str, int], Awaitable[list[SearchCandidate]]]


class SearchPage(NamedTuple):
    """The ids of the executions that a search found, and where to continue it."""

    ids: list[str]
    # The id at which the next page begins. It is empty if the search is complete.
    next_start: str


async def find(
    read_page: PageReader,
    query: str,
    since: int,
    until: int,
    start: str,
    count: int,
    *,
    previews_only: bool = False,
) -> SearchPage:
    """Find up to `count` executions that match `query`, newest first from the id `start`.

    Only those created from `since` and before `until` match. A page ends early once `MAX_EXECUTIONS` rows or
    `MAX_CHARACTERS` have been scanned.
    """
    phrase = _folded(query).strip()
    words = set(phrase.split())
    lowest, highest = _first_id_at(since - _ID_MARGIN), _first_id_at(until)
    if _ID_PREFIX.fullmatch(phrase):
        lowest, highest = max(lowest, phrase), min(highest, f"{phrase}z")
    start = min(start or highest, highest)
    expressions = {"message": f"SUBSTR(message, 1, {MESSAGE_LENGTH if words and not previews_only else 0})"}
    ids: list[str] = []
    rows = characters = 0
    while start and rows < MAX_EXECUTIONS and characters < MAX_CHARACTERS:
        page = await read_page(expressions, start, _ROWS_PER_QUERY + 1)
        start = page.pop().id if len(page) > _ROWS_PER_QUERY else ""
        for each in page:
            if each.id < lowest:
                return SearchPage(ids, "")
            if since <= each.created_at < until and _matches(each, phrase, words):
                if len(ids) == count:
                    return SearchPage(ids, each.id)
                ids.append(each.id)
            rows, characters = rows + 1, characters + len(each.message)
    return SearchPage(ids, start)


def _first_id_at(time: int) -> str:
    """Return a lower bound on the ids that `new_id` gives to executions at this time or later."""
    return f"exec_{min(max(time, 0), 16**13 - 1):013x}"


def _matches(execution: SearchCandidate, phrase: str, words: set[str]) -> bool:
    """Return whether the phrase begins one of the ids, or each word begins one or is in the message."""
    names = list(map(_folded, (execution.id, execution.session_id, execution.user_id)))

    def begins_a_name(text: str) -> bool:
        return any(name.startswith(text) for name in names)

    message = _folded(execution.message or execution.message_preview)
    return begins_a_name(phrase) or all(word in message or begins_a_name(word) for word in words)


def _folded(text: str) -> str:
    """Return the text without case, and with one spelling for each letter."""
    return unicodedata.normalize("NFKC", text).casefold()
