"""Which functions need approval, going by the pod's own copy of the app and not by what a runtime says."""

from collections.abc import Iterator
from typing import Any

from agents import Agent, FunctionTool, Handoff

from agent_engine_sdk_openai_agents import _sdk_internals
from agent_engine_sdk_openai_agents._tools import Issued, RegisteredTool


def needs_approval_by_function(first_agent: Agent[Any]) -> dict[str, bool]:
    """For each registered function that the agents hold: whether every one of them needs approval to call it.

    The entrypoint may set or clear the flag, and may do so for one agent only.
    """
    needs: dict[str, bool] = {}
    for tool in _function_tools(first_agent):
        issued = tool.on_invoke_tool
        if isinstance(issued, Issued) and isinstance(issued.source, RegisteredTool):
            name = issued.source.schema.name
            needs[name] = needs.get(name, True) and tool.needs_approval is not False
    return needs


def _function_tools(first_agent: Agent[Any]) -> Iterator[FunctionTool]:
    """The enabled tools of every agent that can be reached, through handoffs and agent tools."""
    queue, seen = [first_agent], set()
    for agent in queue:
        if id(agent) in seen:
            continue
        seen.add(id(agent))
        for each in (*agent.tools, *agent.handoffs):
            if isinstance(each, Agent):
                queue.append(each)
            elif isinstance(each, Handoff):
                if each.is_enabled and (handoff := _sdk_internals.handoff_options(each)):
                    queue.append(handoff.agent)
            elif isinstance(each, FunctionTool) and each.is_enabled:
                if nested := _sdk_internals.agent_tool_options(each):
                    queue.append(nested.agent)
                yield each
