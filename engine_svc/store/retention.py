"""Finds the sessions and executions that are past retention, and builds the writes that remove them.

Each table has an index on a time that is never later than the row's real time. When a row comes up too early,
that time is corrected, which moves the row away from the head of the index. So no read has to skip rows that
are retained.
"""

from collections.abc import AsyncIterator
from typing import NamedTuple

from agentengine._internal.executions import OPEN, TOOL_CALLS
from engine_svc.store import large_values, removal
from engine_svc.store.blob_uses import CONVERSATION, EXECUTIONS_OF_SESSION, UNKNOWN
from engine_svc.store.database import Database, required, statement
from engine_svc.store.records import Session, now
from engine_svc.store.removal import ROW_BYTES, Batch, EndedExecution

_BATCH_ROWS = 16
# Subqueries on a row of `sessions`: its last committed turn's execution, and when its last execution changed.
_LAST_TURN_ID = (
    "SELECT execution_id FROM turns WHERE turns.session_id = sessions.id AND number = sessions.turns - 1"
)
_LAST_UPDATED_AT = "SELECT updated_at FROM executions WHERE executions.id = last_execution"
_IS_UNKNOWN = f"session_id = :session_id AND used_by = '{UNKNOWN}'"


class OldSession(NamedTuple):
    """A session that may be past retention, and when it was really last used."""

    session: Session
    # When its last turn ended or, if it has had none, when it was created. For a busy session it is the
    # present.
    last_used: int


async def old_sessions(db: Database, before: int, rows: int) -> list[OldSession]:
    """Read up to `rows` sessions that may have been unused since the time `before`."""
    found = await db.read(
        f"SELECT id, app, user_id, created_at, busy, used_at, COALESCE(({_LAST_UPDATED_AT}), 0) "
        "FROM sessions WHERE used_at < :before ORDER BY used_at LIMIT :rows",
        before=before,
        rows=rows,
    )
    return [
        OldSession(Session(key, app, user_id, made), now() if busy else max(made, used_at, changed))
        for key, app, user_id, made, busy, used_at, changed in found
    ]


def advance_used_at(session: Session, time: int) -> Batch:
    """Return the write that advances a session's `used_at` to this time."""
    sql = "UPDATE sessions SET used_at = :time WHERE id = :id AND used_at < :time"
    return Batch([statement(sql, id=session.id, time=time).touching(session.id)], ROW_BYTES)


def expire_session(session: Session, before: int) -> Batch:
    """Return the write that begins a session's removal.

    Also fenced by no turn having ended since `before`.
    """
    unused = f"AND used_at < :before AND COALESCE(({_LAST_UPDATED_AT}), 0) < :before"
    return removal.remove_session(session, on_request=False, only_if=unused, before=before)


async def old_executions(db: Database, before: int, rows: int) -> list[EndedExecution]:
    """Read up to `rows` executions that may have ended before this time. `updated_at` is the real time."""
    found = await db.read(
        f"SELECT {removal.ENDED_COLUMNS} FROM executions "
        f"WHERE status NOT IN {OPEN} AND ended_at < :before ORDER BY ended_at LIMIT :rows",
        before=before,
        rows=rows,
    )
    return [EndedExecution(*row) for row in found]


def correct_ended_at(execution: EndedExecution) -> Batch:
    """Return the write that corrects an execution's `ended_at` to the time when it really ended."""
    return _set_ended_at(execution, "updated_at")


async def retain_if_needed(db: Database, execution: EndedExecution) -> Batch | None:
    """Return the write that retains a failed turn if the session's next turn must be told of it, or None.

    The next turn must be told if a tool ran in the failed turn or in a failed turn just before it, and no
    later turn has completed. A turn that was cancelled in the queue has no turn before it, and the next one
    does not come after it.

    The write clears `ended_at`, and is fenced by no turn having completed meanwhile. The hold ends when the
    following execution is removed.
    """
    ran_a_tool = (
        "SELECT 1 FROM activities WHERE execution_id = executions.id "
        f"AND kind IN {(*TOOL_CALLS, 'try')} AND started_at IS NOT NULL"
    )
    found = await db.read(
        "SELECT turns FROM sessions WHERE id = :session_id AND EXISTS (SELECT 1 FROM executions "
        "WHERE session_id = :session_id AND executions.id <= :id AND (executions.id = :id "
        "OR (SELECT previous FROM executions AS own WHERE own.id = :id) <> '') "
        f"AND executions.id > COALESCE(({_LAST_TURN_ID}), '') AND EXISTS ({ran_a_tool}))",
        session_id=execution.session_id,
        id=execution.id,
    )
    if not found:
        return None
    same_turns = "AND EXISTS (SELECT 1 FROM sessions WHERE sessions.id = session_id AND turns = :turns)"
    return _set_ended_at(execution, "NULL", same_turns, turns=found[0][0])


def _set_ended_at(execution: EndedExecution, value: str, only_if: str = "", **values: object) -> Batch:
    sql = f"UPDATE executions SET ended_at = {value} WHERE id = :id AND epoch = :epoch {only_if}"
    change = required(sql, id=execution.id, epoch=execution.epoch, **values)
    return Batch([change.touching(execution.id, execution.session_id)], execution.size)


def expire_execution(execution: EndedExecution) -> Batch:
    """Return the write that begins an execution's removal, and ends any hold on the execution before it.

    The write copies to the session what that still needs: the tokens for its budget, the time of its last
    use, and its message preview.
    """
    statements, size = removal.remove_execution(execution)
    update_session = statement(
        "UPDATE sessions SET removed_tokens = removed_tokens + :tokens, "
        "used_at = CASE WHEN used_at < :ended THEN :ended ELSE used_at END, "
        f"message_preview = CASE WHEN ({_LAST_TURN_ID}) = :id THEN :preview ELSE message_preview END "
        "WHERE id = :session_id",
        tokens=execution.tokens,
        ended=execution.updated_at,
        id=execution.id,
        preview=execution.message_preview,
        session_id=execution.session_id,
    )
    end_hold = statement(
        "UPDATE executions SET ended_at = updated_at WHERE ended_at IS NULL AND id = (SELECT id "
        "FROM executions WHERE session_id >= :session_id AND (session_id, id) < (:session_id, :id) "
        f"ORDER BY session_id DESC, id DESC LIMIT 1) AND status || '' NOT IN {OPEN}",
        session_id=execution.session_id,
        id=execution.id,
    )
    return Batch(
        [*statements, *(each.touching(execution.session_id) for each in (update_session, end_hold))], size
    )


async def sessions_with_unknown_blobs(db: Database, session_ids: set[str]) -> list[str]:
    """Read which of these sessions have blobs from before schema version 5, whose use is unknown."""
    ids = {f"id{index}": each for index, each in enumerate(session_ids)}
    rows = await db.read(
        f"SELECT id FROM sessions WHERE id IN (:{', :'.join(ids)}) AND EXISTS "
        f"(SELECT 1 FROM session_blobs WHERE session_id = sessions.id AND used_by = '{UNKNOWN}')",
        **ids,
    )
    return [row[0] for row in rows]


async def resolve_blob_uses(db: Database, session_id: str) -> AsyncIterator[list[Batch]]:
    """Yield the writes that replace the unknown `used_by` of a session's blobs.

    A blob that a committed turn refers to gets `CONVERSATION`, and any other gets the id of the newest
    execution. The caller must commit each list before it asks for the next. A turn that commits meanwhile
    records its own uses.
    """
    in_turns, after = set[str](), -1
    while turns := await db.read(
        "SELECT number, items, context, summary FROM turns WHERE session_id = :id AND number > :after "
        f"ORDER BY number LIMIT {_BATCH_ROWS}",
        id=session_id,
        after=after,
    ):
        in_turns.update(key for _, *values in turns for each in values for key in large_values.digests(each))
        after = turns[-1][0]
        yield []
    newest = f"SELECT id {EXECUTIONS_OF_SESSION} ORDER BY session_id DESC, id DESC LIMIT 1"
    update = f"UPDATE session_blobs SET used_by = COALESCE(:used_by, ({newest}), '') WHERE {_IS_UNKNOWN}"
    while blobs := await db.read(
        f"SELECT digest, {removal.size_of('body')} FROM session_blobs "
        f"WHERE {_IS_UNKNOWN} LIMIT {_BATCH_ROWS}",
        session_id=session_id,
    ):
        batches = []
        for key, size in blobs:
            used_by = CONVERSATION if key in in_turns else None
            change = statement(f"{update} AND digest = :key", session_id=session_id, key=key, used_by=used_by)
            batches.append(Batch([change.touching(session_id)], size))
        yield batches
