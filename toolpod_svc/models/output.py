"""Builds the clean form of a response, for either API."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from agentengine._internal import items
from agentengine._internal.items import Item
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from toolpod_svc.models import sdk_private
from toolpod_svc.models.failures import ProviderError, Refusal

Json = Mapping[str, Any]

FILTERED = "The provider's content filter withheld the response."


def valid_text(text: str) -> str:
    """Joins the halves of surrogate pairs, and replaces lone ones."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def arguments_text(arguments: object) -> str:
    """Some compatible servers send the arguments as an object, or as null."""
    return arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)


def call(call_id: object, name: str | None, arguments: object) -> Item:
    return items.function_call(str(call_id or ""), name or "", arguments_text(arguments))


def clean_item(given: Json) -> Item:
    """An output item as the SDK would keep it, but for what ties it to one provider or to its reasoning."""
    item = sdk_private.as_input_item(given)
    item.pop("provider_data", None)
    if item["type"] not in ("message", "function_call"):
        return item
    # With its id, OpenAI would ask for the reasoning that came before the item.
    item = {name: value for name, value in item.items() if name != "id" and value not in (None, "")}
    if items.is_call(item):
        plain = call(item.get("call_id"), item.get("name"), item.get("arguments"))
        return plain | item | plain
    parts = [_clean_part(part) for part in item.get("content") or () if _has_content(part)]
    return items.assistant_message("") | item | {"role": "assistant", "content": parts}


def _has_content(part: Json) -> bool:
    """A refusal does not count, since it becomes an error or a message of its own."""
    return bool(part["text"]) if part["type"] == "output_text" else part["type"] != "refusal"


def _clean_part(part: Json) -> Json:
    if part["type"] != "output_text":
        return part
    if not isinstance(part["text"], str):
        raise TypeError("The text of a message is not a string.")
    more = {name: value for name, value in part.items() if value not in (None, [])}
    return {"type": "output_text", "text": "", "annotations": []} | more


def response(given: list[Item], refusal: str) -> bytes:
    """The clean items as JSON, with the calls last and no empty message. Raises for a bare refusal."""
    calls = list(filter(items.is_call, given))
    others = [
        each for each in given if not items.is_call(each) and (not items.is_message(each) or each["content"])
    ]
    if refusal:
        if not calls and not items.response_text(others).strip():
            raise Refusal(refusal)
        # After the other messages, because it was not streamed.
        others.append(items.assistant_message(refusal))
    try:
        return msgspec.json.encode(others + calls)
    except UnicodeEncodeError:
        return msgspec.json.encode(json.loads(valid_text(json.dumps(others + calls, ensure_ascii=False))))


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
