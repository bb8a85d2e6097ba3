"""The queue of turns that wait behind a session's open turn. A queued turn is `pending`, and has no owner.

The write that ends a turn gives its session to the first in the queue, so a session with a queue is never
free.
"""

from engine_svc.store.database import Database, Statement, required, statement
from engine_svc.store.records import Execution, Session, now

MAX_LENGTH = 100

_QUEUE = "FROM executions WHERE session_id = :session_id AND queued > 0"


async def ids(db: Database, session_id: str) -> list[str]:
    """Read the ids of a session's queued executions, in order."""
    return [row[0] for row in await db.read(f"SELECT id {_QUEUE} ORDER BY queued", session_id=session_id)]


def append(session: Session, execution: Execution) -> list[Statement]:
    """Return the statements that insert an execution at the end of its session's queue.

    The write is fenced by the session being busy, and by its queue having room.
    """
    has_room = required(
        "UPDATE sessions SET busy = 1 WHERE id = :session_id AND busy = 1 AND created_at = :created_at "
        f"AND (SELECT COUNT(*) {_QUEUE}) < {MAX_LENGTH}",
        session_id=session.id,
        created_at=session.created_at,
    )
    set_position = statement(
        f"UPDATE executions SET queued = 1 + COALESCE((SELECT MAX(queued) {_QUEUE}), 0) WHERE id = :id",
        session_id=session.id,
        id=execution.id,
    )
    return [has_room.touching(session.id), execution.insert(), set_position.touching(*execution.touches)]


def release_session(ended: Execution) -> list[Statement]:
    """Return the statements that free an ended turn's session, or give it to the first queued turn.

    Any engine then takes that turn. It begins under the policies that are then in force, and its time in the
    queue counts as idle.
    """
    first = f"(SELECT id {_QUEUE} ORDER BY queued LIMIT 1)"
    waited = "CASE WHEN :now > created_at THEN :now - created_at ELSE 1 END"
    update_session = statement(
        f"UPDATE sessions SET busy = CASE WHEN EXISTS (SELECT 1 {_QUEUE}) THEN 1 ELSE 0 END, "
        f"last_execution = COALESCE({first}, last_execution) WHERE id = :session_id",
        session_id=ended.session_id,
    )
    dequeue = statement(
        "UPDATE executions SET queued = 0, epoch = epoch + 1, previous = :previous, updated_at = :now, "
        f"queued_for = {waited}, idle = {waited}, policies = (SELECT digest FROM policies) "
        f"WHERE id = {first}",
        session_id=ended.session_id,
        previous=ended.id,
        now=now(),
    )
    return [each.touching(ended.session_id) for each in (update_session, dequeue)]
