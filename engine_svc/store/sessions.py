"""Queries on sessions, beyond finding one by its id."""

from collections.abc import Sequence

from engine_svc.store.database import Database, Statement, statement
from engine_svc.store.mapping import select, select_with
from engine_svc.store.records import CommittedTurn, Session


async def previews(db: Database, session_ids: Sequence[str]) -> dict[str, str]:
    """Read the start of each session's latest message, by session id.

    The preview comes from the last execution, or from the session's own copy once retention has removed that.
    """
    if not session_ids:
        return {}
    ids = {f"id{index}": each for index, each in enumerate(session_ids)}
    of_execution = "SELECT executions.message_preview FROM executions WHERE executions.id = last_execution"
    rows = await db.read(
        f"SELECT id, COALESCE(({of_execution}), message_preview) FROM sessions "
        f"WHERE id IN (:{', :'.join(ids)})",
        **ids,
    )
    return {row[0]: row[1] for row in rows}


def set_preview(session_id: str, preview: str) -> Statement:
    """Return the statement that stores the preview of a session that has a conversation but no execution."""
    sql = "UPDATE sessions SET message_preview = :preview WHERE id = :id"
    return statement(sql, id=session_id, preview=preview).touching(session_id)


async def last_turn(db: Database, session: Session) -> CommittedTurn | None:
    """Read a session's last committed turn, without its items and its summary."""
    left_out, clause = {"items": ":nothing", "summary": "NULL"}, "WHERE session_id = :id AND number = :number"
    found = await select_with(
        db, CommittedTurn, left_out, clause, id=session.id, number=session.turns - 1, nothing=b""
    )
    return next(iter(found), None)


async def count_for_user(db: Database, user_id: str) -> int:
    """Count a user's sessions."""
    ((count,),) = await db.read("SELECT COUNT(*) FROM sessions WHERE user_id = :user_id", user_id=user_id)
    return int(count)


async def find_busy_for_user(db: Database, user_id: str) -> Session | None:
    """Read any one of a user's sessions that has an open turn."""
    found = await select(db, Session, "WHERE user_id = :user_id AND busy = 1 LIMIT 1", user_id=user_id)
    return next(iter(found), None)


async def execution_of_turn(db: Database, session_id: str, number: int) -> str:
    """Read the execution id of the committed turn with this number. It is empty if there is no such turn."""
    sql = "SELECT execution_id FROM turns WHERE session_id = :session_id AND number = :number"
    return "".join(row[0] for row in await db.read(sql, session_id=session_id, number=number))
