"""What the runtime and the tool pod know of `Agent.mcp_servers`, the SDK's private parts included.

Nothing here imports `mcp`, which costs about a second and 60 MB. An app that has a server has imported it.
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
    """The SDK's base class, once the app has imported it."""
    module = sys.modules.get("agents.mcp.server")
    return (module.MCPServer,) if module else ()


def is_server(value: object) -> "TypeGuard[MCPServer]":
    return issubclass(type(value), server_classes())


def name_of(server: "MCPServer") -> str:
    """Its name, without any credential in the address that a default name holds."""
    return get_mcp_server_log_name(server.name)


def identity_of(server: "MCPServer") -> str:
    """What tells a server from others, wherever it stands in a list. It may differ between the services."""
    arguments = getattr(getattr(server, "params", None), "args", None)
    return hashlib.sha256(ascii((server.name, arguments)).encode()).hexdigest()[:16]


def tool_target(location: str, identity: str, tool: str) -> str:
    """Names a tool to the pod: where its server was found, which server listed it, and its own name."""
    return f"{location}/{identity}:{quote(tool, safe='')}"


def split_target(target: str) -> tuple[str, str, str]:
    location, _, rest = target.rpartition("/")
    identity, _, tool = rest.partition(":")
    return location, identity, unquote(tool)


def source_of(tool: FunctionTool) -> "tuple[MCPServer, Tool] | None":
    """The server and the definition that the SDK made this tool from."""
    source = tool._mcp_server_ref
    return source.resolve() if isinstance(source, util._MCPToolSource) else None


def approved_definition(tool: FunctionTool) -> str:
    """The digest that the SDK checks before a call under `mcp_config["tool_needs_approval"]`."""
    return str(next(iter((tool._mcp_tool_binding or ())[3:]), ""))


def definition_digest(tool: "Tool") -> str:
    return util._tool_definition_digest(tool)


def always_needs_approval(server: "MCPServer", tool: str) -> bool:
    policy = server._needs_approval_policy
    return policy.get(tool, False) if isinstance(policy, dict) else policy is True


async def filtered(
    server: Any, tools: "list[Tool]", context: RunContextWrapper[Any], agent: Agent[Any]
) -> "list[Tool]":
    """The tools that the server's `tool_filter` lets through."""
    allowed: list[Tool] = await server._apply_tool_filter(tools, context, agent)
    return allowed


def custom_data(context: ToolContext[Any]) -> dict[str, Any] | None:
    return context._custom_data


def set_custom_data(context: ToolContext[Any], data: dict[str, Any]) -> None:
    context._custom_data = data


def unconnected_copy(server: S) -> S:
    """One of the SDK's servers with the same settings, which can have a session of its own."""
    copied = copy.copy(server)
    for name, value in vars(server).items():
        if isinstance(value, asyncio.Lock | contextlib.AsyncExitStack):
            vars(copied)[name] = type(value)()
        elif name in _CONNECTION_FIELDS:
            vars(copied)[name] = None
    return copied


def observe_responses(server: Any, hook: Callable[[Any], Awaitable[None]]) -> None:
    """Show the hook each HTTP response that this copy of a remote server gets."""
    from agents.mcp.server import _create_default_streamable_http_client

    make = server.params.get("httpx_client_factory") or _create_default_streamable_http_client

    def make_observed(**options: Any) -> Any:
        client = make(**options)
        client.event_hooks["response"].append(hook)
        return client

    server.params = server.params | {"httpx_client_factory": make_observed}


def intercept_listing(list_tools: ListTools) -> None:
    """Have this asked whenever an agent wants a server's tools."""
    util.MCPUtil._list_tools_with_span = staticmethod(list_tools)  # type: ignore[method-assign,assignment]


def keep_disconnected(reject: "Callable[[MCPServer], NoReturn]") -> None:
    """Make `connect()` do nothing in this process, and have every request to a server refused."""
    from agents.mcp.server import _MCPServerWithClientSession

    async def do_nothing(server: object, cleanup: object) -> None:
        pass

    _MCPServerWithClientSession._connect = do_nothing  # type: ignore[method-assign,assignment]
    _MCPServerWithClientSession._session_for_request = reject  # type: ignore[method-assign,assignment]
