"""Lists a server's tools, and makes each fit to offer to a model."""

import asyncio
import difflib
import hashlib
import re
from collections.abc import Awaitable, Callable
from typing import Any

import jsonschema
import msgspec
from mcp import Client

from agentengine._internal.settings import MIB
from agentengine._internal.specs import McpTool
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.mcp_tools.exchange import Exchange
from toolpod_svc.mcp_tools.tokens import Tokens

_MAX_LISTING_BYTES = 64 * MIB
_MAX_NAME_LENGTH = 64
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


class _Hints(msgspec.Struct, rename="camel"):
    read_only_hint: bool | None = None
    idempotent_hint: bool | None = None


class _Listed(msgspec.Struct, rename="camel"):
    name: str
    title: str | None = None
    description: str | None = None
    input_schema: Any = None
    annotations: _Hints | None = None


async def list_tools(endpoint: Endpoint, tokens: Tokens, max_pages: int, max_tools: int) -> list[McpTool]:
    """The server's allowed tools. Raises `CallFailed`."""
    listed = await _read_pages(endpoint, tokens, max_pages, max_tools)
    names = {tool.name for tool in listed}
    if missing := [name for name in endpoint.config.allowed_tools or () if name not in names]:
        nearest = difflib.get_close_matches(missing[0], names, n=5, cutoff=0)
        raise endpoint.failure(
            f"lacks {', '.join(map(repr, missing))} of its allowed_tools. Correct that list in agent.yaml; "
            f"the nearest that it has: {', '.join(map(repr, nearest)) or 'none'}."
        )
    # Checking thousands of schemas takes seconds.
    return await asyncio.to_thread(
        lambda: [_offer(endpoint, tool) for tool in listed if endpoint.allows(tool.name)]
    )


async def _read_pages(endpoint: Endpoint, tokens: Tokens, max_pages: int, max_tools: int) -> list[_Listed]:
    exchange: Exchange[list[_Listed]] = Exchange(
        endpoint,
        tokens,
        _MAX_LISTING_BYTES,
        f"sent more than {_MAX_LISTING_BYTES:,} bytes as its list of tools. Check the server.",
    )
    # By name, since pages may overlap.
    listed: dict[str, _Listed] = {}

    async def take_tools(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        # The client would refuse a whole page for one schema, unnamed, even that of a tool not allowed.
        page = await send(message)
        if message.method != "tools/list":
            return page
        try:
            listed.update({tool.name: tool for tool in msgspec.convert(page.get("tools"), list[_Listed])})
        except msgspec.ValidationError as error:
            raise endpoint.failure(f"sent a list of tools that is not valid ({error}). Correct it.") from None
        return page | {"tools": []}

    async def read(client: Client) -> list[_Listed]:
        cursor: str | None = None
        seen: set[str] = set()
        for _ in range(max_pages):
            exchange.start_clock()
            was_empty, known = cursor == "", len(listed)
            cursor = (await client.list_tools(cursor=cursor)).next_cursor
            if len(listed) > max_tools:
                raise endpoint.failure(f"lists more than {max_tools:,} tools. Raise --max-mcp-tools.")
            # An empty cursor is a valid one, but some servers end with it, and start again when given it.
            started_again = was_empty and len(listed) == known and cursor in seen
            if cursor is None or started_again:
                return list(listed.values())
            if cursor in seen:
                raise endpoint.failure("repeats a cursor, so its list of tools never ends. Correct it.")
            seen.add(cursor)
        raise endpoint.failure(f"lists more than {max_pages:,} pages of tools. Raise --max-mcp-pages.")

    exchange.start_clock()
    return await exchange.run(read, middleware=[take_tools])


def _offer(endpoint: Endpoint, tool: _Listed) -> McpTool:
    schema = {} if tool.input_schema is None else tool.input_schema
    if fault := _schema_fault(schema):
        raise endpoint.failure(
            f"has a tool, {tool.name!r}, whose input schema {fault}. Correct it on the server, or leave "
            "the tool out with allowed_tools in agent.yaml."
        )
    _give_arrays_items(schema)
    hints = tool.annotations or _Hints()
    return McpTool(
        name=name_for_models(endpoint.name, tool.name),
        server=endpoint.name,
        name_on_server=tool.name,
        description=endpoint.without_credentials(tool.description or tool.title or ""),
        # Providers insist on both keys.
        parameters={"type": "object", "properties": {}} | schema,
        rerunnable=bool(hints.read_only_hint or hints.idempotent_hint),
    )


def _give_arrays_items(schema: Any) -> None:
    """OpenAI refuses every request that offers an array without `items`. An empty one means the same."""
    unvisited = [schema]
    while unvisited:
        match unvisited.pop():
            case list(several):
                unvisited += several
            case dict(one):
                kind = one.get("type")
                if kind == "array" or (isinstance(kind, list) and "array" in kind):
                    one.setdefault("items", {})
                unvisited += map(one.get, _HOLD_SCHEMAS)
                for named in map(one.get, _HOLD_NAMED_SCHEMAS):
                    unvisited += named.values() if isinstance(named, dict) else ()


def name_for_models(server: str, tool: str) -> str:
    name = f"{server}__{tool}"
    valid = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if len(valid) <= _MAX_NAME_LENGTH:
        return valid
    suffix = "_" + hashlib.sha256(name.encode()).hexdigest()[:8]
    return valid[: _MAX_NAME_LENGTH - len(suffix)] + suffix


def _schema_fault(schema: Any) -> str | None:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return "does not describe an object"
    if not isinstance(schema.get("$schema", ""), str):
        return "is not valid JSON Schema at $.$schema"
    dialect = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        # Without formats, since a `pattern` is JavaScript's and Python's `re` refuses some valid ones.
        if error := next(dialect(dialect.META_SCHEMA).iter_errors(schema), None):
            return f"is not valid JSON Schema at {error.json_path}"
    except RecursionError:
        return "nests too deeply"
    return None
