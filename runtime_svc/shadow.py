"""Builds the copy of the graph that the Runner runs, in which every model and tool asks the engine."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import agents
import pydantic_core
from agents import Agent, FunctionTool, Handoff, ModelSettings, RunContextWrapper
from agents.tool_context import ToolContext

from agent_engine_sdk_openai_agents import _sdk_internals
from agentengine._internal import json_values
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import REVIEW_TOOL
from runtime_svc import guardrails
from runtime_svc.engine_model import EngineModel
from runtime_svc.graph import CheckedAgent, CheckedTool, refuse_placeholder
from runtime_svc.turn import Turn, app_code, scope


def shadow_graph(turn: Turn, checked: Mapping[str, CheckedAgent], first: str, may_review: bool) -> Agent[Any]:
    shadows = {
        name: shadow_agent(turn, agent, withhold_text=bool(agent.original.output_guardrails))
        for name, agent in checked.items()
    }
    for name, agent in checked.items():
        tools: list[agents.Tool] = [_review_stop()] if may_review else []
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


def shadow_agent(turn: Turn, agent: CheckedAgent, withhold_text: bool, judge: bool = False) -> Agent[Any]:
    return Agent(
        name=agent.spec.agent,
        instructions=agent.spec.instructions,
        model=EngineModel(turn, agent.spec, withhold_text, judge),
        model_settings=ModelSettings(tool_choice=agent.spec.settings.tool_choice),
        output_type=agent.original.output_type,
        reset_tool_choice=agent.original.reset_tool_choice,
    )


def _review_stop() -> FunctionTool:
    """It is in no `ModelSpec`, so no model is offered it."""

    async def invoke(context: ToolContext[Any], arguments: str) -> str:
        return ""

    return FunctionTool(REVIEW_TOOL, "", {}, invoke, strict_json_schema=False, needs_approval=True)


def _pod_tool(turn: Turn, tool: CheckedTool) -> FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> str:
        call = turn.calls[context.tool_call_id]
        reply = call.result or await turn.advance(call, invalid=tool.check_arguments(arguments))
        return turn.tool_failure_text if reply.failed and not reply.output else reply.output

    shadow = FunctionTool(tool.spec.name, "", {}, invoke, strict_json_schema=False)
    return _gated_as_recorded(turn, tool, shadow)


def _agent_tool(turn: Turn, tool: CheckedTool, nested: Agent[Any]) -> FunctionTool:
    shadow = nested.as_tool(tool.spec.name, "", failure_error_function=None, **_watched_options(tool))
    run_nested = shadow.on_invoke_tool

    async def invoke(context: ToolContext[Any], arguments: str) -> str | None:
        call = turn.calls[context.tool_call_id]
        if (await turn.advance(call, invalid=tool.check_arguments(arguments))).failed:
            return turn.tool_failure_text
        turn.cleanup.callback(_sdk_internals.nested_run_cleanup(context))
        with scope(call.path):
            answer = await run_nested(context, arguments)
        if answer is None:  # it stopped for a wait
            return None
        text = _as_text(tool, answer)
        await turn.advance(call, output=text)
        return text

    shadow.on_invoke_tool = invoke
    return _gated_as_recorded(turn, tool, shadow)


def _watched_options(tool: CheckedTool) -> dict[str, Any]:
    """The app's options for `as_tool`, with callbacks whose faults name them."""
    options = dict(tool.as_tool_options or {})
    builder, extractor = options["input_builder"], options["custom_output_extractor"]

    async def build_input(given: object) -> object:
        owner = f"The input_builder of agent tool {tool.spec.name!r}"
        with app_code(owner):
            built = await _called(builder, given)
        if not isinstance(built, str | list):
            problem = f"{owner} returned {type(built).__name__}. Return a string or a list of messages."
            raise TurnError(FailureCode.AGENT_ERROR, problem)
        return built

    async def extract(result: agents.RunResult) -> str:
        # The app asked for no such approval, and its extractor may not expect one.
        result.new_items = [
            item
            for item in result.new_items
            if not (isinstance(item, agents.ToolApprovalItem) and item.name == REVIEW_TOOL)
        ]
        with app_code(f"The custom_output_extractor of agent tool {tool.spec.name!r}"):
            extracted = await _called(extractor, result)
        # As text at once, since None would be taken for a wait.
        text = _as_text(tool, extracted)
        refuse_placeholder(tool.spec.target, text.encode())
        return text

    return options | {
        "input_builder": builder and build_input,
        "custom_output_extractor": extractor and extract,
    }


async def _called(callback: Callable[[object], object], argument: object) -> object:
    value = callback(argument)
    return await value if inspect.isawaitable(value) else value


def _as_text(tool: CheckedTool, answer: object) -> str:
    if type(answer) is str:
        return answer
    try:
        return json_values.canonical(pydantic_core.to_jsonable_python(answer))
    except ValueError as error:
        raise TurnError(
            FailureCode.AGENT_ERROR,
            f"Agent tool {tool.spec.name!r}: its answer has no JSON form ({error}). Give it as a string.",
        ) from None


def _gated_as_recorded(turn: Turn, tool: CheckedTool, shadow: FunctionTool) -> FunctionTool:
    async def needs_approval(context: RunContextWrapper[Any], parsed: dict[str, Any], call_id: str) -> bool:
        call = turn.calls[call_id]
        return call.was_asked or (call.needs_approval and tool.check_arguments(call.arguments) is None)

    shadow.needs_approval = needs_approval
    return shadow


def _handoff(turn: Turn, tool: CheckedTool, target: Agent[Any]) -> Handoff[Any, Any]:
    async def take(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
        await turn.advance(turn.latest_call_to(tool.spec.name))
        return target

    shadow = agents.handoff(target, tool_name_override=tool.spec.name)
    shadow.on_invoke_handoff = take
    return shadow
