"""What a run reads of its session's conversation and of its own stream."""

from engine_svc.store.database import Database
from engine_svc.store.mapping import select, select_with
from engine_svc.store.records import CommittedTurn, Event, Session

_ONLY_AS_NEEDED = {
    "items": "CASE WHEN number >= :first THEN items ELSE :nothing END",
    "context": "CASE WHEN number = :last THEN context END",
    "summary": "CASE WHEN number = :last THEN summary END",
}


async def conversation(db: Database, session: Session, first: int) -> list[CommittedTurn]:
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


async def events(db: Database, execution_id: str) -> list[Event]:
    return await select(db, Event, "WHERE execution_id = :id ORDER BY number", id=execution_id)
