"""Helpers for `Agent.mcp_servers` that the runtime and the tool pod share. Some use the SDK's private parts.

This module does not import `mcp`, which costs about a second and 60 MB. An app that has a server has already
imported it.
"""

import asyncio
import contextlib
import copy
import hashlib
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeGuard, TypeVar
from urllib.parse import quote, unquote

from agents import Agent, FunctionTool, RunContextWrapper
from agents.mcp import util
from agents.mcp._logging import get_mcp_server_log_name
from agents.tool_context import ToolContext

if TYPE_CHECKING:
    from agents.mcp import MCPServer
    from mcp.types import Tool

S = TypeVar("S", bound="MCPServer")
ListTools = Callable[["MCPServer", RunContextWrapper[Any], Any], Awaitable["list[Tool]"]]

_CONNECTION_FIELDS = ("session", "_http_session", "_get_session_id", "_opening", "_tools_list")


def server_classes() -> "tuple[type[MCPServer], ...]":
    """Return the SDK's `MCPServer` class in a tuple, which is empty until the app has imported it."""
    module = sys.modules.get("agents.mcp.server")
    return (module.MCPServer,) if module else ()


def is_server(value: object) -> "TypeGuard[MCPServer]":
    return issubclass(type(value), server_classes())


def name_of(server: "MCPServer") -> str:
    """Return the server's name, without any credential. A default name contains the server's address."""
    return get_mcp_server_log_name(server.name)


def identity_of(server: "MCPServer") -> str:
    """Return a digest that identifies a server wherever it is in a list. It may differ between services."""
    arguments = getattr(getattr(server, "params", None), "args", None)
    return hashlib.sha256(ascii((server.name, arguments)).encode()).hexdigest()[:16]


def tool_target(location: str, identity: str, tool: str) -> str:
    """Name a tool to the pod, by its server's location, that server's identity, and its own name."""
    return f"{location}/{identity}:{quote(tool, safe='')}"


def split_target(target: str) -> tuple[str, str, str]:
    location, _, rest = target.rpartition("/")
    identity, _, tool = rest.partition(":")
    return location, identity, unquote(tool)


def source_of(tool: FunctionTool) -> "tuple[MCPServer, Tool] | None":
    """Return the server and the definition that the SDK made this tool from, or None for any other tool."""
    source = tool._mcp_server_ref
    return source.resolve() if isinstance(source, util._MCPToolSource) else None


def approved_definition(tool: FunctionTool) -> str:
    """Return the digest that the SDK checks before a call under `mcp_config["tool_needs_approval"]`."""
    return str(next(iter((tool._mcp_tool_binding or ())[3:]), ""))


def definition_digest(tool: "Tool") -> str:
    return util._tool_definition_digest(tool)


def always_needs_approval(server: "MCPServer", tool: str) -> bool:
    policy = server._needs_approval_policy
    return policy.get(tool, False) if isinstance(policy, dict) else policy is True


async def filtered(
    server: Any, tools: "list[Tool]", context: RunContextWrapper[Any], agent: Agent[Any]
) -> "list[Tool]":
    """Return the tools that the server's `tool_filter` allows."""
    allowed: list[Tool] = await server._apply_tool_filter(tools, context, agent)
    return allowed


def custom_data(context: ToolContext[Any]) -> dict[str, Any] | None:
    return context._custom_data


def set_custom_data(context: ToolContext[Any], data: dict[str, Any]) -> None:
    context._custom_data = data


def unconnected_copy(server: S) -> S:
    """Return a copy of one of the SDK's servers, with the same settings, that can open its own session."""
    copied = copy.copy(server)
    for name, value in vars(server).items():
        if isinstance(value, asyncio.Lock | contextlib.AsyncExitStack):
            vars(copied)[name] = type(value)()
        elif name in _CONNECTION_FIELDS:
            vars(copied)[name] = None
    return copied


def observe_responses(server: Any, hook: Callable[[Any], Awaitable[None]]) -> None:
    """Call `hook` with each HTTP response that this copy of a remote server gets."""
    from agents.mcp.server import _create_default_streamable_http_client

    make = server.params.get("httpx_client_factory") or _create_default_streamable_http_client

    def make_observed(**options: Any) -> Any:
        client = make(**options)
        client.event_hooks["response"].append(hook)
        return client

    server.params = server.params | {"httpx_client_factory": make_observed}


def intercept_listing(list_tools: ListTools) -> None:
    """Make the SDK call `list_tools` whenever an agent needs a server's tools."""
    util.MCPUtil._list_tools_with_span = staticmethod(list_tools)  # type: ignore[method-assign,assignment]


def keep_disconnected(reject: "Callable[[MCPServer], NoReturn]") -> None:
    """Make `connect()` do nothing in this process, and make every request to a server call `reject`."""
    from agents.mcp.server import _MCPServerWithClientSession

    async def do_nothing(server: object, cleanup: object) -> None:
        pass

    _MCPServerWithClientSession._connect = do_nothing  # type: ignore[method-assign,assignment]
    _MCPServerWithClientSession._session_for_request = reject  # type: ignore[method-assign,assignment]
