"""Reads and prints one page of a list."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agentengine_cli.output.terminal import print_err, print_json

if TYPE_CHECKING:
    from agentengine.client import Listing, Page


def read_full_page(listing: "Listing[Any]", limit: int, page_token: str) -> "Page[Any]":
    """Return `limit` entries, or the rest of the list. The engine may end a page early, so this reads on."""
    page = listing.page(limit, page_token)
    items = list(page.items)
    while page.next_page_token and len(items) < limit:
        page = listing.page(limit - len(items), page.next_page_token)
        items += page.items
    return replace(page, items=items)


def print_page(
    page: "Page[Any]", name: str, as_json: bool, show: Callable[[list[Any]], None], **extra_fields: object
) -> None:
    """Print the page as JSON with its entries under `name`, or else with `show`."""
    if as_json:
        entries = [each.to_dict() for each in page.items]
        response = {"success": True, "count": len(entries), name: entries}
        print_json({**response, "next_page_token": page.next_page_token, **extra_fields})
        return
    if page.items:
        show(page.items)
    else:
        print_err(f"There are no {name}.")
    if page.next_page_token:
        print_err(f"For more, add: --page-token {page.next_page_token}")
