"""A worker process: it imports the app as plain Python would, and runs the calls that its pod sends.

`Worker` receives each `RunCall` message, and gives the call to a `CallRunner`. Next, that calls the app's
function through `invocations`. The result goes back to the pod in an `Ended` message, and `tool_calls`
reports it.
"""

import asyncio
import contextlib
import contextvars
import inspect
import itertools
import os
import random
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, cast

from agentengine._internal.backoff import exponential_delay
from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.durable_host import durable_host
from agentengine._internal.errors import FailureCode, SetupError
from agentengine._internal.memory_requests import MemoryReply, Operation
from agentengine._internal.redaction import without_secrets
from agentengine._internal.telemetry import collector, logs, tracing
from agentengine_adapter import mcp_servers
from agentengine_adapter.host_service import host
from agentengine_adapter.loader import LoadedApp, load_app
from agentengine_adapter.request import current_request
from toolpod_svc.memory import error_for_tool
from toolpod_svc.outcomes import CallResult
from toolpod_svc.targets import McpTarget, catalog_of, find_target
from toolpod_svc.workers import messages
from toolpod_svc.workers.app_spans import CallSpans
from toolpod_svc.workers.durable import CallHost, warn_of_runs_in_tools
from toolpod_svc.workers.invocations import TargetInvocation, invocation_of, is_cancellation
from toolpod_svc.workers.loops import AppLoops, start_thread

if TYPE_CHECKING:
    from toolpod_svc.workers.mcp_servers import SdkMcpClient

_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 5.0
# How long a timed-out call gets for its `finally` blocks, before its context changes are read.
_UNWIND_SECONDS = 1.0


class PodConnection:
    """The worker's end of its sockets. Any thread may send, and one receives."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        os.set_inheritable(incoming, False)
        os.set_inheritable(outgoing, False)
        self._incoming = socket.socket(fileno=incoming)
        self._outgoing = socket.socket(fileno=outgoing)
        self._sending = threading.Lock()
        self._pid = os.getpid()
        self._ids = itertools.count()
        self._memory_replies: dict[int, Future[messages.MemoryAnswer]] = {}

    def send(self, message: messages.FromWorker) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "A process that a tool started cannot reach the tool pod. Do this in the tool."
            )
        data = messages.encode(message)
        # If the pod is gone, `receive` finds that out and ends the worker.
        with self._sending, contextlib.suppress(ConnectionError):
            self._outgoing.sendall(data)

    def receive(self) -> messages.ToWorker | None:
        """Return the next message, or None once the pod has closed the connection."""
        try:
            [length] = messages.LENGTH.unpack(self._read(messages.LENGTH.size))
            return messages.to_worker.decode(self._read(length))
        except (EOFError, ConnectionError):
            return None

    def _read(self, size: int) -> bytearray:
        # A buffered file is avoided, because this thread would hold its lock through a fork and at exit.
        data = bytearray()
        while len(data) < size:
            if not (chunk := self._incoming.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += chunk
        return data

    def use_memory(self, execution_id: str, user_id: str, operation: Operation) -> MemoryReply:
        """Send a memory request to the pod, and block the tool's thread until the answer comes."""
        request = messages.UseMemory(
            next(self._ids), execution_id, tracing.current().trace, user_id, operation
        )
        self._memory_replies[request.id] = Future()
        try:
            self.send(request)
            reply = self._memory_replies[request.id].result()
        finally:
            del self._memory_replies[request.id]
        if reply.answer is None:
            raise error_for_tool(reply.error_code, reply.error)
        return reply.answer

    def deliver_memory_answer(self, reply: messages.MemoryAnswer) -> None:
        if waiting := self._memory_replies.get(reply.id):
            waiting.set_result(reply)


class Worker:
    """Runs calls side by side. The main thread runs the app's event loop, and another reads from the pod."""

    def __init__(self, app: LoadedApp, pod: PodConnection, max_mcp_sessions: int) -> None:
        self._app, self._pod, self._max_mcp_sessions = app, pod, max_mcp_sessions
        self._mcp: SdkMcpClient | None = None
        self._loop = _app_event_loop()
        self._loops = AppLoops(self._loop)
        self._calls: dict[int, CallRunner] = {}
        self._catalog = app.catalog
        self._closed = False

    def run(self) -> None:
        self._loop.call_soon(self._start_reader)
        # A tool may stop the loop, which must not end the other calls.
        while not self._closed:
            self._loop.run_forever()

    def _start_reader(self) -> None:
        run_in_context = contextvars.copy_context().run
        threading.Thread(target=run_in_context, args=[self._read], name="pod-connection", daemon=True).start()

    def _read(self) -> None:
        try:
            if message := self._pod.receive():
                asyncio.run_coroutine_threadsafe(self._call_entrypoint(), self._loop).result()
            while message:
                self._handle(message)
                message = self._pod.receive()
        finally:
            self._closed = True
            self._loop.call_soon_threadsafe(self._loop.stop)

    async def _call_entrypoint(self) -> None:
        """Call the app's entrypoint once before the first call, since it may make tools or set them up."""
        self._catalog = catalog_of(self._app, self._app.build)
        if mcp_servers.server_classes():
            from toolpod_svc.workers.mcp_servers import SdkMcpClient

            self._mcp = SdkMcpClient(self._max_mcp_sessions)

    def _handle(self, message: messages.ToWorker) -> None:
        match message:
            case messages.RunCall():
                self._start(message.id, message.call)
            case messages.Cancel() if runner := self._calls.get(message.id):
                runner.cancel()
            case messages.TimeOut(id=call_id):
                if runner := self._calls.get(call_id):
                    runner.time_out(
                        message.seconds,
                        lambda call_result: self._pod.send(messages.TimedOut(call_id, call_result)),
                    )
                else:
                    self._pod.send(messages.TimedOut(call_id, None))
            case messages.MemoryAnswer():
                self._pod.deliver_memory_answer(message)

    def _start(self, call_id: int, call: messages.CallSpec) -> None:
        """Find the call's target, set the context variables that its code reads, and start it."""
        target = find_target(self._app, self._catalog, call.target, is_step=call.is_step)
        if target is None:
            error = (
                f"The app's code has changed under the tool pod, and has lost {call.name!r}. Restart the pod."
            )
            code = FailureCode.UNAVAILABLE
            call_result = CallResult("", error, code.value, code, never_ran=True)
            self._pod.send(messages.Ended(call_id, messages.Finished(call_result)))
            return
        if isinstance(target, McpTarget):
            assert self._mcp
            invocation = self._mcp.invocation_of(self._app, self._catalog, call, target)
        else:
            invocation = invocation_of(self._app, self._catalog, call, target)

        def on_end(outcome: messages.Outcome) -> None:
            self._pod.send(messages.Ended(call_id, outcome))
            del self._calls[call_id]

        def emit(name: str, data: bytes) -> None:
            self._pod.send(messages.Emitted(call_id, name, data))

        call_host = CallHost(
            call.name, call.request, lambda: invocation.tool_context.context, emit, call.max_result_bytes
        )
        # This thread has the variables that the import set, such as the decimal context.
        context = contextvars.copy_context()
        context.run(current_request.set, call.request)
        context.run(durable_host.set, call_host)
        context.run(_continue_trace, call)
        context.run(CallSpans(call).enter)
        self._pod.send(messages.Started(call_id))
        self._calls[call_id] = CallRunner(invocation, context, self._loops, on_end)
        self._calls[call_id].start()


class CallRunner:
    """Runs one invocation: a blocking function in a thread, and any other on the app's loop.

    It uses the variables of `context`, retries a step that asks for that, and calls `on_end` once, from any
    thread.
    """

    def __init__(
        self,
        invocation: TargetInvocation,
        context: contextvars.Context,
        loops: AppLoops,
        on_end: Callable[[messages.Outcome], None],
    ) -> None:
        self._invocation, self._context, self._loops, self._on_end = invocation, context, loops, on_end
        self._retry_count = 0
        self._cancelling = False
        self._task: asyncio.Task[object] | None = None
        self._ended: Future[None] = Future()

    def start(self) -> None:
        if self._retry_count and self._cancelling:
            self._send_outcome(messages.Cancelled())
        elif self._invocation.blocks:
            start_thread(self._context.copy().run, self._run_sync)
        else:
            self._start_async(lambda: cast(Awaitable[object], self._invocation.invoke()))

    def cancel(self) -> None:
        """Cancel an async function. A sync one runs to its end."""
        self._cancelling = True
        if self._task and self._invocation.is_cancellable:
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def time_out(self, seconds: float, on_result: Callable[[CallResult], None]) -> None:
        """Cancel the call, and give `on_result` its timeout's result and its context changes so far."""

        async def report_timeout() -> None:
            if self._task and self._invocation.is_cancellable:
                await asyncio.wait([asyncio.wrap_future(self._ended)], timeout=_UNWIND_SECONDS)
            call_result = self._invocation.with_context_changes(
                await self._invocation.timeout_result(seconds)
            )
            if self._invocation.has_context and not self._ended.done():
                call_result.result.notes.append(
                    "It ran on. Any later change to the run context was not kept."
                )
            on_result(call_result)

        self.cancel()
        self._loops.run(report_timeout, self._context)

    def _run_sync(self) -> None:
        with self._handling_errors():
            value = self._invocation.invoke()
            if inspect.isawaitable(value):  # an async function behind a plain decorator
                self._start_async(lambda: value)
            else:
                self._finish(value)

    def _start_async(self, invoke: Callable[[], Awaitable[object]]) -> None:
        async def run() -> None:
            self._task = asyncio.current_task()
            with self._handling_errors():
                if self._cancelling:
                    raise asyncio.CancelledError
                value = invoke()
                self._finish(value if isinstance(value, CallResult) else await value)

        self._loops.run(run, self._context)

    def _finish(self, value: object) -> None:
        self._report(value if isinstance(value, CallResult) else self._invocation.on_return(value))

    def _report(self, call_result: CallResult) -> None:
        self._send_outcome(messages.Finished(self._invocation.with_context_changes(call_result)))

    def _send_outcome(self, outcome: messages.Outcome) -> None:
        self._on_end(outcome)
        self._ended.set_result(None)

    @contextlib.contextmanager
    def _handling_errors(self) -> Iterator[None]:
        """Turn an exception out of the block into the call's outcome, or into a retry."""
        try:
            yield
        except BaseException as error:  # a tool's own SystemExit is its failure too
            if self._cancelling and isinstance(error, asyncio.CancelledError):
                self._send_outcome(messages.Cancelled())
            elif is_cancellation(error):
                self._send_outcome(messages.Interrupted())
            else:
                self._retry_or_report(self._invocation.on_error(error))

    def _retry_or_report(self, failure: CallResult) -> None:
        if self._retry_count >= self._invocation.retries or self._cancelling:
            self._report(failure)
            return
        pause = exponential_delay(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS, self._retry_count)
        self._retry_count += 1
        self._loops.call_later(pause * random.SystemRandom().uniform(0.5, 1), self.start)


def _app_event_loop() -> asyncio.AbstractEventLoop:
    """Return the loop that the app set up on import, since its clients may be bound to it, or a new one."""
    with contextlib.suppress(RuntimeError):
        if not (loop := asyncio.get_event_loop()).is_closed():
            return loop
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop


def _continue_trace(call: messages.CallSpec) -> None:
    """Put the tool's log records and its own spans under the pod's span for the call."""
    tracing.Span("", call.request.execution_id, call.trace).make_current()
    if call.trace and "opentelemetry.trace" in sys.modules:
        from opentelemetry import context
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        headers = dict(zip(("traceparent", "tracestate"), call.trace.split(" ", 1), strict=False))
        context.attach(TraceContextTextMapPropagator().extract(headers))


def serve(incoming: int, outgoing: int) -> None:
    """Import the app, and run calls for the pod at the other end of these sockets until it closes them."""
    pod = PodConnection(incoming, outgoing)
    if not isinstance(load := pod.receive(), messages.LoadApp):
        return
    logs.configure("toolpod", load.log_format)
    # Ctrl-C reaches the whole process group, and the pod reports it.
    with collector.exporting("toolpod"), contextlib.suppress(KeyboardInterrupt):
        asyncio.set_event_loop(asyncio.new_event_loop())
        host.memory = pod.use_memory
        try:
            manifest = load_manifest(Path(load.directory))
            logs.show_info_from(manifest.entrypoint)
            app = load_app(Path(load.directory), manifest, "tool")
        except SetupError as error:
            pod.send(messages.AppLoaded(without_secrets(str(error))))
            return
        warn_of_runs_in_tools()
        pod.send(messages.AppLoaded())
        Worker(app, pod, load.max_mcp_sessions).run()


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
