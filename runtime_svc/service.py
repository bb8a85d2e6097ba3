"""The runtime's gRPC service."""

import asyncio
import contextlib
import contextvars
import logging
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc
import msgspec
from agents.run import set_default_agent_runner

from agent_engine_sdk_openai_agents import _sdk_internals
from agent_engine_sdk_openai_agents._loader import LoadedApp, load_app
from agentengine._internal import placeholders
from agentengine._internal.app_service import Load, connected, from_an_engine
from agentengine._internal.manifest import Manifest, load_manifest
from agentengine._internal.process import outside_the_loop, until_terminated
from agentengine._internal.settings import RuntimeSettings
from agentengine._internal.specs import McpTool
from agentengine._internal.telemetry import logs
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceStub
from agentengine._internal.wire.runtime_pb2_grpc import (
    RuntimeServiceServicer,
    add_RuntimeServiceServicer_to_server,
)
from agentengine._internal.wire.toolpod_pb2 import GetEnvironmentRequest, ListToolsRequest
from runtime_svc.attempt import Attempt, pin
from runtime_svc.judges import CheckingRunner
from runtime_svc.link import AttemptEnded, Link, Stream

log = logging.getLogger(__name__)

_HAND_OVER_SECONDS = 1
_ENVIRONMENT_SECONDS = 10


class Runtime(RuntimeServiceServicer):
    def __init__(self, settings: RuntimeSettings) -> None:
        self._load = Load(settings.max_attempts, "--max-attempts", settings.max_held_bytes)
        self._links: set[Link] = set()
        self._app: LoadedApp | None = None
        self._pinned = b""
        # The context variables that the app's import set, such as the decimal context.
        self._import_context = contextvars.Context()

    async def load(self, directory: Path, manifest: Manifest, channel: grpc.aio.Channel) -> str:
        """Learn what the pod knows, and only then import the app. Gives the app's name."""
        engines = EngineServiceStub(channel)
        name = manifest.name or ""
        environment = await from_an_engine(
            lambda: engines.GetEnvironment(GetEnvironmentRequest(app=name), timeout=_ENVIRONMENT_SECONDS)
        )
        for variable in filter(placeholders.takes_placeholder, environment.names):
            os.environ.setdefault(
                variable, environment.values.get(variable, placeholders.placeholder(variable))
            )
        mcp_tools: list[McpTool] = []
        if manifest.mcp.servers:
            listed = await from_an_engine(lambda: engines.ListTools(ListToolsRequest(app=name)))
            mcp_tools = msgspec.json.decode(listed.tools, type=list[McpTool])
        set_default_agent_runner(CheckingRunner())
        _sdk_internals.ignore_abandoned_steps()
        app = await outside_the_loop(lambda: load_app(directory, manifest, "aer"))
        self._import_context = contextvars.copy_context()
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
        await self._load.check_room(context, size := first.ByteSize())
        if first.start.app != app.name:
            await context.abort(grpc.StatusCode.NOT_FOUND, f"it runs {app.name!r}, not {first.start.app!r}")
        with self._load.holding(size):
            await self._run(app, first.start, context)

    async def _run(self, app: LoadedApp, start: wire.Start, context: Stream) -> None:
        link = Link(context)
        attempt = Attempt(app, link, start, self._pinned)
        # Before any of the app's code runs, so that an attempt which that code kills is counted.
        await context.write(attempt.acceptance())
        running = asyncio.create_task(attempt.run(), context=self._import_context.copy())
        carrying = asyncio.create_task(link.carry(start.heartbeat_seconds))
        self._links.add(link)
        try:
            await asyncio.wait([running, carrying], return_when=asyncio.FIRST_COMPLETED)
            if running.done() and (error := _fault_of(running)):
                # It broke before it could say so. Left open, the stream would go on carrying heartbeats.
                log.error(
                    "An attempt broke", exc_info=error, extra=logs.about(start.execution_id, start.trace)
                )
                await context.abort(grpc.StatusCode.INTERNAL, "the attempt broke")
            await carrying
        finally:
            self._links.remove(link)
            running.cancel()
            carrying.cancel()

    async def drain(self, seconds: float) -> None:
        """Attempts are given time to end here, since the next runtime may have other code."""
        await self._load.drain(seconds)
        for link in self._links:
            with contextlib.suppress(AttemptEnded):
                link.send(wire.FromRuntime(leaving=wire.Leaving()))
        await self._load.drain(_HAND_OVER_SECONDS)

    async def _loaded(self, context: grpc.aio.ServicerContext[Any, Any]) -> LoadedApp:
        if self._app is None:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the runtime is still starting")
        return self._app


def _fault_of(ended: asyncio.Task[None]) -> BaseException | None:
    return asyncio.CancelledError() if ended.cancelled() else ended.exception()


async def serve(settings: RuntimeSettings) -> None:
    manifest = load_manifest(settings.dir)
    logs.show_info_from(manifest.entrypoint)
    for warning in manifest.warnings:
        log.warning("%s", warning)
    runtime = Runtime(settings)
    async with connected(settings, "runtime") as (server, channel):
        add_RuntimeServiceServicer_to_server(runtime, server.grpc)
        await server.start(ready=False)
        name = await runtime.load(settings.dir, manifest, channel)
        await server.set_ready(True)
        log.info("The runtime of %s is listening on %s", name, settings.listen)
        await until_terminated()
        await server.set_ready(False)
        await runtime.drain(settings.drain_seconds)
