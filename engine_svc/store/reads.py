"""Reads of journals and conversations that fetch less than whole rows, since those can be large."""

from typing import NamedTuple

import msgspec

from engine_svc.store import large_values
from engine_svc.store.database import Database
from engine_svc.store.large_values import size_columns, whole_size
from engine_svc.store.records import Activity, Detail, Turn, select, select_with

# A stream shows no model's input and no tool's output, which are most of a journal.
_AS_STREAMED = {
    "input": "CASE WHEN kind = 'model' THEN :nothing ELSE input END",
    "output": "CASE WHEN kind = 'model' THEN output ELSE :nothing END",
    "result": "CASE WHEN kind = 'model' THEN result END",
}


async def activities(db: Database, execution_id: str, *, to_stream: bool = False) -> list[Activity]:
    in_order = "WHERE execution_id = :id ORDER BY position"
    if to_stream:
        return await select_with(db, Activity, _AS_STREAMED, in_order, id=execution_id, nothing=b"")
    return await select(db, Activity, in_order, id=execution_id)


async def turns(db: Database, session_id: str, numbers: range, *, last_context: bool = False) -> list[Turn]:
    """These turns of a session. At most the last has its run context and summary, the only ones in use."""
    return await select_with(
        db,
        Turn,
        {name: f"CASE WHEN number = :with_context THEN {name} END" for name in ("context", "summary")},
        "WHERE session_id = :id AND number >= :start AND number < :stop ORDER BY number",
        id=session_id,
        start=numbers.start,
        stop=numbers.stop,
        with_context=numbers.stop - 1 if last_context else -1,
    )


async def turn_starts(db: Database, session_id: str) -> list[tuple[str, int]]:
    """The execution's id and the time of its start, for each turn in order."""
    sql = "SELECT execution_id, started_at FROM turns WHERE session_id = :id ORDER BY number"
    return [(row[0], row[1]) for row in await db.read(sql, id=session_id)]


class Conversation(NamedTuple):
    """What a branch needs to know of the turns that it copies."""

    size: int
    # The keys of the session's blobs that those turns refer to.
    digests: set[str]


async def conversation(db: Database, session_id: str, turns: int) -> Conversation:
    rows = await db.read(
        "SELECT items, context, summary FROM turns WHERE session_id = :id AND number < :turns",
        id=session_id,
        turns=turns,
    )
    return Conversation(
        size=sum(whole_size(len(items), items) for items, *_ in rows),
        digests={key for row in rows for stored in row for key in large_values.digests(stored)},
    )


async def stored_size(db: Database, execution_id: str) -> int:
    """About how many bytes it takes to hold an execution's request, journal and conversation, all whole."""
    of_the_last_turn = "turns.session_id = sessions.id AND number = sessions.turns - 1"
    rows = await db.read(
        f"SELECT detail, {', '.join(map(size_columns, ('input', 'output', 'result')))} "
        "FROM activities WHERE execution_id = :id UNION ALL "
        "SELECT NULL, sessions.size + LENGTH(message) + LENGTH(executions.context), NULL, "
        f"{size_columns('turns.context')}, {size_columns('content')} "
        "FROM executions JOIN sessions ON sessions.id = executions.session_id "
        f"LEFT JOIN turns ON {of_the_last_turn} WHERE executions.id = :id",
        id=execution_id,
    )
    size, keys = 0, set[str]()
    for encoded, *sizes in rows:
        size += sum(map(whole_size, sizes[::2], sizes[1::2]))
        if encoded:
            detail = msgspec.json.decode(encoded, type=Detail)
            size += len(encoded)
            keys |= {detail.spec, detail.context, detail.own_context}
    owner = large_values.of_execution(execution_id)
    blobs = await large_values.read_blobs(db, owner, size_columns("body"), keys - {""})
    return size + sum(whole_size(*row) for row in blobs)
