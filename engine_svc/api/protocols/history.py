"""The form in which every protocol imports the messages of a client's history."""

from agentengine._internal import items
from agentengine._internal.items import Item


def history_message(role: str, parts: list[Item]) -> Item:
    """Several texts from a user stay parts, since joining them could change what they say."""
    if role == "assistant":
        return items.assistant_message(items.text(items.user_message(parts)))
    match parts:
        case [{"type": "input_text", "text": text}]:
            return {"role": role, "content": text}
    return {"role": role, "content": parts}
