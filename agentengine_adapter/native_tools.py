"""The SDK's tools that are not functions. The provider runs the hosted ones, and the tool pod the local ones.

The runtime and the pod describe them with the same code, so the pod can check what the runtime has said.
"""

import dataclasses
from typing import Any

import agents
import pydantic_core

from agentengine._internal.config.manifest import Manifest, ToolSettings
from agentengine._internal.specs import ToolSpec

LocalTool = agents.ShellTool | agents.LocalShellTool | agents.ApplyPatchTool | agents.CustomTool

# Each class's type in the Responses API.
_TYPES: dict[type, str] = {
    agents.WebSearchTool: "web_search",
    agents.FileSearchTool: "file_search",
    agents.CodeInterpreterTool: "code_interpreter",
    agents.ImageGenerationTool: "image_generation",
    agents.ToolSearchTool: "tool_search",
    agents.ProgrammaticToolCallingTool: "programmatic_tool_calling",
    agents.HostedMCPTool: "mcp",
    agents.ShellTool: "shell",
    agents.LocalShellTool: "local_shell",
    agents.ApplyPatchTool: "apply_patch",
    agents.CustomTool: "custom",
}
NATIVE_TOOLS = tuple(_TYPES)

# These run what the model writes and take no idempotency key, so by default they are not run again.
_WITH_EFFECTS = ("mcp", "code_interpreter", "shell", "local_shell", "apply_patch")
# These hold no code, address or secret, so one that is made in a running function can be sent as data.
_PLAIN_DATA = {
    name: kind
    for kind, name in _TYPES.items()
    if name not in ("mcp", "shell", "local_shell", "apply_patch", "custom")
}


def is_local(tool: object) -> bool:
    """Return whether the tool has code for the tool pod to run. A hosted shell has none."""
    return isinstance(tool, LocalTool) and getattr(tool, "executor", True) is not None


def always_needs_approval(tool: Any) -> bool:
    """Return whether a person must approve each call. With an approval callback, the app's code decides."""
    if isinstance(tool, agents.HostedMCPTool):
        return tool.on_approval_request is None
    return getattr(tool, "needs_approval", False) is True and tool.on_approval is None


def names_of(tool: Any) -> list[str]:
    """Return the names by which agent.yaml can refer to a tool, the most specific first.

    A hosted MCP server has its label, and also the SDK's tool name, which all such servers share.
    """
    return list(filter(None, [_server_label(tool), tool.name]))


def settings_of(tool: Any, manifest: Manifest) -> ToolSettings:
    return manifest.tool_settings(next(filter(manifest.tools.__contains__, names_of(tool)), tool.name))


def _server_label(tool: object) -> str:
    return tool.tool_config.get("server_label", "") if isinstance(tool, agents.HostedMCPTool) else ""


def _type_of(tool: object) -> str:
    return next(name for kind, name in _TYPES.items() if isinstance(tool, kind))


def describe(tool: Any, location: str | None, manifest: Manifest) -> ToolSpec:
    """Return the tool's spec. A tool with no catalog location is described by its fields."""
    kind, settings = _type_of(tool), settings_of(tool, manifest)
    choice = settings.on_unknown_outcome
    return ToolSpec(
        name=tool.name,
        description="",
        parameters={},
        strict=False,
        kind="tool" if is_local(tool) else "hosted",
        target=location or "",
        mcp_server=_server_label(tool),
        needs_approval=always_needs_approval(tool) or settings.needs_approval,
        rerunnable=choice == "rerun" if choice else kind not in _WITH_EFFECTS,
        redact_fields=settings.redact_fields,
        options={} if location else _fields(tool),
        type=kind,
    )


def _fields(tool: Any) -> dict[str, Any]:
    given = {field.name: getattr(tool, field.name) for field in dataclasses.fields(tool)}
    return {
        name: pydantic_core.to_jsonable_python(value) for name, value in given.items() if value is not None
    }


def is_plain_data(tool: object) -> bool:
    """Return whether the pod may build the tool from its fields, if it has no copy of its own."""
    kind, config = _type_of(tool), getattr(tool, "tool_config", {})
    # The provider gets a `tool_config` unchanged, and a container's network policy can name hosts and
    # secrets.
    container = config.get("container")
    reaches_out = isinstance(container, dict) and "network_policy" in container
    return kind in _PLAIN_DATA and config.get("type", kind) == kind and not reaches_out


def from_data(spec: ToolSpec) -> Any:
    """Build a tool from the fields in its spec. Return None unless they describe one that is plain data."""
    try:
        tool = _PLAIN_DATA[spec.type](**spec.options)
        return tool if is_plain_data(tool) else None
    except (LookupError, TypeError, ValueError, AttributeError, agents.UserError):
        return None
