"""Converts the messages of Chat Completions to Responses items."""

from typing import Any, Literal

from msgspec import Struct

from agentengine._internal import items
from agentengine._internal.items import Item
from engine_svc.api.protocols.history import history_message
from engine_svc.api.protocols.openai_errors import unsupported_error
from engine_svc.api.protocols.openai_requests import APP_OWNS_TOOLS, convert_json
from engine_svc.operations.conversations.session_import import check_count
from engine_svc.validation import invalid


class _Function(Struct):
    name: str
    arguments: str = "{}"


class _ToolCall(Struct):
    id: str
    function: _Function


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None


class _Image(Struct):
    url: str
    detail: str | None = None


class _File(Struct):
    file_data: str | None = None
    file_id: str | None = None
    filename: str | None = None


class _Part(Struct):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: _Image | str = ""
    file: _File | None = None


def split(messages: list[Message]) -> tuple[list[Item], list[Item]]:
    """Return the earlier messages as items, and the content parts of the last message."""
    if not messages:
        raise invalid("messages is empty. End it with the user's message.")
    last = len(messages) - 1
    check_count(last)
    if messages[last].role == "tool":
        raise unsupported_error(f"messages[{last}], a tool's result,", APP_OWNS_TOOLS)
    if messages[last].role != "user":
        raise invalid(
            f"The last of messages has the role {messages[last].role}. End it with the user's message."
        )
    history = [item for index in range(last) for item in _items(f"messages[{index}]", messages[index])]
    if not (content := _parts(f"messages[{last}]", messages[last])):
        raise invalid(f"messages[{last}] is empty. Give the user's message.")
    return history, content


def _items(where: str, message: Message) -> list[Item]:
    parts = _parts(where, message)
    text = items.text(items.user_message(parts))
    if message.role == "tool":
        return [items.function_output(message.tool_call_id or "", text)]
    if message.role != "assistant":
        return [history_message(message.role, parts)] if parts else []
    answer = text or message.refusal
    calls = (
        items.function_call(each.id, each.function.name, each.function.arguments)
        for each in message.tool_calls or ()
    )
    return [*([items.assistant_message(answer)] if answer else []), *calls]


def _parts(where: str, message: Message) -> list[Item]:
    """Return a message's content parts.

    Empty text is left out, because a chat form sends it with an image.
    """
    if isinstance(message.content, list):
        parts = [_part(f"{where}.content[{index}]", each) for index, each in enumerate(message.content)]
    else:
        parts = [{"type": "input_text", "text": message.content or ""}]
    return [part for part in parts if part.get("text") != ""]


def _part(where: str, raw_part: dict[str, Any]) -> Item:
    part = convert_json(raw_part, _Part, where)
    if part.type in ("text", "refusal"):
        return {"type": "input_text", "text": part.text or part.refusal}
    if part.type == "image_url":
        image = _Image(part.image_url) if isinstance(part.image_url, str) else part.image_url
        return {"type": "input_image", "image_url": image.url, "detail": image.detail or "auto"}
    if part.type == "file":
        fields = {name: getattr(part.file, name, None) for name in _File.__struct_fields__}
        return {"type": "input_file", **{name: value for name, value in fields.items() if value}}
    raise unsupported_error(
        f"{where}, of the type {part.type[:40]!r},", "an app takes text, images and files"
    )
