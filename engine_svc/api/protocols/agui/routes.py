"""The AG-UI route, which imports the rest of the adapter on its first request."""

import asyncio
import importlib

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from engine_svc.api.protocols.context import AdapterContext


def agui_routes(context: AdapterContext) -> list[Route]:
    is_loaded = False

    async def run_agent(request: Request) -> Response:
        nonlocal is_loaded
        caller = context.authorize(request, "invoke")
        if not is_loaded:
            # The protocol's types are slow to import. A thread imports them, so that running turns do not
            # have to wait.
            await asyncio.to_thread(importlib.import_module, f"{__package__}.runs")
            is_loaded = True
        from engine_svc.api.protocols.agui import runs

        return await runs.serve(context, request, caller)

    return [Route("/ag-ui/{app:path}", run_agent, methods=["POST"])]
