"""`POST /ag-ui/{app}`: AG-UI 1.0."""

import asyncio
import importlib

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from engine_svc.api.protocols.replies import Front


def routes(front: Front) -> list[Route]:
    is_loaded = False

    async def run_agent(request: Request) -> Response:
        nonlocal is_loaded
        caller = front.admit(request, "invoke")
        if not is_loaded:
            # The protocol's types are slow to import, and turns that are running must not wait for that.
            await asyncio.to_thread(importlib.import_module, f"{__name__}.runs")
            is_loaded = True
        from engine_svc.api.protocols.agui import runs

        return await runs.serve(front, request, caller)

    return [Route("/ag-ui/{app:path}", run_agent, methods=["POST"])]
