"""Finds the tools that are not functions, such as hosted ones, in the pod's own copy of the app."""

import dataclasses
from collections.abc import Callable
from typing import Any

from agents import HostedMCPTool, Tool

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.specs import ToolSpec
from agentengine_adapter import native_tools
from agentengine_adapter.loader import Graph
from toolpod_svc.models.sources import UnknownModel

FindTool = Callable[[ToolSpec], Tool]


def find_tool(graph: Graph, manifest: Manifest, spec: ToolSpec) -> Tool:
    """Return the tool that `spec` names.

    Raise `UnknownModel` if it is missing or differs from `spec`. The two must agree, because the engine has
    applied its policies to `spec`.
    """
    tool: Any = graph.catalog.get(spec.target, object) if spec.target else native_tools.from_data(spec)
    if not isinstance(tool, native_tools.NATIVE_TOOLS):
        raise UnknownModel(f"its app has no {spec.name!r} tool at {spec.target!r}")
    found: Any = tool
    if _policy_fields(native_tools.describe(found, spec.target, manifest)) != _policy_fields(spec):
        raise UnknownModel(
            f"its copy of the tool {spec.name!r}, or of its settings, differs from the runtime's"
        )
    if isinstance(tool, HostedMCPTool) and native_tools.settings_of(tool, manifest).needs_approval:
        return dataclasses.replace(tool, tool_config=tool.tool_config | {"require_approval": "always"})
    return found  # type: ignore[no-any-return]


def _policy_fields(spec: ToolSpec) -> object:
    return spec.type, spec.kind, spec.name, spec.mcp_server, spec.needs_approval, spec.rerunnable


def credentials_of(tool: Tool) -> list[object]:
    """Return the mappings with a hosted MCP server's credentials, which a provider's error may quote."""
    return [tool.tool_config, tool.tool_config.get("headers")] if isinstance(tool, HostedMCPTool) else []
