"""Walks an app's agents once, refuses what is unsupported, and describes the rest."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import agents
import msgspec
import pydantic
from agents import Agent, FunctionTool, Handoff

from agent_engine_sdk_openai_agents import _sdk_internals
from agent_engine_sdk_openai_agents._loader import Graph
from agent_engine_sdk_openai_agents._models import Registration
from agent_engine_sdk_openai_agents._tools import Issued
from agentengine._internal import placeholders
from agentengine._internal.specs import REVIEW_TOOL, McpTool, ModelSpec, ToolSpec
from runtime_svc import arguments, model_rules
from runtime_svc.refusals import refuse, refuse_any

_RUNNER_HOOKS = ("get_system_prompt", "get_prompt", "get_all_tools", "get_mcp_tools")


@dataclass(frozen=True)
class CheckedTool:
    """A function tool, an agent tool or a handoff."""

    spec: ToolSpec
    check_arguments: arguments.ArgumentCheck = lambda _: None
    agent: Agent[Any] | None = None
    as_tool_options: Mapping[str, Any] | None = None
    enabled: bool = True


@dataclass(frozen=True)
class CheckedAgent:
    original: Agent[Any]
    spec: ModelSpec
    tools: list[CheckedTool]

    def targets(self, *kinds: str) -> list[str]:
        return [tool.spec.target for tool in self.tools if tool.spec.kind in kinds]


def check_graph(graph: Graph, app: object, max_agent_depth: int) -> dict[str, CheckedAgent]:
    """Every reachable agent by name, the entrypoint's first."""
    refuse_any("The app", {"tracing": agents.trace("probe").trace_id != "no-op"})
    for registration in graph.registrations.values():
        model_rules.check_registration(registration)
    checked: dict[str, CheckedAgent] = {}
    queue, names_repeat = [graph.first_agent], False
    for agent in queue:
        if agent.name not in checked:
            checked[agent.name] = check_agent(agent, graph, app)
            queue += [tool.agent for tool in checked[agent.name].tools if tool.agent]
        elif checked[agent.name].original is not agent:
            refuse(f"Agent {agent.name!r}", "two agents have this name, which sessions store. Rename one.")
            names_repeat = True
    # Nesting is followed by name, so a repeated one would look like a cycle.
    if not names_repeat:
        _check_nesting(checked, max_agent_depth)
    return checked


def reachable(checked: Mapping[str, CheckedAgent], first: str, *kinds: str) -> list[str]:
    found, seen = [first], {first}
    for name in found:
        new = [target for target in dict.fromkeys(checked[name].targets(*kinds)) if target not in seen]
        found += new
        seen.update(new)
    return found


def check_agent(agent: Agent[Any], graph: Graph, app: object) -> CheckedAgent:
    owner = f"Agent {agent.name!r}"
    if not agent.name.strip():
        refuse(owner, "its name is empty, and sessions store agents by name. Give it one.")
    kind = type(agent)
    from_sdk = any(
        each.__module__.startswith("agents.") for each in kind.__mro__[: kind.__mro__.index(Agent)]
    )
    if from_sdk or any(getattr(kind, name) is not getattr(Agent, name) for name in _RUNNER_HOOKS):
        refuse(owner, f"{kind.__name__} changes how an agent runs. Use a plain agents.Agent.")
    refuse_any(
        owner,
        {
            "hooks": agent.hooks is not None,
            "prompt": agent.prompt is not None,
            "dynamic instructions": callable(agent.instructions),
            "tool_use_behavior": agent.tool_use_behavior != "run_llm_again",
            "mcp_servers": agent.mcp_servers,
        },
    )
    model = agent.model
    if not isinstance(model, Registration) or graph.registrations.get(model.llm_id) is not model:
        refuse(
            owner,
            "its model did not come from app.llm(...) in this call of the entrypoint, so its calls could "
            "not be recorded. Build the agent in the entrypoint, with "
            f"model=app.llm({repr(model) if isinstance(model, str) else '...'}).",
        )
    _check_output_type(owner, agent.output_type)
    _check_guardrails(owner, [*agent.input_guardrails, *agent.output_guardrails])
    tools = [checked for tool in agent.tools if (checked := _check_tool(owner, tool, app))]
    tools += [checked for handoff in agent.handoffs if (checked := _check_handoff(owner, handoff))]
    _check_names(owner, [tool.spec.name for tool in tools])
    spec = ModelSpec(
        agent=agent.name,
        llm_id=model.llm_id if isinstance(model, Registration) else "",
        instructions=agent.instructions if isinstance(agent.instructions, str) else None,
        tools=[tool.spec for tool in tools if tool.enabled],
        settings=model_rules.call_settings(owner, _sdk_internals.own_settings(agent)),
        explicit_settings=_sdk_internals.has_explicit_settings(agent),
    )
    refuse_placeholder(agent.name, msgspec.json.encode(spec))
    return CheckedAgent(agent, spec, tools)


def refuse_placeholder(agent_name: str, request: bytes) -> None:
    if variable := placeholders.variable_in(request):
        advice = placeholders.placeholder_advice(variable)
        refuse(f"Agent {agent_name!r}", f"its model request holds the value of {variable}. {advice}")


def _check_output_type(owner: str, output_type: Any) -> None:
    if output_type is None or isinstance(output_type, agents.AgentOutputSchemaBase):
        return
    try:
        agents.AgentOutputSchema(output_type)
    except (agents.UserError, pydantic.PydanticUserError):
        refuse(
            owner,
            f"its output_type {output_type!r} has no strict JSON schema. Use a model with fixed fields, "
            "or agents.AgentOutputSchema(..., strict_json_schema=False).",
        )


def _check_guardrails(owner: str, guardrails: Iterable[object]) -> None:
    for guardrail in guardrails:
        if not isinstance(guardrail, agents.InputGuardrail | agents.OutputGuardrail):
            refuse(owner, f"{guardrail!r} is not a guardrail. Mark it @input_guardrail or @output_guardrail.")
        elif not guardrail.name and not inspect.isroutine(guardrail.guardrail_function):
            made_from = type(guardrail.guardrail_function).__name__
            refuse(owner, f"a guardrail made from a {made_from} has no name to report. Give it name=...")


def _check_names(owner: str, names: list[str]) -> None:
    if REVIEW_TOOL in names:
        refuse(owner, f"the name {REVIEW_TOOL} is reserved for the platform. Rename that tool or handoff.")
    for name, count in Counter(names).items():
        if count > 1:
            refuse(owner, f"{count} of its tools and handoffs are called {name!r}. Give each its own name.")


def _check_tool(agent_owner: str, tool: agents.Tool, app: object) -> CheckedTool | None:
    owner = f"{agent_owner}, tool {getattr(tool, 'name', None) or getattr(tool, '__name__', tool)!r}"
    if inspect.isroutine(tool):
        refuse(
            owner,
            "it is a plain function. Mark it @app.tool(), and pass what app.tools() gives, as in "
            f"tools=[tool for tool in app.tools() if tool.name == {tool.__name__!r}].",
        )
        return None
    if not isinstance(tool, FunctionTool):
        refuse(
            owner,
            f"a {type(tool).__name__} does not run in the tool pod, so its calls cannot be recorded. "
            "Do its work in an @app.tool() function, or list a server under mcp.servers in agent.yaml.",
        )
        return None
    refuse_any(
        owner,
        {
            "a callable needs_approval": not isinstance(tool.needs_approval, bool),
            "a callable is_enabled": not isinstance(tool.is_enabled, bool),
            "tool_input_guardrails": tool.tool_input_guardrails,
            "tool_output_guardrails": tool.tool_output_guardrails,
            "timeout_seconds": tool.timeout_seconds is not None,
            "defer_loading": tool.defer_loading,
            "custom_data_extractor": tool.custom_data_extractor,
            "allowed_callers": tool.allowed_callers,
            "output_json_schema": tool.output_json_schema,
            "tool_namespace": _sdk_internals.has_namespace(tool),
        },
    )
    spec: Callable[..., ToolSpec] = functools.partial(
        ToolSpec,
        name=tool.name,
        description=tool.description,
        parameters=tool.params_json_schema,
        strict=tool.strict_json_schema,
        needs_approval=tool.needs_approval is True,
    )
    checked: Callable[..., CheckedTool] = functools.partial(CheckedTool, enabled=tool.is_enabled is True)
    if nested := _sdk_internals.agent_tool_options(tool):
        refuse_any(owner, dict.fromkeys(nested.unsupported, True))
        check = arguments.agent_tool_check(nested.arguments)
        return checked(spec(kind="agent", target=nested.agent.name), check, nested.agent, nested.supported)
    issued = tool.on_invoke_tool
    if not isinstance(issued, Issued):
        refuse(
            owner,
            "it did not come from app.tools(), so it would run in the runtime, unrecorded. "
            "Mark its function @app.tool() instead of @function_tool, and pass app.tools().",
        )
        return None
    if issued.app is not app:
        refuse(owner, "it belongs to another App. Register its function with this app's @app.tool().")
    source = issued.source
    if isinstance(source, McpTool):
        remote = spec(
            kind="tool", target=source.name_on_server, mcp_server=source.server, rerunnable=source.rerunnable
        )
        return checked(remote, arguments.mcp_check(source))
    local = spec(kind="tool", target=source.schema.name, redact_fields=source.redact_fields)
    return checked(local, arguments.function_check(source))


def _check_handoff(agent_owner: str, given: object) -> CheckedTool | None:
    handoff = agents.handoff(given) if isinstance(given, Agent) else given
    if not isinstance(handoff, Handoff):
        refuse(agent_owner, f"handoffs holds {given!r}. Give agents, or agents.handoff(agent).")
        return None
    owner = f"{agent_owner}, handoff {handoff.tool_name!r}"
    options = _sdk_internals.handoff_options(handoff)
    if options is None:
        refuse(owner, "a hand-built Handoff has no agent that can be checked. Use agents.handoff(agent).")
        return None
    refuse_any(
        owner,
        {
            **dict.fromkeys(options.unsupported, True),
            "input_filter": handoff.input_filter,
            "nest_handoff_history": handoff.nest_handoff_history,
            "a callable is_enabled": not isinstance(handoff.is_enabled, bool),
        },
    )
    spec = ToolSpec(
        name=handoff.tool_name,
        description=handoff.tool_description,
        parameters=handoff.input_json_schema,
        strict=handoff.strict_json_schema,
        kind="handoff",
        target=options.agent.name,
    )
    return CheckedTool(spec, agent=options.agent, enabled=handoff.is_enabled is True)


def _check_nesting(checked: Mapping[str, CheckedAgent], max_depth: int) -> None:
    endless = False
    for name, agent in checked.items():
        for nested in agent.targets("agent"):
            if name in reachable(checked, nested, "agent", "handoff"):
                refuse(
                    f"Agent {name!r}",
                    f"it can reach itself through its agent tool {nested!r}. Remove the handoff or agent "
                    "tool that leads back: a nested agent returns to its caller by answering.",
                )
                endless = True
                continue
            for inner in reachable(checked, nested, "handoff"):
                if checked[inner].original.input_guardrails or checked[inner].original.output_guardrails:
                    refuse(
                        f"Agent {inner!r}",
                        f"it has guardrails and runs inside an agent tool of {name!r}, where they are not "
                        "supported. Put them on the calling agent.",
                    )
    if not endless:
        _check_depth(checked, max_depth)


def _check_depth(checked: Mapping[str, CheckedAgent], max_depth: int) -> None:
    first = next(iter(checked))
    level, depth = {first}, 0
    while level := {
        nested
        for name in level
        for peer in reachable(checked, name, "handoff")
        for nested in checked[peer].targets("agent")
    }:
        depth += 1
    if depth > max_depth:
        refuse(
            f"Agent {first!r}",
            f"its agent tools nest {depth} levels deep, and the limit is {max_depth}. "
            "Flatten them, or raise --max-agent-depth.",
        )
