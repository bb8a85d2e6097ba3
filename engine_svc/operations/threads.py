"""Finds what a run of an AG-UI thread stands for: a new turn, a regeneration, a resume, or a turn that the
client has lost sight of. `Exchanges` then begins or joins it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.executions import OPEN
from agentengine._internal.items import Item
from agentengine._internal.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.apps import Apps
from engine_svc.checks import check_json, check_label, invalid, is_id
from engine_svc.operations import answers, lookup, views, visible_history
from engine_svc.operations.exchanges import Exchanges
from engine_svc.operations.placing import ClientRequest
from engine_svc.operations.steering import Steering
from engine_svc.operations.thread_runs import ClientRecord, RunOptions, ThreadRun
from engine_svc.store import sessions
from engine_svc.store import threads as store
from engine_svc.store.database import Database, Statement
from engine_svc.store.exchanges import Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Execution, Session, WholeExecution, digest
from engine_svc.store.threads import Thread


class UserMessage(NamedTuple):
    # The digest of its id and its content.
    key: str
    parts: list[Item]


class Resume(NamedTuple):
    # As in `resume_map`.
    answers: dict[str, object]
    # Whether it gives up a wait that has no rejection, and whether it gives up all that it names.
    cancels_turn: bool
    cancels_all: bool


@dataclass(frozen=True)
class ThreadRequest:
    app: str
    user_id: str
    thread_id: str
    run_id: str
    # The digest of what a repeat of this run has too.
    asked: str
    # The user's messages since the last answer, and all that came before them.
    messages: list[UserMessage]
    history: list[Item]
    # The exchange that gave that answer. It is empty if another agent did, and None if there is no answer.
    after: str | None
    # The ids of the interrupts that it names, and what it says to those that a turn still has.
    resumed: frozenset[str]
    read_resume: Callable[[api.Execution], Resume]
    state: dict[str, Any]
    # Text for the model, beside the message.
    background: str
    warnings: list[str] = field(default_factory=list)


class _Last(NamedTuple):
    """A thread's last exchange."""

    exchange: Exchange
    execution: Execution
    was_delivered: bool


@dataclass(frozen=True)
class _Known:
    """What the store has of a thread."""

    key: str
    thread: Thread | None
    client: ClientRecord
    # None also if retention has removed it.
    last: _Last | None
    # The thread's session, or the id for its first. It is empty if the engine has to make one up.
    session_id: str


class _LostRace(Exception):
    """Another thread may have taken the session, so the request has to be placed again."""


class Threads:
    def __init__(
        self, db: Database, apps: Apps, exchanges: Exchanges, steering: Steering, settings: EngineSettings
    ) -> None:
        self._db, self._apps, self._settings = db, apps, settings
        self._exchanges, self._steering = exchanges, steering

    async def begin(self, request: ThreadRequest, caller: Caller) -> ThreadRun:
        check_label("The user's id", request.user_id)
        check_json("state", request.state, self._settings, as_text=True)
        lookup.check_app(request.app, caller)
        await lookup.app_for(self._apps, request.app, caller)
        while True:
            known = await self._read(request, caller)
            try:
                with contextlib.suppress(_LostRace):
                    return await self._begin(request, caller, known)
            except RequestError:
                # What stands in the way may be a request that came a moment earlier.
                latest = await self._read(request, caller)
                if (latest.thread, latest.session_id) == (known.thread, known.session_id):
                    raise

    async def _read(self, request: ThreadRequest, caller: Caller) -> _Known:
        scope = visible_history.empty(caller, request.app, request.user_id)
        key = digest(scope.encode(), request.thread_id.encode())
        if not (thread := await store.latest(self._db, key)):
            return _Known(key, None, ClientRecord(), None, await self._first_session_id(request))
        client, last = msgspec.json.decode(thread.client, type=ClientRecord), None
        if (exchange := await find(self._db, Exchange, id=thread.exchange_id)) and (
            execution := await find(self._db, Execution, id=exchange.execution_id)
        ):
            was_delivered = client.has_end and not await self._exchanges.is_undelivered(exchange)
            last = _Last(exchange, execution, was_delivered)
        return _Known(key, thread, client, last, thread.session_id)

    async def _first_session_id(self, request: ThreadRequest) -> str:
        """The thread's own id, unless that is no session's id, or names somebody else's session."""
        if not is_id(request.thread_id) or await find(self._db, Thread, session_id=request.thread_id):
            return ""
        session = await find(self._db, Session, id=request.thread_id)
        is_usable = not session or (session.app, session.user_id) == (request.app, request.user_id)
        return request.thread_id if is_usable else ""

    async def _begin(self, request: ThreadRequest, caller: Caller, known: _Known) -> ThreadRun:
        asked = ClientRequest("ag-ui", request.app, request.user_id, scope=known.key, tells_of_wait=True)
        asked = replace(asked, idempotency_key=digest(request.run_id.encode()))
        if first := await self._exchanges.with_key(asked, caller):
            if RunOptions.of(first).asked != request.asked:
                raise RequestError(
                    RequestCode.IDEMPOTENCY_CONFLICT,
                    f"Run {request.run_id[:100]!r} of this thread had another message or resume. "
                    "Give each new run a new runId.",
                )
            return await self._join(request, known, first)
        after = await self._own_exchange(request.after, known)
        messages, is_repeated = _new_messages(request.messages, after, known)
        is_new = bool(messages) and not is_repeated
        if request.resumed:
            turn = await self._open_turn(known)
            resume = request.read_resume(turn)
            if resume.cancels_turn or (is_new and resume.answers and resume.cancels_all):
                await self._steering.cancel(
                    api.CancelExecutionRequest(execution_id=turn.execution_id), caller
                )
                known = await self._read(request, caller)
            elif resume.answers and is_new:
                raise answers.rejected("The run has both an answer and a new message. Send the answer first.")
            elif resume.answers:
                asked = replace(asked, session_id=turn.session_id, answers=resume.answers)
                return await self._open(request, caller, known, asked, known.client, {})
            elif not known.thread and not (is_new and request.after):
                # Its message may have run already, in a thread that this request does not reach.
                raise answers.rejected(
                    f"Thread {request.thread_id[:100]!r} has no turn to resume. Use the threadId, the user "
                    "and the token of the run that was interrupted."
                )
        if (last := known.last) and not is_new:
            if after and not is_repeated and after.execution_id != last.execution.id:
                return await self._join(request, known, after)
            # The same message asks for another answer only if the client has had the first one.
            if request.resumed or not (is_repeated and last.was_delivered) or last.execution.status in OPEN:
                return await self._join(request, known, last.exchange)
        return await self._start(request, caller, known, asked, messages, after)

    async def _own_exchange(self, exchange_id: str | None, known: _Known) -> Exchange | None:
        """Messages that were copied from another thread count as foreign."""
        exchange = await find(self._db, Exchange, id=exchange_id) if exchange_id else None
        is_own = exchange and await find(self._db, Thread, session_id=exchange.session_id, key=known.key)
        return exchange if is_own else None

    async def _open_turn(self, known: _Known) -> api.Execution:
        """An empty one if the session is free."""
        if session := await find(self._db, Session, id=known.session_id, busy=1):
            return await views.execution(
                self._db, await lookup.execution_of(self._db, session.last_execution)
            )
        return api.Execution()

    async def _start(
        self,
        request: ThreadRequest,
        caller: Caller,
        known: _Known,
        asked: ClientRequest,
        messages: list[UserMessage],
        after: Exchange | None,
    ) -> ThreadRun:
        is_workflow = (
            await self._apps.is_workflow(request.app) if request.background or not messages else None
        )
        if not messages and not is_workflow:
            raise invalid("messages has no new message from the user. End it with one.")
        keys = [each.key for each in messages]
        asked, replaced, first = await self._place(request, known, asked, keys, after)
        content = [part for each in messages for part in each.parts]
        background = digest(request.background.encode())
        if request.background and is_workflow:
            request.warnings.append("context was ignored, because a workflow's input is its message alone.")
        elif request.background and not (
            background == known.client.background and _follows_last(asked, known)
        ):
            content.append({"type": "input_text", "text": request.background})
        client = ClientRecord(first, keys, background, known.client.state)
        return await self._open(request, caller, known, replace(asked, content=content), client, replaced)

    async def _place(
        self,
        request: ThreadRequest,
        known: _Known,
        asked: ClientRequest,
        keys: list[str],
        after: Exchange | None,
    ) -> tuple[ClientRequest, dict[str, Any] | None, str]:
        """Gives the request with its place; the context of the request that it replaces, or None if its
        session starts with no context; and the key of the message that begins its conversation."""
        last, first = known.last, known.client.first_message
        if last and keys and not (after and after.execution_id == last.execution.id):
            if keys[-1] in known.client.messages:
                history = [] if last.exchange.turns else request.history
                asked = replace(asked, replaces=last.exchange.id, history=history)
                return asked, await self._context_of(last.execution.id), first
            # The client has no message from the last turn, which may have failed before it said anything.
            if len(keys) < len(request.messages):
                return replace(asked, previous=last.exchange.id), {}, first
        if after:
            status = (await lookup.execution_of(self._db, after.execution_id)).status
            number = after.turns + (status == "completed")
            following = await sessions.execution_of_turn(self._db, after.session_id, number)
            return replace(asked, previous=after.id), await self._context_of(following) or {}, first
        if not known.thread:
            is_first = request.after is None and not await find(self._db, Session, id=known.session_id)
            asked = replace(asked, session_id=known.session_id, history=request.history)
            return asked, None, keys[-1] if keys and is_first else ""
        if request.after is None and keys[-1:] == [first]:
            replaced = await sessions.execution_of_turn(self._db, known.session_id, 0)
            return replace(asked, history=request.history), await self._context_of(replaced), first
        if request.after in (None, known.thread.exchange_id):
            return replace(asked, session_id=known.session_id), {}, first
        return replace(asked, history=request.history), None, ""

    async def _context_of(self, execution_id: str) -> dict[str, Any] | None:
        execution = await find(self._db, WholeExecution, id=execution_id) if execution_id else None
        return msgspec.json.decode(execution.context) if execution else None

    async def _open(
        self,
        request: ThreadRequest,
        caller: Caller,
        known: _Known,
        asked: ClientRequest,
        client: ClientRecord,
        replaced: dict[str, Any] | None,
    ) -> ThreadRun:
        """A turn that replaces another starts from that one's request, since the client's state is later."""
        changes = _changes(request, known, is_whole=replaced is None)
        context = (replaced or {}) | changes
        state = client.state.after_request(request.state, context, resumes=asked.answers is not None)
        client = msgspec.structs.replace(client, state=state, has_end=False)
        ending = client.ending_named(request.resumed)
        tries = 0

        def also(exchange: Exchange) -> list[Statement]:
            nonlocal tries
            if (tries := tries + 1) > 1 and known.session_id and not known.thread:
                raise _LostRace
            encoded = msgspec.json.encode(client)
            return [
                store.put(Thread(exchange.session_id, known.key, exchange.id, exchange.created_at, encoded))
            ]

        options = RunOptions(request.asked, client.ending.usage if client.ending else [])
        asked = replace(asked, context=context, options=options, also=also)
        opened = await self._exchanges.begin(asked, caller)
        if turn := opened.blocked_by:
            raise RequestError(
                RequestCode.SESSION_BUSY,
                f"The thread's last turn, {turn.execution_id}, still waits. Resume or cancel its interrupts. "
                "A run without the new message gives them again.",
                blocking_execution_id=turn.execution_id,
            )
        return ThreadRun(self._db, self._settings, self._exchanges, opened, client, ending)

    async def _join(self, request: ThreadRequest, known: _Known, exchange: Exchange) -> ThreadRun:
        ending = known.client.ending_named(request.resumed)
        is_last = known.thread and known.thread.exchange_id == exchange.id
        opened = await self._exchanges.join(exchange)
        return ThreadRun(
            self._db, self._settings, self._exchanges, opened, known.client, ending if is_last else None
        )


def _new_messages(
    messages: list[UserMessage], after: Exchange | None, known: _Known
) -> tuple[list[UserMessage], bool]:
    """The messages of the turn that a request asks for, and whether those are the last turn's again."""
    earlier = set(known.client.messages)
    if not known.last or (after and after.execution_id == known.last.execution.id):
        return messages, False
    if messages and messages[-1].key in earlier:
        return [each for each in messages if each.key in earlier], True
    start = max((index + 1 for index, each in enumerate(messages) if each.key in earlier), default=0)
    return messages[start:], False


def _follows_last(asked: ClientRequest, known: _Known) -> bool:
    """Whether the new turn's model is given the thread's last turn."""
    last = known.last
    return bool(
        last
        and last.execution.status == "completed"
        and (asked.session_id or asked.previous == last.exchange.id)
    )


def _changes(request: ThreadRequest, known: _Known, *, is_whole: bool) -> dict[str, Any]:
    """The fields of `state` to set in the run context."""
    shared, last, changes = known.client.state, known.last, request.state
    if not is_whole:
        # An app that keeps no context needs the client's fields with every turn.
        was_kept = not last or (
            last.execution.keeps_context and last.execution.status not in ("error", "cancelled")
        )
        changes = shared.changes(
            changes, was_kept=bool(was_kept), was_delivered=not last or last.was_delivered
        )
    redacted = shared.redacted_in(changes)
    request.warnings.extend(
        f"The field {name[:64]!r} of state holds redacted text, and was not set."
        for name in sorted(redacted)[:10]
    )
    return {name: value for name, value in changes.items() if name not in redacted}
