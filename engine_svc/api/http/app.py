"""The public HTTP API: the same operations as gRPC, as JSON."""

import functools
from collections.abc import Awaitable, Callable, Collection
from typing import Any, get_type_hints

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentengine._internal.config.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import PERMISSIONS, Needs
from engine_svc.access.tokens import Tokens
from engine_svc.api import field_names
from engine_svc.api.endpoints import Endpoint, endpoints
from engine_svc.api.http import io, openapi
from engine_svc.api.http.bodies import read_body
from engine_svc.api.http.io import json_response
from engine_svc.api.http.requests import Given, Reading
from engine_svc.api.protocols import agui, chat_completions, models, responses
from engine_svc.api.protocols.replies import Front
from engine_svc.console import console_routes
from engine_svc.operations import Operations
from engine_svc.operations.admission import Admission
from engine_svc.telemetry import spans

Handler = Callable[[Request], Awaitable[Response]]


def http_app(
    operations: Operations,
    tokens: Tokens,
    settings: EngineSettings,
    not_ready: Callable[[bool], str],
    origins: Collection[str] = (),
) -> Starlette:
    """`not_ready` gives what the engine is waiting for, or nothing. It is told if a full disk counts."""
    table = endpoints(operations)
    describe = functools.cache(lambda: openapi.describe(table, tokens.required))

    async def healthz(request: Request) -> Response:
        return json_response({"status": "ok"})

    async def readyz(request: Request) -> Response:
        # On a full disk reads and deletes work, so a load balancer may want to keep sending them.
        if reason := not_ready(request.query_params.get("exclude") != "disk"):
            return json_response({"status": "unready", "reason": reason}, 503)
        return json_response({"status": "ok"})

    async def description(request: Request) -> Response:
        return json_response(describe())

    async def metrics(request: Request) -> Response:
        # They name every app and its tools, and this port may be open to the world.
        caller = tokens.authenticate(request.headers.getlist("authorization"))
        caller.admit(Needs(PERMISSIONS, whole_project=True), "GET /metrics")
        from agentengine._internal.telemetry import prometheus  # slow to import

        return Response(prometheus.text(), media_type=prometheus.CONTENT_TYPE)

    # These hold nothing of any user's.
    without_token = [
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        Route("/openapi.json", description),
        *console_routes(),
    ]
    by_path: dict[str, dict[str, Handler]] = {}
    for endpoint in table:
        for verb, path in map(str.split, endpoint.routes):
            handler = _handler(endpoint, endpoint.reading(verb, path), tokens, operations.intake, settings)
            by_path.setdefault(path, {})[verb] = handler
    front = Front(operations, tokens, settings)
    app = Starlette(
        routes=[
            *(_route(path, handlers) for path, handlers in by_path.items()),
            *models.routes(front),
            *chat_completions.routes(front),
            *responses.routes(front),
            *agui.routes(front),
            Route("/metrics", metrics),
            *without_token,
        ],
        middleware=[Middleware(io.Gate, own_site_only=not tokens.required, origins=origins)],
        exception_handlers={HTTPException: io.unknown_route},
    )
    app.router.redirect_slashes = False
    return app


def _route(path: str, handlers: dict[str, Handler]) -> Route:
    """One route for all of a path's methods, so that a 405 lists them all."""

    async def dispatch(request: Request) -> Response:
        return await handlers["GET" if request.method == "HEAD" else request.method](request)

    return Route(path, dispatch, methods=list(handlers))


def _handler(
    endpoint: Endpoint, reading: Reading, tokens: Tokens, intake: Admission, settings: EngineSettings
) -> Handler:
    streams = endpoint.method.server_streaming
    # A recording and a set of policies are files, which are read back as they are.
    can_warn = "warnings" in getattr(get_type_hints(endpoint.show)["return"], "__annotations__", ())

    async def serve(request: Request) -> Response:
        caller = tokens.authenticate(request.headers.getlist("authorization"))
        caller.admit(endpoint.needs, endpoint.rpc)
        spans.note_caller(request.headers.items())
        query = io.read_query(request, reading.query)
        with intake.request() as hold:
            body, warnings = await read_body(request, reading, hold, settings) if reading.body else (None, [])
            given = Given(request.path_params, query, body, request.headers)
            result = await endpoint.run(reading.build(given), caller)
        warnings += field_names.warnings("parameter", request.query_params, reading.query.__struct_fields__)
        if streams:
            events = field_names.with_warnings(result.events, warnings) if warnings else result.events
            return io.event_response(result.execution, tokens.until_revoked(caller, events), settings)
        is_turn = isinstance(result, api.Execution)
        headers = io.id_headers(result.session_id, result.execution_id) if is_turn else None
        shown: Any = endpoint.show(result)
        return json_response(
            shown | {"warnings": warnings} if warnings and can_warn else shown, headers=headers
        )

    return serve
