"""Builds HTTP responses: JSON, streams of a turn's events, and errors."""

import contextlib
from collections.abc import AsyncIterator, Mapping

import msgspec
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.http_api.serializers import event_json
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.api.errors import HEADERS, STATUSES
from engine_svc.api.protocols import openai_errors
from engine_svc.store.database import StoreUnavailable
from engine_svc.store.records import Execution

_DEFAULT_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(
        msgspec.json.encode(content),
        status,
        {**_DEFAULT_HEADERS, **(headers or {})},
        media_type="application/json",
    )


def id_headers(session_id: str, execution_id: str) -> dict[str, str]:
    return {"X-Session-ID": session_id, "X-Execution-ID": execution_id}


def event_response(
    execution: Execution, events: AsyncIterator[api.Event], settings: EngineSettings
) -> Response:
    """Return the events as server-sent events, each with its cursor as its id."""

    async def chunks() -> AsyncIterator[bytes]:
        # An error cannot change the status once the headers are sent. So the stream just ends, and the client
        # reconnects with its cursor.
        with contextlib.suppress(RequestError, StoreUnavailable):
            async for event in events:
                yield b"id: %s\ndata: %s\n\n" % (
                    event.cursor.encode(),
                    msgspec.json.encode(event_json(event)),
                )

    headers = id_headers(execution.session_id, execution.id)
    return EventSourceResponse(chunks(), headers=headers, ping=settings.keepalive_seconds, sep="\n")


def error_response(error: RequestError, status: int | None = None, path: str = "") -> Response:
    """Return the response for a rejected request. A path under `/v1/` gets OpenAI's error format."""
    if path.startswith("/v1/"):
        openai_error = openai_errors.from_request_error(error, status)
        return json_response(openai_error.body(), openai_error.status, openai_error.headers)
    content = {"success": False, "error": str(error), "code": error.code, **error.details}
    return json_response(content, status or STATUSES[error.code][0], HEADERS.get(error.code))


def unknown_route(request: Request, error: Exception) -> Response:
    """Return the router's 404 or 405 in the format of the API's other errors."""
    assert isinstance(error, HTTPException)
    code = RequestCode.NOT_FOUND if error.status_code == 404 else RequestCode.INVALID_REQUEST
    message = (
        f"There is no route {request.method} {request.scope['path'][:200]}. Check the method and the path."
    )
    response = error_response(RequestError(code, message), error.status_code, request.scope["path"])
    response.headers.update(error.headers or {})
    return response
