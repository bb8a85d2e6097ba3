"""What runtimes and tool pods call."""

from collections.abc import Awaitable
from typing import Any, TypeVar

import grpc
import msgspec

from agentengine._internal.errors import RequestError
from agentengine._internal.settings import EngineSettings
from agentengine._internal.wire import toolpod_pb2 as wire
from agentengine._internal.wire.engine_pb2 import MemoryRequest, MemoryResponse
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceServicer
from engine_svc.backend import Backend
from engine_svc.memory.for_tools import ToolMemory
from engine_svc.policies.tool_output import screen_report
from engine_svc.running import claims
from engine_svc.store.database import Database, StoreUnavailable, was_kept

T = TypeVar("T")

Context = grpc.aio.ServicerContext[Any, Any]


class InternalService(EngineServiceServicer):
    def __init__(self, db: Database, backend: Backend, memory: ToolMemory, settings: EngineSettings) -> None:
        self._settings = settings
        self._db = db
        self._backend = backend
        self._memory = memory

    async def GetEnvironment(self, request: wire.GetEnvironmentRequest, context: Context) -> wire.Environment:
        return await _passed_on(self._backend.toolpod.GetEnvironment(request), context)

    async def ListTools(self, request: wire.ListToolsRequest, context: Context) -> wire.ListToolsResponse:
        return await _passed_on(self._backend.toolpod.ListTools(request), context)

    async def ReportTool(self, request: wire.ToolReport, context: Context) -> wire.ReportAck:
        try:
            noted = await screen_report(self._db, self._settings, request)
            return wire.ReportAck(accepted=await was_kept(claims.write_report(self._db, request, noted)))
        except StoreUnavailable as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

    async def UseMemory(self, request: MemoryRequest, context: Context) -> MemoryResponse:
        try:
            return MemoryResponse(answer=msgspec.json.encode(await self._memory.answer(request)))
        except RequestError as error:
            return MemoryResponse(error_code=error.code, error=str(error))
        except StoreUnavailable as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))


async def _passed_on(call: Awaitable[T], context: Context) -> T:
    try:
        return await call
    except grpc.aio.AioRpcError as error:
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, "The engine's --toolpod is not a tool pod. Correct it."
            )
        await context.abort(error.code(), error.details() or "")
