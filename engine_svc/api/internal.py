"""What runtimes, tool pods and other engines call."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable
from typing import Any, TypeVar

import grpc
import msgspec

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.config.webhooks import EVENTS, MAX_WEBHOOKS, NAME_PATTERN
from agentengine._internal.errors import RequestError
from agentengine._internal.rpc import protocol, server
from agentengine._internal.rpc.service_tokens import ServiceKey
from agentengine._internal.wire import toolpod_pb2 as wire
from agentengine._internal.wire.engine_pb2 import (
    MemoryRequest,
    MemoryResponse,
    ReportLoadErrorRequest,
    ReportLoadErrorResponse,
    SetWebhooksRequest,
    SetWebhooksResponse,
    Version,
)
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceServicer
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.apps import Apps
from engine_svc.backend import Backend
from engine_svc.execution import tool_calls
from engine_svc.memory.for_tools import ToolMemory
from engine_svc.operations.subscriptions import Subscription
from engine_svc.policies.tool_output import screen_report
from engine_svc.store import reads, webhooks
from engine_svc.store.database import Database, StoreUnavailable, committed

T = TypeVar("T")

Context = grpc.aio.ServicerContext[Any, Any]

# A method that is not listed is open to nobody.
_CALLERS = {
    "GetEnvironment": "runtime",
    "ListTools": "runtime",
    "ReportLoadError": "runtime",
    "CheckIn": "toolpod",
    "SetWebhooks": "toolpod",
    "ReportTool": "toolpod",
    "UseMemory": "toolpod",
    "Follow": "engine",
}


def guard(key: ServiceKey) -> server.Guard:
    def refusal(method: str, shown: str) -> str:
        caller, name = key.identify(shown), method.rpartition("/")[2]
        if caller is None:
            return (
                "The engine takes calls only with a token made from its key. Set AGENTENGINE_SERVICE_TOKEN "
                "to what `agentengine tokens service` prints with the engine's AGENTENGINE_SERVICE_KEY."
            )
        return "" if caller.role == _CALLERS.get(name) else f"A {caller.role}'s token does not open {name}."

    return refusal


class InternalService(EngineServiceServicer):
    def __init__(
        self,
        db: Database,
        apps: Apps,
        following: Subscription,
        key: ServiceKey | None,
        settings: EngineSettings,
    ) -> None:
        self._db, self._apps, self._following, self._key, self._settings = db, apps, following, key, settings
        self._memory = ToolMemory(db, settings)

    async def GetEnvironment(self, request: wire.GetEnvironmentRequest, context: Context) -> wire.Environment:
        await _check_protocol("runtime", request.protocol, context)
        pods = (await self._backend_for(request.app, context)).toolpod
        environment = await _passed_on(pods.GetEnvironment(request), context)
        environment.protocol = protocol.PROTOCOL
        return environment

    async def ListTools(self, request: wire.ListToolsRequest, context: Context) -> wire.ListToolsResponse:
        pods = (await self._backend_for(request.app, context)).toolpod
        return await _passed_on(pods.ListTools(request), context)

    async def ReportLoadError(
        self, request: ReportLoadErrorRequest, context: Context
    ) -> ReportLoadErrorResponse:
        backend = await self._backend_for(request.app, context)
        backend.load_error = request.error[: protocol.MAX_LOAD_ERROR_LENGTH]
        return ReportLoadErrorResponse()

    async def CheckIn(self, request: Version, context: Context) -> Version:
        await _check_protocol("tool pod", request.protocol, context)
        return Version(protocol=protocol.PROTOCOL)

    async def SetWebhooks(self, request: SetWebhooksRequest, context: Context) -> SetWebhooksResponse:
        backend = await self._backend_for(request.app, context)
        events: dict[str, set[str]] = {}
        for each in request.subscriptions:
            events.setdefault(each.webhook, set()).add(each.event)
            is_known = re.fullmatch(NAME_PATTERN, each.webhook) and each.event in EVENTS.values()
            if not is_known or len(events) > MAX_WEBHOOKS:
                problem = f"The engine cannot take the tool pod's webhooks. {protocol.UPGRADE_TOGETHER}"
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, problem)
        if not self._apps.only and backend.app != request.app:
            problem = f"The tool pod runs {request.app!r}, and its token is for {backend.app!r}."
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, f"{problem} Give it its own app's token."
            )
        try:
            await webhooks.subscribe(self._db, request.app, events)
        except StoreUnavailable as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        return SetWebhooksResponse()

    async def ReportTool(self, request: wire.ToolReport, context: Context) -> wire.ReportAck:
        async with self._for_own_execution(request.tool_try.execution_id, context):
            if await tool_calls.is_early_claim(self._db, request):
                await context.abort(grpc.StatusCode.UNAVAILABLE, "The call is not recorded yet.")
            noted = await screen_report(self._db, self._settings, request)
            return wire.ReportAck(accepted=await committed(tool_calls.write_report(self._db, request, noted)))

    async def UseMemory(self, request: MemoryRequest, context: Context) -> MemoryResponse:
        async with self._for_own_execution(request.execution_id, context):
            try:
                return MemoryResponse(answer=msgspec.json.encode(await self._memory.answer(request)))
            except RequestError as error:
                return MemoryResponse(error_code=error.code, error=str(error))

    async def Follow(self, request: api.WatchExecutionRequest, context: Context) -> AsyncIterator[api.Event]:
        async for event in self._following.for_another_engine(request):
            yield event

    def _app_in_token(self, context: Context) -> str | None:
        caller = self._key.identify(server.bearer(context.invocation_metadata())) if self._key else None
        return caller.app if caller else None

    async def _backend_for(self, claimed: str, context: Context) -> Backend:
        in_token = self._app_in_token(context)
        app = claimed if in_token is None else in_token
        backend = self._apps.running(app)
        if backend is None and app:
            # It may be about to: engines get a new --config one at a time.
            await context.abort(grpc.StatusCode.UNAVAILABLE, f"The engine's --config has no app {app!r}.")
        if backend is None:
            fix = "Make the token with --app." if self._key else "Give name in agent.yaml."
            problem = "The engine has --config, and cannot tell which app this is."
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"{problem} {fix}")
        return backend

    @contextlib.asynccontextmanager
    async def _for_own_execution(self, execution_id: str, context: Context) -> AsyncIterator[None]:
        """While the store is unavailable or full, a pod keeps what it has to say, and says it again."""
        if not self._db.available:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "The store is unavailable.")
        try:
            app = None if self._apps.only else self._app_in_token(context)
            if app is not None and await reads.is_of_another_app(self._db, execution_id, app):
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, "That execution is another app's.")
            yield
        except StoreUnavailable as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))


async def _check_protocol(service: str, version: int, context: Context) -> None:
    if version != protocol.PROTOCOL:
        await context.abort(
            grpc.StatusCode.FAILED_PRECONDITION, protocol.mismatch(service, version, "engine")
        )


async def _passed_on(call: Awaitable[T], context: Context) -> T:
    try:
        return await call
    except grpc.aio.AioRpcError as error:
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"The engine's --toolpod is not a tool pod of this release: {protocol.ANOTHER_VERSION}.",
            )
        await context.abort(error.code(), error.details() or "")
