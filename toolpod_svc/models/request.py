"""A `ModelSpec` as the objects that the SDK's models take."""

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
from toolpod_svc.models.progress import Progress


class Call(NamedTuple):
    """The parts of a request that may differ each time, and may hold a user's data. They are never kept."""

    instructions: str | None
    prompt: Any
    input: ModelInput
    session_id: str
    # Whom to name to the provider, if the app asks for that.
    user: str = ""


# Makes one try of a prepared request.
Send = Callable[[Call, Progress], Awaitable[list[Item]]]


def fixed_part(spec: ModelSpec) -> ModelSpec:
    """The spec without what a `Call` holds. A blank prompt stays, since having one changes other fields."""
    return msgspec.structs.replace(
        spec, instructions=None, prompt=None if spec.prompt is None else {"id": ""}
    )


@dataclass(frozen=True)
class ModelRequest:
    """What a model is given beside a `Call`."""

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

    def stream(self, model: Model, call: Call, **extra_args: str) -> AsyncIterator[Any]:
        """Call the model as `Runner.run_streamed` does, which passes these arguments by position."""
        arguments = self._arguments(call, extra_args).values()
        return model.stream_response(
            *arguments, previous_response_id=None, conversation_id=None, prompt=call.prompt
        )

    async def get(self, model: Model, call: Call, **extra_args: str) -> ModelResponse:
        """Call the model as `Runner.run` does, which passes them by name."""
        arguments = self._arguments(call, extra_args)
        return await model.get_response(
            **arguments, previous_response_id=None, conversation_id=None, prompt=call.prompt
        )

    def _arguments(self, call: Call, extra_args: dict[str, str]) -> dict[str, Any]:
        """The model gets copies, since this request is used again."""
        return {
            "system_instructions": call.instructions,
            "input": msgspec.json.decode(call.input.data),
            "model_settings": self.settings.resolve(ModelSettings(extra_args=extra_args or None)),
            "tools": list(self.tools),
            "output_schema": self.output_schema,
            "handoffs": list(self.handoffs),
            "tracing": ModelTracing.DISABLED,
        }


def caller_fields(model: Model, settings: ModelSettings) -> Callable[[Call], dict[str, str]]:
    """Gives the fields that stand for a call's session and user, unless the app has set them."""
    wants_cache_key = sdk_private.wants_prompt_cache_key(model, settings)
    own = {
        *(settings.extra_args or ()),
        *(settings.extra_body if isinstance(settings.extra_body, dict) else ()),
    }
    takes_user = (
        isinstance(model, OpenAIResponsesModel | OpenAIChatCompletionsModel)
        and "safety_identifier" not in own
    )

    def fields_of(call: Call) -> dict[str, str]:
        fields = {}
        if wants_cache_key:
            fields["prompt_cache_key"] = "agentengine:" + sha256(call.session_id.encode()).hexdigest()[:32]
        if takes_user and call.user:
            fields["safety_identifier"] = sha256(call.user.encode()).hexdigest()
        return fields

    return fields_of


def _only_described(*args: object) -> NoReturn:
    raise RuntimeError("A model is given only descriptions of the agent's tools and output, not their code.")


def _function_tool(spec: ToolSpec) -> FunctionTool:
    tool = FunctionTool(
        spec.name, spec.description, spec.parameters, _only_described, strict_json_schema=False
    )
    # Set afterwards, because the constructor would rewrite a schema that is already in its final form.
    tool.strict_json_schema = spec.strict
    sdk_internals.set_model_options(tool, spec.options)
    return tool


def _handoff(spec: ToolSpec) -> Handoff[Any, Any]:
    return Handoff(
        spec.name,
        spec.description,
        spec.parameters,
        _only_described,
        agent_name=spec.target,
        strict_json_schema=spec.strict,
    )


class _FixedSchema(AgentOutputSchemaBase):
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
        _only_described()
