"""Begins the turns that OpenAI's protocols and AG-UI ask for, and tells a retry from a regeneration.

An exchange is one such request and its answer. Clients send the same request again both to retry it and to
get a new answer. It counts as a retry unless the answer was delivered.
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
from engine_svc.operations import lookup
from engine_svc.operations.control.invoke import Invocation, Invoker
from engine_svc.operations.conversations import session_import
from engine_svc.operations.protocols import history_digest
from engine_svc.operations.protocols.session_matching import ClientRequest, SessionMatcher, SessionQuery
from engine_svc.operations.streaming.subscriptions import StartedTurn, Subscription
from engine_svc.store import exchanges as store
from engine_svc.store.database import Database, Statement, StoreUnavailable
from engine_svc.store.exchanges import DeliveryState, Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Engine, Execution, Session, digest, new_id, now
from engine_svc.validation import check_label

# For how long an equal request still joins a turn, after the turn has ended or its answer was last sent. The
# first is because OpenAI's clients time out after ten minutes. The second is for a turn that waited or
# failed, to which a person may come back the next day.
RETRY_MINUTES = 15
WAIT_HOURS = 24
_MINUTE_MICROSECONDS = 60_000_000
# The deliveries that gave the client the turn's final outcome.
_FINAL_DELIVERIES = ("answer", "error")


@dataclass
class OpenExchange:
    """An exchange that a connection to this engine is serving."""

    exchange: Exchange
    started: StartedTurn
    # The digest of the client's conversation, including its new message. It is set to the exchange's id when
    # no later request's history may match it.
    history: str
    # The session's suspended turn, if that prevented the new message from being run.
    blocked_by: api.Execution | None = None
    # The kind of answer that `record_answer` was given, and whether all of it has been sent.
    answer: DeliveryState = ""
    is_sent: bool = False


class Exchanges:
    """Starts, resumes or joins the turn for each exchange, and records whether its answer arrived."""

    def __init__(
        self,
        db: Database,
        owner: Owner,
        invoker: Invoker,
        matcher: SessionMatcher,
        subscription: Subscription,
    ) -> None:
        self._db, self._owner = db, owner
        self._invoker, self._matcher, self._subscription = invoker, matcher, subscription
        # How many connections to this engine are serving each exchange.
        self._serving: Counter[str] = Counter()
        # The running writes that record deliveries. They are held here so that they are not garbage
        # collected.
        self._delivery_writes: set[asyncio.Task[None]] = set()

    async def begin(self, request: ClientRequest, caller: Caller) -> OpenExchange:
        """Start, resume or join a turn. The exchange stays open until the task that calls this has ended."""
        caller.require("Starting a turn", "invoke")
        check_label("The idempotency key", request.idempotency_key)
        session_import.check_count(len(request.history))
        lookup.check_app(request.app, caller)
        invocation = self._invoker.validate(_invocation(request))
        await self._invoker.resolve_app(invocation, None, caller)
        prior_history = history_digest.with_items(_initial_history(request, caller), request.history)
        history = history_digest.with_items(prior_history, [items.user_message(request.content)])
        request_fields = [
            request.protocol,
            request.session_id,
            request.previous,
            request.answers,
            request.context,
        ]
        body = digest(history.encode(), msgspec.json.encode(request_fields, order="sorted"))
        key = _idempotency_digest(request, caller) if request.idempotency_key else body
        draft = Exchange(new_id("x")[2:], "", "", 0, 0, key, 0, body, now(), self._owner.id)
        draft.options = msgspec.json.encode(request.options)
        # Count the exchange as being served before it is written, so that no other request takes it for a
        # lost one.
        self._serving[draft.id] += 1
        try:
            while not (
                opened := await self._try_begin(request, invocation, caller, draft, prior_history, history)
            ):
                if request.before_retry:
                    await request.before_retry()
        finally:
            self._release(draft.id)
        self._serve(opened)
        if not await self._has_whole_history(request, opened, prior_history):
            opened.history = opened.exchange.id
        return opened

    async def with_key(self, request: ClientRequest, caller: Caller) -> Exchange | None:
        """Return the earlier exchange that has this request's idempotency key, if there is one."""
        return await find(self._db, Exchange, request=_idempotency_digest(request, caller))

    async def join(self, exchange: Exchange) -> OpenExchange:
        """Serve an exchange again, for a request that its protocol knows to be a repeat."""
        return self._serve(await self._reopen(exchange, ""))

    async def _reopen(self, exchange: Exchange, history: str) -> OpenExchange:
        execution = await lookup.get_execution(self._db, exchange.execution_id)
        return OpenExchange(exchange, StartedTurn(execution, exchange.first_event), history)

    async def _has_whole_history(
        self, request: ClientRequest, opened: OpenExchange, prior_history: str
    ) -> bool:
        """Whether the request's history is its session's whole conversation.

        Only then may a later request find the session by that history. A request that names its session may
        send only the end of the conversation, and may name no user.
        """
        exchange, execution = opened.exchange, opened.started.execution
        if request.user_id != execution.user_id:
            return False
        if not request.session_id:
            return True
        if not execution.previous:
            # The session has only this request's history, unless it was imported or branched beforehand.
            session = await find(self._db, Session, id=exchange.session_id)
            return bool(session and session.created_at >= exchange.created_at)
        return any(
            each.session_id == exchange.session_id
            for each in await store.find_by_history(self._db, prior_history)
        )

    def _serve(self, opened: OpenExchange) -> OpenExchange:
        """Count the exchange as being served until the current task ends."""
        self._serving[opened.exchange.id] += 1
        task = asyncio.current_task()
        assert task
        task.add_done_callback(lambda _: self._close(opened))
        return opened

    async def record_answer(self, opened: OpenExchange, text: str, kind: DeliveryState) -> None:
        """Store the digest of the conversation as the client has it after this answer.

        Call this before the answer's end is sent, since the client's next request may come at once. `text` is
        all that the client will show of the answer. `delivery_of` returns the `kind`.
        """
        history = history_digest.with_answer(opened.history, text)
        write = store.set_answer(opened.exchange, history, "wait" if kind == "wait" else "", self._owner.id)
        await self._db.try_write(write)
        opened.answer = kind

    async def record_loss(self, opened: OpenExchange) -> None:
        """Record that the answer was not delivered, so that an equal request counts as a retry.

        Call this before telling the client to send its request again, since that may come at once.
        """
        await self._db.try_write(store.set_delivery(opened.exchange, "lost"))

    async def _try_begin(
        self,
        request: ClientRequest,
        invocation: Invocation,
        caller: Caller,
        draft: Exchange,
        prior_history: str,
        history: str,
    ) -> OpenExchange | None:
        """Join the exchange that the request repeats, or store `draft` as a new one with its turn.

        Return None if it lost a race. The draft's number fences off an equal request that was stored
        meanwhile.
        """
        draft.number = await store.next_number(self._db, draft.request)
        equal_exchanges = await store.find_by_request(self._db, draft.request) if draft.number > 1 else []
        if retried := await self._find_retried(request, draft, equal_exchanges):
            return await self._reopen(retried, history)
        session = await self._matcher.match(
            SessionQuery(request, caller, draft.id, prior_history, equal_exchanges)
        )
        draft.turns = session.turns if session else 0

        def extra_statements(session_id: str, execution_id: str, first_event: int) -> list[Statement]:
            draft.session_id, draft.execution_id, draft.first_event = session_id, execution_id, first_event
            return [draft.insert(), *request.extra_statements(draft)]

        if session:
            invocation = replace(invocation, session_id=session.id)
            await self._invoker.resolve_app(invocation, session, caller)
            if session.busy and not invocation.resumes:
                return await self._wait_behind_open_turn(request, session, draft, history)
        started = await self._invoker.try_begin(invocation, session, caller, extra_statements)
        return OpenExchange(draft, started, history) if started else None

    async def _find_retried(
        self, request: ClientRequest, draft: Exchange, equal_exchanges: list[Exchange]
    ) -> Exchange | None:
        """Return the earlier exchange that this request retries, or None if it asks for a new answer."""
        if equal_exchanges and equal_exchanges[0].body != draft.body:
            raise RequestError(
                RequestCode.IDEMPOTENCY_CONFLICT,
                f"Idempotency key {request.idempotency_key!r} was first used with other content. "
                "Give a new request a new key.",
            )
        # A wait is answered only once, so the same answers are always a repeat.
        if equal_exchanges and (request.idempotency_key or request.answers is not None):
            return equal_exchanges[0]
        undelivered = [
            each for each in equal_exchanges if await self.is_undelivered(each, request.retry_count)
        ]
        # If the client says that this is a retry, a delivered answer counts too. A proxy may have lost it,
        # and only the client knows that.
        for each in undelivered + (equal_exchanges[:1] if request.retry_count else []):
            if await self._is_recent(each, request):
                return each
        return None

    async def is_undelivered(self, exchange: Exchange, retry_count: int | None = None) -> bool:
        """Whether the exchange's client still lacks the turn's outcome, and no connection is sending it."""
        if exchange.delivery == "error":
            # An operator may have retried the turn since, and its new outcome has not been sent.
            execution = await find(self._db, Execution, id=exchange.execution_id)
            return bool(execution and execution.status not in ("error", "cancelled"))
        if exchange.delivery:
            return exchange.delivery != "answer"
        if exchange.id in self._serving:
            return False
        # Another engine may still be serving the exchange. A retry count of 0 then proves that this is a
        # separate request. For a client that sends no count, it is safer to join.
        is_elsewhere = exchange.engine != self._owner.id
        return not (is_elsewhere and retry_count == 0 and await find(self._db, Engine, id=exchange.engine))

    async def _is_recent(self, exchange: Exchange, request: ClientRequest) -> bool:
        """Whether the exchange is recent enough to join.

        Its turn must be open or have ended recently, and must still be its session's last. But if the client
        marks its request as a retry and got no answer, it joins even if another turn has followed.
        """
        if not (execution := await find(self._db, Execution, id=exchange.execution_id)):
            return False
        is_unanswered_retry = request.retry_count and exchange.delivery in ("", "lost")
        if not (
            is_unanswered_retry
            or await find(self._db, Session, id=exchange.session_id, last_execution=execution.id)
        ):
            return False
        minutes = WAIT_HOURS * 60 if exchange.delivery in ("wait", "error") else RETRY_MINUTES
        since = max(execution.updated_at, exchange.answered_at)
        return execution.status in OPEN or now() - since < minutes * _MINUTE_MICROSECONDS

    async def _wait_behind_open_turn(
        self, request: ClientRequest, session: Session, draft: Exchange, history: str
    ) -> OpenExchange | None:
        """Handle a new message to a busy session, by waiting until the open turn ends or suspends.

        If the turn ends, return None, so that the message is tried again. If it suspends, the message is not
        run, and the returned exchange reports the suspended turn.
        """
        if not request.reports_wait:
            raise lookup.busy_error(session, "Wait for it, answer it or cancel it first.")
        execution = await lookup.get_execution(self._db, session.last_execution)
        turn = await request.while_connected(self._subscription.result(StartedTurn(execution), wait=True))
        if turn.status != api.EXECUTION_STATUS_SUSPENDED:
            return None
        # The exchange's `request` is its own id, which no repeat matches. So the same message runs when it is
        # sent again.
        exchange = msgspec.structs.replace(
            draft, session_id=session.id, execution_id=execution.id, request=draft.id
        )
        is_stored = await self._db.try_write(store.add_to_open_turn(exchange))
        # The usage belongs to the earlier turn, and a client would count it twice.
        turn.ClearField("usage")
        return OpenExchange(exchange, StartedTurn(execution), history, turn) if is_stored else None

    def _close(self, opened: OpenExchange) -> None:
        """Stop serving the exchange, and record in the background whether its answer was delivered."""
        delivery = opened.answer if opened.is_sent and opened.answer else "lost"
        # A delivered exchange counts as being served until the store records the delivery. Otherwise a
        # regeneration would join it.
        if delivery not in _FINAL_DELIVERIES:
            self._release(opened.exchange.id)
        if opened.answer != "wait":
            task = asyncio.create_task(self._record_delivery(opened.exchange, delivery))
            self._delivery_writes.add(task)
            task.add_done_callback(self._delivery_writes.discard)

    async def _record_delivery(self, exchange: Exchange, delivery: DeliveryState) -> None:
        try:
            # Losing this write is harmless: an equal request then gets the same answer again.
            with contextlib.suppress(StoreUnavailable):
                await self._db.try_write(store.set_delivery(exchange, delivery))
        finally:
            if delivery in _FINAL_DELIVERIES:
                self._release(exchange.id)

    def _release(self, exchange_id: str) -> None:
        self._serving[exchange_id] -= 1
        if not self._serving[exchange_id]:
            del self._serving[exchange_id]


def delivery_of(turn: api.Execution, *, waits: bool) -> DeliveryState:
    """Return the kind of answer that a client is being sent.

    `waits` means that the answer only reports a wait, so that the same request later gets the rest.
    """
    return "wait" if waits else "error" if turn.status == api.EXECUTION_STATUS_ERROR else "answer"


def _initial_history(request: ClientRequest, caller: Caller) -> str:
    """Return the digest of the empty history, which is specific to the token, app, user and scope."""
    return history_digest.initial(caller, request.app, request.user_id) + request.scope


def _idempotency_digest(request: ClientRequest, caller: Caller) -> str:
    """Return the digest that identifies a request that has an idempotency key."""
    return digest(_initial_history(request, caller).encode(), request.idempotency_key.encode())


def _invocation(request: ClientRequest) -> Invocation:
    """Convert the request to an `Invocation`. A single text part becomes `message`, as in `Invoke`."""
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
