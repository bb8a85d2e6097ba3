"""Checks the SDK's objects for what cannot run durably.

Each `problems_of_` function yields one message for each problem, which says what to write instead.
"""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import agents
import pydantic
from agents import Agent, FunctionTool, Handoff, Model, ModelSettings, RunConfig

from agentengine._internal.config import placeholders
from agentengine_adapter import mcp_servers, native_tools, raw_fields, sdk_internals
from agentengine_adapter.loader import Graph
from agentengine_adapter.models import RegisteredModel
from agentengine_adapter.tools import ToolReference, is_workflow_tool

_STORED_ELSEWHERE = (
    "The engine stores the conversation, so remove it and pass a session id with each message. "
    "In a workflow, pass session=durable.session(), or the last result's to_input_list()."
)
_NO_SANDBOX = "A sandbox's state is not recorded. Use a plain agents.Agent, with function tools for its work."
_NO_EXPORT = (
    "The SDK's traces would carry the conversation out of the runtime. "
    "Remove what turns it on, and set OTEL_EXPORTER_OTLP_ENDPOINT for the platform's own traces."
)

_ADVICE = {
    "previous_response_id": _STORED_ELSEWHERE,
    "auto_previous_response_id": _STORED_ELSEWHERE,
    "conversation_id": _STORED_ELSEWHERE,
    "sandbox": _NO_SANDBOX,
    "tracing": _NO_EXPORT,
    "set_trace_provider": _NO_EXPORT,
}
_RUN_OPTIONS = ("previous_response_id", "auto_previous_response_id", "conversation_id")


def problems_of_options(options: Mapping[str, object]) -> Iterator[str]:
    return (f"{name} is not supported. {_ADVICE[name]}" for name, used in options.items() if used)


def not_found_message(what: str) -> str:
    """Return the message for an object that is not in the catalog."""
    return (
        f"{what} exists only inside a running function, so the tool pod cannot find it. "
        "Make it at module level, or give it to an agent that is."
    )


def problems_of_run(options: Mapping[str, Any], config: RunConfig) -> Iterator[str]:
    yield from problems_of_options({name: options.get(name) not in (None, False) for name in _RUN_OPTIONS})
    yield from problems_of_options({"sandbox": config.sandbox, "tracing": config.tracing})


def problems_of_agent(agent: Agent[Any], graph: Graph) -> Iterator[str]:
    """Yield the problems of the agent itself, without those of its tools and its model."""
    if any(each.__module__.startswith("agents.sandbox") for each in type(agent).__mro__):
        yield f"a {type(agent).__name__} is not supported. {_NO_SANDBOX}"
    for server in agent.mcp_servers:
        yield from problems_of_server(server, graph)
    instructions = agent.instructions if isinstance(agent.instructions, str) else ""
    if variable := placeholders.variable_in(f"{agent.name} {instructions}".encode(errors="replace")):
        yield f"its model request holds the value of {variable}. {placeholders.placeholder_advice(variable)}"
    for handoff in agent.handoffs:
        if not isinstance(handoff, Agent | Handoff):
            yield f"handoffs holds {handoff!r:.80}. Give agents, or agents.handoff(agent)."
    for guardrail in (*agent.input_guardrails, *agent.output_guardrails):
        if not isinstance(guardrail, agents.InputGuardrail | agents.OutputGuardrail):
            yield f"{guardrail!r} is not a guardrail. Mark it @input_guardrail or @output_guardrail."


def problems_of_server(server: object, graph: Graph) -> Iterator[str]:
    if not mcp_servers.is_server(server):
        yield f"mcp_servers holds {server!r:.80}. Give servers from agents.mcp, such as MCPServerStdio."
    elif not graph.catalog.location(server):
        yield not_found_message(f"its MCP server {mcp_servers.name_of(server)!r}")


def problems_of_output_type(output_type: Any) -> Iterator[str]:
    if output_type is None or isinstance(output_type, agents.AgentOutputSchemaBase):
        return
    try:
        agents.AgentOutputSchema(output_type)
    except (agents.UserError, pydantic.PydanticUserError):
        yield (
            f"its output_type {output_type!r} has no strict JSON schema. Use a model with fixed fields, "
            "or agents.AgentOutputSchema(..., strict_json_schema=False)."
        )


def describe_tool(agent: Agent[Any], tool: object) -> str:
    return f"Agent {agent.name!r}, tool {getattr(tool, 'name', None) or getattr(tool, '__name__', tool)!r}"


def problems_of_tool(tool: object, graph: Graph, app: object) -> Iterator[str]:
    if inspect.isroutine(tool):
        if app is None:
            yield "it is a plain function. Mark it @function_tool."
        else:
            yield (
                "it is a plain function. Mark it @app.tool(), and pass what app.tools() gives, as in "
                f"tools=[tool for tool in app.tools() if tool.name == {tool.__name__!r}]."
            )
        return
    if isinstance(tool, native_tools.NATIVE_TOOLS):
        if not graph.catalog.location(tool) and not native_tools.is_plain_data(tool):
            yield not_found_message("it")
        return
    if not isinstance(tool, FunctionTool):
        yield (
            f"a {type(tool).__name__} does not run in the tool pod, so its calls cannot be recorded. "
            "Do its work in a function tool, or on an MCP server."
        )
        return
    if isinstance(tool.on_invoke_tool, ToolReference):
        if tool.on_invoke_tool.app is not app:
            yield "it belongs to another App. Register its function with this app's @app.tool()."
    elif source := mcp_servers.source_of(tool):
        yield from problems_of_server(source[0], graph)
    elif not (sdk_internals.nested_agent(tool) or is_workflow_tool(tool) or graph.catalog.location(tool)):
        yield not_found_message("it")


def problems_of_model(model: object, graph: Graph) -> Iterator[str]:
    if isinstance(model, RegisteredModel):
        if graph.registrations.get(model.llm_id) is not model:
            yield (
                "its model came from app.llm(...) in another call of the entrypoint. "
                "Call app.llm, and build the agents that use its result, each time the entrypoint runs."
            )
    elif isinstance(model, Model) and not graph.catalog.location(model):
        parts = sdk_internals.parts_of_model(model)
        if not (parts and graph.catalog.location(parts[2])):
            yield not_found_message("its model")


def problems_of_settings(settings: ModelSettings, graph: Graph) -> Iterator[str]:
    yield from raw_fields.problems(settings)
    if not graph.catalog.location(settings):
        for name in ("extra_headers", "extra_query", "extra_args"):
            if getattr(settings, name):
                yield not_found_message(f"the ModelSettings with its {name}")


def problems_of_registered_model(registration: RegisteredModel) -> Iterator[str]:
    for name in ("tool_choice", "timeout", "retry"):
        if getattr(registration.settings, name) is not None:
            yield f"{name} is chosen for each call. Move it to the agent's model_settings."
    yield from raw_fields.problems(registration.settings)
