"""Requests that came through OpenAI's protocols or AG-UI. Each is removed with its execution."""

from typing import Literal

from engine_svc.store.database import Database, Statement, statement
from engine_svc.store.mapping import Record, not_removed, select
from engine_svc.store.records import now

# What the client got: the whole answer, the turn's error, word that it waits, or none since it went away.
# It is empty while the request is being served, and stays so if that engine is lost.
Delivery = Literal["", "answer", "error", "wait", "lost"]

_CANDIDATES = 16


class Exchange(Record):
    """One request, and what became of its answer. It holds digests of the conversation, and no text."""

    table = "exchanges"
    visible_if = f"{not_removed('sessions', 'session_id')} AND {not_removed('executions', 'execution_id')}"
    id: str
    session_id: str
    execution_id: str
    # Where its part of the execution's stream begins.
    first_event: int
    # How many turns the session had before this one.
    turns: int
    # The digest that a repeat of the request has too, and its place among the requests that have it.
    request: str
    number: int
    # The digest of what it asks for. It differs from `request` if the client gave an idempotency key.
    body: str
    created_at: int
    # The engine that served it, and when that last gave an answer.
    engine: str
    answered_at: int = 0
    # The digest of the conversation as the client has it after the answer. It is empty until then.
    history: str = ""
    delivery: Delivery = ""
    # JSON: what its protocol needs to show it again.
    options: bytes = b"{}"

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.request, self.session_id, self.execution_id)


async def next_number(db: Database, request: str) -> int:
    """It counts the rows that a removal hides too, since they still hold their numbers."""
    sql = "SELECT COALESCE(MAX(number), 0) + 1 FROM exchanges WHERE request = :request"
    return int((await db.read(sql, request=request))[0][0])


async def with_request(db: Database, request: str) -> list[Exchange]:
    """The newest few, newest first."""
    clauses = f"WHERE request = :request ORDER BY number DESC LIMIT {_CANDIDATES}"
    return await select(db, Exchange, clauses, request=request)


async def with_history(db: Database, history: str) -> list[Exchange]:
    """The newest few, newest first."""
    clauses = f"WHERE history = :history ORDER BY created_at DESC LIMIT {_CANDIDATES}"
    return await select(db, Exchange, clauses, history=history)


async def after(db: Database, exchange: Exchange) -> list[Exchange]:
    """The later ones of its execution, in order."""
    later = "execution_id = :execution_id AND (first_event, id) > (:first_event, :id)"
    clauses = f"WHERE {later} ORDER BY first_event, id"
    names = ("execution_id", "first_event", "id")
    return await select(db, Exchange, clauses, **{name: getattr(exchange, name) for name in names})


def add_to_open_turn(exchange: Exchange) -> Statement:
    """For a request that starts nothing. Fenced by its execution still being there."""
    return exchange.insert(only_if="EXISTS (SELECT 1 FROM executions WHERE id = :execution_id)")


def set_answer(exchange: Exchange, history: str, delivery: Delivery, engine: str) -> Statement:
    values = {"history": history, "delivery": delivery, "engine": engine, "answered_at": now()}
    sql = f"UPDATE exchanges SET {', '.join(f'{name} = :{name}' for name in values)} WHERE id = :id"
    return statement(sql, **values, id=exchange.id).touching(*exchange.touches)


def set_delivery(exchange: Exchange, delivery: Delivery) -> Statement:
    """Several connections can serve one exchange, so a lost one does not undo what another has delivered."""
    sql = (
        "UPDATE exchanges SET delivery = :delivery WHERE id = :id AND (delivery = '' OR :delivery <> 'lost')"
    )
    return statement(sql, delivery=delivery, id=exchange.id).touching(*exchange.touches)
