"""Decides whether the pod takes an offer, going by its own copy of the app, and how the call then runs."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import grpc
import msgspec

from agentengine._internal.rpc.multiplexing import Abort
from agentengine._internal.specs import CallSite
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.toolpod_pb2 import ToolOffer
from agentengine_adapter.loader import Graph, LoadedApp
from agentengine_adapter.request import ToolRequest
from agentengine_adapter.tools import RegisteredTool
from toolpod_svc.approvals import needs_approval_by_function
from toolpod_svc.running import Running, RunningTask
from toolpod_svc.targets import Rules, catalog_of, find_target, timed_out
from toolpod_svc.tool_calls import Plan
from toolpod_svc.workers import messages
from toolpod_svc.workers.pool import WorkerCall, WorkerPool

if TYPE_CHECKING:
    from toolpod_svc.mcp_tools import McpServers


class Offers:
    """Turns each offer into a `Plan`, or declines it."""

    def __init__(
        self, app: LoadedApp, graph: Callable[[], Graph], workers: WorkerPool, mcp: "McpServers | None"
    ) -> None:
        self._app, self._graph, self._workers, self._mcp = app, graph, workers, mcp
        self._approvals = functools.lru_cache(maxsize=2)(needs_approval_by_function)

    def plan(self, offer: ToolOffer) -> Plan:
        """Raises `Abort` if the pod will not run this call. The engine then tries another pod."""
        plan = self._in_mcp_server(offer) if offer.mcp_server else self._in_worker(offer)
        if plan is None:
            kind = "step" if offer.is_step else "tool"
            raise Abort(grpc.StatusCode.NOT_FOUND, f"its app has no {kind} {offer.tool!r}")
        if offer.without_approval and plan.rules.needs_approval:
            raise Abort(
                grpc.StatusCode.ABORTED,
                "its copy of the app needs approval for that tool, and the runtime asked for none. "
                "Give both the same code; if that code needs approval, send a new message, not a retry",
            )
        return plan

    def _in_worker(self, offer: ToolOffer) -> Plan | None:
        catalog = catalog_of(self._app, self._graph)
        target = find_target(self._app, catalog, offer.tool, is_step=offer.is_step)
        if target is None:
            return None
        rules = Rules.of(target)
        if isinstance(target, RegisteredTool):
            # The entrypoint may have set or cleared the flag.
            needs_approval = self._approvals(catalog).get(rules.name, rules.needs_approval)
            rules = dataclasses.replace(rules, needs_approval=needs_approval)
        name = offer.name or rules.name
        if not offer.is_step:
            rules = rules.with_settings(self._app.manifest, name)

        def start(alone: bool) -> Running:
            return WorkerCall(self._workers, _call_of(offer, name, rules), alone=alone)

        return Plan(name, rules, start, timed_out(target, name, rules.timeout))

    def _in_mcp_server(self, offer: ToolOffer) -> Plan | None:
        servers = self._mcp
        if servers is None or not servers.offers(offer.mcp_server):
            return None
        own_name = servers.name_for_models(offer.mcp_server, offer.tool)
        name = offer.name or own_name
        manifest = self._app.manifest
        needs_approval = manifest.mcp.servers[offer.mcp_server].needs_approval(offer.tool)
        rules = Rules(own_name, math.inf, needs_approval=needs_approval).with_settings(manifest, name)

        def start(alone: bool) -> Running:
            call = servers.call(
                offer.mcp_server,
                offer.tool,
                offer.arguments,
                turn=offer.tool_try.execution_id,
                idempotency_key=offer.idempotency_key,
                max_result_bytes=offer.max_result_bytes,
                timeout=rules.timeout if rules.timeout < math.inf else None,
            )
            return RunningTask(call)

        # The MCP client keeps the time, since it knows whether the call has left.
        return Plan(
            name, dataclasses.replace(rules, timeout=math.inf), start, timed_out(None, name, math.inf)
        )


def _call_of(offer: ToolOffer, name: str, rules: Rules) -> messages.Call:
    request = ToolRequest(
        user_id=offer.user_id or None,
        session_id=offer.session_id,
        execution_id=offer.tool_try.execution_id,
        context=msgspec.json.decode(offer.context or offer.run_context),
        idempotency_key=offer.idempotency_key,
        max_memory_bytes=offer.max_memory_bytes,
    )
    return messages.Call(
        target=offer.tool,
        is_step=offer.is_step,
        name=name,
        call_id=offer.call_id,
        arguments=offer.arguments,
        approved=not offer.without_approval,
        redact_fields=rules.redact_fields,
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
