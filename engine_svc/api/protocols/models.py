"""`/v1/models`: the apps that a token may use, as OpenAI's models."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from engine_svc.access.callers import PERMISSIONS
from engine_svc.api.http.io import json_response
from engine_svc.api.protocols.openai_requests import check_model
from engine_svc.api.protocols.replies import Front


def routes(front: Front) -> list[Route]:
    async def list_models(request: Request) -> Response:
        names = await front.operations.app_names(front.admit(request, *PERMISSIONS))
        return json_response({"object": "list", "data": [_model(name) for name in names]})

    async def get_model(request: Request) -> Response:
        name = request.path_params["model"]
        await check_model(front, name, front.admit(request, *PERMISSIONS))
        return json_response(_model(name))

    return [Route("/v1/models", list_models), Route("/v1/models/{model:path}", get_model)]


def _model(name: str) -> dict[str, object]:
    # Open WebUI reads `info`. Without it, it would send tools of its own with every message.
    info = {"meta": {"capabilities": {"builtin_tools": False}}}
    return {"id": name, "object": "model", "created": 0, "owned_by": "open-agent-engine", "info": info}
