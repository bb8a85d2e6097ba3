"""Builds the copy of the graph that the Runner runs, in which every model and tool asks the engine."""

from collections.abc import Mapping
from typing import Any

import agents
import pydantic_core
from agents import Agent, FunctionTool, Handoff, ModelSettings, RunContextWrapper
from agents.tool_context import ToolContext

from agentengine._internal import json_values
from runtime_svc import guardrails, sdk_internals
from runtime_svc.engine_model import EngineModel
from runtime_svc.graph import CheckedAgent, CheckedTool
from runtime_svc.turn import Turn, scope


def shadow_graph(turn: Turn, checked: Mapping[str, CheckedAgent], first: str) -> Agent[Any]:
    shadows = {
        name: shadow_agent(turn, agent, withhold_text=bool(agent.original.output_guardrails))
        for name, agent in checked.items()
    }
    for name, agent in checked.items():
        tools: list[agents.Tool] = []
        for tool in agent.tools:
            if not tool.enabled:
                continue
            if tool.spec.kind == "handoff":
                shadows[name].handoffs.append(_handoff(turn, tool, shadows[tool.spec.target]))
            elif tool.spec.kind == "agent":
                tools.append(_agent_tool(turn, tool, shadows[tool.spec.target]))
            else:
                tools.append(_pod_tool(turn, tool))
        shadows[name].tools = tools
        shadows[name].output_guardrails = guardrails.output_checks(turn, agent.original)
    shadows[first].input_guardrails = guardrails.input_checks(turn, checked[first].original)
    return shadows[first]


def shadow_agent(turn: Turn, agent: CheckedAgent, withhold_text: bool) -> Agent[Any]:
    return Agent(
        name=agent.spec.agent,
        instructions=agent.spec.instructions,
        model=EngineModel(turn, agent.spec, withhold_text),
        model_settings=ModelSettings(tool_choice=agent.spec.settings.tool_choice),
        output_type=agent.original.output_type,
        reset_tool_choice=agent.original.reset_tool_choice,
    )


def _pod_tool(turn: Turn, tool: CheckedTool) -> FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> str:
        reply = await turn.advance(turn.calls[context.tool_call_id], invalid=tool.check_arguments(arguments))
        return turn.tool_failure_text if reply.failed else reply.output

    shadow = FunctionTool(tool.spec.name, "", {}, invoke, strict_json_schema=False)
    return _gated_as_recorded(turn, tool, shadow)


def _agent_tool(turn: Turn, tool: CheckedTool, nested: Agent[Any]) -> FunctionTool:
    shadow = nested.as_tool(tool.spec.name, "", failure_error_function=None, **tool.as_tool_options or {})
    run_nested = shadow.on_invoke_tool

    async def invoke(context: ToolContext[Any], arguments: str) -> str | None:
        call = turn.calls[context.tool_call_id]
        if (await turn.advance(call, invalid=tool.check_arguments(arguments))).failed:
            return turn.tool_failure_text
        turn.cleanup.callback(sdk_internals.nested_run_cleanup(context))
        with scope(call.path):
            answer = await run_nested(context, arguments)
        if answer is None:  # it stopped for a wait
            return None
        text = (
            answer if type(answer) is str else json_values.canonical(pydantic_core.to_jsonable_python(answer))
        )
        await turn.advance(call, output=text)
        return text

    shadow.on_invoke_tool = invoke
    return _gated_as_recorded(turn, tool, shadow)


def _gated_as_recorded(turn: Turn, tool: CheckedTool, shadow: FunctionTool) -> FunctionTool:
    async def needs_approval(context: RunContextWrapper[Any], parsed: dict[str, Any], call_id: str) -> bool:
        call = turn.calls[call_id]
        return call.needs_approval and tool.check_arguments(call.arguments) is None

    shadow.needs_approval = needs_approval
    return shadow


def _handoff(turn: Turn, tool: CheckedTool, target: Agent[Any]) -> Handoff[Any, Any]:
    async def take(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
        await turn.advance(turn.latest_call_to(tool.spec.name))
        return target

    shadow = agents.handoff(target, tool_name_override=tool.spec.name)
    shadow.on_invoke_handoff = take
    return shadow
