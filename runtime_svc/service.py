"""The runtime's gRPC service."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import grpc
import msgspec
from agents.run import set_default_agent_runner

from agent_engine_sdk_openai_agents._loader import LoadedApp, load_app
from agentengine._internal import placeholders, rpc
from agentengine._internal.errors import SetupError
from agentengine._internal.manifest import Manifest, load_manifest
from agentengine._internal.process import serve_forever
from agentengine._internal.settings import RuntimeSettings
from agentengine._internal.specs import McpTool
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceStub
from agentengine._internal.wire.runtime_pb2_grpc import (
    RuntimeServiceServicer,
    add_RuntimeServiceServicer_to_server,
)
from agentengine._internal.wire.toolpod_pb2 import GetEnvironmentRequest, ListToolsRequest
from runtime_svc.attempt import Attempt, pin
from runtime_svc.judges import CheckingRunner
from runtime_svc.link import Link, Stream

log = logging.getLogger(__name__)

T = TypeVar("T")

_ASK_AGAIN_SECONDS = 0.05
_SAY_WAITING_AFTER_SECONDS = 10


class Runtime(RuntimeServiceServicer):
    def __init__(self) -> None:
        self._app: LoadedApp | None = None
        self._pinned = b""

    async def load(self, directory: Path, manifest: Manifest, channel: grpc.aio.Channel) -> str:
        """Learn what the pod knows, and only then import the app. Gives the app's name."""
        engines = EngineServiceStub(channel)
        name = manifest.name or ""
        environment = await _from_the_pod(lambda: engines.GetEnvironment(GetEnvironmentRequest(app=name)))
        for variable in filter(placeholders.takes_placeholder, environment.names):
            os.environ.setdefault(
                variable, environment.values.get(variable, placeholders.placeholder(variable))
            )
        mcp_tools: list[McpTool] = []
        if manifest.mcp.servers:
            listed = await _from_the_pod(lambda: engines.ListTools(ListToolsRequest(app=name)))
            mcp_tools = msgspec.json.decode(listed.tools, type=list[McpTool])
        set_default_agent_runner(CheckingRunner())
        # In a thread, because an app may call asyncio.run() as it is imported.
        app = await asyncio.to_thread(load_app, directory, manifest, "aer")
        self._app, self._pinned = app, pin(app, mcp_tools)
        return app.name

    async def Describe(
        self, request: wire.DescribeRequest, context: grpc.aio.ServicerContext[Any, Any]
    ) -> wire.DescribeResponse:
        return wire.DescribeResponse(app=(await self._loaded(context)).name)

    async def RunAttempt(self, requests: AsyncIterator[wire.ToRuntime], context: Stream) -> None:  # type: ignore[override]
        app = await self._loaded(context)
        first = await context.read()
        if not isinstance(first, wire.ToRuntime):
            return
        link = Link(context)
        attempt = Attempt(app, link, first.start, self._pinned)
        # Before any of the app's code runs, so that an attempt which that code kills is counted.
        await context.write(attempt.acceptance())
        running = asyncio.create_task(attempt.run())
        carrying = asyncio.create_task(link.carry(first.start.heartbeat_seconds))
        # An attempt that breaks before it can say so must end the stream, or heartbeats would go on.
        running.add_done_callback(lambda _: _end_if_broken(running, carrying))
        try:
            await carrying
        finally:
            running.cancel()

    async def _loaded(self, context: grpc.aio.ServicerContext[Any, Any]) -> LoadedApp:
        if self._app is None:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the runtime is still starting")
        return self._app


def _end_if_broken(attempt: asyncio.Task[None], stream: asyncio.Task[None]) -> None:
    if not attempt.cancelled() and attempt.exception():
        log.error("An attempt broke", exc_info=attempt.exception())
        stream.cancel()


async def _from_the_pod(ask: Callable[[], Awaitable[T]]) -> T:
    notice = asyncio.get_running_loop().call_later(
        _SAY_WAITING_AFTER_SECONDS, log.info, "Waiting for the engine (--engine) and its tool pod"
    )
    while True:
        try:
            answer = await ask()
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                raise SetupError(error.details()) from None
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise SetupError(
                    "--engine is not an engine's internal port. Give its --internal-listen."
                ) from None
            await asyncio.sleep(_ASK_AGAIN_SECONDS)
        else:
            notice.cancel()
            return answer


async def serve(settings: RuntimeSettings) -> None:
    manifest = load_manifest(settings.dir)
    for warning in manifest.warnings:
        log.warning("%s", warning)
    runtime = Runtime()
    async with rpc.Server(settings.listen, "--listen") as server:
        add_RuntimeServiceServicer_to_server(runtime, server.grpc)
        await server.start(ready=False)
        async with rpc.service_channel(settings.engine) as channel:
            name = await runtime.load(settings.dir, manifest, channel)
        await server.set_ready(True)
        log.info("The runtime of %s is listening on %s", name, settings.listen)
        await serve_forever()
