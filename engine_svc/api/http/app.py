"""Builds the ASGI app of the public HTTP API.

It serves the same operations as gRPC, as JSON, and also the protocol adapters, the console, the probes and
the metrics.
"""

import contextlib
import functools
import re
from collections.abc import Awaitable, Callable, Collection
from typing import Any, get_type_hints

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestError
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import PERMISSIONS, Requirement
from engine_svc.access.tokens import Tokens
from engine_svc.api import field_names
from engine_svc.api.endpoints import Endpoint, endpoints
from engine_svc.api.errors import store_outage_as_overload
from engine_svc.api.http import openapi
from engine_svc.api.http.origins import check_same_site
from engine_svc.api.http.parsing import read_body, read_query
from engine_svc.api.http.request_specs import ParsedRequest, RequestSpec
from engine_svc.api.http.responses import (
    error_response,
    event_response,
    id_headers,
    json_response,
    unknown_route,
)
from engine_svc.api.protocols.agui.routes import agui_routes
from engine_svc.api.protocols.chat_completions import chat_completion_routes
from engine_svc.api.protocols.context import AdapterContext
from engine_svc.api.protocols.models import model_routes
from engine_svc.api.protocols.responses.routes import response_routes
from engine_svc.console import console_routes
from engine_svc.operations import Operations
from engine_svc.operations.admission import Admission
from engine_svc.telemetry import metrics, spans
from engine_svc.validation import invalid

Handler = Callable[[Request], Awaitable[Response]]

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


def http_app(
    operations: Operations,
    tokens: Tokens,
    settings: EngineSettings,
    waiting_for: Callable[[bool], str],
    origins: Collection[str] = (),
) -> Starlette:
    """Return the app with all of its routes.

    `waiting_for` returns what the engine is waiting for, or "" if it is ready. Its argument says whether a
    full disk counts as not ready.
    """
    table = endpoints(operations)
    describe = functools.cache(lambda: openapi.describe(table, tokens.required))

    async def healthz(request: Request) -> Response:
        return json_response({"status": "ok"})

    async def readyz(request: Request) -> Response:
        # On a full disk reads and deletes work, so a load balancer may want to keep sending them.
        if reason := waiting_for(request.query_params.get("exclude") != "disk"):
            return json_response({"status": "unready", "reason": reason}, 503)
        return json_response({"status": "ok"})

    async def description(request: Request) -> Response:
        return json_response(describe())

    async def prometheus_metrics(request: Request) -> Response:
        # The metrics need a token, because they name every app and its tools, and this port may be public.
        caller = tokens.authenticate(request.headers.getlist("authorization"))
        caller.authorize(Requirement(PERMISSIONS, whole_project=True), "GET /metrics")
        from agentengine._internal.telemetry import prometheus  # slow to import

        return Response(prometheus.text(), media_type=prometheus.CONTENT_TYPE)

    # These routes need no token, because they serve no user's data.
    without_token = [
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        Route("/openapi.json", description),
        *console_routes(),
    ]
    by_path: dict[str, dict[str, Handler]] = {}
    for endpoint in table:
        for verb, path in map(str.split, endpoint.routes):
            handler = _handler(
                endpoint, endpoint.request_spec(verb, path), tokens, operations.admission, settings
            )
            by_path.setdefault(path, {})[verb] = handler
    context = AdapterContext(operations, tokens, settings)
    app = Starlette(
        routes=[
            *(_route(path, handlers) for path, handlers in by_path.items()),
            *model_routes(context),
            *chat_completion_routes(context),
            *response_routes(context),
            *agui_routes(context),
            Route("/metrics", prometheus_metrics),
            *without_token,
        ],
        middleware=[Middleware(_RejectionMiddleware, same_site_only=not tokens.required, origins=origins)],
        exception_handlers={HTTPException: unknown_route},
    )
    app.router.redirect_slashes = False
    return app


def _route(path: str, handlers: dict[str, Handler]) -> Route:
    """Return one route for all of a path's methods, so that a 405 lists them all."""

    async def dispatch(request: Request) -> Response:
        return await handlers["GET" if request.method == "HEAD" else request.method](request)

    return Route(path, dispatch, methods=list(handlers))


def _handler(
    endpoint: Endpoint, spec: RequestSpec, tokens: Tokens, admission: Admission, settings: EngineSettings
) -> Handler:
    """Return the handler that authenticates, reads and runs the requests of one of an endpoint's routes."""
    is_streaming = endpoint.method.server_streaming
    # Warnings are added only if the response has a field for them. A recording and a set of policies have
    # none, because they are saved as files and read back unchanged.
    can_warn = "warnings" in getattr(get_type_hints(endpoint.to_json)["return"], "__annotations__", ())

    async def serve(request: Request) -> Response:
        caller = tokens.authenticate(request.headers.getlist("authorization"))
        caller.authorize(endpoint.requirement, endpoint.rpc)
        spans.set_caller_trace(request.headers.items())
        query = read_query(request, spec.query)
        with admission.request() as hold:
            body, warnings = await read_body(request, spec, hold, settings) if spec.body else (None, [])
            parsed = ParsedRequest(request.path_params, query, body, request.headers)
            result = await endpoint.run(spec.build(parsed), caller)
        warnings += field_names.warnings("parameter", request.query_params, spec.query.__struct_fields__)
        if is_streaming:
            events = field_names.with_warnings(result.events, warnings) if warnings else result.events
            return event_response(result.execution, tokens.until_revoked(caller, events), settings)
        is_turn = isinstance(result, api.Execution)
        headers = id_headers(result.session_id, result.execution_id) if is_turn else None
        content: Any = endpoint.to_json(result)
        return json_response(
            content | {"warnings": warnings} if warnings and can_warn else content, headers=headers
        )

    return serve


class _RejectionMiddleware:
    """Rejects requests from other sites and malformed paths, and turns any `RequestError` into a response.

    Sites are checked only with `same_site_only`, and pages of `origins` are always allowed.
    """

    def __init__(self, app: ASGIApp, same_site_only: bool, origins: Collection[str]) -> None:
        self._app, self._same_site_only, self._origins = app, same_site_only, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with store_outage_as_overload(), contextlib.suppress(ClientDisconnect):
                if self._same_site_only:
                    check_same_site(Headers(scope=scope), self._origins)
                # The router would take a path that ends in a newline for the one without it.
                if _CONTROL_CHARACTER.search(scope["path"]):
                    raise invalid("The path holds a control character. Remove it.")
                await self._app(scope, receive, send)
        except RequestError as error:
            metrics.rejected_requests.record(1, error.code.value)
            await error_response(error, path=scope["path"])(scope, receive, send)
