"""Everything that reads the private attributes of the SDK's agents and tools. Contract tests cover each."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agents import Agent, FunctionTool, Handoff, ModelSettings, agent_tool_state
from agents.agent_tool_input import AgentAsToolInput
from agents.tool_context import ToolContext
from pydantic import TypeAdapter

_UNSUPPORTED_AS_TOOL_OPTIONS = ("on_stream", "hooks", "session", "previous_response_id", "conversation_id")


def own_settings(agent: Agent[Any]) -> ModelSettings:
    """The agent's model settings, without the defaults that the SDK filled in."""
    if agent._uses_implicit_model_settings():
        return ModelSettings()
    filled_in: dict[str, Any] = dict.fromkeys(agent._implicit_request_fields())
    return dataclasses.replace(agent.model_settings, **filled_in) if filled_in else agent.model_settings


def has_explicit_settings(agent: Agent[Any]) -> bool:
    return not agent._implicit_request_fields()


def has_namespace(tool: FunctionTool) -> bool:
    return tool._tool_namespace is not None


@dataclass(frozen=True)
class AgentToolOptions:
    agent: Agent[Any]
    arguments: TypeAdapter[Any]
    # What to give `as_tool` to make the same tool from a copy of the agent.
    supported: dict[str, Any]
    unsupported: list[str]


def agent_tool_options(tool: FunctionTool) -> AgentToolOptions | None:
    """What `Agent.as_tool` was given, or None for a tool that it did not make or that was rewired."""
    implementation = getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)
    if not tool._is_agent_tool or implementation is None or tool._resolve_agent_tool_run_config is None:
        return None
    given = _closure(inspect.unwrap(implementation))
    unsupported = [name for name in _UNSUPPORTED_AS_TOOL_OPTIONS if given[name] is not None]
    if tool._resolve_agent_tool_run_config(None) is not None:
        unsupported.append("run_config")
    parameters = given["params_adapter"]._type
    supported = {name: given[name] for name in ("max_turns", "custom_output_extractor", "input_builder")} | {
        "parameters": None if parameters is AgentAsToolInput else parameters,
        "include_input_schema": given["schema_info"].json_schema is not None,
    }
    return AgentToolOptions(given["self"], given["params_adapter"], supported, unsupported)


@dataclass(frozen=True)
class HandoffOptions:
    agent: Agent[Any]
    unsupported: list[str]


def handoff_options(handoff: Handoff[Any, Any]) -> HandoffOptions | None:
    """What `agents.handoff` was given, or None for a `Handoff` that it did not make or that was rewired."""
    invoke = handoff.on_invoke_handoff
    if not isinstance(invoke, functools.partial) or not invoke.args:
        return None
    if getattr(invoke.args[0], "__qualname__", "") != "handoff.<locals>._invoke_handoff_impl":
        return None
    given = _closure(invoke.args[0])
    return HandoffOptions(
        given["agent"], [name for name in ("input_type", "on_handoff") if given[name] is not None]
    )


def nested_run_cleanup(context: ToolContext[Any]) -> Callable[[], None]:
    """The SDK keeps a suspended nested run in a global, and `to_state()` copies it there under new scopes."""
    call = context.tool_call
    assert call is not None

    def drop_in_every_scope() -> None:
        for scope_id, call_identity in list(agent_tool_state._agent_tool_run_results_by_obj):
            if call_identity == id(call):
                agent_tool_state.drop_agent_tool_run_result(call, scope_id=scope_id)

    return drop_in_every_scope


def ignore_abandoned_steps() -> None:
    """An attempt can end just as the Runner has made its next step's task. Nothing of that step has run."""
    warnings.filterwarnings("ignore", "coroutine 'run_single_turn' was never awaited", RuntimeWarning)


def _closure(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__, strict=True)
    return {name: cell.cell_contents for name, cell in cells}
