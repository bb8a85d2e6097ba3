"""The tools of `Agent.mcp_servers`. The tool pod lists and calls them, and the SDK does the rest here."""

import copy
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec
from agents import Agent, FunctionTool, RunContextWrapper, UserError
from agents.tool_context import ToolContext

from agentengine._internal.errors import FailureCode
from agentengine._internal.specs import MCP_LISTING, McpListing, ResultDetails
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter import mcp_servers
from agentengine_adapter.errors import UnsupportedDurableOpenAIAgentsError
from runtime_svc.checks import unsupported
from runtime_svc.scheduling import activity_errors
from runtime_svc.state.attempt_context import RecordingRules
from runtime_svc.state.runs import ListedTools, Run, ToolCallState, current_run
from runtime_svc.tools.function_tools import PodInvoker, make_call_request

if TYPE_CHECKING:
    from agents.mcp import MCPServer
    from mcp.types import Tool


async def list_tools(server: "MCPServer", context: RunContextWrapper[Any], agent: Agent[Any]) -> "list[Tool]":
    """Return a server's tools, as the pod listed them and the server's `tool_filter` allows.

    The SDK calls this before each model call, in place of asking the server.
    """
    from mcp.types import Tool

    run = current_run.get() or _reject_direct_use(server)
    listed = run.mcp_tools.setdefault(_location(run, server), ListedTools())
    if listed.is_stale or listed.agent is not agent:
        listed.agent = agent
        await _refresh(run, server, listed, context)
    tools = [Tool.model_validate(each) for each in copy.deepcopy(listed.tools)]
    if not tools or not callable(getattr(server, "tool_filter", None)):
        return tools

    async def allowed() -> list[str]:
        return [tool.name for tool in await mcp_servers.filtered(server, tools, context, agent)]

    path = run.scope.next_path(f"filter:{run.model_calls}")
    names = set(await run.run_callback(path, allowed, RecordingRules([tool.name for tool in tools])))
    return [tool for tool in tools if tool.name in names]


def _location(run: Run, server: "MCPServer") -> str:
    """Return the server's catalog location, or abort if the pod could not find the server."""
    for problem in unsupported.problems_of_server(server, run.attempt.graph):
        run.attempt.abort_unsupported(f"Agent {run.agent.name!r}", problem)
    return run.attempt.graph.catalog.location(server) or ""


async def _refresh(
    run: Run, server: "MCPServer", listed: ListedTools, context: RunContextWrapper[Any]
) -> None:
    """Have the pod list the tools. If that fails, a run that already has a list continues to use it."""
    location, name = _location(run, server), mcp_servers.name_of(server)
    request = wire.Schedule(
        path=_listing_path(run, mcp_servers.identity_of(server), location),
        kind="step",
        scope=run.scope.path,
        name=MCP_LISTING + name,
        target=location,
        fingerprint=f"{mcp_servers.identity_of(server)} {location}",
        input=msgspec.json.encode(McpListing(listed.digest)),
        call=wire.CallRequest(site=make_call_request(run, context).site),
    )
    outcome = await run.attempt.scheduler.run(request)
    if not outcome.failed:
        listing = msgspec.json.decode(outcome.output, type=McpListing)
        if listing.tools is not None:
            listed.digest, listed.tools, listed.server = listing.digest, listing.tools, listing.server
    elif not listed.digest:
        message = f"MCP server {name!r} did not list its tools ({outcome.path}): {outcome.error.rstrip('.')}."
        advice = "Check the server and its settings, and retry the turn."
        raise activity_errors.with_turn_error(
            UserError(message), FailureCode.UNAVAILABLE, f"{message} {advice}"
        )
    listed.is_stale = not listed.digest


def _listing_path(run: Run, identity: str, location: str) -> str:
    """Return the path of this server's recorded listing, or a new path.

    A deploy may have moved or changed the server, so a match of only its identity or location counts too.
    """
    stem, taken = run.scope.path_of(f"tools:{run.model_calls}#"), run.mcp_list_paths
    entries = run.attempt.scheduler.journal.entries
    recorded = {
        path: tuple(each.fingerprint.split(" ", 1))
        for path, each in entries.items()
        if path.startswith(stem) and path not in taken
    }
    present = set(map(mcp_servers.identity_of, run.agent.mcp_servers))
    matches = [
        *(path for path, fingerprint in recorded.items() if fingerprint == (identity, location)),
        *(path for path, fingerprint in recorded.items() if fingerprint[0] == identity),
        *(
            path
            for path, fingerprint in recorded.items()
            if fingerprint[-1] == location and fingerprint[0] not in present
        ),
    ]
    free = (f"{stem}{number}" for number in range(len(entries) + len(taken) + 1))
    path = matches[0] if matches else next(each for each in free if each not in (*entries, *taken))
    taken.add(path)
    return path


class McpInvoker(PodInvoker):
    """Runs a tool that the SDK made from the list of a server in `Agent.mcp_servers`."""

    def __init__(self, run: Run, tool: FunctionTool, server: "MCPServer", listed: "Tool") -> None:
        self._server, self._location = server, _location(run, server)
        hints, identity = listed.annotations, run.mcp_tools.get(self._location, ListedTools()).server
        super().__init__(
            run,
            tool,
            target=mcp_servers.tool_target(self._location, identity, listed.name),
            rerunnable=bool(hints and (hints.read_only_hint or hints.idempotent_hint)),
        )

    @property
    def _mcp_server(self) -> str:
        return self._location

    async def _sdk_result(
        self, context: ToolContext[Any], call: ToolCallState, outcome: wire.Outcome, result: ResultDetails
    ) -> object:
        # A call may change what the server offers.
        if not getattr(self._server, "cache_tools_list", False) and self._location in self._run.mcp_tools:
            self._run.mcp_tools[self._location].is_stale = True
        if result.custom_data:
            mcp_servers.set_custom_data(context, msgspec.json.decode(result.custom_data))
        if result.raised and outcome.failed:
            # The error function is called here, since the pod lacks that of an agent made while the app ran.
            return await self._error_function_text(
                context, activity_errors.tool_error(call.name, outcome, result.raised)
            )
        if result.is_parts:
            parts = msgspec.json.decode(result.value)
            return parts[0] if len(parts) == 1 else parts
        return await super()._sdk_result(context, call, outcome, result)


def invoker_for(run: Run, tool: FunctionTool) -> McpInvoker | None:
    source = mcp_servers.source_of(tool)
    return McpInvoker(run, tool, *source) if source else None


def keep_disconnected() -> None:
    """Make the app's `connect()` calls do nothing, since the pod connects. Call this after the import."""
    if mcp_servers.server_classes():
        mcp_servers.keep_disconnected(_reject_direct_use)


def _reject_direct_use(server: "MCPServer") -> NoReturn:
    raise UnsupportedDurableOpenAIAgentsError(
        f"MCP server {mcp_servers.name_of(server)!r}: the app uses it directly in the runtime, which has no "
        "secrets and no network. Give it to an agent's mcp_servers, or use it in a @durable.step."
    )
