"""Reads of journals and conversations that fetch less than whole rows, since those can be large."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from agentengine._internal.executions import ACTIVE, DURABLE_WAITS, OPEN, TOOL_CALLS, UNLISTED, WAITS
from engine_svc.store import large_values
from engine_svc.store.database import Database
from engine_svc.store.large_values import size_columns, whole_size
from engine_svc.store.mapping import R, one_of, select, select_with
from engine_svc.store.records import (
    SPAN_PREFIX,
    Activity,
    CommittedTurn,
    Detail,
    Event,
    Execution,
    Session,
    Signal,
)

# About what an activity takes in memory beside its values, so that endless small ones reach a limit too.
ACTIVITY_BYTES = 1024
_KEYS_AT_ONCE = 500

# SQL conditions on an activity.
IS_OPEN_WAIT = f"kind IN {tuple(dict.fromkeys((*WAITS, *DURABLE_WAITS)))} AND status = 'pending'"
IS_STARTED_CALL = f"kind IN {TOOL_CALLS} AND started_at IS NOT NULL"

# Models' inputs and tools' outputs are most of a journal. A stream reads only the `outputs` that it sends.
_AS_STREAMED = {
    "input": "CASE WHEN kind = 'model' THEN :nothing ELSE input END",
    "output": "CASE WHEN kind = 'model' THEN output ELSE :nothing END",
    "result": "CASE WHEN kind = 'model' THEN result END",
}
_ONLY_AS_NEEDED = {
    "items": "CASE WHEN number >= :first THEN items ELSE :nothing END",
    "context": "CASE WHEN number = :last THEN context END",
    "summary": "CASE WHEN number = :last THEN summary END",
}


async def activities(
    db: Database, execution_id: str, *, to_stream: bool = False, with_unfinished: bool = False
) -> list[Activity]:
    """The journal. `with_unfinished` adds the model calls that have begun and not ended."""
    ended = "" if with_unfinished else "AND NOT (kind = 'model' AND status = 'running')"
    in_order = f"WHERE execution_id = :id {ended} ORDER BY position"
    if to_stream:
        return await select_with(db, Activity, _AS_STREAMED, in_order, id=execution_id, nothing=b"")
    return await select(db, Activity, in_order, id=execution_id)


async def events(db: Database, execution_id: str) -> list[Event]:
    return await select(db, Event, "WHERE execution_id = :id ORDER BY number", id=execution_id)


async def outputs(db: Database, execution_id: str, paths: Sequence[str]) -> dict[str, bytes]:
    """Those of the activities at these paths."""
    left_out = {"input": ":nothing", "result": "NULL"}
    found = await _by_keys(
        db, Activity, left_out, "path", paths, "execution_id = :id", id=execution_id, nothing=b""
    )
    return {each.path: each.output for each in found}


async def _by_keys(
    db: Database,
    kind: type[R],
    expressions: Mapping[str, str],
    column: str,
    keys: Sequence[str],
    only_if: str = "1 = 1",
    **parameters: object,
) -> list[R]:
    """The rows that have one of these values in `column`. A statement takes only so many parameters."""
    found: list[R] = []
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        values = dict(parameters)
        clause = f"WHERE {only_if} AND {one_of(column, keys[start : start + _KEYS_AT_ONCE], values)}"
        found += await select_with(db, kind, expressions, clause, **values)
    return found


async def failed_calls(db: Database, execution_ids: Collection[str]) -> dict[str, int]:
    """By execution, how many of its tool calls and steps have failed. One with none is left out."""
    values: dict[str, Any] = {}
    of_these = one_of("execution_id", execution_ids, values)
    rows = await db.read(
        f"SELECT execution_id, COUNT(*) FROM activities WHERE {of_these} "
        f"AND status = 'failed' AND kind IN {(*TOOL_CALLS, 'agent', 'step')} GROUP BY execution_id",
        **values,
    )
    return {row[0]: row[1] for row in rows}


async def listed_activities(db: Database, execution_id: str, start: int, rows: int) -> list[Activity]:
    """Those that a list of activities shows, from this position on."""
    clause = f"WHERE execution_id = :id AND position >= :start AND kind NOT IN {UNLISTED} ORDER BY position"
    return await select(db, Activity, f"{clause} LIMIT :rows", id=execution_id, start=start, rows=rows)


async def completed_model_calls(db: Database, execution_id: str) -> list[Activity]:
    """Those of the main run."""
    return await _activities_where(db, execution_id, "kind = 'model' AND scope = '' AND status = 'completed'")


async def failed_tries(db: Database, execution_id: str) -> list[Activity]:
    """Those of model calls."""
    return await _activities_where(db, execution_id, "kind = 'try' AND error <> ''")


async def started_tool_calls(db: Database, execution_id: str) -> list[Activity]:
    return await _activities_where(db, execution_id, IS_STARTED_CALL)


async def _activities_where(db: Database, execution_id: str, condition: str) -> list[Activity]:
    clause = f"WHERE execution_id = :id AND {condition} ORDER BY position"
    return await select(db, Activity, clause, id=execution_id)


async def redacted_fields(db: Database, execution_id: str) -> dict[str, list[str]]:
    """The `redact_fields` of each tool that an execution has called and that has any."""
    calls = await db.read(
        f"SELECT DISTINCT name, detail FROM activities WHERE execution_id = :id AND kind IN {TOOL_CALLS}",
        id=execution_id,
    )
    fields = ((name, msgspec.json.decode(detail, type=Detail).redact_fields) for name, detail in calls)
    return {name: each for name, each in fields if each}


async def open_waits(db: Database, execution_id: str) -> list[Activity]:
    return await _activities_where(db, execution_id, IS_OPEN_WAIT)


async def with_interrupts(
    db: Database,
    kind: type[R],
    filters: Mapping[str, str],
    start: Sequence[object] | None,
    rows: int,
    apps: Collection[str] | None = None,
    expressions: Mapping[str, str] = {},
) -> list[R]:
    """Like `listing.newest`, for the open executions that have a wait for a person."""
    given = {column: value for column, value in filters.items() if value}
    names = {f"app{index}": app for index, app in enumerate(apps or ())}
    # The columns are in expressions, so that the query starts from the index of open waits.
    conditions = [
        f"id IN (SELECT execution_id FROM activities WHERE status = 'pending' AND kind IN {WAITS})",
        f"status || '' IN {OPEN}",
        *(f"{column} || '' = :{column}" for column in given),
        *([f"app || '' IN (:{', :'.join(names)})" if names else "1 = 0"] if apps is not None else []),
        *(["id <= :start"] if start else []),
    ]
    clauses = f"WHERE {' AND '.join(conditions)} ORDER BY id DESC LIMIT :rows"
    return await select_with(
        db, kind, expressions, clauses, **given, **names, start=start and start[0], rows=rows
    )


async def executions(db: Database, execution_ids: Collection[str]) -> list[Execution]:
    """Those of them that are there, newest first."""
    values: dict[str, Any] = {}
    return await select(
        db, Execution, f"WHERE {one_of('id', execution_ids, values)} ORDER BY id DESC", **values
    )


async def outlines(db: Database, execution_ids: Collection[str]) -> dict[str, Execution]:
    """By id, those of these executions that are there, without their responses."""
    found = await _by_keys(
        db, Execution, {"response": "''", "long_response": "NULL"}, "id", list(execution_ids)
    )
    return {each.id: each for each in found}


async def message_start(db: Database, execution_id: str, length: int) -> str:
    """Empty if the execution has been deleted."""
    sql = f"SELECT SUBSTR(message, 1, {length}) FROM executions WHERE id = :id"
    return "".join(row[0] for row in await db.read(sql, id=execution_id))


async def user_of(db: Database, execution_id: str) -> str | None:
    """None if the execution has been deleted."""
    rows = await db.read("SELECT user_id FROM executions WHERE id = :id", id=execution_id)
    return str(rows[0][0]) if rows else None


async def is_of_another_app(db: Database, execution_id: str, app: str) -> bool:
    sql = "SELECT 1 FROM executions WHERE id = :id AND app <> :app"
    return bool(await db.read(sql, id=execution_id, app=app))


async def tokens_of_other_turns(db: Database, execution: Execution) -> int:
    """The input and output tokens of the session's other executions, also of those that have been removed."""
    ((tokens,),) = await db.read(
        "SELECT COALESCE(SUM(input_tokens + output_tokens), 0) + "
        "COALESCE((SELECT removed_tokens FROM sessions WHERE id = :session_id), 0) FROM executions "
        "WHERE session_id = :session_id AND id <> :id",
        session_id=execution.session_id,
        id=execution.id,
    )
    return int(tokens)


async def policies_digest(db: Database) -> str:
    """The digest of the policies that are in force. Empty when there are none."""
    ((key,),) = await db.read("SELECT digest FROM policies")
    return str(key)


async def received(db: Database, execution_id: str) -> int:
    """How many signals and answers have been stored for an execution. Zero if it has been deleted."""
    rows = await db.read("SELECT received FROM executions WHERE id = :id", id=execution_id)
    return int(rows[0][0]) if rows else 0


async def at_rest(db: Database, since: int) -> list[tuple[str, int]]:
    """The id and the epoch of each turn that began after this time, and has ended or is suspended."""
    sql = f"SELECT id, epoch FROM executions WHERE created_at > :since AND status NOT IN {ACTIVE} ORDER BY id"
    return [(row[0], row[1]) for row in await db.read(sql, since=since)]


async def signals(db: Database, execution_id: str, after: int, through: int) -> list[tuple[str, int, int]]:
    """The name, the number and the time of each signal with a number in this range, in order."""
    rows = await db.read(
        "SELECT name, number, sent_at FROM signals "
        "WHERE execution_id = :id AND number > :after AND number <= :through ORDER BY number",
        id=execution_id,
        after=after,
        through=through,
    )
    return [(row[0], row[1], row[2]) for row in rows]


async def wait_for_next_signal(db: Database, execution_id: str, name: str) -> Activity | None:
    """The open wait that a new signal of this name would go to, if no stored one is ahead of it."""
    waits = "execution_id = :id AND kind = 'signal' AND name = :name AND status"
    clause = (
        f"WHERE {waits} = 'pending' AND (SELECT COUNT(*) FROM activities WHERE {waits} = 'completed') = "
        "(SELECT COUNT(*) FROM signals WHERE execution_id = :id AND name = :name) ORDER BY position LIMIT 1"
    )
    return next(iter(await select(db, Activity, clause, id=execution_id, name=name)), None)


async def signal_data(db: Database, execution_id: str, name: str, number: int) -> bytes:
    """Empty if the session has been deleted."""
    sql = "SELECT data FROM signals WHERE execution_id = :id AND name = :name AND number = :number"
    return b"".join(row[0] for row in await db.read(sql, id=execution_id, name=name, number=number))


async def signal_with_key(db: Database, execution_id: str, key: str) -> Signal | None:
    clause = "WHERE execution_id = :id AND key = :key AND key <> ''"
    return next(iter(await select(db, Signal, clause, id=execution_id, key=key)), None)


async def turns(
    db: Database, session_id: str, numbers: range, *, last_context: bool = False
) -> list[CommittedTurn]:
    """These turns of a session. At most the last has its run context and summary, the only ones in use."""
    return await select_with(
        db,
        CommittedTurn,
        {name: f"CASE WHEN number = :with_context THEN {name} END" for name in ("context", "summary")},
        "WHERE session_id = :id AND number >= :start AND number < :stop ORDER BY number",
        id=session_id,
        start=numbers.start,
        stop=numbers.stop,
        with_context=numbers.stop - 1 if last_context else -1,
    )


async def all_turns(db: Database, session: Session, first: int) -> list[CommittedTurn]:
    """Every turn, with no items in those before `first`. Only the last has its run context and summary."""
    if not session.turns:
        return []
    clause = "WHERE session_id = :id AND number <= :last ORDER BY number"
    return await select_with(
        db,
        CommittedTurn,
        _ONLY_AS_NEEDED,
        clause,
        id=session.id,
        first=first,
        last=session.turns - 1,
        nothing=b"",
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
        "FROM activities WHERE execution_id = :id AND NOT (kind = 'value' AND path LIKE :spans) UNION ALL "
        "SELECT NULL, sessions.size + LENGTH(message) + LENGTH(executions.context), NULL, "
        f"{size_columns('turns.context')}, "
        f"{size_columns('COALESCE(content, executions.input, long_message)')} "
        "FROM executions JOIN sessions ON sessions.id = executions.session_id "
        f"LEFT JOIN turns ON {of_the_last_turn} WHERE executions.id = :id",
        id=execution_id,
        # Their number is limited, and a collector must not bring a turn past a limit.
        spans=f"{SPAN_PREFIX}%",
    )
    size, keys = 0, set[str]()
    for encoded, *sizes in rows:
        size += sum(map(whole_size, sizes[::2], sizes[1::2]))
        if encoded:
            detail = msgspec.json.decode(encoded, type=Detail)
            size += max(len(encoded), ACTIVITY_BYTES)
            keys |= {detail.spec, detail.context, detail.own_context}
    owner = large_values.of_execution(execution_id)
    blobs = await large_values.read_blobs(db, owner, size_columns("body"), keys - {""})
    return size + sum(whole_size(*row) for row in blobs)
