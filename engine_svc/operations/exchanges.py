"""Begins the turns that OpenAI's protocols and AG-UI ask for, and tells a retry from a regeneration.

Their clients send the same request again for both. It is a retry unless the answer was delivered.
"""

import asyncio
import contextlib
from collections import Counter
from dataclasses import dataclass, replace

import msgspec

from agentengine._internal import items
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.executions import OPEN
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.execution.owner import Owner
from engine_svc.operations import lookup, session_import, visible_history
from engine_svc.operations.invoke import Invocation, Invoking
from engine_svc.operations.session_matching import ClientRequest, Placement, Placing
from engine_svc.operations.subscriptions import Begun, Subscription
from engine_svc.store import exchanges as store
from engine_svc.store.database import Database, Statement, StoreUnavailable
from engine_svc.store.exchanges import Delivery, Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Engine, Execution, Session, digest, new_id, now
from engine_svc.validation import check_label

# How long after its turn has ended, or its answer was last sent, the same request still joins it. OpenAI's
# clients time out after ten minutes, and a person may come back next day to a turn that waited or failed.
RETRY_MINUTES = 15
WAIT_HOURS = 24
_MINUTE = 60_000_000
_WHOLE = ("answer", "error")


@dataclass
class OpenExchange:
    """An exchange that a connection to this engine is serving."""

    exchange: Exchange
    begun: Begun
    # The digest of the client's conversation, with its new message. It is the exchange's id if no later
    # history may match it.
    history: str
    # The session's turn, if it still waits and so the message was not run.
    blocked_by: api.Execution | None = None
    # What `record_answer` was told, and whether all of that has been sent.
    answer: Delivery = ""
    is_sent: bool = False


class Exchanges:
    def __init__(
        self, db: Database, owner: Owner, invoking: Invoking, placing: Placing, following: Subscription
    ) -> None:
        self._db, self._owner = db, owner
        self._invoking, self._placing, self._following = invoking, placing, following
        # How many connections to this engine are serving each exchange.
        self._serving: Counter[str] = Counter()
        self._closing: set[asyncio.Task[None]] = set()

    async def begin(self, request: ClientRequest, caller: Caller) -> OpenExchange:
        """Start, resume or join a turn. The exchange stays open until the task that calls this has ended."""
        caller.require("Starting a turn", "invoke")
        check_label("The idempotency key", request.idempotency_key)
        session_import.check_count(len(request.history))
        lookup.check_app(request.app, caller)
        invocation = self._invoking.checked(_invocation(request))
        await self._invoking.app_for(invocation, None, caller)
        before = visible_history.extended(_scope(request, caller), request.history)
        history = visible_history.extended(before, [items.user_message(request.content)])
        asked = [request.protocol, request.session_id, request.previous, request.answers, request.context]
        body = digest(history.encode(), msgspec.json.encode(asked, order="sorted"))
        key = _key(request, caller) if request.idempotency_key else body
        draft = Exchange(new_id("x")[2:], "", "", 0, 0, key, 0, body, now(), self._owner.id)
        draft.options = msgspec.json.encode(request.options)
        # It counts as served before it is written, so that no other request takes it for a lost one.
        self._serving[draft.id] += 1
        try:
            while not (opened := await self._try_begin(request, invocation, caller, draft, before, history)):
                if request.before_retry:
                    await request.before_retry()
        finally:
            self._release(draft.id)
        self._serve(opened)
        if not await self._has_whole_history(request, opened, before):
            opened.history = opened.exchange.id
        return opened

    async def with_key(self, request: ClientRequest, caller: Caller) -> Exchange | None:
        """The earlier exchange that has this request's idempotency key."""
        return await find(self._db, Exchange, request=_key(request, caller))

    async def join(self, exchange: Exchange) -> OpenExchange:
        """Serve an exchange again, for a request that its protocol knows to be a repeat."""
        return self._serve(await self._reopened(exchange, ""))

    async def _reopened(self, exchange: Exchange, history: str) -> OpenExchange:
        execution = await lookup.execution_of(self._db, exchange.execution_id)
        return OpenExchange(exchange, Begun(execution, exchange.first_event), history)

    async def _has_whole_history(self, request: ClientRequest, opened: OpenExchange, before: str) -> bool:
        """Whether the request's history stands for its session, so that a later one may find it by that.

        A request that names its session may send only the end of the conversation, and may name no user.
        """
        exchange, execution = opened.exchange, opened.begun.execution
        if request.user_id != execution.user_id:
            return False
        if not request.session_id:
            return True
        if not execution.previous:
            # The session has only this request's history, unless it was imported or branched beforehand.
            session = await find(self._db, Session, id=exchange.session_id)
            return bool(session and session.created_at >= exchange.created_at)
        return any(
            each.session_id == exchange.session_id for each in await store.with_history(self._db, before)
        )

    def _serve(self, opened: OpenExchange) -> OpenExchange:
        self._serving[opened.exchange.id] += 1
        task = asyncio.current_task()
        assert task
        task.add_done_callback(lambda _: self._close(opened))
        return opened

    async def record_answer(self, opened: OpenExchange, text: str, kind: Delivery) -> None:
        """Call this before the answer's end is sent, since the client's next request may come at once.

        `text` is all that the client will show of the answer. `delivery_of` gives the `kind`.
        """
        history = visible_history.with_answer(opened.history, text)
        write = store.set_answer(opened.exchange, history, "wait" if kind == "wait" else "", self._owner.id)
        await self._db.try_write(write)
        opened.answer = kind

    async def record_loss(self, opened: OpenExchange) -> None:
        """Call this before telling the client to send its request again, since that may come at once."""
        await self._db.try_write(store.set_delivery(opened.exchange, "lost"))

    async def _try_begin(
        self,
        request: ClientRequest,
        invocation: Invocation,
        caller: Caller,
        draft: Exchange,
        before: str,
        history: str,
    ) -> OpenExchange | None:
        """None if it lost a race. The number fences off an equal request that came meanwhile."""
        draft.number = await store.next_number(self._db, draft.request)
        equal = await store.with_request(self._db, draft.request) if draft.number > 1 else []
        if first := await self._repeated(request, draft, equal):
            return await self._reopened(first, history)
        session = await self._placing.session_for(Placement(request, caller, draft.id, before, equal))
        draft.turns = session.turns if session else 0

        def also(session_id: str, execution_id: str, first_event: int) -> list[Statement]:
            draft.session_id, draft.execution_id, draft.first_event = session_id, execution_id, first_event
            return [draft.insert(), *request.also(draft)]

        if session:
            invocation = replace(invocation, session_id=session.id)
            await self._invoking.app_for(invocation, session, caller)
            if session.busy and not invocation.resumes:
                return await self._blocked(request, session, draft, history)
        begun = await self._invoking.try_begin(invocation, session, caller, also)
        return OpenExchange(draft, begun, history) if begun else None

    async def _repeated(
        self, request: ClientRequest, draft: Exchange, equal: list[Exchange]
    ) -> Exchange | None:
        """The earlier exchange that this request repeats, if it repeats one."""
        if equal and equal[0].body != draft.body:
            raise RequestError(
                RequestCode.IDEMPOTENCY_CONFLICT,
                f"Idempotency key {request.idempotency_key!r} was first used with other content. "
                "Give a new request a new key.",
            )
        # A wait is answered only once, so the same answers are always a repeat.
        if equal and (request.idempotency_key or request.answers is not None):
            return equal[0]
        undelivered = [each for each in equal if await self.is_undelivered(each, request.retry_count)]
        # A proxy may have lost an answer that we sent, and only the client knows that.
        for each in undelivered + (equal[:1] if request.retry_count else []):
            if await self._is_recent(each, request):
                return each
        return None

    async def is_undelivered(self, exchange: Exchange, retry_count: int | None = None) -> bool:
        if exchange.delivery == "error":
            # An operator may have retried the turn since, and its new outcome has not been sent.
            execution = await find(self._db, Execution, id=exchange.execution_id)
            return bool(execution and execution.status not in ("error", "cancelled"))
        if exchange.delivery:
            return exchange.delivery != "answer"
        if exchange.id in self._serving:
            return False
        # Another engine may still be serving it. Only a client that counts its retries can say that this
        # request is a second one, and for any other it is safer to join.
        is_elsewhere = exchange.engine != self._owner.id
        return not (is_elsewhere and retry_count == 0 and await find(self._db, Engine, id=exchange.engine))

    async def _is_recent(self, exchange: Exchange, request: ClientRequest) -> bool:
        """Whether its turn is still its session's last, and is open or has not been over for long.

        A marked retry of a request that got no answer joins it even if another turn has followed.
        """
        if not (execution := await find(self._db, Execution, id=exchange.execution_id)):
            return False
        is_awaited = request.retry_count and exchange.delivery in ("", "lost")
        if not (
            is_awaited or await find(self._db, Session, id=exchange.session_id, last_execution=execution.id)
        ):
            return False
        minutes = WAIT_HOURS * 60 if exchange.delivery in ("wait", "error") else RETRY_MINUTES
        since = max(execution.updated_at, exchange.answered_at)
        return execution.status in OPEN or now() - since < minutes * _MINUTE

    async def _blocked(
        self, request: ClientRequest, session: Session, draft: Exchange, history: str
    ) -> OpenExchange | None:
        """A new message follows a turn that is running, and is not run behind one that waits."""
        if not request.tells_of_wait:
            raise lookup.busy(session, "Wait for it, answer it or cancel it first.")
        execution = await lookup.execution_of(self._db, session.last_execution)
        turn = await request.while_connected(self._following.result(Begun(execution), wait=True))
        if turn.status != api.EXECUTION_STATUS_SUSPENDED:
            return None
        # Its `request` is its own id, so that the same message runs when it comes again.
        exchange = msgspec.structs.replace(
            draft, session_id=session.id, execution_id=execution.id, request=draft.id
        )
        is_stored = await self._db.try_write(store.add_to_open_turn(exchange))
        # The tokens are the earlier turn's, and a client would add them up twice.
        turn.ClearField("usage")
        return OpenExchange(exchange, Begun(execution), history, turn) if is_stored else None

    def _close(self, opened: OpenExchange) -> None:
        delivery = opened.answer if opened.is_sent and opened.answer else "lost"
        # A delivered one counts as served until the store says so too, or a regeneration would join it.
        if delivery not in _WHOLE:
            self._release(opened.exchange.id)
        if opened.answer != "wait":
            task = asyncio.create_task(self._record_delivery(opened.exchange, delivery))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _record_delivery(self, exchange: Exchange, delivery: Delivery) -> None:
        try:
            # Without this write, an equal request only gets the same answer again.
            with contextlib.suppress(StoreUnavailable):
                await self._db.try_write(store.set_delivery(exchange, delivery))
        finally:
            if delivery in _WHOLE:
                self._release(exchange.id)

    def _release(self, exchange_id: str) -> None:
        self._serving[exchange_id] -= 1
        if not self._serving[exchange_id]:
            del self._serving[exchange_id]


def delivery_of(turn: api.Execution, *, waits: bool) -> Delivery:
    """`waits` says that the answer only tells of a wait, so that the same request gets the rest."""
    return "wait" if waits else "error" if turn.status == api.EXECUTION_STATUS_ERROR else "answer"


def _scope(request: ClientRequest, caller: Caller) -> str:
    return visible_history.empty(caller, request.app, request.user_id) + request.scope


def _key(request: ClientRequest, caller: Caller) -> str:
    return digest(_scope(request, caller).encode(), request.idempotency_key.encode())


def _invocation(request: ClientRequest) -> Invocation:
    """Text alone goes as a message, as it would from `Invoke`."""
    match request.content:
        case [{"type": "input_text", "text": str(message)}]:
            content = []
        case _:
            message, content = "", request.content
    return Invocation(
        message=message,
        content=content,
        session_id=request.session_id,
        user_id=request.user_id,
        resume_map=request.answers,
        context=request.context,
        app=request.app,
    )
