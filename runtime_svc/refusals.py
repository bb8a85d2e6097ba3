"""Each option that cannot be recorded and replayed: why, and what to write instead."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from agentengine._internal.errors import FailureCode, TurnError

_STORED_ELSEWHERE = (
    "The engine stores the conversation, so remove it and pass a session id with each message."
)
_NO_HOOKS = "Hooks would run again on every replay. Move effects into a tool, or read the turn's activities."
_WHOLE_HISTORY = "The stored conversation is shared whole. Remove it, or use Agent.as_tool() to pass less."
_NO_HANDOFF_CALLBACK = "It would run again on every replay. Have the agent call a tool before it hands off."
_NO_TOOL_GUARDRAILS = "Their verdicts are not recorded. Check inside the tool's function instead."
_PROVIDER_SIDE = "The provider would act where nothing is recorded. Remove it, and offer the tool plainly."

_ADVICE = {
    "hooks": _NO_HOOKS,
    "prompt": "A hosted prompt can change under a recorded turn. Put its text in instructions.",
    "dynamic instructions": "They could differ on a replay. Give a string; fetch what varies with a tool.",
    "tool_use_behavior": "A turn ends with the model's own answer. Leave it at 'run_llm_again'.",
    "mcp_servers": "MCP clients live in the tool pod. List them under mcp.servers in agent.yaml.",
    "tool_input_guardrails": _NO_TOOL_GUARDRAILS,
    "tool_output_guardrails": _NO_TOOL_GUARDRAILS,
    "a callable needs_approval": "It could differ on a replay. Use True or False, with two tools if need be.",
    "a callable is_enabled": "It could differ on a replay. Use True or False.",
    "timeout_seconds": "It would count time spent recovering. Use @app.tool(timeout=...) on functions.",
    "defer_loading": _PROVIDER_SIDE,
    "allowed_callers": _PROVIDER_SIDE,
    "tool_namespace": _PROVIDER_SIDE,
    "output_json_schema": "Results reach the model as text. Remove it, and describe them in the docstring.",
    "custom_data_extractor": "Its data is not recorded. Return the data from the tool instead.",
    "input_filter": _WHOLE_HISTORY,
    "nest_handoff_history": _WHOLE_HISTORY,
    "on_handoff": _NO_HANDOFF_CALLBACK,
    "input_type": _NO_HANDOFF_CALLBACK,
    "on_stream": "Nested text is already in the turn's stream. Remove it, and read the stream.",
    "run_config": "Every run uses the platform's own. Remove it, and put model settings on app.llm(...).",
    "session": _STORED_ELSEWHERE,
    "previous_response_id": _STORED_ELSEWHERE,
    "auto_previous_response_id": _STORED_ELSEWHERE,
    "conversation": _STORED_ELSEWHERE,
    "conversation_id": _STORED_ELSEWHERE,
    "retry": "The tool pod already makes up to three tries of each model call. Remove it.",
    "stop": "Stop sequences hide whether an answer is whole. Remove it, and use output_type or max_tokens.",
    "tracing": (
        "The SDK's traces would carry the conversation out of the runtime. "
        "Remove what turns it on, and set OTEL_EXPORTER_OTLP_ENDPOINT for the platform's own traces."
    ),
}


_gathered = ContextVar[list[str] | None]("gathered", default=None)


@contextlib.contextmanager
def gathering() -> Iterator[list[str]]:
    """Checks in this block go on after a refusal, so what they return is unfit to run."""
    messages: list[str] = []
    token = _gathered.set(messages)
    try:
        yield messages
    finally:
        _gathered.reset(token)


def refuse(owner: str, problem: str) -> None:
    """Raises `TurnError`, except under `gathering`."""
    message, gathered = f"{owner}: {problem}", _gathered.get()
    if gathered is None:
        raise TurnError(FailureCode.UNSUPPORTED_CONFIGURATION, message)
    if message not in gathered:
        gathered.append(message)


def refuse_any(owner: str, in_use: dict[str, object]) -> None:
    """Refuse those of these options that are in use."""
    for option, used in in_use.items():
        if used:
            refuse(owner, f"{option} is not supported. {_ADVICE[option]}")
