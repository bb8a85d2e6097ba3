"""The ids of responses and of their items. Each names its exchange, so no table has to map them."""

import re
from typing import NamedTuple

_ITEM = re.compile(r"(?:msg|rs|mcp|mcpr|ig)_(?P<exchange>[0-9a-z]+)-(?P<key>[0-9a-z]+)")


class ItemId(NamedTuple):
    exchange_id: str
    # An item's place in the output. For an approval it is the end of the interrupt's id.
    key: str

    @property
    def interrupt_id(self) -> str:
        return f"int_{self.key}"


def of_response(exchange_id: str) -> str:
    return f"resp_{exchange_id}"


def exchange_of(response_id: str) -> str:
    """It is empty only if the id is, so that a bad id is never taken for none."""
    return response_id.removeprefix("resp_") or response_id


def of_item(prefix: str, exchange_id: str, key: object) -> str:
    return f"{prefix}_{exchange_id}-{key}"


def of_approval(exchange_id: str, interrupt_id: str) -> str:
    return of_item("mcpr", exchange_id, interrupt_id.removeprefix("int_"))


def parse_item(item_id: str | None) -> ItemId | None:
    """None for an id that another server gave."""
    match = _ITEM.fullmatch(item_id or "")
    return ItemId(match["exchange"], match["key"]) if match else None
