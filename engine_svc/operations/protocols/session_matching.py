"""Finds the session for a request that names a position in a conversation, or only sends its history.

A position at a session's end continues that session, and an earlier one branches it. An unknown history is
imported as a new session.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentengine._internal.executions import OPEN
from agentengine._internal.items import Item
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup
from engine_svc.operations.conversations.session_import import ImportRequest, SessionImporter
from engine_svc.operations.conversations.sessions import Sessions
from engine_svc.store import exchanges as store
from engine_svc.store import sessions
from engine_svc.store.database import Database, Statement
from engine_svc.store.exchanges import Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Execution, Session
from engine_svc.validation import invalid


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
    # The first of these four that is set says where the new turn belongs: in place of an exchange's turn,
    # after an exchange, at the end of a session, or after these items.
    replaces: str = ""
    previous: str = ""
    session_id: str = ""
    history: list[Item] = field(default_factory=list)
    # The error to raise in place of an import. It is set if the history lacks some of the conversation, so
    # that it can be matched but not imported.
    import_error: str = ""
    idempotency_key: str = ""
    # How often the client says that it has sent this request before. None if it does not say.
    retry_count: int | None = None
    # Whether a message to a suspended turn gets an answer that reports the wait, in place of SESSION_BUSY.
    reports_wait: bool = False
    # This wraps such a message's wait behind a running turn, and raises if the client disconnects meanwhile.
    while_connected: Callable[[Awaitable[api.Execution]], Awaitable[api.Execution]] = lambda wait: wait
    # The protocol's own data, which is stored with the exchange as JSON.
    options: object = None
    # The request's history and idempotency key match only those of requests with the same scope.
    scope: str = ""
    # This returns more statements for the write that stores the request's exchange.
    extra_statements: Callable[[Exchange], list[Statement]] = lambda exchange: []
    # This is called after a lost race or a wait. It raises if the request no longer belongs where it says.
    before_retry: Callable[[], Awaitable[None]] | None = None


class SessionQuery(NamedTuple):
    """A request, with what is needed to find its session."""

    request: ClientRequest
    caller: Caller
    # The idempotency key for a branch or an import. It is the same each time that the request is tried, so
    # that at most one is made.
    key: str
    # The digest of the request's history, and the earlier exchanges that had the same request.
    history: str
    equal_exchanges: list[Exchange]


class _SessionPosition(NamedTuple):
    """The point in a session's conversation that an exchange reached: after `turns` committed turns."""

    session: Session
    turns: int
    # Whether the exchange's own turn is still open.
    is_open: bool

    @property
    def is_at_end(self) -> bool:
        """Whether no other turn has followed, so that the session can be continued from here."""
        return self.is_open or (self.turns == self.session.turns and not self.session.busy)


class SessionMatcher:
    """Chooses the session for an exchange, and branches or imports one if necessary."""

    def __init__(self, db: Database, session_operations: Sessions, importer: SessionImporter) -> None:
        self._db, self._sessions, self._importer = db, session_operations, importer

    async def match(self, query: SessionQuery) -> Session | None:
        """Return the session for the request's turn, or None if it needs a new, empty one."""
        request, caller = query.request, query.caller
        if request.replaces:
            return await self._session_before(request.replaces, query)
        if request.previous:
            candidates = [
                await lookup.authorized_exchange(self._db, request.previous, request.user_id, caller)
            ]
        elif request.session_id:
            if session := await find(self._db, Session, id=request.session_id):
                lookup.check_access(session, request.user_id, caller)
            return session or await self._import_history(query)
        else:
            candidates = await store.find_by_history(self._db, query.history) if request.history else []
        # A failed turn is tried again in its own session, whose model is then told what has already run.
        for failed in query.equal_exchanges[:1]:
            position = await self._position_after(failed)
            if position and position.is_at_end and position.turns == failed.turns and not position.is_open:
                return position.session
        earlier = None
        for exchange in candidates:
            if (position := await self._position_after(exchange)) and position.is_at_end:
                return position.session
            earlier = earlier or position
        if earlier and request.answers is not None:
            return earlier.session
        if earlier and earlier.turns:
            return await self._branch(earlier, query)
        return await self._import_history(query)

    async def _session_before(self, exchange_id: str, query: SessionQuery) -> Session | None:
        """Return a session that ends just before the exchange's turn, or None for a new, empty one."""
        exchange = await lookup.authorized_exchange(
            self._db, exchange_id, query.request.user_id, query.caller
        )
        session = await lookup.get_session(self._db, exchange.session_id)
        if (position := _SessionPosition(session, exchange.turns, is_open=False)).is_at_end:
            return session
        return await self._branch(position, query) if position.turns else await self._import_history(query)

    async def _position_after(self, exchange: Exchange) -> _SessionPosition | None:
        """Return the position just after the exchange, or None if its session or execution is gone.

        The two records are read again if the turn has ended between the two reads.
        """
        while True:
            session = await find(self._db, Session, id=exchange.session_id)
            execution = await find(self._db, Execution, id=exchange.execution_id)
            if not (session and execution):
                return None
            is_open = execution.status in OPEN
            if is_open == bool(session.busy and session.last_execution == execution.id):
                return _SessionPosition(session, exchange.turns + (execution.status == "completed"), is_open)

    async def _branch(self, position: _SessionPosition, query: SessionQuery) -> Session:
        execution_id = await sessions.execution_of_turn(self._db, position.session.id, position.turns - 1)
        branch_request = api.BranchSessionRequest(
            session_id=position.session.id, execution_id=execution_id, idempotency_key=query.key
        )
        branch = await self._sessions.branch(branch_request, query.caller)
        return await lookup.get_session(self._db, branch.session_id)

    async def _import_history(self, query: SessionQuery) -> Session | None:
        """Import the request's history as a session. Return None if there is nothing to import."""
        request = query.request
        if not request.history or request.answers is not None:
            return None
        if request.import_error:
            raise invalid(request.import_error)
        # Requests that start one named session with the same history share its import.
        key = query.history if request.session_id else query.key
        # Copy the items, because an import changes them and this request may have to be tried again.
        copies = [dict(item) for item in request.history]
        import_request = ImportRequest(request.session_id, request.user_id, request.app, copies, key)
        imported = await self._importer.import_session(import_request, query.caller)
        return await lookup.get_session(self._db, imported.session_id)
