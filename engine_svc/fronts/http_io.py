"""Reading HTTP requests and writing responses, for the routes."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
from sse_starlette import EventSourceResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from agentengine._internal import json_values, rpc
from agentengine._internal.errors import RequestCode, RequestError, over_limit
from agentengine._internal.http_shapes import event_json
from agentengine._internal.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.fronts.turned_away import STATUSES, max_request_bytes, store_outage_as_overload
from engine_svc.operations.lookup import invalid
from engine_svc.store.database import StoreUnavailable
from engine_svc.store.records import Execution

T = TypeVar("T")


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, media_type="application/json")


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


async def read_body(request: Request, shape: type[T], settings: EngineSettings) -> T:
    """An empty body counts as `{}`."""
    limit = max_request_bytes(settings.max_message_bytes)
    body = bytearray()
    size = int(request.headers.get("content-length", 0))
    if size <= limit:
        async for chunk in request.stream():
            body += chunk
            if (size := len(body)) > limit:
                break
    if size > limit:
        message = over_limit("The request", size, settings.max_message_bytes, "--max-message-bytes")
        raise RequestError(RequestCode.TOO_LARGE, message)
    try:
        return json_values.parse(bytes(body) or b"{}", shape, settings.max_json_depth)
    except json_values.TooDeepError as error:
        raise RequestError(RequestCode.TOO_LARGE, f"The body cannot be used: {error}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise invalid(f"The body cannot be read: {error}. Send a JSON object in UTF-8.") from None


def read_query(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.convert(
            {name: value for name, value in request.query_params.items() if value}, shape, strict=False
        )
    except msgspec.ValidationError as error:
        raise invalid(f"The query cannot be read: {error}. Correct that parameter.") from None


def _turned_away(error: RequestError, status: int | None = None) -> Response:
    headers = {"Retry-After": "1"} if error.code == RequestCode.OVERLOADED else None
    content = {"success": False, "error": str(error), "code": error.code, **error.details}
    return json_response(content, status or STATUSES[error.code][0], headers)


def unknown_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = RequestCode.NOT_FOUND if error.status_code == 404 else RequestCode.INVALID_REQUEST
    message = (
        f"There is no route {request.method} {request.scope['path'][:200]}. Check the method and the path."
    )
    response = _turned_away(RequestError(code, message), error.status_code)
    response.headers.update(error.headers or {})
    return response


class Gate:
    """Keeps out other sites' pages, and turns a `RequestError` into its response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with store_outage_as_overload(), contextlib.suppress(ClientDisconnect):
                _check_site(Headers(scope=scope))
                await self._app(scope, receive, send)
        except RequestError as error:
            await _turned_away(error)(scope, receive, send)


def _check_site(headers: Headers) -> None:
    """With no tokens, a browser on this machine is all that a page would need to reach us."""
    host, origin = headers.get("host", ""), headers.get("origin")
    with contextlib.suppress(ValueError):
        if rpc.is_loopback(urlsplit(f"//{host}").hostname or "") and origin in (None, f"http://{host}"):
            return
    raise RequestError(
        RequestCode.PERMISSION_DENIED,
        "The request's Host or Origin is another site. Call the engine's loopback address from a backend.",
    )
