"""Computes the digest of a conversation as a chat client holds it.

The client's next request has the same history, so the digest finds its session.
"""

import itertools
from collections.abc import Iterable

import msgspec

from agentengine._internal import items
from agentengine._internal.items import Item
from engine_svc.access.callers import Caller
from engine_svc.store.records import digest


def initial(caller: Caller, app: str, user_id: str) -> str:
    """Return the digest of an empty history.

    Every digest is built on this one, so no history matches across tokens, apps or users.
    """
    return digest(*map(str.encode, (caller.name, caller.sha256, app, user_id)))


def with_items(history: str, added: Iterable[Item]) -> str:
    """Return the digest after these items. Consecutive assistant messages count as one answer."""
    for is_answer, group in itertools.groupby(added, _is_answer):
        if is_answer:
            history = with_answer(history, "".join(map(items.text, group)))
            continue
        for item in group:
            # Clients send the same message as a string or as parts, and the fingerprint is the same for both.
            history = digest(history.encode(), items.fingerprint(item))
    return history


def with_answer(history: str, text: str) -> str:
    """Return the digest after an answer.

    White space is ignored, since clients trim an answer, or join its parts in their own ways.
    """
    text = "".join(text.split())
    return digest(history.encode(), msgspec.json.encode(text)) if text else history


def _is_answer(item: Item) -> bool:
    return items.is_message(item) and item["role"] == "assistant"
