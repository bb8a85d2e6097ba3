"""Measures how long pods' reports wait in the engine, since gRPC hands over calls one at a time."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from agentengine._internal.rpc.protocol import REPORT_TIMEOUT_KEY


class ReportWaits(grpc.aio.ServerInterceptor):
    """A report that its pod has given up counts too, because after a freeze many of those come first.

    gRPC drops such a call before it reaches a unary handler. So the report is read as a stream of one
    message, which is the same on the wire.
    """

    def __init__(self, note_wait: Callable[[float], None]) -> None:
        self._note_wait = note_wait

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        timeout = dict(handler_call_details.invocation_metadata or ()).get(REPORT_TIMEOUT_KEY)
        if timeout is None or not handler_call_details.method.endswith("/ReportTool"):
            return handler

        async def take(_: object, context: grpc.aio.ServicerContext[Any, Any]) -> object:
            self._note_wait(float(timeout) - (context.time_remaining() or 0))
            if (report := await context.read()) is grpc.aio.EOF:
                await context.abort(grpc.StatusCode.CANCELLED, "The call ended before its report was read.")
            return await handler.unary_unary(report, context)

        return grpc.stream_unary_rpc_method_handler(
            take, handler.request_deserializer, handler.response_serializer
        )
