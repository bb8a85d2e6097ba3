"""Reads and writes exchanges: requests that came through OpenAI's protocols or AG-UI.

An exchange is removed with its execution.
"""

from typing import Literal

from engine_svc.store.database import Database, Statement, statement
from engine_svc.store.mapping import Record, not_removed, select
from engine_svc.store.records import now

# What the client received: the whole answer, the turn's error, a notice that the turn waits, or nothing
# because it disconnected (`lost`). It is empty while the request is being served, and stays empty if that
# engine is lost.
DeliveryState = Literal["", "answer", "error", "wait", "lost"]

_MAX_CANDIDATES = 16


class Exchange(Record):
    """One request, and whether its answer was delivered.

    It holds digests of the conversation, and no text.
    """

    table = "exchanges"
    visible_if = f"{not_removed('sessions', 'session_id')} AND {not_removed('executions', 'execution_id')}"
    id: str
    session_id: str
    execution_id: str
    # The number of the execution's first event that belongs to this exchange.
    first_event: int
    # How many turns the session had before this one.
    turns: int
    # The digest by which a retry of the request finds it, and its number among the exchanges with that
    # digest.
    request: str
    number: int
    # The digest of the request's content. It differs from `request` if the client gave an idempotency key.
    body: str
    created_at: int
    # The engine that served it, and when that engine last answered.
    engine: str
    answered_at: int = 0
    # The digest of the conversation as the client has it after the answer. It is empty until then.
    history: str = ""
    delivery: DeliveryState = ""
    # JSON: the options that its protocol needs to rebuild the answer.
    options: bytes = b"{}"

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.request, self.session_id, self.execution_id)


async def next_number(db: Database, request: str) -> int:
    """Read the next unused `number` for this request digest. Rows that a removal hides still count."""
    sql = "SELECT COALESCE(MAX(number), 0) + 1 FROM exchanges WHERE request = :request"
    return int((await db.read(sql, request=request))[0][0])


async def find_by_request(db: Database, request: str) -> list[Exchange]:
    """Read the latest exchanges that have this request digest, newest first."""
    clauses = f"WHERE request = :request ORDER BY number DESC LIMIT {_MAX_CANDIDATES}"
    return await select(db, Exchange, clauses, request=request)


async def find_by_history(db: Database, history: str) -> list[Exchange]:
    """Read the latest exchanges that have this history digest, newest first."""
    clauses = f"WHERE history = :history ORDER BY created_at DESC LIMIT {_MAX_CANDIDATES}"
    return await select(db, Exchange, clauses, history=history)


async def later_exchanges(db: Database, exchange: Exchange) -> list[Exchange]:
    """Read the exchanges of the same execution that follow this one, in order."""
    later = "execution_id = :execution_id AND (first_event, id) > (:first_event, :id)"
    clauses = f"WHERE {later} ORDER BY first_event, id"
    names = ("execution_id", "first_event", "id")
    return await select(db, Exchange, clauses, **{name: getattr(exchange, name) for name in names})


def add_to_open_turn(exchange: Exchange) -> Statement:
    """Return the insert for an exchange that starts no turn. Fenced by its execution still existing."""
    return exchange.insert(only_if="EXISTS (SELECT 1 FROM executions WHERE id = :execution_id)")


def set_answer(exchange: Exchange, history: str, delivery: DeliveryState, engine: str) -> Statement:
    """Return the statement that records that an engine has answered an exchange, and with what."""
    values = {"history": history, "delivery": delivery, "engine": engine, "answered_at": now()}
    sql = f"UPDATE exchanges SET {', '.join(f'{name} = :{name}' for name in values)} WHERE id = :id"
    return statement(sql, **values, id=exchange.id).touching(*exchange.touches)


def set_delivery(exchange: Exchange, delivery: DeliveryState) -> Statement:
    """Return the statement that records what the client received.

    Several connections can serve one exchange, so `lost` never overwrites what another has delivered.
    """
    sql = (
        "UPDATE exchanges SET delivery = :delivery WHERE id = :id AND (delivery = '' OR :delivery <> 'lost')"
    )
    return statement(sql, delivery=delivery, id=exchange.id).touching(*exchange.touches)
