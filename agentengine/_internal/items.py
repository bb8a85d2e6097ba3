"""Builds, reads and edits the Responses API items that make up a conversation.

Items are stored unchanged, and only this module knows what is inside one.
"""

import base64
import mimetypes
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

Item = dict[str, Any]
TextTransform = Callable[[str], str]

STATE_PROPERTY = "__agent_engine_openai_agents__"

# For each type of item that asks for a tool, the type of that tool.
_TOOL_TYPES = {
    "function_call": "function",
    "custom_tool_call": "custom",
    "shell_call": "shell",
    "local_shell_call": "local_shell",
    "apply_patch_call": "apply_patch",
    "mcp_approval_request": "mcp",
}
_RESULT_TYPES = tuple(f"{kind}_output" for kind in _TOOL_TYPES if kind.endswith("_call"))
# For each type of item that reports a tool call which the provider has run, the type of that tool.
_HOSTED_TYPES = {
    "web_search_call": "web_search",
    "file_search_call": "file_search",
    "code_interpreter_call": "code_interpreter",
    "image_generation_call": "image_generation",
    "mcp_call": "mcp",
    "shell_call": "shell",
    "tool_search_call": "tool_search",
    "program": "programmatic_tool_calling",
}
_HOSTED_RESULT_TYPES = ("shell_call_output", "tool_search_output", "program_output")
# The types of item, other than messages and reasoning, whose text `change_text` can find.
_READABLE_TYPES = {*_TOOL_TYPES, *_RESULT_TYPES, *_HOSTED_TYPES, *_HOSTED_RESULT_TYPES} | {
    "mcp_list_tools",
    "mcp_approval_response",
    "compaction",
}
# The fields that `change_text` skips. They are names or opaque data, so a change would break the item.
_OPAQUE_FIELDS = {"type", "id", "call_id", "approval_request_id", "container_id", "status", "caller"} | {
    "name",
    "namespace",
    "server_label",
    "execution",
    "encrypted_content",
    "fingerprint",
}
# The field that holds the text, for each type of part that is text.
_TEXT_FIELDS = {"input_text": "text", "output_text": "text", "refusal": "refusal"}
_MEDIA_KINDS = {"input_image": "image", "input_file": "file"}
_FILE_ANNOTATIONS = ("container_file_citation", "file_path")
_IMAGE_DATA = re.compile(r"data:image/\w+;base64,[A-Za-z0-9+/=]*")


class UnreadableItemError(ValueError):
    """An item or a part has a type whose text this module cannot find."""


class DisplayItem(NamedTuple):
    """Content that a caller gets in addition to the text: a `hosted_call`, `citation`, `image` or `file`."""

    kind: str
    item: Item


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
    """Return whether the item calls a function tool. Use `tool_type` to include the other tools."""
    return item.get("type") == "function_call"


def is_output(item: Item) -> bool:
    """Return whether the item is a function tool's output. Use `is_result` to include the other tools."""
    return item.get("type") == "function_call_output"


def is_result(item: Item) -> bool:
    """Return whether the item is the output of a function, or of another tool that has its own call item."""
    return item.get("type") in _RESULT_TYPES


def is_reasoning(item: Item) -> bool:
    return item.get("type") == "reasoning"


def tool_type(item: Item) -> str | None:
    """Return the type of the tool that the item asks for, or None if it asks for none."""
    return _TOOL_TYPES.get(item.get("type", ""))


def hosted_type(item: Item, response: Sequence[Item]) -> str | None:
    """Return the type of the tool, if the item is a call that the provider has run in this response."""
    if item.get("type") == "shell_call" and not hosted_result(item, response):
        return None
    return _HOSTED_TYPES.get(item.get("type", ""))


def hosted_result(call: Item, response: Sequence[Item]) -> Item | None:
    """Return the item that has a hosted call's result, for the tools that put it in a separate item."""
    results = (each for each in response if each.get("type") in _HOSTED_RESULT_TYPES)
    wanted = call.get("call_id")
    return next((each for each in results if wanted and each.get("call_id") == wanted), None)


def call_id(call: Item) -> str:
    return call.get("call_id" if "call_id" in call else "id") or ""


def tool_name(call: Item) -> str:
    kind = call.get("type", "")
    return call.get("name") or _TOOL_TYPES.get(kind) or _HOSTED_TYPES.get(kind, "")


def arguments(call: Item) -> str:
    """Return the arguments of any call as JSON. Only a function's or an MCP tool's may be invalid JSON."""
    if isinstance(call.get("arguments"), str):
        return str(call["arguments"])
    whole = call.get("action") or call.get("operation") or call.get("arguments")
    named = {name: call[name] for name in ("input", "operations", "code", "queries") if name in call}
    return msgspec.json.encode(whole or named).decode()


def with_arguments(call: Item, encoded: str) -> Item:
    """Return a copy of the call that has these JSON arguments. It is the inverse of `arguments`."""
    if isinstance(call.get("arguments"), str):
        return call | {"arguments": encoded}
    decoded = msgspec.json.decode(encoded)
    field = next((name for name in ("action", "operation", "arguments") if call.get(name)), None)
    return call | ({field: decoded} if field else decoded)


def approved_request(item: Item) -> str | None:
    """Return the id of the hosted MCP call that this item approves, or None if it approves none."""
    approves = item.get("type") == "mcp_approval_response" and item.get("approve") is not False
    return str(item.get("approval_request_id")) if approves else None


def text(item: Item) -> str:
    """Return the text of a message or of a call's output, or "" for any other item."""
    if item.get("type") == "shell_call_output" and isinstance(item.get("output"), list):
        return "".join(each.get(name) or "" for each in item["output"] for name in ("stdout", "stderr"))
    return "".join(part.get(_TEXT_FIELDS.get(part.get("type"), "")) or "" for part in _parts(item))


def response_text(response: Iterable[Item]) -> str:
    return "".join(map(text, filter(is_message, response)))


def reasoning_summary(response: Iterable[Item]) -> str:
    """Return the summary of a model's reasoning, which is the only part of it that callers get."""
    parts = (part for item in filter(is_reasoning, response) for part in item.get("summary") or ())
    return "\n\n".join(filter(None, (part.get("text") for part in parts)))


def without_reasoning(item: Item) -> Item:
    """Return the item as callers may see it: with no provider data, and no reasoning but the summary."""
    hidden = ("provider_data", "encrypted_content", *(["content"] if is_reasoning(item) else []))
    return {name: value for name, value in item.items() if name not in hidden}


def display_items(
    item: Item, response: Sequence[Item] = (), files: Mapping[str, str] = {}
) -> Iterator[DisplayItem]:
    """Yield the item's hosted calls, citations, images and files. `files` has cited files' data, by id."""
    if item.get("type") == "image_generation_call":
        yield DisplayItem("image", without_reasoning(item))
    elif hosted_type(item, response) or item.get("type") in _HOSTED_RESULT_TYPES:
        yield DisplayItem("hosted_call", without_reasoning(item))
    for part in _parts(item):
        if kind := _MEDIA_KINDS.get(part.get("type")):
            yield DisplayItem(kind, part)
        for annotation in part.get("annotations") or ():
            data = {"file_data": files[annotation["file_id"]]} if annotation.get("file_id") in files else {}
            yield DisplayItem(
                "file" if annotation.get("type") in _FILE_ANNOTATIONS else "citation", annotation | data
            )


def response_display_items(response: Sequence[Item], files: Mapping[str, str] = {}) -> list[DisplayItem]:
    return [each for item in response for each in display_items(item, response, files)]


def _body_field(item: Item) -> str:
    """Return the name of the field that has the item's text or parts, or "" if it has no such field."""
    if is_message(item):
        return "content"
    return "output" if is_result(item) and item["type"] != "shell_call_output" else ""


def _parts(item: Item) -> list[Any]:
    body = item.get(_body_field(item)) or []
    return [{"type": "input_text", "text": body}] if isinstance(body, str) else body


def change_text(item: Item, change: TextTransform, inspect: Callable[[str], object]) -> None:
    """Replace each text of the item in place with `change(text)`, or raise `UnreadableItemError`.

    Reasoning other than the summary is only passed to `inspect`. It is signed, so its provider would reject
    it if it were changed.
    """
    field = _body_field(item)
    if is_reasoning(item):
        item["summary"] = _change_strings(item.get("summary") or [], change)
        blocks = (item.get("provider_data") or {}).get("thinking_blocks") or ()
        for part in (*(item.get("content") or ()), *blocks):
            inspect(part.get("text") or part.get("thinking") or "")
    elif isinstance(item.get(field), str):
        item[field] = change(item[field])
    elif field:
        for part in _parts(item):
            change_part(part, change)
    elif item.get("type") in _READABLE_TYPES:
        is_image = item["type"] == "image_generation_call"
        for name in item.keys() - _OPAQUE_FIELDS - ({"result"} if is_image else set()):
            item[name] = _change_strings(item[name], change)
    else:
        raise UnreadableItemError(str(item.get("type")))


def change_part(part: Item, change: TextTransform) -> None:
    """Do what `change_text` does, for one part of a message or of an output."""
    if part.get("type") in _MEDIA_KINDS:
        for name in filter(part.get, ("image_url", "file_url", "filename")):
            if not (name == "image_url" and part[name].startswith("data:")):
                part[name] = change(part[name])
        if part.get("file_data"):
            part["file_data"] = change_file(part["file_data"], change, part.get("filename") or "")
        return
    name = _TEXT_FIELDS.get(part.get("type", ""), "")
    if not name:
        raise UnreadableItemError(str(part.get("type")))
    original, part[name] = part[name], change(part[name])
    is_changed = part[name] != original
    if part.get("logprobs") and (is_changed or not _is_unchanged_by(part["logprobs"], change)):
        part["logprobs"] = []
    if annotations := part.get("annotations"):
        retained = [annotation for annotation in annotations if _is_unchanged_by(annotation, change)]
        if is_changed:
            # A citation may quote the old text, so only file annotations stay. Each then spans the whole
            # text.
            positions = {"start_index": 0, "end_index": len(part[name]), "index": len(part[name])}
            files = (annotation for annotation in retained if annotation.get("type") in _FILE_ANNOTATIONS)
            retained = [
                {field: positions.get(field, value) for field, value in annotation.items()}
                for annotation in files
            ]
        part["annotations"] = retained


def _is_unchanged_by(value: object, change: TextTransform) -> bool:
    """Return whether `change` leaves the value's JSON as it is."""
    encoded = msgspec.json.encode(value).decode()
    return change(encoded) == encoded


def change_file(data: str, change: TextTransform, filename: str = "") -> str:
    """Apply `change` to a file that is given in base64 or as a data URL, if the file is text.

    A binary file, such as a PDF, is returned unchanged.
    """
    header, comma, encoded = data.rpartition(",") if ";base64," in data or "," not in data else ("", "", "")
    if not encoded:
        return change(data)
    try:
        original = base64.b64decode(encoded).decode()
    except ValueError:
        kind = header.removeprefix("data:").partition(";")[0] or mimetypes.guess_type(filename)[0] or ""
        if kind.startswith("text/"):
            raise UnreadableItemError(f"{kind} that is not UTF-8") from None
        return data
    changed = change(original)
    return data if changed == original else header + comma + base64.b64encode(changed.encode()).decode()


def _change_strings(value: Any, change: TextTransform) -> Any:
    """Return a JSON value with `change` applied to each string, except for types and inline images."""
    if isinstance(value, dict):
        is_image = value.get("type") == "image" and _IMAGE_DATA.fullmatch(str(value.get("url")))
        opaque = ("type", "url") if is_image else ("type",)
        return {
            name: inner if name in opaque else _change_strings(inner, change) for name, inner in value.items()
        }
    if isinstance(value, list):
        return [_change_strings(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def fingerprint(item: Item) -> bytes:
    """Return the form of an item that a replay compares.

    It ignores the item's id, its status and how its text is split into parts, since an SDK may change those.
    """
    if _body_field(item) or is_call(item):
        others = [part for part in _parts(item) if part.get("type") not in _TEXT_FIELDS]
        compared: object = [text(item), others, *map(item.get, ("role", "call_id", "name", "arguments"))]
    else:
        compared = {name: value for name, value in item.items() if name not in ("id", "status")}
    return msgspec.json.encode(compared, order="sorted")


def decode(encoded: bytes | str) -> list[Item]:
    return msgspec.json.decode(encoded, type=list[Item])


def json_array(encoded_values: Iterable[bytes]) -> bytes:
    return b"[" + b",".join(encoded_values) + b"]"
