"""The internal gRPC API, which runtimes, tool pods and other engines call."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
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
from engine_svc.memory.tool_memory import ToolMemory
from engine_svc.operations.streaming.subscriptions import Subscription
from engine_svc.policies.tool_output import screen_report
from engine_svc.store import reads, webhooks
from engine_svc.store.database import Database, StoreUnavailable, committed

T = TypeVar("T")

Context = grpc.aio.ServicerContext[Any, Any]

# The role of the service that may call each method. Nobody may call a method that is not listed.
_ALLOWED_ROLES = {
    "GetEnvironment": "runtime",
    "ListTools": "runtime",
    "ReportLoadError": "runtime",
    "CheckIn": "toolpod",
    "SetWebhooks": "toolpod",
    "ReportTool": "toolpod",
    "UseMemory": "toolpod",
    "Follow": "engine",
}


def service_token_guard(key: ServiceKey) -> server.Guard:
    """Return the check that allows each method only to a service token of the role that needs it."""

    def rejection_reason(method: str, token: str) -> str:
        caller, name = key.identify(token), method.rpartition("/")[2]
        if caller is None:
            return (
                "The engine takes calls only with a token made from its key. Set AGENTENGINE_SERVICE_TOKEN "
                "to what `agentengine tokens service` prints with the engine's AGENTENGINE_SERVICE_KEY."
            )
        return (
            ""
            if caller.role == _ALLOWED_ROLES.get(name)
            else f"A {caller.role}'s token does not open {name}."
        )

    return rejection_reason


class ReportDelayInterceptor(grpc.aio.ServerInterceptor):
    """Measures how long each report of a tool pod waited in the engine before it was handled.

    gRPC hands over calls one at a time, so reports queue up in a busy engine. The engine has to know that, or
    it would blame a pod for the silence and let its claims expire.

    A report that its pod has given up counts too, because after a freeze many of those come first. gRPC drops
    such a call before it reaches a unary handler, so the report is read as a stream of one message, which is
    the same on the wire.
    """

    def __init__(self, record_delay: Callable[[float], None]) -> None:
        self._record_delay = record_delay

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        timeout = dict(handler_call_details.invocation_metadata or ()).get(protocol.REPORT_TIMEOUT_KEY)
        if timeout is None or not handler_call_details.method.endswith("/ReportTool"):
            return handler

        async def read_report(_: object, context: Context) -> object:
            self._record_delay(float(timeout) - (context.time_remaining() or 0))
            if (report := await context.read()) is grpc.aio.EOF:
                await context.abort(grpc.StatusCode.CANCELLED, "The call ended before its report was read.")
            return await handler.unary_unary(report, context)

        return grpc.stream_unary_rpc_method_handler(
            read_report, handler.request_deserializer, handler.response_serializer
        )


class InternalService(EngineServiceServicer):
    """Handles the internal RPCs.

    It forwards a runtime's questions for a tool pod to a pod of the same app.
    """

    def __init__(
        self,
        db: Database,
        apps: Apps,
        subscription: Subscription,
        key: ServiceKey | None,
        settings: EngineSettings,
    ) -> None:
        self._db, self._apps, self._key, self._settings = db, apps, key, settings
        self._subscription = subscription
        self._memory = ToolMemory(db, settings)

    async def GetEnvironment(self, request: wire.GetEnvironmentRequest, context: Context) -> wire.Environment:
        await _check_protocol("runtime", request.protocol, context)
        pods = (await self._backend_for(request.app, context)).toolpod
        environment = await _forward(pods.GetEnvironment(request), context)
        environment.protocol = protocol.PROTOCOL
        return environment

    async def ListTools(self, request: wire.ListToolsRequest, context: Context) -> wire.ListToolsResponse:
        pods = (await self._backend_for(request.app, context)).toolpod
        return await _forward(pods.ListTools(request), context)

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
        async with self._execution_access(request.tool_try.execution_id, context):
            if await tool_calls.is_early_claim(self._db, request):
                await context.abort(grpc.StatusCode.UNAVAILABLE, "The call is not recorded yet.")
            screening_result = await screen_report(self._db, self._settings, request)
            return wire.ReportAck(
                accepted=await committed(tool_calls.write_report(self._db, request, screening_result))
            )

    async def UseMemory(self, request: MemoryRequest, context: Context) -> MemoryResponse:
        async with self._execution_access(request.execution_id, context):
            try:
                return MemoryResponse(answer=msgspec.json.encode(await self._memory.handle(request)))
            except RequestError as error:
                return MemoryResponse(error_code=error.code, error=str(error))

    async def Follow(self, request: api.WatchExecutionRequest, context: Context) -> AsyncIterator[api.Event]:
        async for event in self._subscription.watch_for_peer(request):
            yield event

    def _app_in_token(self, context: Context) -> str | None:
        caller = self._key.identify(server.bearer(context.invocation_metadata())) if self._key else None
        return caller.app if caller else None

    async def _backend_for(self, requested_app: str, context: Context) -> Backend:
        """Return the backend of the calling service's app. The app in its token overrides `requested_app`."""
        in_token = self._app_in_token(context)
        app = requested_app if in_token is None else in_token
        backend = self._apps.backend_for_execution(app)
        if backend is None and app:
            # This is retryable, because engines get a new --config one at a time, and ours may be next.
            await context.abort(grpc.StatusCode.UNAVAILABLE, f"The engine's --config has no app {app!r}.")
        if backend is None:
            fix = "Make the token with --app." if self._key else "Give name in agent.yaml."
            problem = "The engine has --config, and cannot tell which app this is."
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"{problem} {fix}")
        return backend

    @contextlib.asynccontextmanager
    async def _execution_access(self, execution_id: str, context: Context) -> AsyncIterator[None]:
        """Guard a pod's call about an execution: abort it if the execution belongs to another app.

        If the store is unavailable or full, the call ends with UNAVAILABLE, and the pod sends it again.
        """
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


async def _forward(call: Awaitable[T], context: Context) -> T:
    """Return the result of a call to a tool pod, or end the incoming call with the pod's error."""
    try:
        return await call
    except grpc.aio.AioRpcError as error:
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"The engine's --toolpod is not a tool pod of this release: {protocol.ANOTHER_VERSION}.",
            )
        await context.abort(error.code(), error.details() or "")
