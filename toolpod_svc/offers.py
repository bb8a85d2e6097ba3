"""Decides whether the pod takes an offered tool call, and how to run it.

The decision rests on the pod's own copy of the app, which `targets` searches, and not on what a runtime says.
The result is a `CallPlan`. Next, `tool_calls` claims the call and starts it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import grpc
import msgspec
from agents import Agent, FunctionTool

from agentengine._internal.rpc.multiplexing import EndStream
from agentengine._internal.specs import CallSite
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.toolpod_pb2 import ToolOffer
from agentengine_adapter.catalog import Catalog
from agentengine_adapter.loader import Graph, LoadedApp
from agentengine_adapter.request import ToolRequest
from agentengine_adapter.tools import RegisteredTool, ToolReference
from toolpod_svc.call_handle import CallHandle, TaskCallHandle
from toolpod_svc.targets import TargetSettings, catalog_of, find_target, timeout_result
from toolpod_svc.tool_calls import CallPlan
from toolpod_svc.workers import messages
from toolpod_svc.workers.pool import WorkerCallHandle, WorkerPool

if TYPE_CHECKING:
    from toolpod_svc.mcp_tools import McpServers


class OfferPlanner:
    """Turns each offer into a `CallPlan`, or declines it."""

    def __init__(
        self, app: LoadedApp, graph: Callable[[], Graph], workers: WorkerPool, mcp: "McpServers | None"
    ) -> None:
        self._app, self._graph, self._workers, self._mcp = app, graph, workers, mcp
        self._approvals = functools.lru_cache(maxsize=2)(_needs_approval_by_function)

    def plan(self, offer: ToolOffer) -> CallPlan:
        """Return the plan, or raise `EndStream` to decline the offer. The engine then tries another pod."""
        plan = self._plan_for_mcp_server(offer) if offer.mcp_server else self._plan_for_worker(offer)
        if plan is None:
            kind = "step" if offer.is_step else "tool"
            raise EndStream(grpc.StatusCode.NOT_FOUND, f"its app has no {kind} {offer.tool!r}")
        if offer.without_approval and plan.settings.needs_approval:
            raise EndStream(
                grpc.StatusCode.ABORTED,
                "its copy of the app needs approval for that tool, and the runtime asked for none. "
                "Give both the same code; if that code needs approval, send a new message, not a retry",
            )
        return plan

    def _plan_for_worker(self, offer: ToolOffer) -> CallPlan | None:
        catalog = catalog_of(self._app, self._graph)
        target = find_target(self._app, catalog, offer.tool, is_step=offer.is_step)
        if target is None:
            return None
        settings = TargetSettings.of(target)
        if isinstance(target, RegisteredTool):
            # The entrypoint may have set or cleared `needs_approval` after the function was registered.
            needs_approval = self._approvals(catalog).get(settings.name, settings.needs_approval)
            settings = dataclasses.replace(settings, needs_approval=needs_approval)
        name = offer.name or settings.name
        if not offer.is_step:
            settings = settings.with_manifest(self._app.manifest, name)

        def start(isolated: bool) -> CallHandle:
            return WorkerCallHandle(self._workers, _call_spec(offer, name, settings), isolated=isolated)

        return CallPlan(name, settings, start, timeout_result(target, name, settings.timeout))

    def _plan_for_mcp_server(self, offer: ToolOffer) -> CallPlan | None:
        servers = self._mcp
        if servers is None or not servers.has_server(offer.mcp_server):
            return None
        own_name = servers.name_for_models(offer.mcp_server, offer.tool)
        name = offer.name or own_name
        manifest = self._app.manifest
        needs_approval = manifest.mcp.servers[offer.mcp_server].needs_approval(offer.tool)
        settings = TargetSettings(own_name, math.inf, needs_approval=needs_approval)
        settings = settings.with_manifest(manifest, name)

        def start(isolated: bool) -> CallHandle:
            call = servers.call(
                offer.mcp_server,
                offer.tool,
                offer.arguments,
                turn=offer.tool_try.execution_id,
                idempotency_key=offer.idempotency_key,
                max_result_bytes=offer.max_result_bytes,
                timeout=settings.timeout if settings.timeout < math.inf else None,
            )
            return TaskCallHandle(call)

        # The plan has no timeout. The MCP client enforces it, since only it knows if the call was sent.
        return CallPlan(
            name, dataclasses.replace(settings, timeout=math.inf), start, timeout_result(None, name, math.inf)
        )


def _call_spec(offer: ToolOffer, name: str, settings: TargetSettings) -> messages.CallSpec:
    """Build what the worker needs to run the offered call."""
    request = ToolRequest(
        user_id=offer.user_id or None,
        session_id=offer.session_id,
        execution_id=offer.tool_try.execution_id,
        context=msgspec.json.decode(offer.context or offer.run_context),
        idempotency_key=offer.idempotency_key,
        max_memory_bytes=offer.max_memory_bytes,
    )
    return messages.CallSpec(
        target=offer.tool,
        is_step=offer.is_step,
        name=name,
        call_id=offer.call_id,
        arguments=offer.arguments,
        approved=not offer.without_approval,
        redact_fields=settings.redact_fields,
        request=request,
        # The runtime sends no context for as long as it is empty.
        run_context=offer.run_context or b"{}",
        site=msgspec.json.decode(offer.site or b"{}", type=CallSite),
        trace=tracing.current().trace,
        max_json_depth=offer.max_json_depth,
        max_result_bytes=offer.max_result_bytes,
        tracing_disabled=offer.tracing.disabled,
        shows_span_data=offer.tracing.shows_data,
    )


def _needs_approval_by_function(catalog: Catalog) -> dict[str, bool]:
    """Return, for each registered function that agents hold, whether all of them need approval to call it.

    The entrypoint may set or clear the flag, and may do so for one agent only.
    """
    needs: dict[str, bool] = {}
    for tool in (tool for agent in catalog.all(Agent) for tool in agent.tools):
        if not isinstance(tool, FunctionTool) or tool.is_enabled is False:
            continue
        issued = tool.on_invoke_tool
        if isinstance(issued, ToolReference) and isinstance(issued.source, RegisteredTool):
            name = issued.source.schema.name
            needs[name] = needs.get(name, True) and tool.needs_approval is True
    return needs
