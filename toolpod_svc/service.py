"""The tool pod's gRPC service, with its start and its shutdown.

Model calls and offers of tool calls arrive at `ToolPod._run_next_call`. A model call goes on to
`model_calls`. An offer goes on to `offers`, which plans the call, and then to `tool_calls`.
"""

import asyncio
import contextlib
import logging
import os
import signal
import time
from collections.abc import AsyncIterator, Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any

import grpc
import msgspec

from agentengine._internal.backoff import Backoff
from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.config.settings import ToolPodSettings
from agentengine._internal.errors import SetupError, TurnError
from agentengine._internal.input_deltas import CachedInput
from agentengine._internal.redaction import MAX_MESSAGE_LENGTH, without_secrets
from agentengine._internal.rpc import multiplexing, protocol
from agentengine._internal.rpc.multiplexing import EndStream
from agentengine._internal.rpc.server import Server
from agentengine._internal.service.app_service import (
    LoadLimiter,
    open_server_and_channel,
    retry_until_engine_answers,
)
from agentengine._internal.service.fair_share import FairShare
from agentengine._internal.service.process import outside_the_loop, until_terminated
from agentengine._internal.telemetry import logs, tracing
from agentengine._internal.wire import toolpod_pb2 as wire
from agentengine._internal.wire.common_pb2 import Frames
from agentengine._internal.wire.engine_pb2 import Version
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceStub
from agentengine._internal.wire.toolpod_pb2_grpc import (
    ToolPodServiceServicer,
    add_ToolPodServiceServicer_to_server,
)
from agentengine_adapter.loader import Graph, LoadedApp, load_app
from toolpod_svc.embeddings import Embedder
from toolpod_svc.memory import MemoryProxy
from toolpod_svc.model_calls import failure_response, stream_model_call
from toolpod_svc.models import ModelRegistry, UnknownModel
from toolpod_svc.offers import OfferPlanner
from toolpod_svc.reporter import EngineStream, Reporter
from toolpod_svc.tool_calls import ResultQuota, ToolCall
from toolpod_svc.webhooks import Webhooks
from toolpod_svc.workers import messages
from toolpod_svc.workers.pool import WorkerPool
from toolpod_svc.workers.template import Template

if TYPE_CHECKING:
    from agentengine._internal.wire.engine_pb2_grpc import EngineServiceAsyncStub
    from toolpod_svc.mcp_tools import McpServers

log = logging.getLogger(__name__)

_CHECK_IN_SECONDS = 5
# An encoded protobuf field that no release defines. An engine of release 0.1.0 answers a check-in with the
# request itself, so it seems to speak the pod's version. This field in the reply shows that it is an echo.
_ECHO_MARKER = b"\xf8\x7f\x01"

Context = grpc.aio.ServicerContext[Any, Any]


class ToolPod(ToolPodServiceServicer):
    """Serves the engines' requests for one app: model calls, tool calls, lists of MCP tools and webhooks."""

    def __init__(
        self,
        app: LoadedApp,
        settings: ToolPodSettings,
        engines: "EngineServiceAsyncStub",
        workers: WorkerPool,
    ) -> None:
        self._app = app
        self._engines = engines
        self._workers = workers
        self._worker_unavailable = asyncio.Event()
        self._models = ModelRegistry(app, lambda: self._graph)
        self._late_results: set[asyncio.Task[None]] = set()
        self.load = LoadLimiter(settings.max_calls, "--max-calls", settings.max_held_bytes)
        self._input_cache_bytes = FairShare(settings.max_held_bytes // 4)
        self._mcp = _mcp_servers(app, settings)
        self._planner = OfferPlanner(app, lambda: self._graph, workers, self._mcp)
        self.webhooks = Webhooks(app.name, app.manifest.webhooks, engines)

    @cached_property
    def _graph(self) -> Graph:
        return self._app.build()

    async def drain(self, seconds: float) -> None:
        """Take no more calls, and wait up to `seconds` for those in flight and for late results."""
        deadline = time.monotonic() + seconds
        await self.load.drain(seconds)
        if self._late_results:
            await asyncio.wait(self._late_results, timeout=deadline - time.monotonic())

    def _track_late_result(self, late_result: Coroutine[Any, Any, None]) -> None:
        self._late_results.add(task := asyncio.create_task(late_result))
        task.add_done_callback(self._late_results.discard)

    async def aclose(self) -> None:
        await self._models.aclose()
        await self.webhooks.aclose()
        if self._mcp:
            await self._mcp.aclose()

    async def GetEnvironment(self, request: wire.GetEnvironmentRequest, context: Context) -> wire.Environment:
        shared = {name: os.environ[name] for name in self._app.manifest.runtime_env if name in os.environ}
        return wire.Environment(names=list(os.environ), values=shared)

    async def ListTools(self, request: wire.ListToolsRequest, context: Context) -> wire.ListToolsResponse:
        try:
            tools = await self._mcp.discover(request.servers) if self._mcp else []
        except SetupError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return wire.ListToolsResponse(tools=msgspec.json.encode(tools))

    async def SendWebhook(
        self, request: wire.SendWebhookRequest, context: Context
    ) -> wire.SendWebhookResponse:
        return await self.webhooks.send(request)

    async def RunCalls(self, requests: AsyncIterator[Frames], context: Context) -> None:  # type: ignore[override]
        await multiplexing.acknowledge_carrier(context)
        await multiplexing.serve(context, wire.ToPod, self._run_calls)

    async def _run_calls(self, stream: EngineStream) -> None:
        with contextlib.closing(CachedInput(self._input_cache_bytes)) as cached_input:
            while await self._run_next_call(stream, cached_input):
                pass

    async def _run_next_call(self, stream: EngineStream, cached_input: CachedInput) -> bool:
        """Run the stream's next model call or tool call. Return whether another call may follow it."""
        if (message := await stream.read()) is None:
            return False
        if message.HasField("offer") and not message.offer.mcp_server and not self.load.draining:
            await self._require_worker(message.offer.heartbeat_seconds)
        # The pod's capacity is shared fairly between users. A turn with no user counts as its own user.
        holder = message.offer.user_id or message.model.user_id
        holder = holder or message.offer.tool_try.execution_id or message.model.execution_id
        self.load.check_capacity(holder, size := message.ByteSize() + message.model.kept_bytes)
        if message.HasField("offer"):
            return await self._run_tool(message.offer, stream, holder, size)
        with self.load.holding(holder, size):
            await self._run_model(message.model, stream, cached_input)
        return True

    async def _require_worker(self, seconds: float) -> None:
        """Raise `EndStream` unless a worker is ready within `seconds`.

        The call then stays pending, and another pod may take it.
        """
        try:
            async with asyncio.timeout(seconds):
                await self._workers.ready()
        except (TimeoutError, SetupError) as error:
            failure = (str(error) or self._workers.last_failure)[:MAX_MESSAGE_LENGTH].rstrip(".")
            if not failure:
                raise EndStream(
                    grpc.StatusCode.ABORTED, "its new tool worker is still importing the app"
                ) from None
            if not self._worker_unavailable.is_set():
                log.error("This pod is unready, because it cannot start a tool worker: %s", failure)
                self._worker_unavailable.set()
            raise EndStream(grpc.StatusCode.ABORTED, f"it cannot start a tool worker: {failure}") from None

    async def maintain_readiness(self, server: Server) -> None:
        """Report the pod as unready while it cannot start a worker, and try until it can.

        A new worker imports the app again, which can fail although the pod's own import succeeded.
        """
        while True:
            await self._worker_unavailable.wait()
            await server.set_ready(False)
            backoff = Backoff(0.5, 5)
            while self._worker_unavailable.is_set():
                await backoff.pause()
                with contextlib.suppress(SetupError):
                    await self._workers.ready()
                    self._worker_unavailable.clear()
            log.info("A tool worker has started, so this pod is ready again")
            await server.set_ready(True)

    async def _run_model(
        self, request: wire.RunModelRequest, stream: EngineStream, cached_input: CachedInput
    ) -> None:
        input = cached_input.take_input(request)
        try:
            caller = self._models.caller_for(request.spec)
        except UnknownModel as error:
            raise EndStream(grpc.StatusCode.NOT_FOUND, str(error)) from None
        except TurnError as error:
            failure = failure_response(TurnError(error.code, without_secrets(str(error))))
            stream.send(wire.FromPod(model=failure))
            return
        with tracing.Span(f"run_model {caller.name}", request.execution_id, request.trace, "SERVER"):
            async with contextlib.aclosing(stream_model_call(caller, request, input)) as responses:
                async for response in responses:
                    if response.HasField("output"):
                        response.keeps_input = cached_input.store(input)
                    stream.send(wire.FromPod(model=response))
                    if response.HasField("starting") and not await _read_ack(stream):
                        raise EndStream(grpc.StatusCode.ABORTED, "the engine did not accept the try")

    async def _run_tool(self, offer: wire.ToolOffer, stream: EngineStream, holder: str, size: int) -> bool:
        """Start the offered call, and wait until it releases the stream. Return whether that is reusable."""
        plan = self._planner.plan(offer)
        reporter = Reporter(offer, stream, self._engines)
        call = ToolCall(offer, plan, reporter, ResultQuota(offer.budget), self._track_late_result)
        # The call has a task of its own, because it must go on if the stream ends.
        self.load.hold_for(asyncio.create_task(call.run()), holder, size)
        try:
            return await asyncio.shield(reporter.released)
        finally:
            reporter.release()


async def _read_ack(stream: EngineStream) -> bool:
    """Read the engine's acknowledgement, and return whether it accepted."""
    answer = await stream.read()
    return answer is not None and answer.ack.accepted


def _mcp_servers(app: LoadedApp, settings: ToolPodSettings) -> "McpServers | None":
    if not app.manifest.mcp.servers:
        return None
    # The import is late because mcp costs about a second and 60 MB, and only an app with servers needs it.
    from toolpod_svc.mcp_tools import McpServers

    return McpServers(
        app.manifest.mcp.servers,
        app.directory,
        max_pages=settings.max_mcp_pages,
        max_tools=settings.max_mcp_tools,
        max_sessions=settings.max_mcp_sessions,
    )


def prepare() -> Template:
    """Fork the workers' template, before the process has anything that a fork must not inherit."""
    return Template()


async def serve(settings: ToolPodSettings, template: Template) -> None:
    """Load the app, start a worker, and serve until the process is told to end. Then drain the calls."""
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(template.close)
        # The path is made absolute, because the app's import may change the working directory.
        directory = settings.dir.resolve()
        manifest = load_manifest(directory)
        logs.show_info_from(manifest.entrypoint)
        server, channel = await stack.enter_async_context(open_server_and_channel(settings, "toolpod"))
        try:
            app = await outside_the_loop(lambda: load_app(directory, manifest, "tool"))
        except SetupError as error:
            raise SetupError(without_secrets(str(error))) from None
        engines = EngineServiceStub(channel)
        embeddings = manifest.embeddings if manifest.memory_on else None
        memory = MemoryProxy(engines, await asyncio.to_thread(Embedder, embeddings) if embeddings else None)
        # The worker imports the app after the pod has, so that the two never race to make the same file.
        load_message = messages.LoadApp(str(directory), settings.log_format, settings.max_mcp_sessions)
        workers = WorkerPool(template, load_message, memory)
        stack.push_async_callback(workers.aclose)
        await workers.ready()
        pod = ToolPod(app, settings, engines, workers)
        stack.push_async_callback(pod.aclose)
        # The server stops before the pod closes its clients. The engine then starts the remaining calls over,
        # and is not told that they failed.
        stack.push_async_callback(server.grpc.stop, grace=0)
        add_ToolPodServiceServicer_to_server(pod, server.grpc)
        await server.start(ready=False)
        await _check_in(engines)
        await pod.webhooks.start()
        await server.set_ready(True)
        log.info("The tool pod of %s is listening on %s", app.name, settings.listen)
        template.on_lost(_on_template_lost)
        background_tasks = [
            asyncio.create_task(each)
            for each in (pod.maintain_readiness(server), pod.webhooks.renew_subscriptions())
        ]
        try:
            await until_terminated()
        finally:
            for task in background_tasks:
                task.cancel()
        await server.set_ready(False)
        await pod.drain(settings.drain_seconds)


async def _check_in(engines: "EngineServiceAsyncStub") -> None:
    """Wait until an engine answers. Raise `SetupError` if it has another version of the protocol."""
    ours = Version(protocol=protocol.PROTOCOL)
    ours.MergeFromString(_ECHO_MARKER)
    theirs = await retry_until_engine_answers(
        lambda: engines.CheckIn(ours, timeout=_CHECK_IN_SECONDS), awaited=""
    )
    version = 1 if theirs.SerializeToString().endswith(_ECHO_MARKER) else theirs.protocol
    if version != ours.protocol:
        raise SetupError(protocol.mismatch("engine", version, "tool pod"))


def _on_template_lost() -> None:
    log.error("The process that starts tool workers was killed, so the pod stops. Start it again.")
    signal.raise_signal(signal.SIGINT)
