"""The tools of the MCP servers in agent.yaml: their list, which agents get them, and unavailable servers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import grpc
from agents import Agent, FunctionTool

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import McpTool
from agentengine_adapter.tools import ToolReference, make_function_tool
from runtime_svc.state.runs import Run

log = logging.getLogger(__name__)


class ToolListCache:
    """The MCP tools that a new turn gets. A server that was unavailable is asked again as turns begin."""

    def __init__(
        self, tools: list[McpTool], list_again: Callable[[list[str]], Awaitable[list[McpTool]]]
    ) -> None:
        self.tools, self._list_again = tools, list_again
        self._relisting: asyncio.Task[None] | None = None
        self._warn(self.tools, known=())

    async def refresh(self, wait_seconds: float) -> None:
        """List the tools of the unavailable servers again, unless such a listing is already running.

        Only the turn that starts a listing waits for it, since a server that does not answer is slow to fail.
        """
        unavailable = sorted({tool.server for tool in self.tools if tool.outage})
        if unavailable and (self._relisting is None or self._relisting.done()):
            self._relisting = asyncio.create_task(self._relist(unavailable))
            await asyncio.wait([self._relisting], timeout=wait_seconds)

    async def _relist(self, servers: list[str]) -> None:
        async def relist(server: str) -> None:
            try:
                listed = await self._list_again([server])
            except grpc.aio.AioRpcError as error:
                log.warning("The tools of MCP server %r could not be listed: %s", server, error.details())
                return
            self._warn(listed, known=self.tools)
            others = [tool for tool in self.tools if tool.server != server]
            self.tools = sorted([*others, *listed], key=lambda tool: tool.name)

        await asyncio.gather(*map(relist, servers))

    def _warn(self, listed: Sequence[McpTool], known: Sequence[McpTool]) -> None:
        for outage in sorted({tool.outage for tool in listed} - {"", *(tool.outage for tool in known)}):
            log.warning("%s Until it answers, turns that need it fail.", outage)


def tools_for(run: Run, agent: Agent[Any]) -> list[FunctionTool]:
    """Return the tools that agent.yaml gives this agent, except those that it has from `app.tools()`."""
    attempt = run.attempt
    if not attempt.mcp_tools:
        return []
    invokers = (getattr(tool, "on_invoke_tool", None) for tool in agent.tools)
    from_app_tools = {
        each.source.name
        for each in invokers
        if isinstance(each, ToolReference) and isinstance(each.source, McpTool)
    }

    def is_for_agent(tool: McpTool) -> bool:
        server = attempt.app.manifest.mcp.servers.get(tool.server)
        if server is None or server.agents is None:
            return agent is attempt.app.entrypoint
        return agent.name in server.agents and tool.name not in from_app_tools

    tools = list(filter(is_for_agent, attempt.mcp_tools))
    # The Runner compares tools by identity, so a run makes each only once.
    for tool in tools:
        if tool.name not in run.manifest_tools:
            run.manifest_tools[tool.name] = make_function_tool(attempt.app.app_object, tool)
    return [run.manifest_tools[tool.name] for tool in tools]


def check_servers_available(run: Run) -> None:
    """Abort the attempt if the model has just called a tool of a server that is unavailable."""
    for tool in (each for each in run.attempt.mcp_tools if each.outage):
        for call in run.last_calls:
            if call.name == tool.name or call.name.startswith(f"{tool.server}__"):
                message = f"The model called {call.name!r}. {tool.outage} Then send the message again."
                run.attempt.abort(TurnError(FailureCode.UNAVAILABLE, message))
