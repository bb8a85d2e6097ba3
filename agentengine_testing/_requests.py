"""A request that the scripted provider got, and the faults in one that OpenAI would refuse."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ProviderRequest:
    # With the query.
    path: str
    # Names match in any case.
    headers: Mapping[str, str]
    body: dict[str, Any]
    # The same for requests that share a connection.
    client_port: int


def _items(body: dict[str, Any]) -> list[dict[str, Any]]:
    items = body.get("messages", body.get("input", []))
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def mentions(body: dict[str, Any], text: str) -> bool:
    """Whether the instructions or the last user message contain `text`."""
    items = _items(body)
    instructions = [item for item in items if item.get("role") in ("system", "developer")]
    last_user_message = [item for item in items if item.get("role") == "user"][-1:]
    return text in (body.get("instructions") or "") or any(
        text in _text(message) for message in instructions + last_user_message
    )


def faults(body: dict[str, Any], reasoning_of: Mapping[str, str]) -> Iterator[str]:
    """`reasoning_of` maps the id of each item that came with reasoning to that reasoning's id."""
    items = _items(body)
    ids = {item.get("id") for item in items}
    unanswered: list[str] = []
    for item in items:
        reasoning = reasoning_of.get(item.get("id", ""))
        if reasoning and reasoning not in ids:
            yield f"Item '{item['id']}' was provided without its required 'reasoning' item: '{reasoning}'."
        if item.get("type") == "function_call_output" or item.get("role") == "tool":
            call_id = item.get("call_id", item.get("tool_call_id"))
            if call_id in unanswered:
                unanswered.remove(call_id)
            else:
                yield f"No tool call found for function call output with call_id {call_id}."
        elif unanswered and "messages" in body:
            # Chat Completions wants the outputs straight after their calls.
            break
        for call_id, arguments in _calls(item):
            unanswered.append(call_id)
            try:
                json.loads(arguments)
            except ValueError:
                yield f"The arguments of function call {call_id} are not valid JSON."
    for call_id in unanswered:
        yield f"No tool output found for function call {call_id}."


def _calls(item: dict[str, Any]) -> list[tuple[str, str]]:
    if item.get("type") == "function_call":
        return [(item["call_id"], item["arguments"])]
    return [(call["id"], call["function"]["arguments"]) for call in item.get("tool_calls") or ()]
