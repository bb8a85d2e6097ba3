"""The MCP servers of agent.yaml: their tools, and calls to them."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec

from agentengine._internal.errors import SetupError
from agentengine._internal.manifest import McpServer
from agentengine._internal.specs import McpTool
from toolpod_svc.mcp_tools.calling import call_tool
from toolpod_svc.mcp_tools.discovery import list_tools, name_for_models
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.mcp_tools.tokens import Tokens
from toolpod_svc.outcomes import CallFailed, CallLost


class McpServers:
    def __init__(self, servers: Mapping[str, McpServer], *, max_pages: int, max_tools: int) -> None:
        self._endpoints = {name: Endpoint(name, server) for name, server in servers.items()}
        self._tokens = {name: Tokens(endpoint) for name, endpoint in self._endpoints.items()}
        self._max_pages = max_pages
        self._max_tools = max_tools

    async def discover(self) -> list[McpTool]:
        """Every server's allowed tools, sorted by name. Raises `SetupError` with each server's fault."""
        faults: list[str] = []

        async def tools_of(endpoint: Endpoint) -> list[McpTool]:
            try:
                return await list_tools(
                    endpoint, self._tokens[endpoint.name], self._max_pages, self._max_tools
                )
            except (CallFailed, CallLost) as error:
                faults.append(str(error))
                return []

        listings = await asyncio.gather(*map(tools_of, self._endpoints.values()))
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

    def offers(self, server: str) -> bool:
        return server in self._endpoints

    async def call(
        self,
        server: str,
        tool: str,
        arguments: bytes,
        *,
        idempotency_key: str,
        max_result_bytes: int,
        timeout: float | None = None,
    ) -> str:
        """The text for the model. `timeout` replaces the server's. Raises `CallFailed` or `CallLost`."""
        endpoint = self._endpoints[server]
        if not endpoint.allows(tool):
            raise endpoint.failure(f"does not have {tool!r} among its allowed_tools. Add it in agent.yaml.")
        try:
            named = msgspec.json.decode(arguments.strip() or b"{}", type=dict[str, Any])
        except msgspec.DecodeError as error:
            raise CallFailed(f"The arguments of MCP tool {tool!r} are not a JSON object: {error}.") from None
        return await call_tool(
            endpoint, self._tokens[server], tool, named, idempotency_key, max_result_bytes, timeout
        )
