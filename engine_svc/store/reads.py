"""Reads of executions, journals, signals and conversations.

Rows can be large, so many of these reads leave out the columns that their callers do not need.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from agentengine._internal.executions import (
    ACTIVE,
    DURABLE_WAITS,
    INTERRUPT_KINDS,
    OPEN,
    TOOL_CALLS,
    UNLISTED,
)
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

# Roughly how much memory an activity takes beside its values. It is counted so that an endless series of
# small activities also reaches the size limit.
ACTIVITY_BYTES = 1024
_KEYS_PER_QUERY = 500

# SQL conditions on an activity.
IS_OPEN_WAIT = f"kind IN {tuple(dict.fromkeys((*INTERRUPT_KINDS, *DURABLE_WAITS)))} AND status = 'pending'"
IS_STARTED_CALL = f"kind IN {TOOL_CALLS} AND started_at IS NOT NULL"

# The columns that an event stream needs. Models' inputs and tools' outputs are most of a journal, so they are
# left out, and the stream calls `outputs` for those that it sends.
_STREAM_COLUMNS = {
    "input": "CASE WHEN kind = 'model' THEN :nothing ELSE input END",
    "output": "CASE WHEN kind = 'model' THEN output ELSE :nothing END",
    "result": "CASE WHEN kind = 'model' THEN result END",
}
_TURN_COLUMNS = {
    "items": "CASE WHEN number >= :first THEN items ELSE :nothing END",
    "context": "CASE WHEN number = :last THEN context END",
    "summary": "CASE WHEN number = :last THEN summary END",
}


async def activities(
    db: Database, execution_id: str, *, to_stream: bool = False, with_unfinished: bool = False
) -> list[Activity]:
    """Read an execution's journal, in order.

    `to_stream` leaves out the values that an event stream does not need. `with_unfinished` adds the model
    calls that have begun and not ended.
    """
    ended = "" if with_unfinished else "AND NOT (kind = 'model' AND status = 'running')"
    in_order = f"WHERE execution_id = :id {ended} ORDER BY position"
    if to_stream:
        return await select_with(db, Activity, _STREAM_COLUMNS, in_order, id=execution_id, nothing=b"")
    return await select(db, Activity, in_order, id=execution_id)


async def events(db: Database, execution_id: str) -> list[Event]:
    """Read an execution's events, in order."""
    return await select(db, Event, "WHERE execution_id = :id ORDER BY number", id=execution_id)


async def outputs(db: Database, execution_id: str, paths: Sequence[str]) -> dict[str, bytes]:
    """Read the outputs of the activities at these paths, by path."""
    left_out = {"input": ":nothing", "result": "NULL"}
    found = await _select_by_keys(
        db, Activity, left_out, "path", paths, "execution_id = :id", id=execution_id, nothing=b""
    )
    return {each.path: each.output for each in found}


async def _select_by_keys(
    db: Database,
    kind: type[R],
    expressions: Mapping[str, str],
    column: str,
    keys: Sequence[str],
    only_if: str = "1 = 1",
    **parameters: object,
) -> list[R]:
    """Read the rows whose `column` is in `keys`, in batches, since a query's parameters are limited."""
    found: list[R] = []
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        values = dict(parameters)
        clause = f"WHERE {only_if} AND {one_of(column, keys[start : start + _KEYS_PER_QUERY], values)}"
        found += await select_with(db, kind, expressions, clause, **values)
    return found


async def count_failed_calls(db: Database, execution_ids: Collection[str]) -> dict[str, int]:
    """Count the failed tool calls, agent tools and steps of each execution. One with none is left out."""
    values: dict[str, Any] = {}
    of_these = one_of("execution_id", execution_ids, values)
    rows = await db.read(
        f"SELECT execution_id, COUNT(*) FROM activities WHERE {of_these} "
        f"AND status = 'failed' AND kind IN {(*TOOL_CALLS, 'agent', 'step')} GROUP BY execution_id",
        **values,
    )
    return {row[0]: row[1] for row in rows}


async def listed_activities(db: Database, execution_id: str, start: int, rows: int) -> list[Activity]:
    """Read up to `rows` activities of the kinds that the API lists, from the position `start`."""
    clause = f"WHERE execution_id = :id AND position >= :start AND kind NOT IN {UNLISTED} ORDER BY position"
    return await select(db, Activity, f"{clause} LIMIT :rows", id=execution_id, start=start, rows=rows)


async def completed_model_calls(db: Database, execution_id: str) -> list[Activity]:
    """Read the completed model calls of an execution's main run."""
    return await _activities_where(db, execution_id, "kind = 'model' AND scope = '' AND status = 'completed'")


async def failed_tries(db: Database, execution_id: str) -> list[Activity]:
    """Read the failed tries of an execution's model calls."""
    return await _activities_where(db, execution_id, "kind = 'try' AND error <> ''")


async def started_tool_calls(db: Database, execution_id: str) -> list[Activity]:
    """Read the tool calls of an execution that have begun, whether or not they have ended."""
    return await _activities_where(db, execution_id, IS_STARTED_CALL)


async def _activities_where(db: Database, execution_id: str, condition: str) -> list[Activity]:
    clause = f"WHERE execution_id = :id AND {condition} ORDER BY position"
    return await select(db, Activity, clause, id=execution_id)


async def redacted_fields(db: Database, execution_id: str) -> dict[str, list[str]]:
    """Read the `redact_fields` of each tool that an execution has called and that has any, by name."""
    calls = await db.read(
        f"SELECT DISTINCT name, detail FROM activities WHERE execution_id = :id AND kind IN {TOOL_CALLS}",
        id=execution_id,
    )
    fields = ((name, msgspec.json.decode(detail, type=Detail).redact_fields) for name, detail in calls)
    return {name: each for name, each in fields if each}


async def open_waits(db: Database, execution_id: str) -> list[Activity]:
    """Read an execution's pending waits, in order."""
    return await _activities_where(db, execution_id, IS_OPEN_WAIT)


async def newest_with_interrupts(
    db: Database,
    kind: type[R],
    filters: Mapping[str, str],
    start: Sequence[object] | None,
    rows: int,
    apps: Collection[str] | None = None,
    expressions: Mapping[str, str] = {},
) -> list[R]:
    """Like `listing.newest`, but read only the open executions that have an open interrupt."""
    given = {column: value for column, value in filters.items() if value}
    names = {f"app{index}": app for index, app in enumerate(apps or ())}
    # The columns are in expressions, so that the query starts from the index of open waits.
    conditions = [
        f"id IN (SELECT execution_id FROM activities WHERE status = 'pending' AND kind IN {INTERRUPT_KINDS})",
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
    """Read the executions with these ids that exist, newest first."""
    values: dict[str, Any] = {}
    return await select(
        db, Execution, f"WHERE {one_of('id', execution_ids, values)} ORDER BY id DESC", **values
    )


async def execution_outlines(db: Database, execution_ids: Collection[str]) -> dict[str, Execution]:
    """Read the executions with these ids that exist, by id, without their responses."""
    found = await _select_by_keys(
        db, Execution, {"response": "''", "long_response": "NULL"}, "id", list(execution_ids)
    )
    return {each.id: each for each in found}


async def message_prefix(db: Database, execution_id: str, length: int) -> str:
    """Read the first `length` characters of an execution's message. A deleted execution has none."""
    sql = f"SELECT SUBSTR(message, 1, {length}) FROM executions WHERE id = :id"
    return "".join(row[0] for row in await db.read(sql, id=execution_id))


async def user_of(db: Database, execution_id: str) -> str | None:
    """Read an execution's user id, or None if the execution has been deleted."""
    rows = await db.read("SELECT user_id FROM executions WHERE id = :id", id=execution_id)
    return str(rows[0][0]) if rows else None


async def is_of_another_app(db: Database, execution_id: str, app: str) -> bool:
    """Return whether the execution exists and belongs to an app other than `app`."""
    sql = "SELECT 1 FROM executions WHERE id = :id AND app <> :app"
    return bool(await db.read(sql, id=execution_id, app=app))


async def tokens_of_other_turns(db: Database, execution: Execution) -> int:
    """Read the sum of input and output tokens of the session's other executions, including removed ones."""
    ((tokens,),) = await db.read(
        "SELECT COALESCE(SUM(input_tokens + output_tokens), 0) + "
        "COALESCE((SELECT removed_tokens FROM sessions WHERE id = :session_id), 0) FROM executions "
        "WHERE session_id = :session_id AND id <> :id",
        session_id=execution.session_id,
        id=execution.id,
    )
    return int(tokens)


async def policies_digest(db: Database) -> str:
    """Read the digest of the policies that are in force. It is empty when there are none."""
    ((key,),) = await db.read("SELECT digest FROM policies")
    return str(key)


async def received_count(db: Database, execution_id: str) -> int:
    """Read an execution's count of received signals and answers, or 0 if it has been deleted."""
    rows = await db.read("SELECT received FROM executions WHERE id = :id", id=execution_id)
    return int(rows[0][0]) if rows else 0


async def inactive_executions(db: Database, since: int) -> list[tuple[str, int]]:
    """Read the id and epoch of each execution created after `since` that has ended or is suspended."""
    sql = f"SELECT id, epoch FROM executions WHERE created_at > :since AND status NOT IN {ACTIVE} ORDER BY id"
    return [(row[0], row[1]) for row in await db.read(sql, since=since)]


async def signals(db: Database, execution_id: str, after: int, through: int) -> list[tuple[str, int, int]]:
    """Read (name, number, sent_at) of each signal with `after < number <= through`, in order."""
    rows = await db.read(
        "SELECT name, number, sent_at FROM signals "
        "WHERE execution_id = :id AND number > :after AND number <= :through ORDER BY number",
        id=execution_id,
        after=after,
        through=through,
    )
    return [(row[0], row[1], row[2]) for row in rows]


async def wait_for_next_signal(db: Database, execution_id: str, name: str) -> Activity | None:
    """Read the open wait that would take a new signal of this name.

    The result is None if there is no such wait, or if a stored signal of that name has yet to be taken.
    """
    waits = "execution_id = :id AND kind = 'signal' AND name = :name AND status"
    clause = (
        f"WHERE {waits} = 'pending' AND (SELECT COUNT(*) FROM activities WHERE {waits} = 'completed') = "
        "(SELECT COUNT(*) FROM signals WHERE execution_id = :id AND name = :name) ORDER BY position LIMIT 1"
    )
    return next(iter(await select(db, Activity, clause, id=execution_id, name=name)), None)


async def signal_data(db: Database, execution_id: str, name: str, number: int) -> bytes:
    """Read a signal's data. The result is empty if the session has been deleted."""
    sql = "SELECT data FROM signals WHERE execution_id = :id AND name = :name AND number = :number"
    return b"".join(row[0] for row in await db.read(sql, id=execution_id, name=name, number=number))


async def signal_with_key(db: Database, execution_id: str, key: str) -> Signal | None:
    """Read the signal that was sent to an execution with this idempotency key, if any."""
    clause = "WHERE execution_id = :id AND key = :key AND key <> ''"
    return next(iter(await select(db, Signal, clause, id=execution_id, key=key)), None)


async def turns(
    db: Database, session_id: str, numbers: range, *, last_context: bool = False
) -> list[CommittedTurn]:
    """Read the committed turns of a session that have these numbers.

    Only the latest run context and summary are ever used, so they are left out, except from the last turn if
    `last_context` is set.
    """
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
    """Read every committed turn of a session, leaving out the items of those before the number `first`.

    Only the last turn has its run context and summary.
    """
    if not session.turns:
        return []
    clause = "WHERE session_id = :id AND number <= :last ORDER BY number"
    return await select_with(
        db,
        CommittedTurn,
        _TURN_COLUMNS,
        clause,
        id=session.id,
        first=first,
        last=session.turns - 1,
        nothing=b"",
    )


async def turn_starts(db: Database, session_id: str) -> list[tuple[str, int]]:
    """Read (execution id, started_at) for each committed turn of a session, in order."""
    sql = "SELECT execution_id, started_at FROM turns WHERE session_id = :id ORDER BY number"
    return [(row[0], row[1]) for row in await db.read(sql, id=session_id)]


class BranchContents(NamedTuple):
    """The size and the blobs of the committed turns that a branch copies."""

    size: int
    # The digests of the session's blobs that those turns refer to.
    digests: set[str]


async def branch_contents(db: Database, session_id: str, turn_count: int) -> BranchContents:
    """Read the size and the blob digests of a session's first `turn_count` committed turns."""
    rows = await db.read(
        "SELECT items, context, summary FROM turns WHERE session_id = :id AND number < :turns",
        id=session_id,
        turns=turn_count,
    )
    return BranchContents(
        size=sum(whole_size(len(items), items) for items, *_ in rows),
        digests={key for row in rows for stored in row for key in large_values.digests(stored)},
    )


async def stored_size(db: Database, execution_id: str) -> int:
    """Estimate the bytes that an execution's request, journal and conversation take when unpacked."""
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
        # The app's spans are left out. Their number is limited, and exporting traces must not bring a turn
        # over its size limit.
        spans=f"{SPAN_PREFIX}%",
    )
    size, keys = 0, set[str]()
    for encoded, *sizes in rows:
        size += sum(map(whole_size, sizes[::2], sizes[1::2]))
        if encoded:
            detail = msgspec.json.decode(encoded, type=Detail)
            size += max(len(encoded), ACTIVITY_BYTES)
            keys |= {detail.spec, detail.context, detail.own_context}
    scope = large_values.of_execution(execution_id)
    blobs = await large_values.read_blobs(db, scope, size_columns("body"), keys - {""})
    return size + sum(whole_size(*row) for row in blobs)
