"""A `ModelSpec` as the objects that the SDK's models take."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NoReturn, Self

from agents import AgentOutputSchemaBase, FunctionTool, Handoff, Model, ModelSettings, ModelTracing, Tool

from agentengine._internal.specs import ModelSpec, OutputSchema, ToolSpec
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from toolpod_svc.models.progress import Progress

# Makes one try of a prepared request, given its input as JSON and the session's id.
Send = Callable[[bytes, str, Progress], Awaitable[ModelOutput]]


@dataclass(frozen=True)
class ModelRequest:
    instructions: str | None
    settings: ModelSettings
    tools: list[Tool]
    handoffs: list[Handoff[Any, Any]]
    output_schema: AgentOutputSchemaBase | None

    @classmethod
    def of(cls, spec: ModelSpec, settings: ModelSettings) -> Self:
        return cls(
            spec.instructions,
            settings,
            [_function_tool(tool) for tool in spec.tools if tool.kind != "handoff"],
            [_handoff(tool) for tool in spec.tools if tool.kind == "handoff"],
            _FixedSchema(spec.output_schema) if spec.output_schema else None,
        )

    def stream(self, model: Model, input: list[Any], **extra_args: str) -> AsyncIterator[Any]:
        """Call the model as the Runner does. It gets copies, since this request is used again."""
        return model.stream_response(
            self.instructions,
            input,
            self.settings.resolve(ModelSettings(extra_args=extra_args or None)),
            list(self.tools),
            self.output_schema,
            list(self.handoffs),
            ModelTracing.DISABLED,
            previous_response_id=None,
            conversation_id=None,
            prompt=None,
        )


def prompt_cache_key(session_id: str) -> str:
    """Sends a session's calls to the same prompt cache, without disclosing its id."""
    return "agentengine:" + sha256(session_id.encode()).hexdigest()[:32]


def _only_described(*args: object) -> NoReturn:
    raise RuntimeError("A model is given only descriptions of the agent's tools and output, not their code.")


def _function_tool(spec: ToolSpec) -> FunctionTool:
    tool = FunctionTool(
        spec.name, spec.description, spec.parameters, _only_described, strict_json_schema=False
    )
    # Set afterwards, because the constructor would rewrite a schema that is already in its final form.
    tool.strict_json_schema = spec.strict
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
