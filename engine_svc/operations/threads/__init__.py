"""Finds what a run of an AG-UI thread stands for: a new turn, a regeneration, a resume, or a turn that the
client has lost sight of. `Exchanges` then begins or joins it."""

from dataclasses import replace

import msgspec

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.executions import OPEN
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.apps import Apps
from engine_svc.operations import answers, lookup, views, visible_history
from engine_svc.operations.exchanges import Exchanges
from engine_svc.operations.execution_control import ExecutionControl
from engine_svc.operations.session_matching import ClientRequest
from engine_svc.operations.threads.placing import ThreadPlacing, without_redacted
from engine_svc.operations.threads.requests import (
    KnownThread,
    LastExchange,
    ThreadRequest,
    UserMessage,
)
from engine_svc.operations.threads.runs import ClientRecord, RunOptions, ThreadRun
from engine_svc.store import threads as store
from engine_svc.store.database import Database, Statement
from engine_svc.store.exchanges import Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Execution, Session, digest
from engine_svc.store.threads import Thread
from engine_svc.validation import check_json, check_label, invalid, is_id


class _LostRace(Exception):
    """The thread has changed since the request was placed."""


class Threads:
    def __init__(
        self,
        db: Database,
        apps: Apps,
        exchanges: Exchanges,
        steering: ExecutionControl,
        settings: EngineSettings,
    ) -> None:
        self._db, self._apps, self._settings = db, apps, settings
        self._exchanges, self._steering = exchanges, steering
        self._placing = ThreadPlacing(db, apps)

    async def begin(self, request: ThreadRequest, caller: Caller) -> ThreadRun:
        check_label("The user's id", request.user_id)
        check_json("state", request.state, self._settings, as_text=True)
        lookup.check_app(request.app, caller)
        await lookup.app_for(self._apps, request.app, caller)
        known = await self._read(request, caller)
        while True:
            try:
                return await self._begin(request, caller, known)
            except (_LostRace, RequestError) as error:
                # What stands in the way may be a request that came a moment earlier.
                earlier, known = known, await self._read(request, caller, is_again=True)
                if isinstance(error, RequestError) and known.version == earlier.version:
                    raise

    async def _read(self, request: ThreadRequest, caller: Caller, *, is_again: bool = False) -> KnownThread:
        """With `is_again`, the thread has changed since the request came, so its client has not seen that."""
        scope = visible_history.empty(caller, request.app, request.user_id)
        key = digest(scope.encode(), request.thread_id.encode())
        # The number is read first, so that it fences off whatever changes during the other reads.
        number = await store.next_number(self._db, key)
        if not (thread := await store.latest(self._db, key)):
            return KnownThread(key, number, None, ClientRecord(), None, await self._first_session_id(request))
        client, last = msgspec.json.decode(thread.client, type=ClientRecord), None
        if (exchange := await find(self._db, Exchange, id=thread.exchange_id)) and (
            execution := await find(self._db, Execution, id=exchange.execution_id)
        ):
            # A run that only joined a turn has no exchange of its own, so its repeat is known by this.
            has_end = client.ended_by not in ("", request.run_key) and not is_again
            last = LastExchange(
                exchange, execution, has_end and not await self._exchanges.is_undelivered(exchange)
            )
        return KnownThread(key, number, thread, client, last, thread.session_id)

    async def _first_session_id(self, request: ThreadRequest) -> str:
        """The thread's own id, unless that is no session's id, or names somebody else's session."""
        if not is_id(request.thread_id) or await find(self._db, Thread, session_id=request.thread_id):
            return ""
        session = await find(self._db, Session, id=request.thread_id)
        is_usable = not session or (session.app, session.user_id) == (request.app, request.user_id)
        return request.thread_id if is_usable else ""

    async def _begin(self, request: ThreadRequest, caller: Caller, known: KnownThread) -> ThreadRun:
        asked = ClientRequest("ag-ui", request.app, request.user_id, scope=known.key, tells_of_wait=True)
        asked = replace(asked, idempotency_key=request.run_key)
        after = await self._own_exchange(request.after, known)
        if first := await self._exchanges.with_key(asked, caller):
            if RunOptions.of(first).asked != request.asked:
                raise RequestError(
                    RequestCode.IDEMPOTENCY_CONFLICT,
                    f"Run {request.run_id[:100]!r} of this thread had another message or resume. "
                    "Give each new run a new runId.",
                )
            # A client that has messages from a later run of that turn would get them again under other ids.
            if after and after.execution_id == first.execution_id and after.first_event > first.first_event:
                first = after
            return await self._join(request, known, first)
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
                # A client that has had the interrupts has had the snapshot before them.
                has_snapshot = bool(known.client.ending_named(request.resumed))
                changes = known.client.state.changes(request.state, was_delivered=has_snapshot)
                context = without_redacted(changes, request, known)
                asked = replace(asked, session_id=turn.session_id, answers=resume.answers, context=context)
                return await self._open(request, caller, known, asked, known.client)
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

    async def _own_exchange(self, exchange_id: str | None, known: KnownThread) -> Exchange | None:
        """Messages that were copied from another thread count as foreign."""
        exchange = await find(self._db, Exchange, id=exchange_id) if exchange_id else None
        is_own = exchange and await find(self._db, Thread, session_id=exchange.session_id, key=known.key)
        return exchange if is_own else None

    async def _open_turn(self, known: KnownThread) -> api.Execution:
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
        known: KnownThread,
        asked: ClientRequest,
        messages: list[UserMessage],
        after: Exchange | None,
    ) -> ThreadRun:
        is_workflow = (
            await self._apps.is_workflow(request.app) if request.background or not messages else None
        )
        if not messages and not is_workflow:
            raise invalid("messages has no new message from the user. End it with one.")
        place = await self._placing.place(request, known, asked, [each.id for each in messages], after)
        content = [part for each in messages for part in each.parts]
        background = digest(request.background.encode())
        if request.background and is_workflow:
            request.warnings.append("context was ignored, because a workflow's input is its message alone.")
        elif request.background and not (
            background == known.client.background and _follows_last(place.asked, known)
        ):
            content.append({"type": "input_text", "text": request.background})
        contents = {each.id: each.content for each in messages}
        client = ClientRecord(place.first_message, contents, background, known.client.state)
        asked = replace(
            place.asked, content=content, context=await self._placing.context_for(request, known, place)
        )
        return await self._open(request, caller, known, asked, client)

    async def _open(
        self,
        request: ThreadRequest,
        caller: Caller,
        known: KnownThread,
        asked: ClientRequest,
        client: ClientRecord,
    ) -> ThreadRun:
        state = client.state.after_request(request.state, asked.context, resumes=asked.answers is not None)
        client = msgspec.structs.replace(client, state=state, ended_by="")
        ending = client.ending_named(request.resumed)

        def also(exchange: Exchange) -> list[Statement]:
            encoded = msgspec.json.encode(client)
            return [store.put(Thread(exchange.session_id, known.key, exchange.id, known.number, encoded))]

        async def before_retry() -> None:
            if (await self._read(request, caller)).version != known.version:
                raise _LostRace

        options = RunOptions(request.asked, client.ending.usage if client.ending else [])
        asked = replace(asked, options=options, also=also, before_retry=before_retry)
        opened = await self._exchanges.begin(asked, caller)
        if turn := opened.blocked_by:
            raise RequestError(
                RequestCode.SESSION_BUSY,
                f"The thread's last turn, {turn.execution_id}, still waits. Resume or cancel its interrupts. "
                "A run without the new message gives them again.",
                blocking_execution_id=turn.execution_id,
            )
        return ThreadRun(self._db, self._settings, self._exchanges, opened, client, ending, request.run_key)

    async def _join(self, request: ThreadRequest, known: KnownThread, exchange: Exchange) -> ThreadRun:
        is_last = known.thread and known.thread.exchange_id == exchange.id
        ending = known.client.ending_named(request.resumed) if is_last else None
        if is_last and known.client.state.changes(request.state, was_delivered=False):
            request.warnings.append("state was not set, because this run has no new message or answer.")
        opened = await self._exchanges.join(exchange)
        return ThreadRun(
            self._db, self._settings, self._exchanges, opened, known.client, ending, request.run_key
        )


def _new_messages(
    messages: list[UserMessage], after: Exchange | None, known: KnownThread
) -> tuple[list[UserMessage], bool]:
    """The messages of the turn that a request asks for, and whether those are the last turn's again."""
    earlier = known.client.messages
    if not known.last or (after and after.execution_id == known.last.execution.id):
        return messages, False
    if messages and messages[-1].id in earlier:
        again = [each for each in messages if each.id in earlier]
        return again, {each.id: each.content for each in again}.items() <= earlier.items()
    start = max((index + 1 for index, each in enumerate(messages) if each.id in earlier), default=0)
    return messages[start:], False


def _follows_last(asked: ClientRequest, known: KnownThread) -> bool:
    """Whether the new turn's model is given the thread's last turn."""
    last = known.last
    return bool(
        last
        and last.execution.status == "completed"
        and (asked.session_id or asked.previous == last.exchange.id)
    )
