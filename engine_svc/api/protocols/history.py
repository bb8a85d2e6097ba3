"""The form in which every adapter imports the messages of a client's history."""

from agentengine._internal import items
from agentengine._internal.items import Item


def history_message(role: str, parts: list[Item]) -> Item:
    """Return the item for a message with these content parts.

    An assistant's parts become one text. Several texts of any other role stay separate parts, because joining
    them could change their meaning.
    """
    if role == "assistant":
        return items.assistant_message(items.text(items.user_message(parts)))
    match parts:
        case [{"type": "input_text", "text": text}]:
            return {"role": role, "content": text}
    return {"role": role, "content": parts}
