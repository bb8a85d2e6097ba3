"""Builds the `ModelSpec` that describes a model call to the engine and the tool pod."""

import dataclasses
import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pydantic_core
from agents import (
    Agent,
    AgentOutputSchemaBase,
    FunctionTool,
    Handoff,
    Model,
    ModelSettings,
    MultiProvider,
    Tool,
)
from agents.models import get_default_model

from agentengine._internal.specs import POD_SETTINGS, ModelSpec, OutputSchema, ToolSpec
from agentengine_adapter import sdk_internals
from agentengine_adapter.models import RegisteredModel
from runtime_svc.checks import unsupported
from runtime_svc.state.runs import Run
from runtime_svc.tools import native_tools
from runtime_svc.tools.function_tools import ToolInvoker

_GETTERS = {"instructions": "get_system_prompt", "prompt": "get_prompt"}
# `retry` is not sent, because the Runner does those retries, and each is its own recorded call.
_SENT_SETTINGS = [
    each.name for each in dataclasses.fields(ModelSettings) if each.name not in ("retry", *POD_SETTINGS)
]


@dataclass
class ModelArguments:
    """The parameters of `Model.get_response`."""

    system_instructions: str | None
    input: Any
    model_settings: ModelSettings
    tools: list[Tool]
    output_schema: AgentOutputSchemaBase | None
    handoffs: list[Handoff[Any, Any]]
    tracing: object
    previous_response_id: str | None = None
    conversation_id: str | None = None
    prompt: Any = None


def is_dynamic(agent: Agent[Any], field: str) -> bool:
    """Return whether code computes the agent's `instructions` or its `prompt`."""
    getter = _GETTERS[field]
    return callable(getattr(agent, field)) or getattr(type(agent), getter) is not getattr(Agent, getter)


def spec_for(
    run: Run, selected: Model | str | None, arguments: ModelArguments, implicit: Collection[str]
) -> ModelSpec:
    """Describe a model call, apart from its input. `implicit` names the settings that are SDK defaults."""
    agent, schema = run.agent, arguments.output_schema
    spec = ModelSpec(
        agent=agent.name,
        llm_id="",
        instructions=arguments.system_instructions,
        tools=[*map(tool_spec, arguments.tools), *map(_handoff_spec, arguments.handoffs)],
        settings={},
        implicit_settings=sorted(implicit),
        prompt=arguments.prompt and _as_json(arguments.prompt),
        dynamic=_dynamic_parts(run),
        runner_retries=bool(
            arguments.model_settings.retry and arguments.model_settings.retry.max_retries is not None
        ),
    )
    if schema and not schema.is_plain_text():
        spec.output_schema = OutputSchema(schema.name(), schema.json_schema(), schema.is_strict_json_schema())
    _add_settings(run, spec, arguments.model_settings)
    _add_model(run, spec, selected)
    return spec


def tool_spec(tool: Tool) -> ToolSpec:
    """Return the spec that was made when the tool was copied for the run."""
    if not isinstance(tool, FunctionTool):
        return native_tools.spec_of(tool)
    invoker: object = tool.on_invoke_tool
    assert isinstance(invoker, ToolInvoker)
    return invoker.spec


def _handoff_spec(handoff: Handoff[Any, Any]) -> ToolSpec:
    return ToolSpec(
        name=handoff.tool_name,
        description=handoff.tool_description,
        parameters=handoff.input_json_schema,
        strict=handoff.strict_json_schema,
        kind="handoff",
        target=handoff.agent_name,
    )


def _dynamic_parts(run: Run) -> list[str]:
    """Name the parts of the request that the app's code computes anew for each call."""
    agent = run.agent
    parts = {
        "instructions": run.config.call_model_input_filter
        or any(is_dynamic(agent, name) for name in _GETTERS),
        "tools": agent.mcp_servers
        or any(callable(getattr(each, "is_enabled", None)) for each in (*agent.tools, *agent.handoffs)),
    }
    return [name for name, dynamic in parts.items() if dynamic]


def _add_settings(run: Run, spec: ModelSpec, resolved: ModelSettings) -> None:
    """Add the model settings. Those that only the pod may read are sent as a catalog location."""
    spec.settings = {
        name: _as_json(value) for name in _SENT_SETTINGS if (value := getattr(resolved, name)) is not None
    }
    for settings in filter(None, (run.agent.model_settings, run.config.model_settings)):
        if settings.timeout is not None:
            spec.settings["timeout"] = settings.timeout
        if not any(getattr(settings, name) for name in POD_SETTINGS):
            continue
        for problem in unsupported.problems_of_settings(settings, run.attempt.graph):
            run.attempt.abort_unsupported(f"Agent {spec.agent!r}", problem)
        if location := run.attempt.graph.catalog.location(settings):
            spec.settings_at = [*spec.settings_at, location]
            if settings.extra_body is not None:
                spec.settings.pop("extra_body", None)
        else:
            spec.settings["extra_body"] = _as_json(settings.extra_body)


def _add_model(run: Run, spec: ModelSpec, selected: Model | str | None) -> None:
    """Add how the pod finds the model: by `llm_id`, by catalog location, or by name and provider."""
    attempt, provider = run.attempt, run.config.model_provider
    catalog = attempt.graph.catalog
    if not isinstance(selected, Model) and not catalog.location(provider):
        # The provider is not in the catalog. If it only wraps a client that is, its model can be described as
        # a name and that client.
        client = sdk_internals.client_of_provider(provider)
        selected = (
            provider.get_model(selected or get_default_model()) if catalog.location(client) else selected
        )
    for problem in unsupported.problems_of_model(selected, attempt.graph):
        attempt.abort_unsupported(f"Agent {spec.agent!r}", problem)
    if isinstance(selected, RegisteredModel):
        # The pod works out the defaults for an App's model, from its name and from `app.llm`'s settings.
        spec.llm_id, spec.explicit_settings = selected.llm_id, sdk_internals.has_explicit_settings(run.agent)
        spec.settings = {
            name: value for name, value in spec.settings.items() if name not in spec.implicit_settings
        }
        spec.implicit_settings = []
    elif isinstance(selected, Model):
        spec.model_at = catalog.location(selected) or ""
        if not spec.model_at and (parts := sdk_internals.parts_of_model(selected)):
            spec.api, spec.model, spec.client_at = parts[0], parts[1], catalog.location(parts[2]) or ""
    else:
        spec.model, spec.provider_at = selected, catalog.location(provider) or ""
        # The SDK takes the defaults for a plain name from that name, whatever the provider makes of it.
        is_plain_name = selected is not None and "/" not in selected
        spec.provider_defaults = bool(
            spec.provider_at and not is_plain_name and not sdk_internals.has_explicit_settings(run.agent)
        )
        if not spec.provider_at and _settings_of(provider) != _default_provider():
            attempt.abort_unsupported(
                f"Agent {spec.agent!r}",
                "its run's model_provider exists only inside a running function, so the tool pod cannot find "
                "it. Make it at module level, and call any of the SDK's set_default_ functions there too.",
            )


@functools.cache
def _default_provider() -> object:
    return _settings_of(MultiProvider())


def _settings_of(provider: object) -> object:
    """Return what a provider was built with, to tell the SDK's default from one that the app configured."""
    if not type(provider).__module__.startswith("agents.") or not hasattr(provider, "__dict__"):
        return provider
    return type(provider), {name: _settings_of(value) for name, value in vars(provider).items() if value}


def _as_json(value: object) -> Any:
    return pydantic_core.to_jsonable_python(value, exclude_none=True)
