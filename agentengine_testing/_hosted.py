"""The parts of a reply that come from a provider's own tools: their items, citations and images."""

import base64
import json
import zlib
from typing import Any

Json = dict[str, Any]

_CONTAINER = "cntr_1"
_MCP_CALL = {"server_label": "server", "name": "tool", "arguments": "{}"}
_SHELL_OUTPUT = {"stdout": "", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}

# For each type of item: the prefix of its id, and the fields that OpenAI always gives it. The scripted
# provider fills in a `call_id` that is empty here.
_ITEMS: dict[str, tuple[str, Json]] = {
    "web_search_call": ("ws", {"action": {"type": "search", "query": "query"}}),
    "file_search_call": ("fs", {"queries": ["query"]}),
    "code_interpreter_call": ("ci", {"container_id": _CONTAINER, "code": "pass", "outputs": []}),
    "image_generation_call": ("ig", {"result": None}),
    "mcp_list_tools": ("mcpl", {"server_label": "server", "tools": []}),
    "mcp_call": ("mcp", _MCP_CALL | {"output": ""}),
    "mcp_approval_request": ("mcpr", _MCP_CALL),
    "shell_call": ("sh", {"call_id": "", "action": {"commands": ["true"]}}),
    "shell_call_output": ("sho", {"call_id": "", "output": [_SHELL_OUTPUT]}),
    "apply_patch_call": (
        "apc",
        {"call_id": "", "operation": {"type": "create_file", "path": "notes.txt", "diff": "+Hello\n"}},
    ),
    "local_shell_call": ("lsh", {"call_id": "", "action": {"type": "exec", "command": ["true"], "env": {}}}),
    "custom_tool_call": ("ctc", {"call_id": "", "name": "tool", "input": ""}),
    "tool_search_call": ("tsc", {"call_id": None, "execution": "server", "arguments": {}}),
    "tool_search_output": ("tso", {"call_id": None, "execution": "server", "tools": []}),
    "program": ("prog", {"call_id": "", "code": "", "fingerprint": "fingerprint"}),
    "program_output": ("progo", {"call_id": "", "result": ""}),
    "compaction": ("cmp", {"encrypted_content": "encrypted:compaction"}),
}
_WITHOUT_STATUS = {"mcp_list_tools", "mcp_approval_request", "custom_tool_call", "program", "compaction"}

_FILE = {"file_id": "file_1", "filename": "notes.txt"}
_ANNOTATIONS: dict[str, Json] = {
    "url_citation": {"url": "https://example.com/", "title": "Example"},
    "file_citation": _FILE,
    "container_file_citation": _FILE | {"container_id": _CONTAINER},
    "file_path": {"file_id": "file_1"},
}


class Hosted:
    """A part of a reply that comes from a tool which the provider runs, such as `Hosted("web_search_call")`.

    `type` and `fields` are those of an output item of the Responses API. For the types that OpenAI's own
    tools produce, the required fields that you leave out get valid values.
    """

    def __init__(self, type: str, **fields: Any) -> None:
        self._prefix, defaults = _ITEMS.get(type, ("item", {}))
        status = {} if type in _WITHOUT_STATUS else {"status": "completed"}
        self._item: Json = {"type": type, **status, **defaults, **fields}
        _check_json(self, fields)

    def __repr__(self) -> str:
        return f"Hosted({self._item['type']!r})"


class Image(Hosted):
    """A part of a reply: an image that the model generated. `data` is the bytes of a PNG, JPEG or WebP."""

    def __init__(self, data: bytes, **fields: Any) -> None:
        kind = "jpeg" if data.startswith(b"\xff\xd8") else "webp" if data.startswith(b"RIFF") else "png"
        image_fields = {"result": base64.b64encode(data).decode(), "output_format": kind}
        super().__init__("image_generation_call", **(image_fields | fields))


class Citation:
    """A part of a reply: an annotation on the text before it, as in `Reply("Yes.", Citation(url))`.

    With `data`, it cites a file in a container, and the provider serves those bytes as that file. `type` and
    `fields` set the annotation's fields in the Responses API.
    """

    def __init__(
        self, url: str | None = None, *, type: str | None = None, data: bytes | None = None, **fields: Any
    ) -> None:
        type = type or ("url_citation" if data is None else "container_file_citation")
        self._data = data
        self._annotation: Json = {"type": type, **_ANNOTATIONS.get(type, {}), **fields}
        if url is not None:
            self._annotation["url"] = url
        if data is not None and "file_id" not in fields:
            self._annotation["file_id"] = f"cfile_{zlib.crc32(data):08x}"
        _check_json(self, fields)

    def __repr__(self) -> str:
        return f"Citation(type={self._annotation['type']!r})"


def annotation(citation: Citation, length: int) -> Json:
    """Return the citation as an annotation on the first `length` characters of a message."""
    is_point = citation._annotation["type"] in ("file_citation", "file_path")
    return ({"index": length} if is_point else {"start_index": 0, "end_index": length}) | citation._annotation


def _check_json(part: object, fields: Json) -> None:
    try:
        json.dumps(fields)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{part!r}: its fields are not JSON: {error}. Give JSON values.") from None
