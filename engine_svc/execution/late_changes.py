"""Brings a copy of the run context up to date with the calls that ended after the runtime made it."""

from collections.abc import Iterable

import msgspec

from agentengine._internal import json_changes
from engine_svc.store.records import Activity


def with_late_changes(context: bytes, after: int, activities: Iterable[Activity]) -> bytes:
    """`after` is the sequence of the last outcome that the code had been given when the copy was made."""
    late = [
        change
        for call in activities
        if call.result and not 0 < call.sequence <= after and not call.details.own_context
        for change in call.results.changes
    ]
    if not (context and late):
        return context
    fields = msgspec.json.decode(context)
    json_changes.apply(fields, late)
    return msgspec.json.encode(fields)
