"""Which model settings belong on an agent, and which on a registration."""

import dataclasses
from typing import Any

from agents import ModelSettings

from agent_engine_sdk_openai_agents._models import Registration
from agentengine._internal.specs import CallSettings
from runtime_svc.refusals import refuse, refuse_any

_AGENT_ONLY = {"tool_choice", "timeout"}
_PER_CALL = _AGENT_ONLY | {
    "max_tokens",
    "top_p",
    "frequency_penalty",
    "presence_penalty",
    "parallel_tool_calls",
    "verbosity",
}
_NEVER_RAW = ("previous_response_id", "conversation", "conversation_id", "prompt", "stop")
_BUILT_PER_CALL = {
    *("model", "input", "messages", "instructions", "tools", "tool_choice", "parallel_tool_calls"),
    *("stream", "text", "response_format", "include", "background"),
}
_TYPED_ONLY = {"reasoning", "reasoning_effort", "verbosity"}
_FIELDS = [field.name for field in dataclasses.fields(ModelSettings)]


def call_settings(owner: str, settings: ModelSettings) -> CallSettings:
    """An agent's own settings as they cross to the pod."""
    given = _given(owner, settings)
    effort = given.pop("reasoning", None)
    for name in sorted(given.keys() - _PER_CALL):
        del given[name]
        refuse(
            owner,
            f"model_settings.{name} is a provider setting, which the tool pod applies. "
            f"Move it to app.llm(..., settings=ModelSettings({name}=...)).",
        )
    if not isinstance(given.get("tool_choice", ""), str):
        refuse(owner, "tool_choice names a hosted tool. Use 'auto', 'required', 'none' or a tool's name.")
    return CallSettings(**given, reasoning_effort=effort)


def check_registration(registration: Registration) -> None:
    owner = f"app.llm(llm_id={registration.llm_id!r})"
    given = _given(owner, registration.settings)
    for name in sorted(given.keys() & _AGENT_ONLY):
        refuse(owner, f"{name} is chosen for each call. Move it to the agent's model_settings.")
    extra_args = given.get("extra_args", {})
    raw_fields = {
        "extra_body": given.get("extra_body", {}),
        "extra_args": extra_args,
        "extra_args['extra_body']": extra_args.get("extra_body") or {},
    }
    for where, raw in raw_fields.items():
        refuse_any(f"{owner}, in {where}", {name: name in raw for name in _NEVER_RAW})
        for name in sorted(_BUILT_PER_CALL.intersection(raw)):
            refuse(
                owner,
                f"{where} sets {name}, which is built for each call. Remove it: the request takes what it "
                "needs from the Agent and from app.llm's model.",
            )
        for name in sorted(_TYPED_ONLY.intersection(raw)):
            refuse(owner, f"{where} sets {name}. Use ModelSettings' own reasoning and verbosity instead.")


def _given(owner: str, settings: ModelSettings) -> dict[str, Any]:
    """The settings that are set, with `reasoning` reduced to its effort."""
    given = {name: value for name in _FIELDS if (value := getattr(settings, name)) is not None}
    refuse_any(owner, {"retry": given.pop("retry", None) is not None})
    if "reasoning" in given:
        reasoning = {name: value for name, value in dict(given["reasoning"]).items() if value is not None}
        for name in sorted(reasoning.keys() - {"effort"}):
            refuse(
                owner, f"reasoning.{name} is not supported, since reasoning is never kept. Set only effort."
            )
        given["reasoning"] = reasoning.get("effort")
    return given
