"""Reading HTTP requests and writing responses, for the routes."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Collection, Mapping
from urllib.parse import urlsplit

import msgspec
import uvicorn
from sse_starlette import EventSourceResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.http_api.serializers import event_json
from agentengine._internal.rpc import server as rpc_server
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.api.errors import (
    HEADERS,
    STATUSES,
    store_outage_as_overload,
)
from engine_svc.api.field_names import spellings
from engine_svc.api.http.requests import agreed
from engine_svc.api.protocols import openai_errors
from engine_svc.store.database import StoreUnavailable
from engine_svc.store.records import Execution
from engine_svc.telemetry import metrics
from engine_svc.validation import invalid

_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(
        msgspec.json.encode(content), status, {**_PRIVATE, **(headers or {})}, media_type="application/json"
    )


def id_headers(session_id: str, execution_id: str) -> dict[str, str]:
    return {"X-Session-ID": session_id, "X-Execution-ID": execution_id}


def event_response(
    execution: Execution, events: AsyncIterator[api.Event], settings: EngineSettings
) -> Response:
    async def chunks() -> AsyncIterator[bytes]:
        # The headers have gone, so the stream just ends, and the client reconnects with its cursor.
        with contextlib.suppress(RequestError, StoreUnavailable):
            async for event in events:
                yield b"id: %s\ndata: %s\n\n" % (
                    event.cursor.encode(),
                    msgspec.json.encode(event_json(event)),
                )

    headers = id_headers(execution.session_id, execution.id)
    return EventSourceResponse(chunks(), headers=headers, ping=settings.keepalive_seconds, sep="\n")


async def drop_stalled_readers(server: uvicorn.Server, seconds: float) -> None:
    """A timeout on sending would not do: closing a connection waits for its buffer to be read, for ever."""
    unsent: dict[asyncio.Transport, int] = {}
    while True:
        await asyncio.sleep(seconds)
        transports = [each.transport for each in server.server_state.connections]
        earlier, unsent = unsent, {each: each.get_write_buffer_size() for each in transports}
        for transport, size in unsent.items():
            if size and size == earlier.get(transport):
                transport.abort()


def read_query(request: Request, shape: type[msgspec.Struct]) -> msgspec.Struct:
    """An empty parameter counts as absent."""
    given = {
        name: agreed(
            name, *(value for each in spellings(name) for value in request.query_params.getlist(each))
        )
        for name in shape.__struct_fields__
    }
    try:
        return msgspec.convert({name: value for name, value in given.items() if value}, shape, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(f"The query cannot be read: {error}. Correct that parameter.") from None


def error_response(error: RequestError, status: int | None = None, path: str = "") -> Response:
    if path.startswith("/v1/"):
        shown = openai_errors.of_request(error, status)
        return json_response(shown.body(), shown.status, shown.headers)
    content = {"success": False, "error": str(error), "code": error.code, **error.details}
    return json_response(content, status or STATUSES[error.code][0], HEADERS.get(error.code))


def unknown_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = RequestCode.NOT_FOUND if error.status_code == 404 else RequestCode.INVALID_REQUEST
    message = (
        f"There is no route {request.method} {request.scope['path'][:200]}. Check the method and the path."
    )
    response = error_response(RequestError(code, message), error.status_code, request.scope["path"])
    response.headers.update(error.headers or {})
    return response


class Gate:
    """Keeps out other sites' pages, and turns a `RequestError` into its response."""

    def __init__(self, app: ASGIApp, own_site_only: bool, origins: Collection[str]) -> None:
        """The pages of `origins` count as our own."""
        self._app, self._own_site_only, self._origins = app, own_site_only, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with store_outage_as_overload(), contextlib.suppress(ClientDisconnect):
                if self._own_site_only:
                    _check_site(Headers(scope=scope), self._origins)
                # The router would take a path that ends in a newline for the one without it.
                if _CONTROL_CHARACTER.search(scope["path"]):
                    raise invalid("The path holds a control character. Remove it.")
                await self._app(scope, receive, send)
        except RequestError as error:
            metrics.refused.record(1, error.code.value)
            await error_response(error, path=scope["path"])(scope, receive, send)


def _check_site(headers: Headers, origins: Collection[str]) -> None:
    """With no tokens, a browser on this machine is all that a page would need to reach us."""
    host, origin = headers.get("host", ""), headers.get("origin")
    is_ours = origin in (None, f"http://{host}", f"https://{host}", *origins)
    with contextlib.suppress(ValueError):
        if is_ours and rpc_server.is_loopback(urlsplit(f"//{host}").hostname or ""):
            return
    raise RequestError(
        RequestCode.PERMISSION_DENIED,
        "The request's Host or Origin is another site. Call the engine on loopback, or give it --tokens. "
        "To call it from a page, give it that page's origin in --allow-origin.",
    )
