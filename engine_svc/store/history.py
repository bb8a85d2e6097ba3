"""Reads that put a session's turns in order, with those that have not been committed."""

import heapq
from typing import NamedTuple

from agentengine._internal.executions import TOOL_CALLS
from engine_svc.store.database import Database


class HistoryEntry(NamedTuple):
    """One turn's place in its session."""

    # When its message came, moved on where that is needed to keep the true order.
    time: int
    execution_id: str
    # Its number in the conversation. None if it has not been committed.
    number: int | None


async def all_turns(db: Database, session_id: str) -> list[HistoryEntry]:
    # The executions come first, so that a turn which is committed between the two reads is not missed.
    executions = await db.read(
        "SELECT id, previous, created_at, queued, (SELECT last_execution FROM sessions WHERE id = :id) "
        "FROM executions WHERE session_id = :id ORDER BY queued, created_at + queued_for",
        id=session_id,
    )
    sql = "SELECT started_at, execution_id, number FROM turns WHERE session_id = :id ORDER BY number"
    turns = [HistoryEntry(*row) for row in await db.read(sql, id=session_id)]
    # Messages that are sent together may join the queue in another order than that of their times.
    times: dict[str, int] = {}
    latest = 0
    for execution_id, previous, created_at, queued, last in executions:
        times[execution_id] = max(created_at, 1 + (latest if queued else times.get(previous, 0)))
        # The queue goes on from the turn that began last, and not from one that was cancelled in it.
        if queued or execution_id == last:
            latest = times[execution_id]
    known = {turn.execution_id for turn in turns}
    others = [HistoryEntry(times[key], key, None) for key in times if key not in known]
    in_order = (turn._replace(time=times.get(turn.execution_id, turn.time)) for turn in turns)
    return list(heapq.merge(in_order, sorted(others), key=lambda entry: entry.time))


async def started_calls(db: Database, execution_id: str) -> list[str]:
    """The paths of the calls that a later turn may have been told of."""
    kinds = (*TOOL_CALLS, "try")
    sql = (
        f"SELECT path FROM activities WHERE execution_id = :id AND kind IN {kinds} AND started_at IS NOT NULL"
    )
    return [row[0] for row in await db.read(sql, id=execution_id)]
