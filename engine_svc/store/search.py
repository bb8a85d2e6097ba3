"""Finds executions by time and by text. No index serves words, so one request looks at a bounded number."""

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

_ROWS_AT_ONCE = 250
# An execution's id is made just before its `created_at` is.
_ID_MARGIN = 60_000_000
_START_OF_AN_ID = re.compile(r"exec_[0-9a-f]+")


class SearchCandidate(Record):
    table = Execution.table
    visible_if = Execution.visible_if
    id: str
    session_id: str
    user_id: str
    created_at: int
    message_preview: str
    message: str


# Gives executions newest first: with these SQL expressions for columns, from this id on, and so many.
Newest = Callable[[Mapping[str, str], str, int], Awaitable[list[SearchCandidate]]]


class Found(NamedTuple):
    ids: list[str]
    # The id that the search goes on from. Empty if it is over.
    rest: str


async def find(
    newest: Newest, query: str, since: int, until: int, start: str, count: int, *, previews_only: bool = False
) -> Found:
    """At most `count` executions, newest first from the id `start`."""
    whole = _folded(query).strip()
    words = set(whole.split())
    lowest, highest = _first_id_at(since - _ID_MARGIN), _first_id_at(until)
    if _START_OF_AN_ID.fullmatch(whole):
        lowest, highest = max(lowest, whole), min(highest, f"{whole}z")
    start = min(start or highest, highest)
    expressions = {"message": f"SUBSTR(message, 1, {MESSAGE_LENGTH if words and not previews_only else 0})"}
    ids: list[str] = []
    rows = characters = 0
    while start and rows < MAX_EXECUTIONS and characters < MAX_CHARACTERS:
        some = await newest(expressions, start, _ROWS_AT_ONCE + 1)
        start = some.pop().id if len(some) > _ROWS_AT_ONCE else ""
        for each in some:
            if each.id < lowest:
                return Found(ids, "")
            if since <= each.created_at < until and _matches(each, whole, words):
                if len(ids) == count:
                    return Found(ids, each.id)
                ids.append(each.id)
            rows, characters = rows + 1, characters + len(each.message)
    return Found(ids, start)


def _first_id_at(time: int) -> str:
    """An id from `new_id` sorts after this if it was made at this time or later."""
    return f"exec_{min(max(time, 0), 16**13 - 1):013x}"


def _matches(execution: SearchCandidate, whole: str, words: set[str]) -> bool:
    names = list(map(_folded, (execution.id, execution.session_id, execution.user_id)))

    def begins_a_name(text: str) -> bool:
        return any(name.startswith(text) for name in names)

    message = _folded(execution.message or execution.message_preview)
    return begins_a_name(whole) or all(word in message or begins_a_name(word) for word in words)


def _folded(text: str) -> str:
    """Without case, and with one spelling for each letter."""
    return unicodedata.normalize("NFKC", text).casefold()
