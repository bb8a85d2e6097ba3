"""Finds what an offer names in this process's own copy of the app, and the rules for running it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from agents import FunctionTool
from agents.tool import default_tool_timeout_error_message

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.errors import TurnError
from agentengine._internal.specs import Raised, Result
from agentengine._internal.steps import STEPS, Step
from agentengine_adapter import mcp_servers, sdk_internals
from agentengine_adapter.catalog import Catalog
from agentengine_adapter.loader import Graph, LoadedApp
from agentengine_adapter.native_tools import LocalTool, always_needs_approval, is_local
from agentengine_adapter.tools import DEFAULT_TIMEOUT_SECONDS, Issued, RegisteredTool
from toolpod_svc.outcomes import CallResult

if TYPE_CHECKING:
    from agents.mcp import MCPServer


@dataclass(frozen=True)
class McpTarget:
    """A tool of a server in `Agent.mcp_servers`, or with no `tool` the listing of them."""

    server: "MCPServer"
    tool: str | None


# An `@app.tool`, a `@function_tool` or a hand-built tool, one such as a `ShellTool`, or a `@durable.step`.
Target = RegisteredTool | FunctionTool | LocalTool | Step | McpTarget


def catalog_of(app: LoadedApp, graph: Callable[[], Graph]) -> Catalog:
    """What the app holds. If its entrypoint fails, which a model call reports, only what its modules hold."""
    with contextlib.suppress(TurnError):
        return graph().catalog
    return app.catalog


def find_target(app: LoadedApp, catalog: Catalog, name: str, *, is_step: bool) -> Target | None:
    """The step or tool with this name or location. Nothing is imported or looked up anywhere else."""
    location, identity, tool_name = (name, "", None) if is_step else mcp_servers.split_target(name)
    if mcp_servers.is_server(server := catalog.get(location, object)):
        servers = [server] if identity in ("", mcp_servers.identity_of(server)) else _moved(catalog, identity)
        # If no server has that identity any more, this one's settings have changed.
        return McpTarget(next(iter(servers), server), tool_name) if len(servers) < 2 else None
    if is_step:
        return STEPS.get(name)
    if name in app.tools:
        return app.tools[name]
    if isinstance(found := catalog.get(name, object), LocalTool):
        return found if is_local(found) else None
    tool = catalog.get(name, FunctionTool)
    # An agent tool runs in the runtime, and one from `app.tools()` only stands for its function.
    if tool is None or sdk_internals.nested_agent(tool) or isinstance(tool.on_invoke_tool, Issued):
        return None
    return tool


def _moved(catalog: Catalog, identity: str) -> "list[MCPServer]":
    """A deploy may have reordered an agent's servers, and a call belongs to the one that listed its tool."""
    servers = (each for kind in mcp_servers.server_classes() for each in catalog.all(kind))
    return [each for each in servers if mcp_servers.identity_of(each) == identity]


@dataclass(frozen=True)
class Rules:
    """How a call is to be run."""

    # The name that the app gave the tool. The model may know a copy by another.
    name: str
    timeout: float
    on_unknown_outcome: Literal["rerun", "fail"] | None = None
    needs_approval: bool = False
    redact_fields: tuple[str, ...] = ()

    @classmethod
    def of(cls, target: Target) -> "Rules":
        """As the code declares them. A callable `needs_approval` is the runtime's to ask."""
        if isinstance(target, Step):
            return cls(target.name, target.timeout or DEFAULT_TIMEOUT_SECONDS, target.on_unknown_outcome)
        if isinstance(target, McpTarget):
            if target.tool is None:
                return cls("list_tools", DEFAULT_TIMEOUT_SECONDS, "rerun")
            needs_approval = mcp_servers.always_needs_approval(target.server, target.tool)
            return cls(target.tool, DEFAULT_TIMEOUT_SECONDS, needs_approval=needs_approval)
        if isinstance(target, FunctionTool):
            timeout = target.timeout_seconds or DEFAULT_TIMEOUT_SECONDS
            return cls(target.name, timeout, needs_approval=target.needs_approval is True)
        if isinstance(target, LocalTool):
            return cls(target.name, DEFAULT_TIMEOUT_SECONDS, needs_approval=always_needs_approval(target))
        return cls(
            target.schema.name,
            target.timeout,
            target.on_unknown_outcome,
            target.needs_approval,
            tuple(target.redact_fields),
        )

    def with_settings(self, manifest: Manifest, called_as: str) -> "Rules":
        """Lay agent.yaml's `tools:` over them. Where the tool's two names disagree, the safer one holds."""
        settings = [manifest.tool_settings(called_as), manifest.tool_settings(self.name)]
        choices = {each.on_unknown_outcome for each in settings}
        return Rules(
            self.name,
            next((each.timeout for each in settings if each.timeout), self.timeout),
            "fail" if "fail" in choices else "rerun" if "rerun" in choices else self.on_unknown_outcome,
            self.needs_approval or any(each.needs_approval for each in settings),
            (*self.redact_fields, *(field for each in settings for field in each.redact_fields)),
        )


def timed_out(target: Target | None, called_as: str, seconds: float) -> CallResult:
    """What a call that may run again gives at its timeout, unless a `timeout_error_function` says more."""
    error = f"It did not end within its timeout of {seconds:g} s."
    ended = CallResult(error=error, error_type="timeout")
    if isinstance(target, Step):
        ended.result = Result(raised=Raised("TimeoutError", error))
    elif isinstance(target, FunctionTool) and target.timeout_behavior == "raise_exception":
        ended.result = Result(raised=Raised("ToolTimeoutError", str(seconds)))
    elif isinstance(target, FunctionTool | LocalTool | McpTarget):
        ended.output = default_tool_timeout_error_message(tool_name=called_as, timeout_seconds=seconds)
    return ended
