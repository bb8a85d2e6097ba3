"""Gives each model the tool call ids that it accepts.

Some models need their own ids back, such as Kimi K2's `functions.pay:0`, and other providers reject those. So
such a call records the model that made it, and any other model is sent a portable id in its place.
"""

import re
from hashlib import sha256

from agentengine._internal.items import Item

# Keys of a function call's `provider_data`.
MADE_BY = "made_by"
ID_SUFFIX = "call_id_suffix"
# JSON without this has no such call, and need not be parsed.
MARKER = f'"{MADE_BY}"'.encode()

# The ids that every provider accepts.
_PORTABLE = re.compile(r"[A-Za-z0-9_-]{1,40}")


def record_origin_model(response: list[Item], model: str) -> None:
    """Record the model on each function call whose id is not portable, or had a suffix."""
    for item in response:
        if item["type"] == "function_call" and item["call_id"]:
            data = item.get("provider_data") or {}
            if ID_SUFFIX in data or not _PORTABLE.fullmatch(item["call_id"]):
                item["provider_data"] = data | {MADE_BY: model}


def adapt_to(model: str, input: list[Item]) -> None:
    """Give the recorded calls and their outputs the ids that this model accepts, and remove the records."""
    sent_as: dict[str, str] = {}
    for item in input:
        data, call_id = item.get("provider_data") or {}, item.get("call_id", "")
        if MADE_BY in data:
            original_id = call_id + data.pop(ID_SUFFIX, "")
            sent_as[call_id] = original_id if data.pop(MADE_BY) == model else _portable(call_id)
            if not data:
                del item["provider_data"]
        if call_id in sent_as:
            item["call_id"] = sent_as[call_id]


def _portable(call_id: str) -> str:
    return call_id if _PORTABLE.fullmatch(call_id) else f"call_{sha256(call_id.encode()).hexdigest()[:24]}"
