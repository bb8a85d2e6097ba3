"""The copy of an agent that the Runner runs. Its calls go to the engine, and its callbacks are recorded.

The app's own objects are never changed, since turns share them.
"""

import copy
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import agents
from agents import Agent, FunctionTool, Handoff, Model, ModelSettings, RunContextWrapper

from runtime_svc import (
    agent_tools,
    declared_mcp,
    engine_model,
    function_tools,
    mcp_servers,
    model_specs,
    native_tools,
    support,
    workflow_tools,
)
from runtime_svc.runs import Run, running
from runtime_svc.turn import Decision

T = TypeVar("T")


def copy_for_run(agent: Agent[Any]) -> tuple[Agent[Any], ModelSettings | None]:
    """The Runner calls this before each model call, and when it resumes."""
    run = running()
    for problem in support.problems_of_agent(agent, run.turn.graph):
        run.turn.refuse(f"Agent {agent.name!r}", problem)
    run.agent = agent
    copied, declared = copy.copy(agent), declared_mcp.tools_for(run, agent)
    # The copy's own function must not keep it, and with it the whole conversation, until Python collects.
    get_copy = weakref.ref(copied)

    async def get_all_tools(context: RunContextWrapper[Any]) -> list[agents.Tool]:
        own = get_copy()
        assert own is not None
        # An `on_start` hook may have changed the agent since it was copied.
        take_from_agent(own)
        return [_tool(run, tool) for tool in await type(agent).get_all_tools(own, context)]

    def take_from_agent(own: Agent[Any]) -> None:
        vars(own).update(
            tools=[_tool(run, tool) for tool in (*declared, *agent.tools)],
            mcp_servers=agent.mcp_servers,
            handoffs=[_handoff(run, handoff) for handoff in agent.handoffs],
            model=engine_model.EngineModel(agent.model) if isinstance(agent.model, Model) else agent.model,
            output_type=agent.output_type,
        )

    take_from_agent(copied)
    vars(copied).update(
        get_all_tools=get_all_tools,
        get_system_prompt=_recorded(run, agent, "instructions", agent.get_system_prompt),
        get_prompt=_recorded(run, agent, "prompt", agent.get_prompt),
    )
    return copied, engine_model.without_timeout(agent.model_settings)


def _recorded(run: Run, agent: Agent[Any], field: str, get: Callable[..., Any]) -> Callable[..., Any]:
    """The agent's instructions or prompt, as a recorded value if code decides them."""

    async def get_as_recorded(context: RunContextWrapper[Any]) -> Any:
        if not model_specs.is_dynamic(agent, field):
            return await get(context)
        path = run.scope.next_path(f"{field}:{run.model_calls}")
        return await run.decide(path, lambda: get(context), Decision(None))

    return get_as_recorded


def _once(run: Run, original: object, make: Callable[[], T]) -> T:
    """The run's one copy of a tool or a handoff. The Runner tells them apart by identity."""
    if id(original) not in run.copies:
        made = make()
        run.copies[id(original)] = run.copies[id(made)] = original, made
    return run.copies[id(original)][1]  # type: ignore[no-any-return]


def _tool(run: Run, tool: agents.Tool) -> agents.Tool:
    def make() -> agents.Tool:
        for problem in support.problems_of_tool(tool, run.turn.graph, run.turn.app.app):
            run.turn.refuse(support.tool_owner(run.agent, tool), problem)
        if not isinstance(tool, FunctionTool):
            return native_tools.copy_for_run(run, tool)
        invoker = (
            agent_tools.invoker_for(run, tool)
            or mcp_servers.invoker_for(run, tool)
            or workflow_tools.invoker_for(run, tool)
            or function_tools.PodInvoker(run, tool)
        )
        return invoker.copy_of_tool(is_enabled=_enabled(run, tool.name, tool.is_enabled))

    return _once(run, tool, make)


def _enabled(run: Run, name: str, is_enabled: bool | Callable[..., Any]) -> bool | Callable[..., Any]:
    if isinstance(is_enabled, bool):
        return is_enabled

    async def as_recorded(context: RunContextWrapper[Any], shown: Agent[Any]) -> bool:
        path = run.scope.next_path(f"enabled:{run.model_calls}:{name}")
        return bool(await run.decide(path, lambda: is_enabled(context, run.agent), Decision(True, bool)))

    return as_recorded


def _handoff(run: Run, given: Agent[Any] | Handoff[Any, Any]) -> Handoff[Any, Any]:
    def make() -> Handoff[Any, Any]:
        handoff = agents.handoff(given) if isinstance(given, Agent) else given

        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Any:
            call = next(each for each in run.last_calls if each.name == handoff.tool_name)
            try:
                target = await handoff.on_invoke_handoff(context, arguments)
            except Exception as error:
                if handoff.failure_error_function:
                    run.mark(call, "failed", error=f"The handoff raised {type(error).__name__}.")
                raise
            run.mark(call, "completed")
            return target

        copied = copy.copy(handoff)
        copied.on_invoke_handoff = invoke
        copied.is_enabled = _enabled(run, handoff.tool_name, handoff.is_enabled)
        return copied

    return _once(run, given, make)
