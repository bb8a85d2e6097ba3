"""Which functions need approval, going by the pod's own copy of the app and not by what a runtime says."""

from agents import Agent, FunctionTool

from agentengine_adapter.catalog import Catalog
from agentengine_adapter.tools import Issued, RegisteredTool


def needs_approval_by_function(catalog: Catalog) -> dict[str, bool]:
    """For each registered function that the agents hold: whether every one of them needs approval to call it.

    The entrypoint may set or clear the flag, and may do so for one agent only.
    """
    needs: dict[str, bool] = {}
    for tool in (tool for agent in catalog.all(Agent) for tool in agent.tools):
        if not isinstance(tool, FunctionTool) or tool.is_enabled is False:
            continue
        issued = tool.on_invoke_tool
        if isinstance(issued, Issued) and isinstance(issued.source, RegisteredTool):
            name = issued.source.schema.name
            needs[name] = needs.get(name, True) and tool.needs_approval is True
    return needs
