"""Makes the copy of an agent that the Runner runs.

The copy sends its calls to the engine, and its callbacks are recorded.

The copy's model is a `models.engine_model.EngineModel`, and each of its function tools is invoked through a
`tools.function_tools.ToolInvoker`. The app's own objects are never changed, since turns share them.
"""

import copy
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import agents
from agents import Agent, FunctionTool, Handoff, Model, ModelSettings, RunContextWrapper

from runtime_svc.checks import unsupported
from runtime_svc.models import engine_model, model_specs
from runtime_svc.state.attempt_context import RecordingRules
from runtime_svc.state.runs import Run, require_run
from runtime_svc.tools import (
    agent_mcp,
    agent_tools,
    function_tools,
    manifest_mcp,
    native_tools,
    workflow_tools,
)

T = TypeVar("T")


def copy_for_run(agent: Agent[Any]) -> tuple[Agent[Any], ModelSettings | None]:
    """Return the agent's copy, and any model settings that override its own.

    The Runner calls this before each model call, and when it resumes.
    """
    run = require_run()
    for problem in unsupported.problems_of_agent(agent, run.attempt.graph):
        run.attempt.abort_unsupported(f"Agent {agent.name!r}", problem)
    run.agent = agent
    copied, manifest_tools = copy.copy(agent), manifest_mcp.tools_for(run, agent)
    # `get_all_tools` refers to the copy weakly. A cycle would hold the copy, and with it the whole
    # conversation, until the next garbage collection.
    get_copy = weakref.ref(copied)

    async def get_all_tools(context: RunContextWrapper[Any]) -> list[agents.Tool]:
        target = get_copy()
        assert target is not None
        # An `on_start` hook may have changed the agent since it was copied.
        sync_from_agent(target)
        return [_copy_tool(run, tool) for tool in await type(agent).get_all_tools(target, context)]

    def sync_from_agent(target: Agent[Any]) -> None:
        vars(target).update(
            tools=[_copy_tool(run, tool) for tool in (*manifest_tools, *agent.tools)],
            mcp_servers=agent.mcp_servers,
            handoffs=[_copy_handoff(run, handoff) for handoff in agent.handoffs],
            model=engine_model.EngineModel(agent.model) if isinstance(agent.model, Model) else agent.model,
            output_type=agent.output_type,
        )

    sync_from_agent(copied)
    vars(copied).update(
        get_all_tools=get_all_tools,
        get_system_prompt=_recorded_getter(run, agent, "instructions", agent.get_system_prompt),
        get_prompt=_recorded_getter(run, agent, "prompt", agent.get_prompt),
    )
    return copied, engine_model.timeout_override(agent.model_settings)


def _recorded_getter(run: Run, agent: Agent[Any], field: str, get: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the getter of the agent's instructions or prompt, to record the value if code computes it."""

    async def get_recorded(context: RunContextWrapper[Any]) -> Any:
        if not model_specs.is_dynamic(agent, field):
            return await get(context)
        path = run.scope.next_path(f"{field}:{run.model_calls}")
        return await run.run_callback(path, lambda: get(context), RecordingRules(None))

    return get_recorded


def _copy_once(run: Run, original: object, make: Callable[[], T]) -> T:
    """Return the run's only copy of a tool or a handoff, since the Runner compares them by identity."""
    if id(original) not in run.copies:
        made = make()
        run.copies[id(original)] = run.copies[id(made)] = original, made
    return run.copies[id(original)][1]  # type: ignore[no-any-return]


def _copy_tool(run: Run, tool: agents.Tool) -> agents.Tool:
    """Return the tool's copy, with the invoker for its kind. An ordinary tool gets a `PodInvoker`."""

    def make() -> agents.Tool:
        for problem in unsupported.problems_of_tool(tool, run.attempt.graph, run.attempt.app.app_object):
            run.attempt.abort_unsupported(unsupported.describe_tool(run.agent, tool), problem)
        if not isinstance(tool, FunctionTool):
            return native_tools.copy_for_run(run, tool)
        invoker = (
            agent_tools.invoker_for(run, tool)
            or agent_mcp.invoker_for(run, tool)
            or workflow_tools.invoker_for(run, tool)
            or function_tools.PodInvoker(run, tool)
        )
        return invoker.copy_of_tool(is_enabled=_recorded_is_enabled(run, tool.name, tool.is_enabled))

    return _copy_once(run, tool, make)


def _recorded_is_enabled(
    run: Run, name: str, is_enabled: bool | Callable[..., Any]
) -> bool | Callable[..., Any]:
    if isinstance(is_enabled, bool):
        return is_enabled

    async def is_enabled_recorded(context: RunContextWrapper[Any], _agent: Agent[Any]) -> bool:
        path = run.scope.next_path(f"enabled:{run.model_calls}:{name}")
        return bool(
            await run.run_callback(path, lambda: is_enabled(context, run.agent), RecordingRules(True, bool))
        )

    return is_enabled_recorded


def _copy_handoff(run: Run, original: Agent[Any] | Handoff[Any, Any]) -> Handoff[Any, Any]:
    """Return the handoff's copy, which runs in the runtime and tells the engine how its call ended."""

    def make() -> Handoff[Any, Any]:
        handoff = agents.handoff(original) if isinstance(original, Agent) else original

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
        copied.is_enabled = _recorded_is_enabled(run, handoff.tool_name, handoff.is_enabled)
        return copied

    return _copy_once(run, original, make)
