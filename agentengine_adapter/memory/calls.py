"""Validates the arguments that a tool gives `app.memory`, and sends the request through the tool pod."""

import secrets
import time
from typing import Any

import msgspec
import pydantic_core

from agentengine._internal import json_values
from agentengine._internal.errors import over_limit
from agentengine._internal.memory_requests import (
    MAX_QUERY_CHARACTERS,
    Body,
    FoundMemory,
    Kind,
    MemoryReply,
    Operation,
    Search,
)
from agentengine._internal.text import valid_text
from agentengine_adapter.host_service import host
from agentengine_adapter.request import current_request

_NOT_EMPTY = ("label", "title", "domain", "term", "procedure", "text", "definition", "content")
_LISTS_OF_TEXT = ("participants", "tags", "related_terms")


def send_request(user_id: str | None, operation: type[Operation], /, **fields: object) -> MemoryReply:
    """Validate and send one request. While memory is off, return an empty answer and check nothing."""
    if not host.memory_on:
        return MemoryReply()
    request = current_request.get()
    if request is None or host.memory is None:
        raise RuntimeError(
            "app.memory was used outside a tool, where there is no user. Move the call into a tool; "
            "from a thread of your own, run it with contextvars.copy_context().run."
        )
    try:
        checked = msgspec.convert(fields, operation)
        return host.memory(request.execution_id, _convert("user_id", user_id or "", str), checked)
    except msgspec.ValidationError as error:
        raise ValueError(f"app.memory cannot use an argument: {error}. Correct it.") from None
    except UnicodeEncodeError:
        raise ValueError("app.memory was given text with a lone surrogate. Give it valid Unicode.") from None


def search(user_id: str | None, query: object, **fields: object) -> list[FoundMemory]:
    if isinstance(query, str):
        query = valid_text(query[:MAX_QUERY_CHARACTERS])
    return send_request(user_id, Search, query=query, **fields).found


def memory_filter(*kinds: Kind, **filters: object) -> dict[str, object]:
    """Return the fields that select memories of these kinds. Filters that are empty are left out."""
    return {"kinds": kinds} | {name: value for name, value in filters.items() if value}


def new_memory_id() -> str:
    """Return an id that cannot be guessed, and that sorts by the time of its creation."""
    return f"mem_{time.time_ns() // 1000:013x}{secrets.token_hex(8)}"


def make_body(content_name: str, metadata: object, **values: object) -> Body | None:
    """Validate a memory's fields and return its body, or None while memory is off.

    `values` have the names of the public method's arguments, so that an error can name the invalid one.
    `content_name` says which of them is the memory's content.
    """
    if not host.memory_on:
        return None
    for name, value in values.items():
        if name in _NOT_EMPTY and not _convert(name, value, str).strip():
            raise ValueError(f"app.memory: {name} is empty. Give it some text.")
        if name in _LISTS_OF_TEXT:
            values[name] = _convert(name, value or [], list[str])
        elif name == "steps":
            values[name] = _convert(name, _to_plain_json(name, value or []), list[Any])
        else:
            _convert(name, value, str | None)
    content = str(values.pop(content_name))
    return Body(
        content, values, _convert("metadata", _to_plain_json("metadata", metadata or {}), dict[str, Any])
    )


def _convert(name: str, value: object, shape: Any) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ValueError(f"app.memory cannot use {name}: {error}. Correct it.") from None


def _to_plain_json(name: str, value: object) -> object:
    """Convert a value to plain JSON data.

    A value with very many parts is rejected here, since each process on the way to the engine would parse it.
    """
    request = current_request.get()
    limit = request.max_memory_bytes if request else 0
    try:
        encoded = pydantic_core.to_json(value)
        if not limit or (size := json_values.punctuation(encoded, limit)) <= limit:
            return msgspec.json.decode(encoded)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"app.memory: {name} has no JSON form: {error}. Give it plain values.") from None
    problem = over_limit(f"The start of {name}", size, limit, "--max-memory-bytes")
    raise ValueError(f"app.memory: {problem}")
