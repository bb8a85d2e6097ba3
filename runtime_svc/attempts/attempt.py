"""One attempt: a run of the app's code from the turn's start, on its own thread and event loop.

`Attempt` connects the engine's stream to a `Scheduler`, and then starts the app's code through `chat_turn` or
`workflow_turn`.
"""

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

AttemptStream = multiplexing.MuxStream[wire.ToRuntime, wire.FromRuntime]

_HEARTBEAT = wire.FromRuntime(heartbeat=Heartbeat())


class PinnedSettings(msgspec.Struct):
    """The settings that stay fixed once a turn has begun, even if a deploy changes them.

    The engine stores them, and gives them to each later attempt in `Start.pinned`.
    """

    history_turns: int | None
    mcp_tools: list[McpTool]
    tool_failure_text: str
    summarize_after_tokens: int | None = None


class _HistorySettings(msgspec.Struct):
    """The history fields of `PinnedSettings`, which can be decoded without the long list of MCP tools."""

    history_turns: int | None
    summarize_after_tokens: int | None = None


def encode_pinned_settings(app: LoadedApp, mcp_tools: list[McpTool]) -> bytes:
    """Return the app's current settings as the JSON of `PinnedSettings`."""
    failure_text = agents.default_tool_error_function(agents.RunContextWrapper(None), Exception())
    durability = app.manifest.durability
    summarize_after = None if app.workflow else durability.summarize_after_tokens
    pinned = PinnedSettings(durability.history_turns, mcp_tools, failure_text, summarize_after)
    return msgspec.json.encode(pinned)


class EngineTransport:
    """An attempt's stream to the engine. Create it on the service's event loop."""

    def __init__(self, stream: AttemptStream, start_bytes: int = 0) -> None:
        self._stream = stream
        # The total size of what the engine has sent. The attempt holds that much until it ends.
        self.received_bytes = start_bytes
        self._loop = asyncio.get_running_loop()

    def send(self, message: wire.FromRuntime) -> None:
        """Send a message from any thread. It is dropped if the stream has ended."""
        # The loop has closed if the service is stopping.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._stream.send, message)

    async def receive_until_closed(
        self,
        heartbeat_seconds: float,
        on_outcome: Callable[[wire.Outcome], None],
        on_heartbeat: Callable[[], None],
    ) -> None:
        """Pass each outcome to `on_outcome` until the engine ends the stream.

        `on_heartbeat` is called whenever a heartbeat is due.
        """
        with PeriodicTimer(heartbeat_seconds, on_heartbeat):
            while (message := await self._stream.read()) is not None:
                self.received_bytes += message.ByteSize()
                on_outcome(message.outcome)


class ThreadLimitError(Exception):
    """The attempt's thread could not be started, so none of the app's code has run."""


class Attempt:
    """Runs the app's code once, and connects it to a stream from the engine.

    The stream is read on the service's event loop. The code and its scheduler run on the attempt's own loop,
    in another thread.
    """

    scheduler_type = Scheduler

    def __init__(
        self, app: LoadedApp, transport: EngineTransport, start: wire.Start, current_settings: bytes
    ) -> None:
        self._app, self._transport, self._start = app, transport, start
        self._pinned = start.pinned or current_settings
        self._run_context = RunContextHolder(app.context_type, start.max_context_bytes)
        self._cleanup = contextlib.ExitStack()
        self._context: AttemptContext | None = None
        # The exception from the app's code that failed the turn. It is used for the log.
        self._app_error: BaseException | None = None
        # Whether the code has replayed the whole journal, and has then had to wait for the engine.
        self.has_caught_up = False

    def first_needed_turn(self) -> int:
        """Return the number of the oldest committed turn whose items the attempt reads."""
        start, pinned = self._start, msgspec.json.decode(self._pinned, type=_HistorySettings)
        first = conversation.first_history_turn(
            start, pinned.history_turns, bool(pinned.summarize_after_tokens)
        )
        # A workflow's session numbers its items from the last turn at which they were counted, so it needs
        # the turns from there on too.
        return min(first, conversation.stored_summary(start).counted[0]) if self._app.workflow else first

    def acceptance(self) -> wire.FromRuntime:
        """Return the message that accepts the turn, and tells the engine the app's settings."""
        durability, is_app = self._app.manifest.durability, self._app.app_object is not None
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
        """Start the code in its thread, and forward outcomes to it until the engine ends the stream.

        The engine ends the stream of every attempt, whatever its result.
        """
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
                    # The heartbeat goes through the attempt's loop, so that the engine notices if that loop
                    # is stuck.
                    on_heartbeat=lambda: self._call_soon(self._transport.send, _HEARTBEAT),
                )
            finally:
                self._call_soon(scheduler.end)
                interrupt_later(thread, scheduler.loop.jobs.threads)

    def _call_soon(self, action: Callable[..., None], *args: object) -> None:
        """Call `action` on the attempt's loop, from the service's loop."""
        # The loop has closed if the code has ended.
        with contextlib.suppress(RuntimeError):
            self._scheduler.loop.call_soon_threadsafe(action, *args)

    def _send(self, message: wire.FromRuntime) -> None:
        """Send one of the scheduler's messages to the engine, and log it if it is a failure."""
        self.has_caught_up = self.has_caught_up or (message.batch.idle and self._scheduler.is_caught_up)
        if message.HasField("failure"):
            tracing.current().fail(message.failure.code)
            # Log in a context that has no current attempt, because an attempt's log records are muted while
            # it replays.
            contextvars.copy_context().run(self._log_failure, message.failure.message)
        self._transport.send(message)

    def _log_failure(self, message: str) -> None:
        current_attempt.set(None)
        log.warning("Execution %s: %s", self._start.execution_id, message, exc_info=self._app_error)

    def _run_code(self) -> None:
        """Run the attempt's loop until the attempt ends, and then clean up. This is the thread's target."""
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
            # asyncio raises `SystemExit` straight out of the loop, whichever task raised it. A workflow is
            # told through `exited`, so that it can end in an orderly way.
            if not (self._context and self._app.workflow):
                raise
            if not self._context.exited.done():
                self._context.exited.set_result(exit)
        else:
            if not self._scheduler.has_ended:
                raise RuntimeError("The code has stopped the turn's event loop")

    async def _run_turn(self) -> None:
        """Run the app's workflow or agent, and send the commit or the failure."""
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
        """Build the app's agents, check them, and read the conversation. Raises `TurnError`."""
        app, start = self._app, self._start
        pinned = msgspec.json.decode(self._pinned, type=PinnedSettings)
        built = app.build(pinned.mcp_tools)
        agent_mcp.keep_disconnected()
        for problem in agent_graph.problems(built, app.app_object, start.max_agent_depth):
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
        """Fail the turn because of this exception, unless the attempt has already ended."""
        if self._scheduler.has_ended:
            return
        try:
            failure = self._as_turn_error(error)
        except Exception:
            # Even describing the app's exception has failed, but the turn must still end.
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
