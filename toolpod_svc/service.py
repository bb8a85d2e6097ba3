"""The tool pod's gRPC service."""

import asyncio
import contextlib
import logging
import math
import os
from collections.abc import AsyncIterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import grpc
import msgspec

from agent_engine_sdk_openai_agents._building import host
from agent_engine_sdk_openai_agents._loader import Graph, LoadedApp, load_app
from agentengine._internal.app_service import Load, connected, from_an_engine
from agentengine._internal.errors import SetupError, TurnError
from agentengine._internal.manifest import load_manifest
from agentengine._internal.process import until_terminated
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
from toolpod_svc.functions import AppLoops, FunctionCall
from toolpod_svc.link import Link, Stream
from toolpod_svc.memory import MemoryLink
from toolpod_svc.model_calls import failure_response, stream_model_call
from toolpod_svc.models import ModelCaller
from toolpod_svc.redaction import without_secrets
from toolpod_svc.reporter import Reporter
from toolpod_svc.tool_calls import Running, ToolCall

if TYPE_CHECKING:
    from agentengine._internal.wire.engine_pb2_grpc import EngineServiceAsyncStub
    from toolpod_svc.mcp_tools import McpServers

log = logging.getLogger(__name__)

_CHECK_IN_SECONDS = 5

Context = grpc.aio.ServicerContext[Any, Any]


class _ModelChoice(msgspec.Struct):
    llm_id: str


class ToolPod(ToolPodServiceServicer):
    def __init__(self, app: LoadedApp, settings: ToolPodSettings, engines: "EngineServiceAsyncStub") -> None:
        self._app = app
        self._engines = engines
        self._loops = AppLoops()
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
        await self.load.check_room(link.stream, size := call.ByteSize())
        if call.HasField("offer"):
            return await self._run_tool(call.offer, link, size)
        with self.load.holding(size):
            await self._run_model(call.model, link)
        return True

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

        def start() -> Running:
            call = FunctionCall(tool, offer, self._loops)
            return Running(call.result, call.cancel)

        choice = tool.on_unknown_outcome
        rerunnable = choice == "rerun" if choice else offer.rerunnable_by_default
        return ToolCall(offer, reporter, start, rerunnable, tool.timeout, allows_rerun=choice == "rerun")

    def _mcp_call(self, offer: wire.ToolOffer, reporter: Reporter) -> ToolCall | None:
        servers = self._mcp
        if servers is None or not servers.offers(offer.mcp_server):
            return None

        def start() -> Running:
            call = servers.call(
                offer.mcp_server,
                offer.tool,
                offer.arguments,
                idempotency_key=offer.idempotency_key,
                max_result_bytes=offer.max_result_bytes,
            )
            task = asyncio.create_task(call)
            return Running(task, task.cancel)

        # The server's own timeout_seconds bounds the call.
        return ToolCall(offer, reporter, start, offer.rerunnable_by_default, math.inf)


def _mcp_servers(app: LoadedApp, settings: ToolPodSettings) -> "McpServers | None":
    if not app.manifest.mcp.servers:
        return None
    # Importing mcp costs about a second and 60 MB, which an app without servers is spared.
    from toolpod_svc.mcp_tools import McpServers

    return McpServers(
        app.manifest.mcp.servers, max_pages=settings.max_mcp_pages, max_tools=settings.max_mcp_tools
    )


async def serve(settings: ToolPodSettings) -> None:
    manifest = load_manifest(settings.dir)
    logs.show_info_from(manifest.entrypoint)
    async with connected(settings, "toolpod") as (server, channel):
        try:
            # In a thread, because an app may call asyncio.run() as it is imported.
            app = await asyncio.to_thread(load_app, settings.dir, manifest, "tool")
        except SetupError as error:
            raise SetupError(without_secrets(str(error))) from None
        engines = EngineServiceStub(channel)
        if manifest.memory_on:
            embedder = await asyncio.to_thread(Embedder, manifest.embeddings) if manifest.embeddings else None
            host.memory = MemoryLink(engines, embedder)
        pod = ToolPod(app, settings, engines)
        add_ToolPodServiceServicer_to_server(pod, server.grpc)
        await server.start(ready=False)
        await from_an_engine(lambda: engines.CheckIn(Heartbeat(), timeout=_CHECK_IN_SECONDS), awaited="")
        await server.set_ready(True)
        log.info("The tool pod of %s is listening on %s", app.name, settings.listen)
        try:
            await until_terminated()
            await server.set_ready(False)
            await pod.load.drain(settings.drain_seconds)
        finally:
            # Calls first, so that the engine starts them over instead of hearing that they failed.
            await server.grpc.stop(grace=0)
            await pod.aclose()
