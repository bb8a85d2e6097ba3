"""The tool pod's gRPC service."""

import asyncio
import contextlib
import logging
import math
import os
import signal
import time
from collections.abc import AsyncIterator, Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any

import grpc
import msgspec

from agent_engine_sdk_openai_agents._loader import Graph, LoadedApp, load_app
from agent_engine_sdk_openai_agents._request import ToolRequest
from agentengine._internal.app_service import Load, connected, from_an_engine
from agentengine._internal.errors import SetupError, TurnError
from agentengine._internal.manifest import load_manifest
from agentengine._internal.process import outside_the_loop, until_terminated
from agentengine._internal.settings import ToolPodSettings
from agentengine._internal.telemetry import logs, tracing
from agentengine._internal.wire import toolpod_pb2 as wire
from agentengine._internal.wire.common_pb2 import Heartbeat
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceStub
from agentengine._internal.wire.toolpod_pb2_grpc import (
    ToolPodServiceServicer,
    add_ToolPodServiceServicer_to_server,
)
from toolpod_svc.approvals import needs_approval_by_function
from toolpod_svc.embeddings import Embedder
from toolpod_svc.link import Link, Stream
from toolpod_svc.memory import MemoryLink
from toolpod_svc.model_calls import failure_response, stream_model_call
from toolpod_svc.models import ModelCaller
from toolpod_svc.redaction import MAX_MESSAGE_LENGTH, without_secrets
from toolpod_svc.reporter import Reporter
from toolpod_svc.tool_calls import Running, RunningTask, ToolCall
from toolpod_svc.workers import messages
from toolpod_svc.workers.pool import WorkerCall, WorkerPool
from toolpod_svc.workers.template import Template

if TYPE_CHECKING:
    from agentengine._internal.wire.engine_pb2_grpc import EngineServiceAsyncStub
    from toolpod_svc.mcp_tools import McpServers

log = logging.getLogger(__name__)

_CHECK_IN_SECONDS = 5

Context = grpc.aio.ServicerContext[Any, Any]


class _ModelChoice(msgspec.Struct):
    llm_id: str


class ToolPod(ToolPodServiceServicer):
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
        self._late_results: set[asyncio.Task[None]] = set()
        self.load = Load(settings.max_calls, "--max-calls", settings.max_held_bytes)
        self._mcp = _mcp_servers(app, settings)

    @cached_property
    def _graph(self) -> Graph:
        return self._app.build()

    @cached_property
    def _models(self) -> dict[str, ModelCaller]:
        return {llm_id: ModelCaller(each) for llm_id, each in self._graph.registrations.items()}

    @cached_property
    def _approvals(self) -> dict[str, bool]:
        return needs_approval_by_function(self._graph.first_agent)

    def _needs_approval(self, function: str) -> bool:
        """As the entrypoint leaves the flag, or as registered if it fails or gives no agent the tool."""
        as_registered = self._app.tools[function].needs_approval
        try:
            return self._approvals.get(function, as_registered)
        except TurnError:
            return as_registered

    async def drain(self, seconds: float) -> None:
        """Take no more calls, and give those in hand this long to end, even past their timeouts."""
        deadline = time.monotonic() + seconds
        await self.load.drain(seconds)
        if self._late_results:
            await asyncio.wait(self._late_results, timeout=deadline - time.monotonic())

    def _in_background(self, late_result: Coroutine[Any, Any, None]) -> None:
        self._late_results.add(task := asyncio.create_task(late_result))
        task.add_done_callback(self._late_results.discard)

    async def aclose(self) -> None:
        for caller in vars(self).get("_models", {}).values():
            await caller.aclose()

    async def GetEnvironment(self, request: wire.GetEnvironmentRequest, context: Context) -> wire.Environment:
        shared = {name: os.environ[name] for name in self._app.manifest.runtime_env if name in os.environ}
        return wire.Environment(names=list(os.environ), values=shared)

    async def ListTools(self, request: wire.ListToolsRequest, context: Context) -> wire.ListToolsResponse:
        try:
            tools = await self._mcp.discover() if self._mcp else []
        except SetupError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return wire.ListToolsResponse(tools=msgspec.json.encode(tools))

    async def RunCalls(self, requests: AsyncIterator[wire.ToPod], context: Stream) -> None:  # type: ignore[override]
        link = Link(context)
        while await self._run_next(link):
            pass

    async def _run_next(self, link: Link) -> bool:
        """Whether another call may follow it."""
        call = await link.next_call()
        if call is None:
            return False
        if call.HasField("offer") and not call.offer.mcp_server and not self.load.draining:
            await self._check_worker(link.stream, call.offer.heartbeat_seconds)
        await self.load.check_room(link.stream, size := call.ByteSize())
        if call.HasField("offer"):
            return await self._run_tool(call.offer, link, size)
        with self.load.holding(size):
            await self._run_model(call.model, link)
        return True

    async def _check_worker(self, stream: Stream, seconds: float) -> None:
        """Decline a call that no worker is ready for. It then stays pending, and another pod may take it."""
        try:
            async with asyncio.timeout(seconds):
                await self._workers.ready()
        except TimeoutError:
            await stream.abort(grpc.StatusCode.ABORTED, "its new tool worker is still importing the app")
        except SetupError as error:
            reason = str(error)[:MAX_MESSAGE_LENGTH].rstrip(".")
            await stream.abort(grpc.StatusCode.ABORTED, f"it cannot start a tool worker: {reason}")

    async def _run_model(self, request: wire.RunModelRequest, link: Link) -> None:
        llm_id = msgspec.json.decode(request.spec, type=_ModelChoice).llm_id
        try:
            caller = self._models.get(llm_id)
        except TurnError as error:
            await link.respond(failure_response(TurnError(error.code, without_secrets(str(error)))))
            return
        if caller is None:
            await link.stream.abort(
                grpc.StatusCode.NOT_FOUND, f"its entrypoint registers no model {llm_id!r}"
            )
        with tracing.Span(f"run_model {caller.name}", request.execution_id, request.trace, "SERVER"):
            async with contextlib.aclosing(stream_model_call(caller, request)) as responses:
                async for response in responses:
                    # A pod that is stopping may be gone before the offer, and its claim would have to lapse.
                    await link.respond(response, may_claim=not self.load.draining)

    async def _run_tool(self, offer: wire.ToolOffer, link: Link, size: int) -> bool:
        reporter = Reporter(offer, link, self._engines)
        call = (self._mcp_call if offer.mcp_server else self._function_call)(offer, reporter)
        if call is None:
            await link.stream.abort(grpc.StatusCode.NOT_FOUND, f"its app has no tool {offer.tool!r}")
        if offer.without_approval and not offer.mcp_server and self._needs_approval(offer.tool):
            await link.stream.abort(
                grpc.StatusCode.ABORTED,
                "its copy of the app needs approval for that tool, and the runtime asked for none. "
                "Give both the same code; if that code needs approval, send a new message, not a retry",
            )
        # In a task of its own, since it outlives the stream.
        self.load.hold_for(asyncio.create_task(call.run()), size)
        try:
            return await asyncio.shield(reporter.released)
        finally:
            reporter.release()

    def _function_call(self, offer: wire.ToolOffer, reporter: Reporter) -> ToolCall | None:
        tool = self._app.tools.get(offer.tool)
        if tool is None:
            return None

        def start(alone: bool) -> Running:
            return WorkerCall(self._workers, _call_of(offer), alone=alone)

        choice = tool.on_unknown_outcome
        rerunnable = choice == "rerun" if choice else offer.rerunnable_by_default
        return ToolCall(
            offer,
            reporter,
            start,
            rerunnable,
            tool.timeout,
            self._in_background,
            allows_rerun=choice == "rerun",
        )

    def _mcp_call(self, offer: wire.ToolOffer, reporter: Reporter) -> ToolCall | None:
        servers = self._mcp
        if servers is None or not servers.offers(offer.mcp_server):
            return None

        def start(alone: bool) -> Running:
            call = servers.call(
                offer.mcp_server,
                offer.tool,
                offer.arguments,
                idempotency_key=offer.idempotency_key,
                max_result_bytes=offer.max_result_bytes,
            )
            return RunningTask(call)

        # The server's own timeout_seconds bounds the call.
        return ToolCall(offer, reporter, start, offer.rerunnable_by_default, math.inf, self._in_background)


def _call_of(offer: wire.ToolOffer) -> messages.Call:
    request = ToolRequest(
        user_id=offer.user_id or None,
        session_id=offer.session_id,
        execution_id=offer.tool_try.execution_id,
        context=msgspec.json.decode(offer.context),
        idempotency_key=offer.idempotency_key,
    )
    return messages.Call(
        tool=offer.tool,
        arguments=offer.arguments,
        approved=not offer.without_approval,
        request=request,
        trace=tracing.current().trace,
        max_json_depth=offer.max_json_depth,
        max_result_bytes=offer.max_result_bytes,
    )


def _mcp_servers(app: LoadedApp, settings: ToolPodSettings) -> "McpServers | None":
    if not app.manifest.mcp.servers:
        return None
    # Importing mcp costs about a second and 60 MB, which an app without servers is spared.
    from toolpod_svc.mcp_tools import McpServers

    return McpServers(
        app.manifest.mcp.servers, max_pages=settings.max_mcp_pages, max_tools=settings.max_mcp_tools
    )


def prepare() -> Template:
    """Fork the workers' template, before the process has anything that a fork must not inherit."""
    return Template()


async def serve(settings: ToolPodSettings, template: Template) -> None:
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(template.close)
        # Absolute, because the app's import may change the working directory.
        directory = settings.dir.resolve()
        manifest = load_manifest(directory)
        logs.show_info_from(manifest.entrypoint)
        server, channel = await stack.enter_async_context(connected(settings, "toolpod"))
        try:
            app = await outside_the_loop(lambda: load_app(directory, manifest, "tool"))
        except SetupError as error:
            raise SetupError(without_secrets(str(error))) from None
        engines = EngineServiceStub(channel)
        embeddings = manifest.embeddings if manifest.memory_on else None
        memory = MemoryLink(engines, await asyncio.to_thread(Embedder, embeddings) if embeddings else None)
        # The worker imports the app after the pod has, so that the two never race to make the same file.
        workers = WorkerPool(template, messages.Load(str(directory), settings.log_format), memory)
        stack.push_async_callback(workers.aclose)
        await workers.ready()
        pod = ToolPod(app, settings, engines, workers)
        stack.push_async_callback(pod.aclose)
        # Calls end first, so that the engine starts them over instead of hearing that they failed.
        stack.push_async_callback(server.grpc.stop, grace=0)
        add_ToolPodServiceServicer_to_server(pod, server.grpc)
        await server.start(ready=False)
        await from_an_engine(lambda: engines.CheckIn(Heartbeat(), timeout=_CHECK_IN_SECONDS), awaited="")
        await server.set_ready(True)
        log.info("The tool pod of %s is listening on %s", app.name, settings.listen)
        template.when_lost(_stop_for_want_of_workers)
        await until_terminated()
        await server.set_ready(False)
        await pod.drain(settings.drain_seconds)


def _stop_for_want_of_workers() -> None:
    log.error("The process that starts tool workers was killed, so the pod stops. Start it again.")
    signal.raise_signal(signal.SIGINT)
