"""Finds the names in agent.yaml that match no tool or agent, and so have no effect."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Sequence

from agents import Agent, FunctionTool

from agentengine._internal.config.manifest import MANIFEST_FILE
from agentengine._internal.errors import TurnError
from agentengine._internal.specs import McpTool
from agentengine_adapter.loader import LoadedApp
from agentengine_adapter.native_tools import NATIVE_TOOLS, names_of


def unmatched_settings(app: LoadedApp, mcp_tools: Sequence[McpTool] | None) -> Iterator[str]:
    """Yield a warning for each such name.

    They are not errors, since an app may create or rename agents and tools while it runs. `mcp_tools` is None
    if the servers of agent.yaml have not been asked for their tools.
    """
    servers = app.manifest.mcp.servers
    if not app.manifest.tools and not any(server.agents for server in servers.values()):
        return
    file = app.directory / MANIFEST_FILE
    # An entrypoint that fails is reported by each turn.
    with contextlib.suppress(TurnError):
        catalog = app.build(mcp_tools or ()).catalog
        agents = catalog.all(Agent)
        for key, server in servers.items():
            for name, advice in _unknown(server.agents or (), {agent.name for agent in agents}):
                yield f"{file}: mcp.servers.{key}.agents has {name!r}, which names no agent. {advice}"
        # While a server's tools are not known, any name could be one of them.
        is_unlisted = servers if mcp_tools is None else any(tool.outage for tool in mcp_tools)
        if is_unlisted or any(agent.mcp_servers for agent in agents):
            return
        names = {*app.tools, *(tool.name for tool in mcp_tools or ())}
        for kind in (FunctionTool, *NATIVE_TOOLS):
            names.update(*map(names_of, catalog.all(kind)))
        for name, advice in _unknown(app.manifest.tools, names):
            yield f"{file}: tools.{name} names no tool, so it has no effect. {advice}"


def _unknown(given: Iterable[str], known: set[str]) -> Iterator[tuple[str, str]]:
    """Yield each name that is not in `known`, with advice on how to correct it."""
    for name in sorted(set(given) - known):
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)
        yield name, f"The nearest is {nearest[0]}." if nearest else "Remove it."
