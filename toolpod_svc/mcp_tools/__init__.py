"""Lists and calls the tools of the MCP servers in agent.yaml.

`discovery` lists tools, and `calling` calls one. Each does so as an `operation`, which has the time and size
limits, on a session from `connections`. `endpoint` has a server's address and credentials.
"""

import asyncio
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from agentengine._internal.config.manifest import McpServer
from agentengine._internal.errors import SetupError
from agentengine._internal.specs import McpTool
from toolpod_svc.mcp_tools.calling import McpToolCall, call_tool
from toolpod_svc.mcp_tools.connections import McpConnection, ServerConnector
from toolpod_svc.mcp_tools.discovery import ListLimits, list_tools, name_for_models, placeholder_tools
from toolpod_svc.mcp_tools.endpoint import Endpoint, ServerUnavailable
from toolpod_svc.mcp_tools.sessions import SessionPool
from toolpod_svc.outcomes import CallFailed, CallResult


class McpServers:
    """The pod's client for all MCP servers of agent.yaml."""

    def __init__(
        self,
        servers: Mapping[str, McpServer],
        directory: Path,
        *,
        max_pages: int,
        max_tools: int,
        max_sessions: int,
    ) -> None:
        self._sessions = SessionPool[McpConnection](max_sessions)
        self._servers = {
            name: ServerConnector(Endpoint(name, config, directory), self._sessions)
            for name, config in servers.items()
        }
        self._limits = ListLimits(max_pages, max_tools)

    async def aclose(self) -> None:
        await self._sessions.aclose()

    async def discover(self, names: Iterable[str] = ()) -> list[McpTool]:
        """Return the allowed tools of these servers, or of all, sorted by name.

        A server that is unavailable gives placeholder tools. Raises `SetupError` with the faults that waiting
        would not fix.
        """
        faults: list[str] = []

        async def tools_of(server: ServerConnector) -> list[McpTool]:
            try:
                return await list_tools(server, self._limits)
            except ServerUnavailable as error:
                return placeholder_tools(server.endpoint, str(error))
            except CallFailed as error:
                faults.append(str(error))
                return []

        wanted = [self._servers[name] for name in names or self._servers if name in self._servers]
        listings = await asyncio.gather(*map(tools_of, wanted))
        by_name: dict[str, McpTool] = {}
        for tool in (tool for listing in listings for tool in listing):
            if (first := by_name.setdefault(tool.name, tool)) is not tool:
                faults.append(
                    f"Tool {first.name_on_server!r} of MCP server {first.server!r} and tool "
                    f"{tool.name_on_server!r} of {tool.server!r} would both be called {tool.name!r}. "
                    "Leave one out with allowed_tools in agent.yaml."
                )
        if faults:
            raise SetupError("\n".join(sorted(faults)[:10]))
        return [by_name[name] for name in sorted(by_name)]

    name_for_models = staticmethod(name_for_models)

    def has_server(self, server: str) -> bool:
        return server in self._servers

    async def call(
        self,
        server: str,
        tool: str,
        arguments: bytes,
        *,
        turn: str,
        idempotency_key: str,
        max_result_bytes: int,
        timeout: float | None = None,
    ) -> CallResult:
        """Call a tool. `timeout` replaces the server's. Raises `CallFailed` or `CallLost`."""
        endpoint = self._servers[server].endpoint
        if not endpoint.config.allows(tool):
            raise endpoint.failure(
                f"does not have {tool!r} among its allowed_tools, or blocks it. Allow it in agent.yaml."
            )
        try:
            decoded = msgspec.json.decode(arguments.strip() or b"{}", type=dict[str, Any])
        except msgspec.DecodeError as error:
            raise CallFailed(f"The arguments of MCP tool {tool!r} are not a JSON object: {error}.") from None
        call = McpToolCall(tool, decoded, turn, idempotency_key, max_result_bytes, timeout)
        return await call_tool(self._servers[server], call, self._limits)
