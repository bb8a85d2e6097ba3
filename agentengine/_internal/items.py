"""Our canonical form of a conversation's items. It is also what the Responses API takes as input."""

from collections.abc import Iterable
from typing import Any

Item = dict[str, Any]

STATE_PROPERTY = "__agent_engine_openai_agents__"


def user_message(text: str) -> Item:
    return {"role": "user", "content": text}


def assistant_message(text: str, phase: str | None = None) -> Item:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "role": "assistant", "status": "completed", "content": content}
    return item | {"phase": phase} if phase else item


def function_call(call_id: str, name: str, arguments: str, status: str | None = None) -> Item:
    item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
    return item | {"status": status} if status else item


def function_output(call_id: str, output: str) -> Item:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def message_text(message: Item) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def meaning(item: Item) -> tuple[object, ...]:
    """What a replay compares. An SDK may add or drop a status, or put the same text in parts."""
    text = message_text(item) if "content" in item else None
    return text, *map(item.get, ("role", "call_id", "name", "arguments", "output"))


def json_array(encoded_values: Iterable[bytes]) -> bytes:
    return b"[" + b",".join(encoded_values) + b"]"
