"""Converts a `ModelSpec` to the objects that the SDK's models take."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple, NoReturn, Self

import msgspec
from agents import (
    AgentOutputSchemaBase,
    FunctionTool,
    Handoff,
    Model,
    ModelResponse,
    ModelSettings,
    ModelTracing,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Tool,
)

from agentengine._internal.input_deltas import ModelInput
from agentengine._internal.items import Item
from agentengine._internal.specs import ModelSpec, OutputSchema, ToolSpec
from agentengine_adapter import sdk_internals
from toolpod_svc.models import sdk_private
from toolpod_svc.models.native_tools import FindTool
from toolpod_svc.models.try_state import TryState


class CallInput(NamedTuple):
    """The parts of a request that differ from call to call. They may hold user data, and are never cached."""

    instructions: str | None
    prompt: Any
    input: ModelInput
    session_id: str
    # Whom to name to the provider, if the app asks for that.
    user: str = ""


# Makes one try of a prepared request.
Send = Callable[[CallInput, TryState], Awaitable[list[Item]]]


def fixed_part(spec: ModelSpec) -> ModelSpec:
    """Return the spec without what a `CallInput` holds.

    A blank prompt stays, because having a prompt changes other fields.
    """
    return msgspec.structs.replace(
        spec, instructions=None, prompt=None if spec.prompt is None else {"id": ""}
    )


@dataclass(frozen=True)
class ModelRequest:
    """The parts of a request that stay the same from call to call."""

    blank_prompt: Any
    settings: ModelSettings
    tools: list[Tool]
    handoffs: list[Handoff[Any, Any]]
    output_schema: AgentOutputSchemaBase | None

    @classmethod
    def of(cls, spec: ModelSpec, settings: ModelSettings, find_tool: FindTool) -> Self:
        return cls(
            spec.prompt,
            settings,
            [
                _function_tool(tool) if tool.type == "function" else find_tool(tool)
                for tool in spec.tools
                if tool.kind != "handoff"
            ],
            [_handoff(tool) for tool in spec.tools if tool.kind == "handoff"],
            _FixedSchema(spec.output_schema) if spec.output_schema else None,
        )

    def stream(self, model: Model, call: CallInput, **extra_args: str) -> AsyncIterator[Any]:
        """Call the model as `Runner.run_streamed` does, which passes these arguments by position."""
        arguments = self._arguments(call, extra_args).values()
        return model.stream_response(
            *arguments, previous_response_id=None, conversation_id=None, prompt=call.prompt
        )

    async def get(self, model: Model, call: CallInput, **extra_args: str) -> ModelResponse:
        """Call the model as `Runner.run` does, which passes them by name."""
        arguments = self._arguments(call, extra_args)
        return await model.get_response(
            **arguments, previous_response_id=None, conversation_id=None, prompt=call.prompt
        )

    def _arguments(self, call: CallInput, extra_args: dict[str, str]) -> dict[str, Any]:
        """Build the model's arguments. They are copies, since this request is used again."""
        return {
            "system_instructions": call.instructions,
            "input": msgspec.json.decode(call.input.data),
            "model_settings": self.settings.resolve(ModelSettings(extra_args=extra_args or None)),
            "tools": list(self.tools),
            "output_schema": self.output_schema,
            "handoffs": list(self.handoffs),
            "tracing": ModelTracing.DISABLED,
        }


def identity_fields(model: Model, settings: ModelSettings) -> Callable[[CallInput], dict[str, str]]:
    """Return a function that gives the request fields for a call's session and user.

    A field that the app has set is left out.
    """
    wants_cache_key = sdk_private.wants_prompt_cache_key(model, settings)
    set_by_app = {
        *(settings.extra_args or ()),
        *(settings.extra_body if isinstance(settings.extra_body, dict) else ()),
    }
    takes_user = (
        isinstance(model, OpenAIResponsesModel | OpenAIChatCompletionsModel)
        and "safety_identifier" not in set_by_app
    )

    def fields_of(call: CallInput) -> dict[str, str]:
        fields = {}
        if wants_cache_key:
            fields["prompt_cache_key"] = "agentengine:" + sha256(call.session_id.encode()).hexdigest()[:32]
        if takes_user and call.user:
            fields["safety_identifier"] = sha256(call.user.encode()).hexdigest()
        return fields

    return fields_of


def _not_callable(*args: object) -> NoReturn:
    raise RuntimeError("A model is given only descriptions of the agent's tools and output, not their code.")


def _function_tool(spec: ToolSpec) -> FunctionTool:
    tool = FunctionTool(spec.name, spec.description, spec.parameters, _not_callable, strict_json_schema=False)
    # This is set afterwards, because the constructor would rewrite a schema that is already final.
    tool.strict_json_schema = spec.strict
    sdk_internals.set_model_options(tool, spec.options)
    return tool


def _handoff(spec: ToolSpec) -> Handoff[Any, Any]:
    return Handoff(
        spec.name,
        spec.description,
        spec.parameters,
        _not_callable,
        agent_name=spec.target,
        strict_json_schema=spec.strict,
    )


class _FixedSchema(AgentOutputSchemaBase):
    """Describes an output schema to the model. The runtime validates the output."""

    def __init__(self, spec: OutputSchema) -> None:
        self._spec = spec

    def is_plain_text(self) -> bool:
        return False

    def name(self) -> str:
        return self._spec.name

    def json_schema(self) -> dict[str, Any]:
        return self._spec.schema

    def is_strict_json_schema(self) -> bool:
        return self._spec.strict

    def validate_json(self, json_str: str) -> NoReturn:
        _not_callable()
