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
    _client_port: int

    @property
    def instructions(self) -> str:
        """This and the next three read the body of either API."""
        return self.body.get("instructions") or "\n".join(self._texts("system", "developer"))

    @property
    def user_messages(self) -> list[str]:
        return self._texts("user")

    @property
    def tool_names(self) -> list[str]:
        """The tools and handoffs on offer."""
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools") or ()]

    @property
    def tool_outputs(self) -> list[str]:
        """Oldest first, those of earlier turns included."""
        outputs = [item["output"] for item in _items(self.body) if item.get("type") == "function_call_output"]
        return outputs or self._texts("tool")

    def _texts(self, *roles: str) -> list[str]:
        return [_text(item) for item in _items(self.body) if item.get("role") in roles]


def _items(body: dict[str, Any]) -> list[dict[str, Any]]:
    items = body.get("messages", body.get("input", []))
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def mentions(request: ProviderRequest, text: str) -> bool:
    """Whether the instructions or the last user message contain `text`."""
    places = [request.instructions, *request._texts("system", "developer"), *request.user_messages[-1:]]
    return any(text in place for place in places)


def summary(request: ProviderRequest) -> str:
    """Enough to tell which agent sent it, and when."""
    last = (_items(request.body) or [{}])[-1]
    kind = "the message" if last.get("role") == "user" else "the tool output"
    text = str(last.get("output") or _text(last))
    return f"its instructions begin {request.instructions[:60]!r}, and it ends with {kind} {text[:200]!r}"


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
