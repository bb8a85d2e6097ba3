"""A request that the scripted provider received, and the checks that OpenAI would make on it."""

import base64
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

# The types of call that the app runs. Each must be followed by an item of type `<type>_output`.
_APP_CALLS = (
    "function_call",
    "custom_tool_call",
    "shell_call",
    "local_shell_call",
    "apply_patch_call",
    "computer_call",
)
_OUTPUTS = tuple(f"{kind}_output" for kind in _APP_CALLS)


@dataclass(frozen=True)
class ProviderRequest:
    """One request to a model, as in `agent_engine.requests[-1]`.

    `body` is the request's JSON. The properties read it in the same way for the Responses API and for Chat
    Completions.
    """

    # The URL's path, with its query.
    path: str
    # The HTTP headers. Their names are not case-sensitive.
    headers: Mapping[str, str]
    body: dict[str, Any]
    # This is equal for requests that share a connection.
    _client_port: int

    @property
    def instructions(self) -> str:
        """The agent's instructions, or else the text of the system and developer messages."""
        return self.body.get("instructions") or "\n".join(self._texts("system", "developer"))

    @property
    def user_messages(self) -> list[str]:
        """The text of each user message, oldest first."""
        return self._texts("user")

    @property
    def tool_names(self) -> list[str]:
        """The names of the tools and handoffs that the model is offered. A nameless tool gives its type."""
        offered = (each for tool in self.body.get("tools") or () for each in tool.get("tools", [tool]))
        return [tool.get("function", tool).get("name") or tool["type"] for tool in offered]

    @property
    def tool_outputs(self) -> list[str]:
        """The text of each tool's output, oldest first, including those of earlier turns."""
        return [_text(item) for item in _items(self.body) if _is_output(item)]

    @property
    def images(self) -> list[bytes | str]:
        """The images in messages and tool outputs, oldest first.

        Each is its bytes, its URL or its file id.
        """
        found = [part for part in self._parts() if part.get("type") in ("input_image", "image_url")]
        sources = [part.get("image_url") or part["file_id"] for part in found]
        return [_decode_data_url(source["url"] if isinstance(source, dict) else source) for source in sources]

    @property
    def files(self) -> list[tuple[str, bytes | str]]:
        """The files in messages and tool outputs, oldest first.

        Each is a pair: the file's name, and its bytes, its URL or its file id.
        """
        found = [
            part.get("file", part) for part in self._parts() if part.get("type") in ("input_file", "file")
        ]
        return [
            (
                file.get("filename") or "",
                base64.b64decode(file["file_data"].rpartition(",")[2])
                if file.get("file_data")
                else file.get("file_url") or file["file_id"],
            )
            for file in found
        ]

    def _parts(self) -> list[dict[str, Any]]:
        return [part for body in map(_content, _items(self.body)) if isinstance(body, list) for part in body]

    def _texts(self, *roles: str) -> list[str]:
        return [_text(item) for item in _items(self.body) if item.get("role") in roles]


def _items(body: dict[str, Any]) -> list[dict[str, Any]]:
    items = body.get("messages", body.get("input", []))
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _is_output(item: dict[str, Any]) -> bool:
    return item.get("type") in _OUTPUTS or item.get("role") == "tool"


def _content(item: dict[str, Any]) -> str | list[dict[str, Any]]:
    body = item.get("content") or item.get("output") or ""
    return [body] if isinstance(body, dict) else body


def _text(item: dict[str, Any]) -> str:
    body = _content(item)
    if isinstance(body, str):
        return body
    return "".join(part.get(field) or "" for part in body for field in ("text", "stdout", "stderr"))


def _decode_data_url(source: str) -> bytes | str:
    return base64.b64decode(source.partition(",")[2]) if source.startswith("data:") else source


def contains_text(request: ProviderRequest, text: str) -> bool:
    """Return whether the instructions or the last user message contain `text`."""
    texts = [request.instructions, *request._texts("system", "developer"), *request.user_messages[-1:]]
    return any(text in place for place in texts)


def describe_request(request: ProviderRequest) -> str:
    """Describe the request well enough to tell which agent sent it, and at what point of the turn."""
    last = (_items(request.body) or [{}])[-1]
    kind = "the message" if last.get("role") == "user" else "the tool output"
    text = _text(last)
    return f"its instructions begin {request.instructions[:60]!r}, and it ends with {kind} {text[:200]!r}"


def request_faults(body: dict[str, Any], reasoning_of: Mapping[str, str]) -> Iterator[str]:
    """Yield each reason for which OpenAI would reject the request.

    `reasoning_of` maps the id of each item that came with reasoning to that reasoning's id.
    """
    items = _items(body)
    ids = {item.get("id") for item in items}
    unanswered: list[str] = []
    for item in items:
        reasoning = reasoning_of.get(item.get("id", ""))
        if reasoning and reasoning not in ids:
            yield f"Item '{item['id']}' was provided without its required 'reasoning' item: '{reasoning}'."
        if _is_output(item):
            call_id = item.get("call_id", item.get("tool_call_id"))
            if call_id in unanswered:
                unanswered.remove(call_id)
            else:
                yield f"No tool call found for function call output with call_id {call_id}."
        elif unanswered and "messages" in body:
            # Chat Completions requires the outputs to come directly after their calls.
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
    if item.get("type") in _APP_CALLS:
        return [(item["call_id"], "{}")]
    return [(call["id"], call["function"]["arguments"]) for call in item.get("tool_calls") or ()]
