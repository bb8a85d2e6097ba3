"""Gives each model the call ids that it can take.

Some models need their own ids back, such as Kimi K2's `functions.pay:0`, and other providers refuse those.
So such a call notes the model that made it, and any other model is sent a plain id in its place.
"""

import re
from hashlib import sha256

from agentengine._internal.items import Item

# Keys of a function call's `provider_data`.
MADE_BY = "made_by"
ID_SUFFIX = "call_id_suffix"
# JSON without this has no such call, and need not be parsed.
MARK = f'"{MADE_BY}"'.encode()

# What every provider takes.
_PORTABLE = re.compile(r"[A-Za-z0-9_-]{1,40}")


def note_maker(response: list[Item], model: str) -> None:
    for item in response:
        if item["type"] == "function_call" and item["call_id"]:
            data = item.get("provider_data") or {}
            if ID_SUFFIX in data or not _PORTABLE.fullmatch(item["call_id"]):
                item["provider_data"] = data | {MADE_BY: model}


def adapt_to(model: str, input: list[Item]) -> None:
    """Set the ids of the noted calls and of their outputs, and remove the notes."""
    sent_as: dict[str, str] = {}
    for item in input:
        data, given = item.get("provider_data") or {}, item.get("call_id", "")
        if MADE_BY in data:
            own = given + data.pop(ID_SUFFIX, "")
            sent_as[given] = own if data.pop(MADE_BY) == model else _portable(given)
            if not data:
                del item["provider_data"]
        if given in sent_as:
            item["call_id"] = sent_as[given]


def _portable(call_id: str) -> str:
    return call_id if _PORTABLE.fullmatch(call_id) else f"call_{sha256(call_id.encode()).hexdigest()[:24]}"
