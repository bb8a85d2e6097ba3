"""Normalizes the items of a response from either API, and builds the errors for an incomplete one."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from agentengine._internal import items
from agentengine._internal.items import Item
from toolpod_svc.models import reasoning, sdk_private
from toolpod_svc.models.call_ids import ID_SUFFIX
from toolpod_svc.models.failures import ProviderError, Refusal

Json = Mapping[str, Any]

# The finish reasons of a server that gave up.
FAILED_FINISH_REASONS = ("error", "abort", "insufficient_system_resource")
FILTERED = "The provider's content filter withheld the response."
# LiteLLM appends this and Gemini's signature to a call's id.
_THOUGHT = "__thought__"


def repair_surrogates(text: str) -> str:
    """Join the halves of surrogate pairs, and replace lone ones."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def arguments_text(arguments: object) -> str:
    """Return a call's arguments as text. Some compatible servers send them as an object, or as null."""
    return arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)


def call(call_id: object, name: str | None, arguments: object) -> Item:
    return items.function_call(str(call_id or ""), name or "", arguments_text(arguments))


def item(raw: Json) -> Item:
    """Return an output item as the SDK would store it, with the fields that we read in their proper types."""
    result = sdk_private.as_input_item(raw)
    if result["type"] == "message":
        return result | {"role": "assistant", "content": list(map(_part, result.get("content") or ()))}
    if result["type"] != "function_call":
        return result
    call_id, mark, signature = str(result.get("call_id") or "").partition(_THOUGHT)
    if mark:
        result["provider_data"] = (result.get("provider_data") or {}) | {ID_SUFFIX: mark + signature}
    return result | call(call_id, result.get("name"), result.get("arguments"))


def _part(part: Json) -> Json:
    field = {"output_text": "text", "refusal": "refusal"}.get(part["type"])
    if field is None:
        return part
    if not isinstance(text := part[field] or "", str):
        raise TypeError("The text of a message is not a string.")
    return {**part, field: text}


def check_refusal(response: list[Item], *, is_filtered: bool) -> None:
    """Raise if the model refused, or a filter stopped it, and there is neither a text nor a call."""
    refusal = _joined(response, "refusal", "refusal") or FILTERED * is_filtered
    if refusal and not has_answer(response):
        raise Refusal(refusal)


def has_answer(response: list[Item]) -> bool:
    return any(map(items.is_call, response)) or bool(_joined(response, "output_text", "text").strip())


def _joined(response: list[Item], kind: str, field: str) -> str:
    parts = (part for each in response if each["type"] == "message" for part in each["content"])
    return "".join(part[field] for part in parts if part["type"] == kind)


def plain(response: list[Item]) -> list[Item]:
    """Return the form that any provider accepts: no reasoning, nothing empty, and the function calls last."""
    tidy = map(_without_empty_fields, reasoning.remove(response))
    result = [each for each in tidy if each["type"] != "message" or each["content"]]
    if refusal := _joined(response, "refusal", "refusal"):
        # The refusal goes after the other messages, because it was not streamed.
        result.append(items.assistant_message(refusal))
    return sorted(result, key=lambda each: each["type"] == "function_call")


def _without_empty_fields(raw: Item) -> Item:
    if raw["type"] not in ("message", "function_call"):
        return raw
    not_empty = {name: value for name, value in raw.items() if value not in (None, "")}
    if raw["type"] == "function_call":
        return call(raw["call_id"], raw["name"], raw["arguments"]) | not_empty
    parts = [_plain_part(part) for part in raw["content"] if _has_content(part)]
    return items.assistant_message("") | not_empty | {"content": parts}


def _has_content(part: Json) -> bool:
    """Whether a message's part has content. A refusal has none, since it becomes a message of its own."""
    return bool(part["text"]) if part["type"] == "output_text" else part["type"] != "refusal"


def _plain_part(part: Json) -> Json:
    if part["type"] != "output_text":
        return part
    more = {name: value for name, value in part.items() if value not in (None, [])}
    return {"type": "output_text", "text": "", "annotations": []} | more


def encode(response: list[Item]) -> bytes:
    try:
        return msgspec.json.encode(response)
    except UnicodeEncodeError:
        return msgspec.json.encode(json.loads(repair_surrogates(json.dumps(response, ensure_ascii=False))))


def truncated_error() -> ProviderError:
    return ProviderError("The provider's stream ended before the response was complete.", is_truncated=True)


def token_limit_error() -> ProviderError:
    return ProviderError(
        "The response reached its token limit before it was complete. Raise max_tokens in the model settings."
    )


def stopped_early_error(reason: object) -> ProviderError:
    message = f"The provider stopped before the response was complete: {reason}."
    return ProviderError(message, is_truncated=reason in FAILED_FINISH_REASONS)
