"""Finds the session for a request that names a place in a conversation, or only sends its history.

A place at a session's end continues it, an earlier one branches it, and an unknown history is imported.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.executions import OPEN
from agentengine._internal.items import Item
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup
from engine_svc.operations.session_import import Import, Importing
from engine_svc.operations.sessions import Sessions
from engine_svc.store import exchanges as store
from engine_svc.store import sessions
from engine_svc.store.database import Database, Statement
from engine_svc.store.exchanges import Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Execution, Session
from engine_svc.validation import invalid, is_id


@dataclass(frozen=True)
class ClientRequest:
    """A request of OpenAI's protocols or AG-UI, in the engine's terms."""

    protocol: str
    app: str
    user_id: str = ""
    # The parts of the new message, or else the answers to the waits of a turn, as in `resume_map`.
    content: list[Item] = field(default_factory=list)
    answers: dict[str, object] | None = None
    context: dict[str, Any] = field(default_factory=dict)
    # The first of these four that is given says where it belongs: in place of an exchange's turn, after an
    # exchange, at the end of a session, or after these items.
    replaces: str = ""
    previous: str = ""
    session_id: str = ""
    history: list[Item] = field(default_factory=list)
    # Set if the history lacks some of the conversation, so that it can be matched but not imported.
    import_error: str = ""
    idempotency_key: str = ""
    # How often the client says that it has sent this request before. None if it does not say.
    retry_count: int | None = None
    # Whether a message to a turn that waits is answered with word of that, and not with SESSION_BUSY.
    tells_of_wait: bool = False
    # Wraps such a message's wait behind a running turn, and raises if its client goes away meanwhile.
    while_connected: Callable[[Awaitable[api.Execution]], Awaitable[api.Execution]] = lambda wait: wait
    # Stored with the exchange, as JSON.
    options: object = None
    # Its history and its idempotency key match only those of requests with the same scope.
    scope: str = ""
    # The statements to add to the write that stores its exchange.
    also: Callable[[Exchange], list[Statement]] = lambda exchange: []
    # Called after a lost race or a wait. It raises if the request no longer belongs where it says.
    before_retry: Callable[[], Awaitable[None]] | None = None


class Placement(NamedTuple):
    request: ClientRequest
    caller: Caller
    # The same in each of the request's tries, so that they make one branch or one import.
    key: str
    # The digest of the request's history, and the earlier exchanges that had the same request.
    history: str
    equal: list[Exchange]


class _Position(NamedTuple):
    """Where a conversation stands after an exchange."""

    session: Session
    turns: int
    # Whether the exchange's own turn is still open.
    is_open: bool

    @property
    def is_at_end(self) -> bool:
        return self.is_open or (self.turns == self.session.turns and not self.session.busy)


async def exchange_for(db: Database, exchange_id: str, user_id: str, caller: Caller) -> Exchange:
    exchange = await find(db, Exchange, id=exchange_id) if is_id(exchange_id) else None
    if exchange is None:
        raise RequestError(
            RequestCode.NOT_FOUND,
            f"There is no response with the id {exchange_id[:140]!r}. Check the id. "
            "It may also have been deleted, or removed for its age.",
        )
    lookup.check_owner(await lookup.execution_of(db, exchange.execution_id), user_id, caller)
    return exchange


class Placing:
    def __init__(self, db: Database, read: Sessions, importing: Importing) -> None:
        self._db, self._sessions, self._importing = db, read, importing

    async def session_for(self, placement: Placement) -> Session | None:
        """None stands for a new session that starts empty."""
        request, caller = placement.request, placement.caller
        if request.replaces:
            return await self._in_place_of(request.replaces, placement)
        if request.previous:
            known = [await exchange_for(self._db, request.previous, request.user_id, caller)]
        elif request.session_id:
            if session := await find(self._db, Session, id=request.session_id):
                lookup.check_owner(session, request.user_id, caller)
            return session or await self._imported(placement)
        else:
            known = await store.with_history(self._db, placement.history) if request.history else []
        # A failed turn is tried again in its own session, whose model is then told what has already run.
        for failed in placement.equal[:1]:
            position = await self._after(failed)
            if position and position.is_at_end and position.turns == failed.turns and not position.is_open:
                return position.session
        earlier = None
        for exchange in known:
            if (position := await self._after(exchange)) and position.is_at_end:
                return position.session
            earlier = earlier or position
        if earlier and request.answers is not None:
            return earlier.session
        if earlier and earlier.turns:
            return await self._branch(earlier, placement)
        return await self._imported(placement)

    async def _in_place_of(self, exchange_id: str, placement: Placement) -> Session | None:
        exchange = await exchange_for(self._db, exchange_id, placement.request.user_id, placement.caller)
        session = await lookup.session_of(self._db, exchange.session_id)
        if (position := _Position(session, exchange.turns, is_open=False)).is_at_end:
            return session
        return await self._branch(position, placement) if position.turns else await self._imported(placement)

    async def _after(self, exchange: Exchange) -> _Position | None:
        """It reads both again if the turn has ended between the two reads."""
        while True:
            session = await find(self._db, Session, id=exchange.session_id)
            execution = await find(self._db, Execution, id=exchange.execution_id)
            if not (session and execution):
                return None
            is_open = execution.status in OPEN
            if is_open == bool(session.busy and session.last_execution == execution.id):
                return _Position(session, exchange.turns + (execution.status == "completed"), is_open)

    async def _branch(self, position: _Position, placement: Placement) -> Session:
        execution_id = await sessions.execution_of_turn(self._db, position.session.id, position.turns - 1)
        asked = api.BranchSessionRequest(
            session_id=position.session.id, execution_id=execution_id, idempotency_key=placement.key
        )
        branch = await self._sessions.branch(asked, placement.caller)
        return await lookup.session_of(self._db, branch.session_id)

    async def _imported(self, placement: Placement) -> Session | None:
        request = placement.request
        if not request.history or request.answers is not None:
            return None
        if request.import_error:
            raise invalid(request.import_error)
        # Requests that start one named session with the same history share its import.
        key = placement.history if request.session_id else placement.key
        # An import changes the items that it is given, and this request may have to try again.
        given = [dict(item) for item in request.history]
        asked = Import(request.session_id, request.user_id, request.app, given, key)
        made = await self._importing.import_session(asked, placement.caller)
        return await lookup.session_of(self._db, made.session_id)
