"""One run of the app's code from the start of a turn, on a thread and an event loop of its own."""

import asyncio
import contextlib
import contextvars
import logging
import threading
from collections.abc import Callable

import agents
import msgspec

from agentengine._internal.durable_host import durable_host, workflow_host
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.rpc import multiplexing
from agentengine._internal.specs import McpTool
from agentengine._internal.telemetry import tracing
from agentengine._internal.timers import PeriodicTimer
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import Heartbeat
from agentengine_adapter.errors import DurableOpenAIAgentsStateError
from agentengine_adapter.loader import LoadedApp, explain
from agentengine_adapter.tracing import span_sink
from runtime_svc import turn_errors
from runtime_svc.attempts import chat_turn, workflow_turn
from runtime_svc.attempts.app_spans import AttemptSpans
from runtime_svc.attempts.durable_host import AttemptHost
from runtime_svc.checks import agent_graph
from runtime_svc.scheduling import scopes
from runtime_svc.scheduling.journal import Journal
from runtime_svc.scheduling.run_context_holder import RunContextHolder
from runtime_svc.scheduling.scheduler import Scheduler
from runtime_svc.scheduling.threads import interrupt_later
from runtime_svc.state import conversation
from runtime_svc.state.attempt_context import AttemptContext, current_attempt, stores_context
from runtime_svc.tools import agent_mcp

log = logging.getLogger(__name__)

AttemptStream = multiplexing.Stream[wire.ToRuntime, wire.FromRuntime]

_HEARTBEAT = wire.FromRuntime(heartbeat=Heartbeat())


class PinnedSettings(msgspec.Struct):
    """What a deploy may change, and a turn that has begun must still see as it was."""

    history_turns: int | None
    mcp_tools: list[McpTool]
    tool_failure_text: str
    summarize_after_tokens: int | None = None


class _HistorySettings(msgspec.Struct):
    """A part of `Pinned` that is quick to read."""

    history_turns: int | None
    summarize_after_tokens: int | None = None


def encode_pinned_settings(app: LoadedApp, mcp_tools: list[McpTool]) -> bytes:
    failure_text = agents.default_tool_error_function(agents.RunContextWrapper(None), Exception())
    durability = app.manifest.durability
    summarize_after = None if app.workflow else durability.summarize_after_tokens
    pinned = PinnedSettings(durability.history_turns, mcp_tools, failure_text, summarize_after)
    return msgspec.json.encode(pinned)


class EngineTransport:
    """It is made on the service's loop. Any thread may send, and what is sent after the end is dropped."""

    def __init__(self, stream: AttemptStream, start_bytes: int = 0) -> None:
        self._stream = stream
        # The size of all that the engine has sent, which the attempt holds until it ends.
        self.received_bytes = start_bytes
        self._loop = asyncio.get_running_loop()

    def send(self, message: wire.FromRuntime) -> None:
        # The loop has closed if the service is stopping.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._stream.send, message)

    async def receive_until_closed(
        self,
        heartbeat_seconds: float,
        on_outcome: Callable[[wire.Outcome], None],
        on_heartbeat: Callable[[], None],
    ) -> None:
        """Pass outcomes on until the engine ends the stream. `on_heartbeat` is called when one is due."""
        with PeriodicTimer(heartbeat_seconds, on_heartbeat):
            while (message := await self._stream.read()) is not None:
                self.received_bytes += message.ByteSize()
                on_outcome(message.outcome)


class ThreadLimitError(Exception):
    """The system allows the runtime no more threads, so none of the attempt's code has run."""


class Attempt:
    """Joins a stream from the engine, on the service's loop, to the app's code, on the attempt's loop."""

    scheduler_type = Scheduler

    def __init__(
        self, app: LoadedApp, transport: EngineTransport, start: wire.Start, current_settings: bytes
    ) -> None:
        self._app, self._transport, self._start = app, transport, start
        self._pinned = start.pinned or current_settings
        self._run_context = RunContextHolder(app.context_type, start.max_context_bytes)
        self._cleanup = contextlib.ExitStack()
        self._context: AttemptContext | None = None
        # The exception of the app's that failed the turn, for the log.
        self._app_error: BaseException | None = None
        # Whether its code has replayed the record, and has then had to wait for the engine.
        self.has_caught_up = False

    def first_needed_turn(self) -> int:
        """The number of the first earlier turn whose items the attempt reads."""
        start, pinned = self._start, msgspec.json.decode(self._pinned, type=_HistorySettings)
        first = conversation.first_history_turn(
            start, pinned.history_turns, bool(pinned.summarize_after_tokens)
        )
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
            keeps_context=stores_context(self._app),
        )
        return wire.FromRuntime(accepted=accepted)

    async def run(self) -> None:
        """Until the engine ends the stream, which it does for every attempt."""
        span = tracing.Span("invoke_agent", self._start.execution_id, self._start.trace)
        span.describe({"gen_ai.operation.name": "invoke_agent"})
        scheduler = self._scheduler = self.scheduler_type(Journal(self._start), self._run_context, self._send)
        with span:
            thread = threading.Thread(
                target=contextvars.copy_context().run, args=[self._run_code], name="attempt", daemon=True
            )
            try:
                thread.start()
            except RuntimeError:
                scheduler.loop.close()
                raise ThreadLimitError from None
            try:
                await self._transport.receive_until_closed(
                    self._start.heartbeat_seconds,
                    on_outcome=lambda outcome: self._call_soon(scheduler.receive, outcome),
                    # A heartbeat goes through the attempt's loop, so that the engine learns of a stuck one.
                    on_heartbeat=lambda: self._call_soon(self._transport.send, _HEARTBEAT),
                )
            finally:
                self._call_soon(scheduler.end)
                interrupt_later(thread, scheduler.loop.jobs.threads)

    def _call_soon(self, action: Callable[..., None], *args: object) -> None:
        # The loop has closed if the code has ended.
        with contextlib.suppress(RuntimeError):
            self._scheduler.loop.call_soon_threadsafe(action, *args)

    def _send(self, message: wire.FromRuntime) -> None:
        self.has_caught_up = self.has_caught_up or (message.batch.idle and self._scheduler.is_caught_up)
        if message.HasField("failure"):
            tracing.current().fail(message.failure.code)
            # Outside the turn, where a replay's log records are muted.
            contextvars.copy_context().run(self._log_failure, message.failure.message)
        self._transport.send(message)

    def _log_failure(self, message: str) -> None:
        current_attempt.set(None)
        log.warning("Execution %s: %s", self._start.execution_id, message, exc_info=self._app_error)

    def _run_code(self) -> None:
        loop = self._scheduler.loop
        task = loop.create_task(self._run_turn())
        try:
            while not self._scheduler.has_ended:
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
            if not (self._context and self._app.workflow):
                raise
            if not self._context.exited.done():
                self._context.exited.set_result(exit)
        else:
            if not self._scheduler.has_ended:
                raise RuntimeError("The code has stopped the turn's event loop")

    async def _run_turn(self) -> None:
        scheduler = self._scheduler
        try:
            context = self._context = self._new_context()
            current_attempt.set(context)
            durable_host.set(host := AttemptHost(context))
            workflow_host.set(host)
            span_sink.set(AttemptSpans(context))
            with scopes.entered(scopes.Scope()):
                if workflow := self._app.workflow:
                    commit = await workflow_turn.run_turn(context, workflow, host.conversation)
                else:
                    commit = await chat_turn.run_turn(context)
            if scheduler.journal.unrequested:
                raise scheduler.divergence_error()
            scheduler.end(wire.FromRuntime(commit=commit))
        except BaseException as error:
            self._fail(error)

    def _new_context(self) -> AttemptContext:
        app, start = self._app, self._start
        pinned = msgspec.json.decode(self._pinned, type=PinnedSettings)
        built = app.build(pinned.mcp_tools)
        agent_mcp.keep_disconnected()
        for problem in agent_graph.problems(built, app.app, start.max_agent_depth):
            raise TurnError(FailureCode.UNSUPPORTED_CONFIGURATION, problem)
        try:
            history = conversation.read_history(
                start, app.name, pinned.history_turns, with_summary=bool(pinned.summarize_after_tokens)
            )
            if not app.workflow:
                conversation.check_calls_have_outputs(history.input)
        except DurableOpenAIAgentsStateError as error:
            raise turn_errors.invalid_state(start.session_id, error) from None
        return AttemptContext(
            app,
            built,
            start,
            self._scheduler,
            self._run_context,
            history,
            pinned.tool_failure_text,
            self._cleanup,
            pinned.summarize_after_tokens,
            pinned.mcp_tools,
        )

    def _fail(self, error: BaseException) -> None:
        if self._scheduler.has_ended:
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
        if self._context:
            return turn_errors.as_turn_error(error, self._context)
        if isinstance(error, TurnError):
            return error
        return TurnError(FailureCode.AGENT_ERROR, f"The run raised {explain(error, self._app.directory)}")
