"""A conversation is a list of Responses items, kept whole. Only this module knows what is inside one."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

Item = dict[str, Any]

STATE_PROPERTY = "__agent_engine_openai_agents__"

# The field that holds the text, for each type of part that is text.
_TEXT_FIELDS = {"input_text": "text", "output_text": "text", "refusal": "refusal"}
# These quote a part's text or point into it, so they go when the text changes.
_ABOUT_THE_TEXT = ("annotations", "logprobs")


class UnreadableItemError(ValueError):
    """An item or a part is of a type whose text we cannot find."""


def user_message(content: str | list[Item]) -> Item:
    return {"role": "user", "content": content}


def assistant_message(text: str, phase: str | None = None) -> Item:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "role": "assistant", "status": "completed", "content": content}
    return item | {"phase": phase} if phase else item


def function_call(call_id: str, name: str, arguments: str, status: str | None = None) -> Item:
    item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
    return item | {"status": status} if status else item


def function_output(call_id: str, output: str) -> Item:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def is_message(item: Item) -> bool:
    return item.get("type", "message") == "message" and "role" in item


def is_call(item: Item) -> bool:
    return item.get("type") == "function_call"


def is_output(item: Item) -> bool:
    return item.get("type") == "function_call_output"


def text(item: Item) -> str:
    """The text of a message or of a call's output. Any other item has none."""
    return "".join(part.get(_TEXT_FIELDS.get(part.get("type"), "")) or "" for part in _parts(item))


def response_text(response: Iterable[Item]) -> str:
    return "".join(map(text, filter(is_message, response)))


def reasoning_summary(response: Iterable[Item]) -> str:
    """The only part of a model's reasoning that callers get."""
    reasoning = (item for item in response if item.get("type") == "reasoning")
    return "\n\n".join(
        filter(None, (part.get("text") for item in reasoning for part in item.get("summary") or ()))
    )


def _body_field(item: Item) -> str:
    return "content" if is_message(item) else "output" if is_output(item) else ""


def _parts(item: Item) -> list[Any]:
    body = item.get(_body_field(item)) or []
    return [{"type": "input_text", "text": body}] if isinstance(body, str) else body


def change_text(item: Item, change: Callable[[str], str]) -> None:
    """Replace each text of a message or an output in place. Raises `UnreadableItemError` for the rest."""
    field = _body_field(item)
    if not field:
        raise UnreadableItemError(str(item.get("type")))
    if isinstance(item.get(field), str):
        item[field] = change(item[field])
        return
    for part in _parts(item):
        name = _TEXT_FIELDS.get(part.get("type"))
        if name is None:
            raise UnreadableItemError(str(part.get("type")))
        given, part[name] = part[name], change(part[name])
        for about in filter(part.get, _ABOUT_THE_TEXT):
            described = msgspec.json.encode(part[about]).decode()
            if part[name] != given or change(described) != described:
                part[about] = []


def fingerprint(item: Item) -> bytes:
    """What a replay compares. An SDK may add or drop an id or a status, or put the same text in parts."""
    if _body_field(item) or is_call(item):
        others = [part for part in _parts(item) if part.get("type") not in _TEXT_FIELDS]
        meaning: object = [text(item), others, *map(item.get, ("role", "call_id", "name", "arguments"))]
    else:
        meaning = {name: value for name, value in item.items() if name not in ("id", "status")}
    return msgspec.json.encode(meaning, order="sorted")


def decode(encoded: bytes | str) -> list[Item]:
    return msgspec.json.decode(encoded, type=list[Item])


def json_array(encoded_values: Iterable[bytes]) -> bytes:
    return b"[" + b",".join(encoded_values) + b"]"
