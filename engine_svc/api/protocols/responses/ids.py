"""The ids of responses and of their items. Each contains its exchange's id, so no table has to map them."""

import re
from typing import NamedTuple

_ITEM_ID = re.compile(r"(?:msg|rs|mcp|mcpr|ig)_(?P<exchange>[0-9a-z]+)-(?P<key>[0-9a-z]+)")


class ItemId(NamedTuple):
    exchange_id: str
    # The item's index in the output. For an approval, it is the interrupt's id without its prefix.
    key: str

    @property
    def interrupt_id(self) -> str:
        return f"int_{self.key}"


def response_id(exchange_id: str) -> str:
    return f"resp_{exchange_id}"


def exchange_id_of(text: str) -> str:
    """Return the exchange id in a response id.

    The result is empty only if the input is, so that a malformed id is never mistaken for an absent one.
    """
    return text.removeprefix("resp_") or text


def item_id(prefix: str, exchange_id: str, key: object) -> str:
    return f"{prefix}_{exchange_id}-{key}"


def approval_id(exchange_id: str, interrupt_id: str) -> str:
    return item_id("mcpr", exchange_id, interrupt_id.removeprefix("int_"))


def parse_item_id(text: str | None) -> ItemId | None:
    """Parse an item's id, or return None if this engine did not issue it."""
    match = _ITEM_ID.fullmatch(text or "")
    return ItemId(match["exchange"], match["key"]) if match else None
