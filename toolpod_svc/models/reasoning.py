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
MARKERS = tuple(f'"{word}"'.encode() for word in ("reasoning", "id", *_SIGNATURES))


def is_present(items: list[Item]) -> bool:
    """Whether the items hold reasoning, as an item or as a signature."""
    return any(
        item.get("type") == "reasoning"
        or any(key in (item.get("provider_data") or ()) for key in _SIGNATURES)
        for item in items
    )


def remove(original: list[Item]) -> list[Item]:
    """Return copies of the items without reasoning, and without the ids that refer to it.

    OpenAI knows by an item's id which reasoning came before it, and rejects the item without that reasoning.
    So messages, function calls and outputs lose their ids. Hosted calls must have one, and get a new one.
    """
    rest = [dict(item) for item in original if item.get("type") != "reasoning"]
    new_ids: dict[str, str] = {}
    for item in rest:
        if model := (item.pop("provider_data", None) or {}).get(MADE_BY):
            item["provider_data"] = {MADE_BY: model}
        kind = item.get("type", "message")
        if kind in ("message", "function_call", "function_call_output"):
            item.pop("id", None)
        elif len(rest) < len(original) and item.get("id") and kind not in ("compaction", "item_reference"):
            item["id"] = new_ids.setdefault(item["id"], _new_id(str(item["id"])))
        if item.get("approval_request_id") in new_ids:
            item["approval_request_id"] = new_ids[item["approval_request_id"]]
    return rest


def _new_id(original: str) -> str:
    """Derive a new id with the same prefix. OpenAI checks that an id has its type's prefix, such as `ws`."""
    return f"{original.partition('_')[0][:15]}_{sha256(ascii(original).encode()).hexdigest()[:48]}"


class DropWarning:
    """Tells the app's author, once, that reasoning is being dropped."""

    def __init__(self) -> None:
        self._is_logged = False

    def log_once(self, model: str) -> None:
        if not self._is_logged:
            self._is_logged = True
            log.warning(
                "The reasoning of model %r is dropped: it is not stored, and the model does not get it back. "
                "Some models answer worse without it, and some refuse. To keep it, set "
                "durability.reasoning: keep in agent.yaml.",
                model,
            )
