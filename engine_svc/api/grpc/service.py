"""Builds the handlers of the public gRPC API from the table of endpoints."""

import asyncio
import contextlib
import traceback
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf import any_pb2, message_factory
from google.protobuf.unknown_fields import UnknownFieldSet
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection
from grpc_status import rpc_status

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import ERROR_DOMAIN, RequestCode, RequestError
from agentengine._internal.rpc.server import Server
from agentengine.v1.agent_service_pb2 import Execution, InvokeRequest
from engine_svc.access.tokens import Tokens
from engine_svc.api import field_names
from engine_svc.api.endpoints import SERVICES, Endpoint, endpoints
from engine_svc.api.errors import STATUSES, store_outage_as_overload
from engine_svc.api.grpc import parsing
from engine_svc.api.grpc.request_reader import Context, RequestReader
from engine_svc.operations import Operations
from engine_svc.operations.admission import Admission, Hold
from engine_svc.operations.control.turns import EventStream
from engine_svc.operations.streaming.subscriptions import Events
from engine_svc.telemetry import metrics, spans

# An error's message is cut to this size. A status is sent in the headers, which hold the message twice, and
# clients accept only 8 KiB of headers.
_MAX_ERROR_BYTES = 1500
# A large Struct takes seconds to convert, so one of more bytes than this is converted in a thread.
_MAX_INLINE_STRUCT_BYTES = 256 * 1024


async def add_public_services(
    server: Server, operations: Operations, tokens: Tokens, settings: EngineSettings
) -> None:
    """Register a handler for every public RPC, and enable reflection, which needs no token."""
    reader = RequestReader(settings)
    table = {endpoint.rpc: endpoint for endpoint in endpoints(operations)}
    for service in SERVICES:
        handlers = {
            method.name: _handler(table[method.name], tokens, operations.admission, reader, settings)
            for method in service.methods
        }
        server.grpc.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )
        await server.set_ready(True, service.full_name)
    service_names = [service.full_name for service in SERVICES]
    reflection.enable_server_reflection(
        [*service_names, health.SERVICE_NAME, reflection.SERVICE_NAME], server.grpc
    )


def _handler(
    endpoint: Endpoint, tokens: Tokens, admission: Admission, reader: RequestReader, settings: EngineSettings
) -> "grpc.RpcMethodHandler[Any, Any]":
    """Return the handler that authenticates, reads and runs one endpoint's calls.

    Every RPC is served as if the client sent a stream, which is the same on the wire. That lets the handler
    check the token before it reads the request.
    """
    request_type = message_factory.GetMessageClass(endpoint.method.input_type)
    is_streaming = endpoint.method.server_streaming

    async def read(context: Context, hold: Hold, warnings: list[str]) -> object:
        request = parsing.parse_request(await reader.read(context), request_type, hold, settings)
        unknown = UnknownFieldSet(request)
        numbers = dict.fromkeys(str(unknown[index].field_number) for index in range(len(unknown)))
        warnings += field_names.warnings("field number", numbers, ())
        if isinstance(request, InvokeRequest) and request.context.ByteSize() > _MAX_INLINE_STRUCT_BYTES:
            return await asyncio.to_thread(endpoint.from_grpc, request, settings)
        return endpoint.from_grpc(request, settings)

    async def serve(_: object, context: Context) -> Any:
        async with errors_as_statuses(context):
            metadata = context.invocation_metadata() or ()
            spans.set_caller_trace(metadata)
            caller = tokens.authenticate([str(value) for key, value in metadata if key == "authorization"])
            caller.authorize(endpoint.requirement, endpoint.rpc)
            warnings: list[str] = []
            with admission.request() as hold:
                # The request is not assigned to a variable, which would hold it for the whole stream.
                result = await endpoint.run(await read(context, hold, warnings), caller)
            if isinstance(result, Execution):
                result.warnings.extend(warnings)
            if not is_streaming:
                return result.SerializeToString()
            stream: EventStream = result
            ids = [("x-session-id", stream.execution.session_id), ("x-execution-id", stream.execution.id)]
            await context.send_initial_metadata(ids)
            # The events are closed here, before any error status is sent. The status can wait for ever behind
            # data that the client has not read.
            async with contextlib.aclosing(stream.events):
                events = field_names.with_warnings(stream.events, warnings) if warnings else stream.events
                await _send_events(
                    context, tokens.until_revoked(caller, events), settings.client_wait_seconds
                )
        return None

    return (
        grpc.stream_stream_rpc_method_handler(serve)
        if is_streaming
        else grpc.stream_unary_rpc_method_handler(serve)
    )


async def _send_events(context: Context, events: Events, timeout: float) -> None:
    """Write the events to the client, and give up if it leaves one unread for `timeout` seconds."""
    async for event in events:
        try:
            async with asyncio.timeout(timeout):
                await context.write(event.SerializeToString())
        except TimeoutError:
            raise RequestError(
                RequestCode.OVERLOADED,
                f"The stream was left unread for {timeout:g} s. Watch it again from your last cursor.",
            ) from None


@contextlib.asynccontextmanager
async def errors_as_statuses(context: Context) -> AsyncIterator[None]:
    """Turn a `RequestError` into a gRPC status, whose `ErrorInfo` has the error's code and details."""
    try:
        with store_outage_as_overload():
            yield
    except RequestError as error:
        # gRPC holds the exception in a reference cycle. Clearing its frames frees the request without waiting
        # for the garbage collector.
        traceback.clear_frames(error.__traceback__)
        metrics.rejected_requests.record(1, error.code.value)
        detail = any_pb2.Any()
        detail.Pack(
            error_details_pb2.ErrorInfo(reason=error.code, domain=ERROR_DOMAIN, metadata=error.details)
        )
        message = str(error).encode()[:_MAX_ERROR_BYTES].decode(errors="ignore")
        status = status_pb2.Status(code=STATUSES[error.code][1].value[0], message=message, details=[detail])
        await context.abort_with_status(rpc_status.to_status(status))
