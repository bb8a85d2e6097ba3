"""Decides what a run of an AG-UI thread asks for.

It can be a new turn, a regeneration, a resume, or a turn that the client was disconnected from. `Exchanges`
then begins or joins that turn.
"""

from dataclasses import replace

import msgspec

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.executions import OPEN
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.apps import Apps
from engine_svc.operations import lookup, views
from engine_svc.operations.control import answers
from engine_svc.operations.control.execution_control import ExecutionControl
from engine_svc.operations.protocols import history_digest
from engine_svc.operations.protocols.exchanges import Exchanges
from engine_svc.operations.protocols.session_matching import ClientRequest
from engine_svc.operations.threads.requests import (
    LastExchange,
    StoredThread,
    ThreadRequest,
    UserMessage,
)
from engine_svc.operations.threads.runs import ClientState, RunOptions, ThreadRun
from engine_svc.operations.threads.turn_position import TurnLocator, without_redacted
from engine_svc.store import threads as store
from engine_svc.store.database import Database, Statement
from engine_svc.store.exchanges import Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Execution, Session, digest
from engine_svc.store.threads import Thread
from engine_svc.validation import check_json, check_label, invalid, is_id


class _ThreadChanged(Exception):
    """The thread has changed since it was read, so the request must be evaluated again."""


class Threads:
    """Maps the runs of AG-UI threads to sessions and turns."""

    def __init__(
        self,
        db: Database,
        apps: Apps,
        exchanges: Exchanges,
        control: ExecutionControl,
        settings: EngineSettings,
    ) -> None:
        self._db, self._apps, self._settings = db, apps, settings
        self._exchanges, self._control = exchanges, control
        self._locator = TurnLocator(db, apps)

    async def begin(self, request: ThreadRequest, caller: Caller) -> ThreadRun:
        """Start, resume or join the turn that the run asks for. Try again if the thread changes meanwhile."""
        check_label("The user's id", request.user_id)
        check_json("state", request.state, self._settings, as_text=True)
        lookup.check_app(request.app, caller)
        await lookup.resolve_app(self._apps, request.app, caller)
        stored = await self._read(request, caller)
        while True:
            try:
                return await self._try_begin(request, caller, stored)
            except (_ThreadChanged, RequestError) as error:
                # The cause may be a request that came a moment earlier. If the thread has changed, try again.
                earlier, stored = stored, await self._read(request, caller, is_reread=True)
                if isinstance(error, RequestError) and stored.version == earlier.version:
                    raise

    async def _read(self, request: ThreadRequest, caller: Caller, *, is_reread: bool = False) -> StoredThread:
        """Read the thread's state from the store.

        `is_reread` means that the thread has changed since the request came, so its client has not seen the
        last turn's end.
        """
        scope = history_digest.initial(caller, request.app, request.user_id)
        key = digest(scope.encode(), request.thread_id.encode())
        # The number is read first, so that it fences off whatever changes during the other reads.
        number = await store.next_number(self._db, key)
        if not (thread := await store.latest(self._db, key)):
            return StoredThread(key, number, None, ClientState(), None, await self._first_session_id(request))
        client, last = msgspec.json.decode(thread.client, type=ClientState), None
        if (exchange := await find(self._db, Exchange, id=thread.exchange_id)) and (
            execution := await find(self._db, Execution, id=exchange.execution_id)
        ):
            # A run that only joined a turn has no exchange of its own, so its repeat is recognized by
            # `ended_by`.
            saw_end = client.ended_by not in ("", request.run_key) and not is_reread
            last = LastExchange(
                exchange, execution, saw_end and not await self._exchanges.is_undelivered(exchange)
            )
        return StoredThread(key, number, thread, client, last, thread.session_id)

    async def _first_session_id(self, request: ThreadRequest) -> str:
        """Return the id for a new thread's session: the thread's own id if possible, and otherwise "".

        The thread's id cannot be used if it is not a valid session id, or if it names the session of another
        thread, user or app.
        """
        if not is_id(request.thread_id) or await find(self._db, Thread, session_id=request.thread_id):
            return ""
        session = await find(self._db, Session, id=request.thread_id)
        is_usable = not session or (session.app, session.user_id) == (request.app, request.user_id)
        return request.thread_id if is_usable else ""

    async def _try_begin(self, request: ThreadRequest, caller: Caller, stored: StoredThread) -> ThreadRun:
        """Evaluate the request once, against the thread as it was read.

        The cases are checked in this order: a repeated run id, a resume or a cancel, a reconnection to an
        existing turn, and a new turn.
        """
        client_request = ClientRequest(
            "ag-ui", request.app, request.user_id, scope=stored.key, reports_wait=True
        )
        client_request = replace(client_request, idempotency_key=request.run_key)
        after = await self._own_exchange(request.after, stored)
        if repeated := await self._exchanges.with_key(client_request, caller):
            if RunOptions.of(repeated).asked != request.request_digest:
                raise RequestError(
                    RequestCode.IDEMPOTENCY_CONFLICT,
                    f"Run {request.run_id[:100]!r} of this thread had another message or resume. "
                    "Give each new run a new runId.",
                )
            # If the client has messages from a later run of that turn, join that run. Otherwise it would get
            # them again under other ids.
            if (
                after
                and after.execution_id == repeated.execution_id
                and after.first_event > repeated.first_event
            ):
                repeated = after
            return await self._join(request, stored, repeated)
        messages, is_repeated = _new_messages(request.messages, after, stored)
        is_new = bool(messages) and not is_repeated
        if request.resumed:
            turn = await self._open_turn(stored)
            resume = request.read_resume(turn)
            if resume.cancels_turn or (is_new and resume.answers and resume.cancels_all):
                await self._control.cancel(api.CancelExecutionRequest(execution_id=turn.execution_id), caller)
                stored = await self._read(request, caller)
            elif resume.answers and is_new:
                raise answers.invalid_resume(
                    "The run has both an answer and a new message. Send the answer first."
                )
            elif resume.answers:
                # A client that received the interrupts also received the state snapshot before them.
                has_snapshot = bool(stored.client.resume_point_for(request.resumed))
                changes = stored.client.state.changes(request.state, was_delivered=has_snapshot)
                context = without_redacted(changes, request, stored)
                client_request = replace(
                    client_request, session_id=turn.session_id, answers=resume.answers, context=context
                )
                return await self._open_exchange(request, caller, stored, client_request, stored.client)
            elif not stored.thread and not (is_new and request.after):
                # Reject the run, because its message may already have run in a thread that this request
                # cannot reach.
                raise answers.invalid_resume(
                    f"Thread {request.thread_id[:100]!r} has no turn to resume. Use the threadId, the user "
                    "and the token of the run that was interrupted."
                )
        if (last := stored.last) and not is_new:
            if after and not is_repeated and after.execution_id != last.execution.id:
                return await self._join(request, stored, after)
            # The same message asks for another answer only if the client has had the first one.
            if request.resumed or not (is_repeated and last.was_delivered) or last.execution.status in OPEN:
                return await self._join(request, stored, last.exchange)
        return await self._start(request, caller, stored, client_request, messages, after)

    async def _own_exchange(self, exchange_id: str | None, stored: StoredThread) -> Exchange | None:
        """Return the exchange if it belongs to this thread. Messages can be copied from another thread."""
        exchange = await find(self._db, Exchange, id=exchange_id) if exchange_id else None
        is_own = exchange and await find(self._db, Thread, session_id=exchange.session_id, key=stored.key)
        return exchange if is_own else None

    async def _open_turn(self, stored: StoredThread) -> api.Execution:
        """Return the open turn of the thread's session, or an empty message if the session is free."""
        if session := await find(self._db, Session, id=stored.session_id, busy=1):
            return await views.execution(
                self._db, await lookup.get_execution(self._db, session.last_execution)
            )
        return api.Execution()

    async def _start(
        self,
        request: ThreadRequest,
        caller: Caller,
        stored: StoredThread,
        client_request: ClientRequest,
        messages: list[UserMessage],
        after: Exchange | None,
    ) -> ThreadRun:
        """Start a new turn for these messages."""
        is_workflow = (
            await self._apps.is_workflow(request.app) if request.background or not messages else None
        )
        if not messages and not is_workflow:
            raise invalid("messages has no new message from the user. End it with one.")
        position = await self._locator.locate(
            request, stored, client_request, [each.id for each in messages], after
        )
        content = [part for each in messages for part in each.parts]
        background = digest(request.background.encode())
        if request.background and is_workflow:
            request.warnings.append("context was ignored, because a workflow's input is its message alone.")
        elif request.background and not (
            background == stored.client.background and _follows_last(position.client_request, stored)
        ):
            content.append({"type": "input_text", "text": request.background})
        contents = {each.id: each.content for each in messages}
        client = ClientState(position.first_message, contents, background, stored.client.state)
        client_request = replace(
            position.client_request,
            content=content,
            context=await self._locator.context_for(request, stored, position),
        )
        return await self._open_exchange(request, caller, stored, client_request, client)

    async def _open_exchange(
        self,
        request: ThreadRequest,
        caller: Caller,
        stored: StoredThread,
        client_request: ClientRequest,
        client: ClientState,
    ) -> ThreadRun:
        """Begin the run's exchange, and store the thread's new state in the same write."""
        state = client.state.after_request(
            request.state, client_request.context, resumes=client_request.answers is not None
        )
        client = msgspec.structs.replace(client, state=state, ended_by="")
        resume_point = client.resume_point_for(request.resumed)

        def extra_statements(exchange: Exchange) -> list[Statement]:
            encoded = msgspec.json.encode(client)
            return [store.put(Thread(exchange.session_id, stored.key, exchange.id, stored.number, encoded))]

        async def before_retry() -> None:
            if (await self._read(request, caller)).version != stored.version:
                raise _ThreadChanged

        options = RunOptions(request.request_digest, client.ending.usage if client.ending else [])
        client_request = replace(
            client_request, options=options, extra_statements=extra_statements, before_retry=before_retry
        )
        opened = await self._exchanges.begin(client_request, caller)
        if turn := opened.blocked_by:
            raise RequestError(
                RequestCode.SESSION_BUSY,
                f"The thread's last turn, {turn.execution_id}, still waits. Resume or cancel its interrupts. "
                "A run without the new message gives them again.",
                blocking_execution_id=turn.execution_id,
            )
        return ThreadRun(
            self._db, self._settings, self._exchanges, opened, client, resume_point, request.run_key
        )

    async def _join(self, request: ThreadRequest, stored: StoredThread, exchange: Exchange) -> ThreadRun:
        """Serve an existing exchange again, without changing the turn."""
        is_last = stored.thread and stored.thread.exchange_id == exchange.id
        resume_point = stored.client.resume_point_for(request.resumed) if is_last else None
        if is_last and stored.client.state.changes(request.state, was_delivered=False):
            request.warnings.append("state was not set, because this run has no new message or answer.")
        opened = await self._exchanges.join(exchange)
        return ThreadRun(
            self._db, self._settings, self._exchanges, opened, stored.client, resume_point, request.run_key
        )


def _new_messages(
    messages: list[UserMessage], after: Exchange | None, stored: StoredThread
) -> tuple[list[UserMessage], bool]:
    """Return the messages of the turn that a request asks for, and whether they repeat the last turn's."""
    earlier = stored.client.messages
    if not stored.last or (after and after.execution_id == stored.last.execution.id):
        return messages, False
    if messages and messages[-1].id in earlier:
        resent = [each for each in messages if each.id in earlier]
        return resent, {each.id: each.content for each in resent}.items() <= earlier.items()
    start = max((index + 1 for index, each in enumerate(messages) if each.id in earlier), default=0)
    return messages[start:], False


def _follows_last(client_request: ClientRequest, stored: StoredThread) -> bool:
    """Whether the new turn's conversation includes the thread's last turn."""
    last = stored.last
    return bool(
        last
        and last.execution.status == "completed"
        and (client_request.session_id or client_request.previous == last.exchange.id)
    )
