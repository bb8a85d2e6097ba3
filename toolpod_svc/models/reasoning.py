"""Removes a model's reasoning from items, with all that would make a provider ask for it."""

import logging
from hashlib import sha256

from agentengine._internal.items import Item
from toolpod_svc.models.call_ids import ID_SUFFIX, MADE_BY

log = logging.getLogger(__name__)

# Gemini's reasoning is a signature in a function call's `provider_data`.
SIGNATURE = "thought_signature"
_SIGNATURES = (SIGNATURE, ID_SUFFIX)
# JSON without any of these has nothing to remove, and need not be parsed.
MARKS = tuple(f'"{word}"'.encode() for word in ("reasoning", "id", *_SIGNATURES))


def is_in(given: list[Item]) -> bool:
    return any(
        item.get("type") == "reasoning"
        or any(key in (item.get("provider_data") or ()) for key in _SIGNATURES)
        for item in given
    )


def removed_from(given: list[Item]) -> list[Item]:
    """OpenAI knows by an item's id which reasoning came before it, and refuses the one without the other.

    So messages, function calls and outputs lose their ids. Hosted calls must have one, and get a new one.
    """
    rest = [dict(item) for item in given if item.get("type") != "reasoning"]
    new_ids: dict[str, str] = {}
    for item in rest:
        if maker := (item.pop("provider_data", None) or {}).get(MADE_BY):
            item["provider_data"] = {MADE_BY: maker}
        kind = item.get("type", "message")
        if kind in ("message", "function_call", "function_call_output"):
            item.pop("id", None)
        elif len(rest) < len(given) and item.get("id") and kind not in ("compaction", "item_reference"):
            item["id"] = new_ids.setdefault(item["id"], _new_id(str(item["id"])))
        if item.get("approval_request_id") in new_ids:
            item["approval_request_id"] = new_ids[item["approval_request_id"]]
    return rest


def _new_id(given: str) -> str:
    """OpenAI checks that an id begins with its type's prefix, such as `ws`."""
    return f"{given.partition('_')[0][:15]}_{sha256(ascii(given).encode()).hexdigest()[:48]}"


class DropWarning:
    """Tells the app's author, once, that reasoning is being dropped."""

    def __init__(self) -> None:
        self._is_given = False

    def give(self, model: str) -> None:
        if not self._is_given:
            self._is_given = True
            log.warning(
                "The reasoning of model %r is dropped: it is not stored, and the model does not get it back. "
                "Some models answer worse without it, and some refuse. To keep it, set "
                "durability.reasoning: keep in agent.yaml.",
                model,
            )
