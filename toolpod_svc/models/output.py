"""Builds the clean form of a response, for either API."""

import json
from collections.abc import Mapping
from typing import Any

from agentengine._internal.wire.toolpod_pb2 import ModelOutput, OutputCall, OutputMessage
from toolpod_svc.models.failures import ProviderError, Refusal

Json = Mapping[str, Any]

FILTERED = "The provider's content filter withheld the response."


def valid_text(text: str) -> str:
    """Joins the halves of surrogate pairs, and replaces lone ones."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def arguments_text(arguments: object) -> str:
    """Some compatible servers send the arguments as an object, or as null."""
    return arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)


def message(text: str, phase: str | None = None) -> OutputMessage:
    return OutputMessage(text=valid_text(text), phase=phase or "")


def call(call_id: str | None, name: str | None, arguments: str, status: str | None = None) -> OutputCall:
    return OutputCall(
        call_id=valid_text(str(call_id or "")),
        name=valid_text(name or ""),
        arguments=valid_text(arguments),
        status=status or "",
    )


def response(messages: list[OutputMessage], calls: list[OutputCall], refusal: str) -> ModelOutput:
    messages = [each for each in messages if each.text]
    if refusal:
        if not calls and not any(each.text.strip() for each in messages):
            raise Refusal(refusal)
        # Last, because it was not streamed.
        messages.append(message(refusal))
    return ModelOutput(messages=messages, calls=calls)


def set_usage(output: ModelOutput, usage: Json | None, input_key: str, output_key: str) -> None:
    usage = usage or {}
    output.input_tokens = _count(usage, input_key)
    output.cached_tokens = _count(usage.get(f"{input_key}_details"), "cached_tokens")
    output.output_tokens = _count(usage, output_key)
    output.reasoning_tokens = _count(usage.get(f"{output_key}_details"), "reasoning_tokens")


def _count(counts: Json | None, key: str) -> int:
    return max(int((counts or {}).get(key) or 0), 0)


def cut_off() -> ProviderError:
    return ProviderError("The provider's stream ended before the response was complete.")


def out_of_tokens() -> ProviderError:
    return ProviderError(
        "The response reached its token limit before it was complete. Raise max_tokens in the model settings."
    )


def stopped_early(reason: object) -> ProviderError:
    return ProviderError(f"The provider stopped before the response was complete: {reason}.")
