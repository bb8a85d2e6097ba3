"""The adapter for `/v1/models`, which lists the apps that a token may use as OpenAI models."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from engine_svc.access.callers import PERMISSIONS
from engine_svc.api.http.responses import json_response
from engine_svc.api.protocols.context import AdapterContext
from engine_svc.api.protocols.openai_requests import check_model


def model_routes(context: AdapterContext) -> list[Route]:
    async def list_models(request: Request) -> Response:
        names = await context.operations.app_names(context.authorize(request, *PERMISSIONS))
        return json_response({"object": "list", "data": [_model(name) for name in names]})

    async def get_model(request: Request) -> Response:
        name = request.path_params["model"]
        await check_model(context, name, context.authorize(request, *PERMISSIONS))
        return json_response(_model(name))

    return [Route("/v1/models", list_models), Route("/v1/models/{model:path}", get_model)]


def _model(name: str) -> dict[str, object]:
    # Open WebUI reads `info`. Without it, it would send tools of its own with every message.
    info = {"meta": {"capabilities": {"builtin_tools": False}}}
    return {"id": name, "object": "model", "created": 0, "owned_by": "open-agent-engine", "info": info}
