"""Finds the entries under `tools:` in agent.yaml that name no tool, and so protect nothing."""

import contextlib
import difflib
from collections.abc import Iterator, Sequence

from agents import FunctionTool

from agent_engine_sdk_openai_agents._loader import LoadedApp
from agent_engine_sdk_openai_agents._native_tools import NATIVE_TOOLS, names_of
from agentengine._internal.errors import TurnError
from agentengine._internal.manifest import MANIFEST_FILE
from agentengine._internal.specs import McpTool


def unmatched_settings(app: LoadedApp, mcp_tools: Sequence[McpTool] = ()) -> Iterator[str]:
    """A warning for each. It is no error, since an agent may rename its copy of a tool while it runs."""
    if not app.manifest.tools:
        return
    file = app.directory / MANIFEST_FILE
    # An entrypoint that fails is reported by each turn.
    with contextlib.suppress(TurnError):
        catalog = app.build(mcp_tools).catalog
        names = {*app.tools, *(tool.name for tool in mcp_tools)}
        for kind in (FunctionTool, *NATIVE_TOOLS):
            names.update(*map(names_of, catalog.all(kind)))
        for name in sorted(app.manifest.tools.keys() - names):
            nearest = difflib.get_close_matches(name, names, n=1, cutoff=0)
            advice = f"The nearest is {nearest[0]}." if nearest else "Remove it."
            yield f"{file}: tools.{name} names no tool, so it has no effect. {advice}"
