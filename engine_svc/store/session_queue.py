"""The turns that wait behind a session's open one. Each is `pending`, with no owner and a place in the queue.

The write that ends a turn gives its session to the first of them, so a session with a queue is never free.
"""

from engine_svc.store.database import Database, Statement, required, statement
from engine_svc.store.records import Execution, Session, now

MAX_LENGTH = 100

_QUEUE = "FROM executions WHERE session_id = :session_id AND queued > 0"


async def ids(db: Database, session_id: str) -> list[str]:
    """The ids of the executions that wait behind the open one, in order."""
    return [row[0] for row in await db.read(f"SELECT id {_QUEUE} ORDER BY queued", session_id=session_id)]


def append(session: Session, execution: Execution) -> list[Statement]:
    """Adds a new execution. Fenced by the session being busy, and by its queue having room."""
    has_room = required(
        "UPDATE sessions SET busy = 1 WHERE id = :session_id AND busy = 1 AND created_at = :created_at "
        f"AND (SELECT COUNT(*) {_QUEUE}) < {MAX_LENGTH}",
        session_id=session.id,
        created_at=session.created_at,
    )
    last_place = statement(
        f"UPDATE executions SET queued = 1 + COALESCE((SELECT MAX(queued) {_QUEUE}), 0) WHERE id = :id",
        session_id=session.id,
        id=execution.id,
    )
    return [has_room.touching(session.id), execution.insert(), last_place.touching(*execution.touches)]


def hand_on(ended: Execution) -> list[Statement]:
    """Frees the session of a turn that ends, or gives it to the next turn, which any engine then takes.

    That turn begins under the policies that are in force now, and its time in the queue counts as idle.
    """
    first = f"(SELECT id {_QUEUE} ORDER BY queued LIMIT 1)"
    waited = "CASE WHEN :now > created_at THEN :now - created_at ELSE 1 END"
    give = statement(
        f"UPDATE sessions SET busy = CASE WHEN EXISTS (SELECT 1 {_QUEUE}) THEN 1 ELSE 0 END, "
        f"last_execution = COALESCE({first}, last_execution) WHERE id = :session_id",
        session_id=ended.session_id,
    )
    take = statement(
        "UPDATE executions SET queued = 0, epoch = epoch + 1, previous = :previous, updated_at = :now, "
        f"queued_for = {waited}, idle = {waited}, policies = (SELECT digest FROM policies) "
        f"WHERE id = {first}",
        session_id=ended.session_id,
        previous=ended.id,
        now=now(),
    )
    return [each.touching(ended.session_id) for each in (give, take)]
