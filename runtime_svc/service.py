"""The runtime's gRPC service. It loads the app, and hands each stream to an `attempts.attempt.Attempt`."""

import asyncio
import contextvars
import logging
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc
import msgspec

from agentengine._internal.config import placeholders, schedules
from agentengine._internal.config.manifest import Manifest, load_manifest
from agentengine._internal.config.settings import RuntimeSettings
from agentengine._internal.errors import SetupError
from agentengine._internal.rpc import multiplexing, protocol
from agentengine._internal.rpc.multiplexing import EndStream
from agentengine._internal.service.app_service import (
    LoadLimiter,
    busy,
    open_server_and_channel,
    retry_until_engine_answers,
)
from agentengine._internal.service.garbage import GcTrigger
from agentengine._internal.service.process import allow_open_files, outside_the_loop, until_terminated
from agentengine._internal.specs import McpTool
from agentengine._internal.telemetry import logs
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import Frames
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceStub
from agentengine._internal.wire.runtime_pb2_grpc import (
    RuntimeServiceServicer,
    add_RuntimeServiceServicer_to_server,
)
from agentengine._internal.wire.toolpod_pb2 import GetEnvironmentRequest, ListToolsRequest
from agentengine_adapter.app_warnings import app_warnings
from agentengine_adapter.host_service import host
from agentengine_adapter.loader import LoadedApp, load_app
from runtime_svc import load_errors
from runtime_svc.attempts.attempt import (
    Attempt,
    AttemptStream,
    EngineTransport,
    ThreadLimitError,
    encode_pinned_settings,
)
from runtime_svc.runner import durable_runner
from runtime_svc.tools.manifest_mcp import ToolListCache

log = logging.getLogger(__name__)

_HAND_OVER_SECONDS = 1
_ENVIRONMENT_SECONDS = 10
# What an engine of release 0.1.0 answers when its tool pod has been upgraded. The flag is not at fault.
_FIRST_RELEASE_REFUSAL = "The engine's --toolpod is not a tool pod. Correct it."
# How long a new turn waits to learn whether an unavailable MCP server is back.
_RELIST_WAIT_SECONDS = 2

Context = grpc.aio.ServicerContext[Any, Any]


class Runtime(RuntimeServiceServicer):
    """Serves one app to the engines. Each stream that an engine opens runs one attempt."""

    def __init__(self, settings: RuntimeSettings) -> None:
        self._load = LoadLimiter(settings.max_attempts, "--max-attempts", settings.max_held_bytes)
        self._transports: set[EngineTransport] = set()
        # The latest attempt at a turn that has lost runtimes, and whose code may be what ended them.
        self._suspect: Attempt | None = None
        self._gc_trigger = GcTrigger()
        self._app: LoadedApp | None = None
        self._description = wire.DescribeResponse()
        self._mcp_tools: ToolListCache | None = None
        # The encoded `PinnedSettings` for a new turn, and the list of MCP tools that they were made from.
        self._settings_cache: tuple[bytes, list[McpTool] | None] = b"", None
        # The context variables that the app's import set, such as the decimal context.
        self._import_context = contextvars.Context()

    async def load(self, directory: Path, manifest: Manifest, channel: grpc.aio.Channel) -> str:
        """Import the app, and return its name.

        The tool pod's environment variables and MCP tools are fetched first, through an engine, because the
        import needs the placeholders that stand for the pod's secrets.
        """
        engines = EngineServiceStub(channel)
        name = manifest.name or ""
        request = GetEnvironmentRequest(app=name, protocol=protocol.PROTOCOL)
        with load_errors.reporting_syntax(engines, directory, manifest):
            try:
                environment = await retry_until_engine_answers(
                    lambda: engines.GetEnvironment(request, timeout=_ENVIRONMENT_SECONDS)
                )
            except SetupError as error:
                if str(error) == _FIRST_RELEASE_REFUSAL:
                    raise SetupError(protocol.mismatch("engine", 1, "runtime")) from None
                raise
        if environment.protocol != protocol.PROTOCOL:
            raise SetupError(protocol.mismatch("engine", environment.protocol, "runtime"))
        for variable in filter(placeholders.takes_placeholder, environment.names):
            os.environ.setdefault(
                variable, environment.values.get(variable, placeholders.placeholder(variable))
            )

        async def list_tools(servers: list[str]) -> list[McpTool]:
            listed = await engines.ListTools(ListToolsRequest(app=name, servers=servers))
            return msgspec.json.decode(listed.tools, type=list[McpTool])

        mcp_tools = await retry_until_engine_answers(lambda: list_tools([])) if manifest.mcp.servers else []
        self._mcp_tools = ToolListCache(mcp_tools, list_tools)
        durable_runner.install()
        try:
            app = await outside_the_loop(lambda: load_app(directory, manifest, "aer"))
        except SetupError as error:
            await load_errors.report(engines, manifest, str(error))
            raise
        for warning in await asyncio.to_thread(list, app_warnings(app, mcp_tools)):
            log.warning("%s", warning)
        self._import_context = contextvars.copy_context()
        self._description = wire.DescribeResponse(
            app=app.name,
            is_workflow=bool(app.workflow),
            input_schema=app.workflow.input_schema if app.workflow else "",
            schedules=schedules.encode(manifest.schedules if host.schedules_on else []),
            remembers_failed_turns=not app.workflow
            and manifest.durability.remembers_failed_turns(app.app_object is not None),
        )
        self._app = app
        return app.name

    def _current_settings(self, app: LoadedApp, mcp: ToolListCache) -> bytes:
        """Return the encoded settings for a new turn. They are cached until the MCP tools change."""
        if self._settings_cache[1] is not mcp.tools:
            self._settings_cache = encode_pinned_settings(app, mcp.tools), mcp.tools
        return self._settings_cache[0]

    async def Describe(self, request: wire.DescribeRequest, context: Context) -> wire.DescribeResponse:
        await self._require_app(context)
        return self._description

    async def RunAttempts(self, requests: AsyncIterator[Frames], context: Context) -> None:  # type: ignore[override]
        app = await self._require_app(context)
        await multiplexing.acknowledge_carrier(context)
        await multiplexing.serve(context, wire.ToRuntime, lambda stream: self._handle_stream(app, stream))

    async def _handle_stream(self, app: LoadedApp, stream: AttemptStream) -> None:
        """Read the stream's `Start`, and run its attempt if it is for this app and there is room."""
        if (first := await stream.read()) is None:
            return
        self._load.check_capacity(first.start.user_id, size := first.ByteSize())
        if first.start.app != app.name:
            raise EndStream(grpc.StatusCode.NOT_FOUND, f"it runs {app.name!r}, not {first.start.app!r}")
        with self._load.holding(first.start.user_id, size):
            await self._run_attempt(app, first.start, stream, EngineTransport(stream, size))

    async def _run_attempt(
        self, app: LoadedApp, start: wire.Start, stream: AttemptStream, transport: EngineTransport
    ) -> None:
        """Run one attempt, unless the engine must first send more of the conversation.

        Only one suspect turn starts at a time, so that a crash can be traced to the turn that caused it.
        """
        assert self._mcp_tools
        if not start.pinned:
            await self._mcp_tools.refresh(min(_RELIST_WAIT_SECONDS, start.heartbeat_seconds))
        attempt = Attempt(app, transport, start, self._current_settings(app, self._mcp_tools))
        if start.first_turn and (first := attempt.first_needed_turn()) < start.first_turn:
            stream.send(wire.FromRuntime(needs_turns_from=first))
            return
        if start.is_suspect:
            if self._suspect and not self._suspect.has_caught_up:
                raise busy("it is starting another turn that has lost runtimes")
            self._suspect = attempt
        self._transports.add(transport)
        try:
            # The acceptance is flushed before any of the app's code runs, so that the engine counts the
            # attempt even if that code kills the process.
            stream.send(attempt.acceptance())
            await stream.carrier.flush()
            await asyncio.create_task(attempt.run(), context=self._import_context.copy())
        except ThreadLimitError:
            raise busy("the system lets it start no more threads") from None
        finally:
            self._transports.remove(transport)
            if self._suspect is attempt:
                self._suspect = None
            # The app's objects or a traceback may hold the conversation in a reference cycle. There is no way
            # to tell, so every ended attempt counts towards the next garbage collection.
            running = sum(each.received_bytes for each in self._transports)
            self._gc_trigger.add(transport.received_bytes, running_bytes=running)

    async def drain(self, seconds: float) -> None:
        """Wait up to `seconds` for attempts to end, and then ask the engines to move the rest.

        It is better for an attempt to end here, since the next runtime may have different code.
        """
        await self._load.drain(seconds)
        for transport in self._transports:
            transport.send(wire.FromRuntime(leaving=wire.Leaving()))
        await self._load.drain(_HAND_OVER_SECONDS)

    async def _require_app(self, context: Context) -> LoadedApp:
        if self._app is None:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the runtime is still starting")
        return self._app


async def serve(settings: RuntimeSettings) -> None:
    manifest = load_manifest(settings.dir)
    logs.show_info_from(manifest.entrypoint)
    for warning in manifest.warnings:
        log.warning("%s", warning)
    allow_open_files()  # Each attempt's event loop holds three.
    runtime = Runtime(settings)
    async with open_server_and_channel(settings, "runtime") as (server, channel):
        add_RuntimeServiceServicer_to_server(runtime, server.grpc)
        await server.start(ready=False)
        name = await runtime.load(settings.dir, manifest, channel)
        await server.set_ready(True)
        log.info("The runtime of %s is listening on %s", name, settings.listen)
        await until_terminated()
        await server.set_ready(False)
        await runtime.drain(settings.drain_seconds)
