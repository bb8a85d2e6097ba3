"""The public gRPC port, with its limits on connections and on the calls that need no token."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.rpc import server
from agentengine._internal.rpc.tls import Tls
from engine_svc.api import limits
from engine_svc.api.grpc.request_reader import Context, RequestReader
from engine_svc.api.grpc.service import errors_as_statuses
from engine_svc.api.limits import max_request_bytes

MAX_TOKENLESS_BYTES = 64 * 1024


def public_server(settings: EngineSettings, tls: Tls, *, guarded: bool) -> server.Server:
    handshake_seconds = min(settings.client_wait_seconds, server.HANDSHAKE_SECONDS)
    return server.Server(
        settings.listen,
        "--listen",
        max_request_bytes(settings),
        tls=tls,
        guarded=guarded,
        interceptors=[_TokenlessCallLimiter(settings)],
        more_options={
            # Without this, gRPC widens every call's window on a fast link, and buffers what nobody reads.
            "grpc.http2.bdp_probe": 0,
            "grpc.server_handshake_timeout_ms": int(handshake_seconds * 1000),
            "grpc.max_allowed_incoming_connections": limits.max_grpc_connections(),
        },
    )


class _TokenlessCallLimiter(grpc.aio.ServerInterceptor):
    """Reads the requests of health checks and reflection under the same limits as other requests.

    These calls need no token, and gRPC by itself would buffer any number of them.
    """

    def __init__(self, settings: EngineSettings) -> None:
        # These calls have a reader of their own, so that they never hold up a caller who has a token.
        self._reader = RequestReader(settings)

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None or not handler_call_details.method.startswith("/grpc."):
            return handler

        async def serve(_: object, context: Context) -> None:
            async with errors_as_statuses(context):
                async for request in self._requests(context):
                    async for response in _responses(handler, handler.request_deserializer(request), context):
                        await context.write(response)
                    if not handler.request_streaming:
                        return

        return grpc.stream_stream_rpc_method_handler(serve, response_serializer=handler.response_serializer)

    async def _requests(self, context: Context) -> AsyncIterator[bytes]:
        while isinstance(request := await self._reader.read(context), bytes):
            if len(request) > MAX_TOKENLESS_BYTES:
                raise RequestError(
                    RequestCode.TOO_LARGE,
                    f"The request is {len(request):,} bytes, and the limit for a health check or "
                    f"reflection is {MAX_TOKENLESS_BYTES:,}. Check the name in it.",
                )
            yield request


async def _responses(handler: Any, request: object, context: Context) -> AsyncIterator[object]:
    """Run gRPC's own handler on one request, and yield its responses.

    Reflection takes a stream, but answers each request independently. A health watch writes its responses to
    the context itself, so nothing is yielded for it.
    """

    async def single_request() -> AsyncIterator[object]:
        yield request

    if handler.request_streaming:
        async for response in handler.stream_stream(single_request(), context):
            yield response
    elif handler.response_streaming:
        await handler.unary_stream(request, context)
    else:
        yield await handler.unary_unary(request, context)
