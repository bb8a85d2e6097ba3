"""Reads a session's history: all of its turns in order, including those that have not been committed."""

import heapq
from typing import NamedTuple

from agentengine._internal.executions import TOOL_CALLS
from engine_svc.store.database import Database


class HistoryEntry(NamedTuple):
    """The position of one turn in its session's history."""

    # When the turn's message arrived, made later where that is needed to give the true order.
    time: int
    execution_id: str
    # Its number in the conversation. None if it has not been committed.
    number: int | None


async def all_turns(db: Database, session_id: str) -> list[HistoryEntry]:
    """Read an entry for each committed turn and each other execution of a session, oldest first."""
    # The executions are read first, so that a turn which is committed between the two reads is not missed.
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
        # A queued turn follows the turn that began last, and not one that was cancelled while queued.
        if queued or execution_id == last:
            latest = times[execution_id]
    committed_ids = {turn.execution_id for turn in turns}
    uncommitted = [HistoryEntry(times[key], key, None) for key in times if key not in committed_ids]
    in_order = (turn._replace(time=times.get(turn.execution_id, turn.time)) for turn in turns)
    return list(heapq.merge(in_order, sorted(uncommitted), key=lambda entry: entry.time))


async def started_calls(db: Database, execution_id: str) -> list[str]:
    """Read the paths of the tool calls and tries that began, which a later turn may have been told about."""
    kinds = (*TOOL_CALLS, "try")
    sql = (
        f"SELECT path FROM activities WHERE execution_id = :id AND kind IN {kinds} AND started_at IS NOT NULL"
    )
    return [row[0] for row in await db.read(sql, id=execution_id)]
