"""A worker process: it imports the app as plain Python would, and runs the calls that its pod sends."""

import asyncio
import contextlib
import contextvars
import itertools
import os
import socket
import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.durable_host import durable_host
from agentengine._internal.errors import FailureCode, SetupError
from agentengine._internal.memory_requests import Answer, Operation
from agentengine._internal.redaction import without_secrets
from agentengine._internal.telemetry import collector, logs, tracing
from agentengine_adapter import mcp_servers
from agentengine_adapter.build import host
from agentengine_adapter.loader import LoadedApp, load_app
from agentengine_adapter.request import current_request
from toolpod_svc.memory import refusal
from toolpod_svc.outcomes import CallResult
from toolpod_svc.targets import McpTarget, catalog_of, find_target
from toolpod_svc.workers import messages
from toolpod_svc.workers.app_spans import CallSpans
from toolpod_svc.workers.durable import CallHost, warn_of_runs_in_tools
from toolpod_svc.workers.functions import FunctionCall
from toolpod_svc.workers.invocations import invocation_of
from toolpod_svc.workers.loops import AppLoops

if TYPE_CHECKING:
    from toolpod_svc.workers.mcp_servers import Connections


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
        self._asked: dict[int, Future[messages.MemoryAnswer]] = {}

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
        """The next message, or None once the pod has closed the connection."""
        try:
            [length] = messages.LENGTH.unpack(self._read(messages.LENGTH.size))
            return messages.to_worker.decode(self._read(length))
        except (EOFError, ConnectionError):
            return None

    def _read(self, size: int) -> bytearray:
        # Not a buffered file, whose lock this thread would hold through a fork and at the process's exit.
        data = bytearray()
        while len(data) < size:
            if not (chunk := self._incoming.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += chunk
        return data

    def use_memory(self, execution_id: str, user_id: str, operation: Operation) -> Answer:
        """Block the tool's thread until the pod has answered."""
        request = messages.UseMemory(
            next(self._ids), execution_id, tracing.current().trace, user_id, operation
        )
        self._asked[request.id] = Future()
        try:
            self.send(request)
            reply = self._asked[request.id].result()
        finally:
            del self._asked[request.id]
        if reply.answer is None:
            raise refusal(reply.error_code, reply.error)
        return reply.answer

    def deliver(self, reply: messages.MemoryAnswer) -> None:
        if waiting := self._asked.get(reply.id):
            waiting.set_result(reply)


class Worker:
    """Runs calls side by side. The main thread runs the app's event loop, and another reads from the pod."""

    def __init__(self, app: LoadedApp, pod: PodConnection, max_mcp_sessions: int) -> None:
        self._app, self._pod, self._max_mcp_sessions = app, pod, max_mcp_sessions
        self._mcp: Connections | None = None
        self._loop = _loop_left_by_import()
        self._loops = AppLoops(self._loop)
        self._calls: dict[int, FunctionCall] = {}
        self._catalog = app.catalog
        self._closed = False

    def run(self) -> None:
        self._loop.call_soon(self._start_thread)
        # A tool may stop the loop, which must not end the other calls.
        while not self._closed:
            self._loop.run_forever()

    def _start_thread(self) -> None:
        reading = contextvars.copy_context().run
        threading.Thread(target=reading, args=[self._read], name="pod-connection", daemon=True).start()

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
        """Call it once before the first tool, since it may make tools, or set up what they use."""
        self._catalog = catalog_of(self._app, self._app.build)
        if mcp_servers.server_classes():
            from toolpod_svc.workers.mcp_servers import Connections

            self._mcp = Connections(self._max_mcp_sessions)

    def _handle(self, message: messages.ToWorker) -> None:
        match message:
            case messages.Run():
                self._start(message.id, message.call)
            case messages.Cancel() if running := self._calls.get(message.id):
                running.cancel()
            case messages.TimeOut(id=call_id):
                if running := self._calls.get(call_id):
                    running.time_out(
                        message.seconds, lambda ended: self._pod.send(messages.TimedOut(call_id, ended))
                    )
                else:
                    self._pod.send(messages.TimedOut(call_id, None))
            case messages.MemoryAnswer():
                self._pod.deliver(message)

    def _start(self, call_id: int, call: messages.Call) -> None:
        target = find_target(self._app, self._catalog, call.target, is_step=call.is_step)
        if target is None:
            error = (
                f"The app's code has changed under the tool pod, and has lost {call.name!r}. Restart the pod."
            )
            code = FailureCode.UNAVAILABLE
            ended = CallResult("", error, code.value, code, never_ran=True)
            self._pod.send(messages.Ended(call_id, messages.Finished(ended)))
            return
        if isinstance(target, McpTarget):
            assert self._mcp
            invocation = self._mcp.invocation_of(self._app, self._catalog, call, target)
        else:
            invocation = invocation_of(self._app, self._catalog, call, target)

        def end(outcome: messages.Outcome) -> None:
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
        self._calls[call_id] = FunctionCall(invocation, context, self._loops, end)
        self._calls[call_id].start()


def _loop_left_by_import() -> asyncio.AbstractEventLoop:
    """The loop that the app got or set as it was imported, since its clients may be bound to that one."""
    with contextlib.suppress(RuntimeError):
        if not (loop := asyncio.get_event_loop()).is_closed():
            return loop
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop


def _continue_trace(call: messages.Call) -> None:
    """Put the tool's log records and its own spans under the pod's span for the call."""
    tracing.Span("", call.request.execution_id, call.trace).make_current()
    if call.trace and "opentelemetry.trace" in sys.modules:
        from opentelemetry import context
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        headers = dict(zip(("traceparent", "tracestate"), call.trace.split(" ", 1), strict=False))
        context.attach(TraceContextTextMapPropagator().extract(headers))


def serve(incoming: int, outgoing: int) -> None:
    """Work for the pod at the other end of these sockets, until it closes them."""
    pod = PodConnection(incoming, outgoing)
    if not isinstance(load := pod.receive(), messages.Load):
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
            pod.send(messages.Loaded(without_secrets(str(error))))
            return
        warn_of_runs_in_tools()
        pod.send(messages.Loaded())
        Worker(app, pod, load.max_mcp_sessions).run()


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
