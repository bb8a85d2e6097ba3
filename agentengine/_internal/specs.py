"""What crosses between the services as JSON: the fixed part of a model request, and MCP tool lists."""

from typing import Any, Literal

from msgspec import Struct

# The engine stops the Runner for a review with a call to this tool, which no model is offered.
REVIEW_TOOL = "agent_engine_guardrail_review"


class ToolSpec(Struct, omit_defaults=True):
    """A tool as the model is offered it, and what the engine does with a call to it."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool
    kind: Literal["tool", "agent", "handoff"]
    # The registered function, the tool's name on its MCP server, or the agent that takes the call.
    target: str
    mcp_server: str = ""
    needs_approval: bool = False
    # False for an MCP tool that is not annotated read-only or idempotent.
    rerunnable: bool = True
    redact_fields: list[str] = []


class OutputSchema(Struct):
    name: str
    schema: dict[str, Any]
    strict: bool


class CallSettings(Struct, omit_defaults=True):
    """The model settings that an agent may choose. The pod lays them over the registration's."""

    max_tokens: int | None = None
    top_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    timeout: float | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: str | None = None
    verbosity: str | None = None
    tool_choice: str | None = None


class ModelSpec(Struct, omit_defaults=True):
    """A model request, but for its input."""

    agent: str
    llm_id: str
    instructions: str | None
    # Function tools and agent tools in the agent's order, then handoffs.
    tools: list[ToolSpec]
    settings: CallSettings
    output_schema: OutputSchema | None = None
    # Whether the agent was given `model_settings`, which turns off the SDK's defaults for its model.
    explicit_settings: bool = False


class McpTool(Struct):
    # `<server>__<tool>`, made valid for model providers.
    name: str
    server: str
    name_on_server: str
    description: str
    parameters: dict[str, Any]
    rerunnable: bool
