"""The tools of the MCP servers in agent.yaml: their list, who gets them, and servers that are down."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import grpc
from agents import Agent, FunctionTool

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import McpTool
from agentengine_adapter.tools import Issued, issue
from runtime_svc.runs import Run

log = logging.getLogger(__name__)


class ToolList:
    """The tools that a new turn gets. A server that was down is asked again as turns begin."""

    def __init__(
        self, tools: list[McpTool], list_again: Callable[[list[str]], Awaitable[list[McpTool]]]
    ) -> None:
        self.tools, self._list_again = tools, list_again
        self._relisting: asyncio.Task[None] | None = None
        self._warn(self.tools, known=())

    async def refresh(self, wait_seconds: float) -> None:
        """Only the turn that starts a listing waits for it, since a silent server is slow to fail."""
        down = sorted({tool.server for tool in self.tools if tool.outage})
        if down and (self._relisting is None or self._relisting.done()):
            self._relisting = asyncio.create_task(self._relist(down))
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
    """The tools that agent.yaml gives this agent, but for those that it has from `app.tools()`."""
    turn = run.turn
    if not turn.mcp_tools:
        return []
    invokers = (getattr(tool, "on_invoke_tool", None) for tool in agent.tools)
    own = {
        each.source.name for each in invokers if isinstance(each, Issued) and isinstance(each.source, McpTool)
    }

    def is_given(tool: McpTool) -> bool:
        server = turn.app.manifest.mcp.servers.get(tool.server)
        if server is None or server.agents is None:
            return agent is turn.app.entrypoint
        return agent.name in server.agents and tool.name not in own

    given = list(filter(is_given, turn.mcp_tools))
    # The Runner tells tools apart by identity, so a run keeps the ones that it has made.
    for tool in given:
        if tool.name not in run.declared_tools:
            run.declared_tools[tool.name] = issue(turn.app.app, tool)
    return [run.declared_tools[tool.name] for tool in given]


def check_servers_are_up(run: Run) -> None:
    """Fail the turn if the model has just called a tool of a server that is down."""
    for tool in (each for each in run.turn.mcp_tools if each.outage):
        for call in run.last_calls:
            if call.name == tool.name or call.name.startswith(f"{tool.server}__"):
                message = f"The model called {call.name!r}. {tool.outage} Then send the message again."
                run.turn.fail(TurnError(FailureCode.UNAVAILABLE, message))
