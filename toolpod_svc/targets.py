"""Finds the tool or step that an offer names, its "target", and the settings for running it.

The pod and each worker search their own copy of the app.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from agents import FunctionTool
from agents.tool import default_tool_timeout_error_message

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.errors import TurnError
from agentengine._internal.specs import RaisedError, ResultDetails
from agentengine._internal.steps import STEPS, Step
from agentengine_adapter import mcp_servers, sdk_internals
from agentengine_adapter.catalog import Catalog
from agentengine_adapter.loader import Graph, LoadedApp
from agentengine_adapter.native_tools import LocalTool, always_needs_approval, is_local
from agentengine_adapter.tools import DEFAULT_TIMEOUT_SECONDS, RegisteredTool, ToolReference
from toolpod_svc.outcomes import CallResult

if TYPE_CHECKING:
    from agents.mcp import MCPServer


@dataclass(frozen=True)
class McpTarget:
    """A tool of a server in `Agent.mcp_servers`. If `tool` is None, it is the listing of those tools."""

    server: "MCPServer"
    tool: str | None


# In order: an `@app.tool`, a `@function_tool` or a hand-built tool, a local tool such as a `ShellTool`, a
# `@durable.step`, and a tool of an MCP server.
Target = RegisteredTool | FunctionTool | LocalTool | Step | McpTarget


def catalog_of(app: LoadedApp, graph: Callable[[], Graph]) -> Catalog:
    """Return the catalog of the app's objects.

    If the entrypoint fails, the catalog has only what the app's modules hold. A model call reports that
    failure.
    """
    with contextlib.suppress(TurnError):
        return graph().catalog
    return app.catalog


def find_target(app: LoadedApp, catalog: Catalog, name: str, *, is_step: bool) -> Target | None:
    """Return the step or tool with this name or location. Nothing outside the loaded app is searched."""
    location, identity, tool_name = (name, "", None) if is_step else mcp_servers.split_target(name)
    if mcp_servers.is_server(server := catalog.get(location, object)):
        servers = (
            [server]
            if identity in ("", mcp_servers.identity_of(server))
            else _servers_with_identity(catalog, identity)
        )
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
    if tool is None or sdk_internals.nested_agent(tool) or isinstance(tool.on_invoke_tool, ToolReference):
        return None
    return tool


def _servers_with_identity(catalog: Catalog, identity: str) -> "list[MCPServer]":
    """Return the app's MCP servers that have this identity.

    A deploy may have reordered an agent's servers, and a call must go to the server that listed its tool.
    """
    servers = (each for kind in mcp_servers.server_classes() for each in catalog.all(kind))
    return [each for each in servers if mcp_servers.identity_of(each) == identity]


@dataclass(frozen=True)
class TargetSettings:
    """The settings of a tool or a step, from its code and from agent.yaml."""

    # The name that the app gave the tool. The model may know a copy by another.
    name: str
    timeout: float
    on_unknown_outcome: Literal["rerun", "fail"] | None = None
    needs_approval: bool = False
    redact_fields: tuple[str, ...] = ()

    @classmethod
    def of(cls, target: Target) -> "TargetSettings":
        """Return the settings that the code declares. A callable `needs_approval` is left to the runtime."""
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

    def with_manifest(self, manifest: Manifest, called_as: str) -> "TargetSettings":
        """Return these settings with agent.yaml's `tools:` applied.

        The file may have an entry for the app's name of the tool and one for the model's. If they disagree on
        approval, reruns or redaction, the safer choice holds.
        """
        settings = [manifest.tool_settings(called_as), manifest.tool_settings(self.name)]
        choices = {each.on_unknown_outcome for each in settings}
        return TargetSettings(
            self.name,
            next((each.timeout for each in settings if each.timeout), self.timeout),
            "fail" if "fail" in choices else "rerun" if "rerun" in choices else self.on_unknown_outcome,
            self.needs_approval or any(each.needs_approval for each in settings),
            (*self.redact_fields, *(field for each in settings for field in each.redact_fields)),
        )


def timeout_result(target: Target | None, called_as: str, seconds: float) -> CallResult:
    """Return the default result of a rerunnable call that timed out.

    The worker replaces its output if the tool has a `timeout_error_function`.
    """
    error = f"It did not end within its timeout of {seconds:g} s."
    call_result = CallResult(error=error, error_type="timeout")
    if isinstance(target, Step):
        call_result.result = ResultDetails(raised=RaisedError("TimeoutError", error))
    elif isinstance(target, FunctionTool) and target.timeout_behavior == "raise_exception":
        call_result.result = ResultDetails(raised=RaisedError("ToolTimeoutError", str(seconds)))
    elif isinstance(target, FunctionTool | LocalTool | McpTarget):
        call_result.output = default_tool_timeout_error_message(tool_name=called_as, timeout_seconds=seconds)
    return call_result
