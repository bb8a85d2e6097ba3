"""One run of the app's code from the start of a turn, on a thread and an event loop of its own."""

import contextlib
import contextvars
import logging
import threading
from collections.abc import Callable

import agents
import msgspec

from agentengine._internal.durable_host import durable_host, workflow_host
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import McpTool
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import Heartbeat
from agentengine_adapter.errors import DurableOpenAIAgentsStateError
from agentengine_adapter.loader import LoadedApp, explain
from agentengine_adapter.tracing import span_sink
from runtime_svc import chat_turn, conversation, graph, mcp_servers, scopes, turn_errors, workflow_turn
from runtime_svc.app_spans import AttemptSpans
from runtime_svc.attempt_threads import interrupt_later
from runtime_svc.durable import AttemptHost
from runtime_svc.link import Link
from runtime_svc.record import Record
from runtime_svc.run_context import RunContext
from runtime_svc.scheduler import Scheduler
from runtime_svc.turn import Turn, current_turn, keeps_context

log = logging.getLogger(__name__)

_HEARTBEAT = wire.FromRuntime(heartbeat=Heartbeat())


class Pinned(msgspec.Struct):
    """What a deploy may change, and a turn that has begun must still see as it was."""

    history_turns: int | None
    mcp_tools: list[McpTool]
    tool_failure_text: str
    summarize_after_tokens: int | None = None


class _HistorySettings(msgspec.Struct):
    """A part of `Pinned` that is quick to read."""

    history_turns: int | None
    summarize_after_tokens: int | None = None


def pin(app: LoadedApp, mcp_tools: list[McpTool]) -> bytes:
    failure_text = agents.default_tool_error_function(agents.RunContextWrapper(None), Exception())
    durability = app.manifest.durability
    summarize_after = None if app.workflow else durability.summarize_after_tokens
    pinned = Pinned(durability.history_turns, mcp_tools, failure_text, summarize_after)
    return msgspec.json.encode(pinned)


class NoThread(Exception):
    """The system allows the runtime no more threads, so none of the attempt's code has run."""


class Attempt:
    """Joins a stream from the engine, on the service's loop, to the app's code, on the attempt's loop."""

    scheduler_type = Scheduler

    def __init__(self, app: LoadedApp, link: Link, start: wire.Start, pinned_today: bytes) -> None:
        self._app, self._link, self._start = app, link, start
        self._pinned = start.pinned or pinned_today
        self._context = RunContext(app.context_type, start.max_context_bytes)
        self._cleanup = contextlib.ExitStack()
        self._turn: Turn | None = None
        # The exception of the app's that failed the turn, for the log.
        self._app_error: BaseException | None = None
        # Whether its code has replayed the record, and has then had to wait for the engine.
        self.has_settled = False

    def first_needed_turn(self) -> int:
        """The number of the first earlier turn whose items the attempt reads."""
        start, pinned = self._start, msgspec.json.decode(self._pinned, type=_HistorySettings)
        first = conversation.first_given(start, pinned.history_turns, bool(pinned.summarize_after_tokens))
        # A workflow's session numbers its items from the turn that was counted last.
        return min(first, conversation.stored_summary(start).counted[0]) if self._app.workflow else first

    def acceptance(self) -> wire.FromRuntime:
        durability, is_app = self._app.manifest.durability, self._app.app is not None
        accepted = wire.Accepted(
            app_version=self._app.version,
            pinned=self._pinned,
            continue_on_changed_agent=durability.continues_on_changed_agent(is_app),
            model_errors_are_fatal=is_app,
            wait_timeout_seconds=durability.wait_timeout_seconds or 0,
            keeps_context=keeps_context(self._app),
        )
        return wire.FromRuntime(accepted=accepted)

    async def run(self) -> None:
        """Until the engine ends the stream, which it does for every attempt."""
        span = tracing.Span("invoke_agent", self._start.execution_id, self._start.trace)
        span.describe({"gen_ai.operation.name": "invoke_agent"})
        scheduler = self._scheduler = self.scheduler_type(Record(self._start), self._context, self._send)
        with span:
            thread = threading.Thread(
                target=contextvars.copy_context().run, args=[self._run_code], name="attempt", daemon=True
            )
            try:
                thread.start()
            except RuntimeError:
                scheduler.loop.close()
                raise NoThread from None
            try:
                await self._link.carry(
                    self._start.heartbeat_seconds,
                    on_outcome=lambda outcome: self._call_soon(scheduler.receive, outcome),
                    # A heartbeat goes through the attempt's loop, so that the engine learns of a stuck one.
                    on_heartbeat=lambda: self._call_soon(self._link.send, _HEARTBEAT),
                )
            finally:
                self._call_soon(scheduler.end)
                interrupt_later(thread, scheduler.loop.jobs.threads)

    def _call_soon(self, action: Callable[..., None], *args: object) -> None:
        # The loop has closed if the code has ended.
        with contextlib.suppress(RuntimeError):
            self._scheduler.loop.call_soon_threadsafe(action, *args)

    def _send(self, message: wire.FromRuntime) -> None:
        self.has_settled = self.has_settled or (message.batch.idle and self._scheduler.only_waits)
        if message.HasField("failure"):
            tracing.current().fail(message.failure.code)
            # Outside the turn, where a replay's log records are muted.
            contextvars.copy_context().run(self._log_failure, message.failure.message)
        self._link.send(message)

    def _log_failure(self, message: str) -> None:
        current_turn.set(None)
        log.warning("Execution %s: %s", self._start.execution_id, message, exc_info=self._app_error)

    def _run_code(self) -> None:
        loop = self._scheduler.loop
        task = loop.create_task(self._run_turn())
        try:
            while not self._scheduler.stopped:
                self._run_loop()
        except BaseException as error:
            self._fail(error)
        finally:
            task.cancel()
            loop.shut_down()
            self._cleanup.close()

    def _run_loop(self) -> None:
        try:
            self._scheduler.loop.run_forever()
        except SystemExit as exit:
            # It comes straight out of the loop, whichever task raised it. A workflow then ends in order.
            if not (self._turn and self._app.workflow):
                raise
            if not self._turn.exited.done():
                self._turn.exited.set_result(exit)
        else:
            if not self._scheduler.stopped:
                raise RuntimeError("The code has stopped the turn's event loop")

    async def _run_turn(self) -> None:
        scheduler = self._scheduler
        try:
            turn = self._turn = self._begin()
            current_turn.set(turn)
            durable_host.set(host := AttemptHost(turn))
            workflow_host.set(host)
            span_sink.set(AttemptSpans(turn))
            with scopes.entered(scopes.Scope()):
                if workflow := self._app.workflow:
                    commit = await workflow_turn.run_turn(turn, workflow, host.conversation)
                else:
                    commit = await chat_turn.run_turn(turn)
            if scheduler.record.unasked:
                raise scheduler.divergence()
            scheduler.end(wire.FromRuntime(commit=commit))
        except BaseException as error:
            self._fail(error)

    def _begin(self) -> Turn:
        app, start = self._app, self._start
        pinned = msgspec.json.decode(self._pinned, type=Pinned)
        built = app.build(pinned.mcp_tools)
        mcp_servers.keep_disconnected()
        for problem in graph.problems(built, app.app, start.max_agent_depth):
            raise TurnError(FailureCode.UNSUPPORTED_CONFIGURATION, problem)
        try:
            history = conversation.read_history(
                start, app.name, pinned.history_turns, with_summary=bool(pinned.summarize_after_tokens)
            )
            if not app.workflow:
                conversation.check_blocks(history.input)
        except DurableOpenAIAgentsStateError as error:
            raise turn_errors.invalid_state(start.session_id, error) from None
        return Turn(
            app,
            built,
            start,
            self._scheduler,
            self._context,
            history,
            pinned.tool_failure_text,
            self._cleanup,
            pinned.summarize_after_tokens,
            pinned.mcp_tools,
        )

    def _fail(self, error: BaseException) -> None:
        if self._scheduler.stopped:
            return
        try:
            failure = self._as_turn_error(error)
        except Exception:
            # The app's exception cannot even be printed, and the turn must still end.
            failure = TurnError(FailureCode.AGENT_ERROR, f"The run raised {type(error).__name__}.")
        if failure.code == FailureCode.AGENT_ERROR:
            self._app_error = failure.__cause__ if failure is error else error
        self._scheduler.fail(failure)

    def _as_turn_error(self, error: BaseException) -> TurnError:
        if self._turn:
            return turn_errors.as_turn_error(error, self._turn)
        if isinstance(error, TurnError):
            return error
        return TurnError(FailureCode.AGENT_ERROR, f"The run raised {explain(error, self._app.directory)}")
