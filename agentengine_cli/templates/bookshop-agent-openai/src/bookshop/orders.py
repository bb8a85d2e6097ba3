"""A stand-in for a shop's systems: two orders, and a file that logs every use of them."""

import json
import os
from pathlib import Path

LEDGER = Path(os.environ.get("SHOP_LEDGER") or "data/ledger.jsonl")

ORDERS = {
    "B-1001": {"title": "Mosses of the Atlantic Coast", "price": 24, "parcel": "Delivered on Monday."},
    "B-1002": {"title": "Bread Without Scales", "price": 18, "parcel": "On its way, and due on Friday."},
}


def record(operation: str, order_id: str, refunded: float = 0) -> None:
    LEDGER.parent.mkdir(exist_ok=True)
    with LEDGER.open("a") as ledger:
        ledger.write(json.dumps({"operation": operation, "order_id": order_id, "refunded": refunded}) + "\n")


def refundable(order_id: str) -> float:
    entries = map(json.loads, LEDGER.read_text().splitlines() if LEDGER.exists() else [])
    refunded = sum(entry["refunded"] for entry in entries if entry["order_id"] == order_id)
    return round(ORDERS[order_id]["price"] - refunded, 2)
