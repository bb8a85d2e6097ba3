"""Lists a server's tools, checks them, and converts each to a form that models accept."""

import asyncio
import difflib
import hashlib
import logging
import re
from dataclasses import dataclass
from typing import Any

import jsonschema
import msgspec
from mcp import Client
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from agentengine._internal.config.settings import MIB
from agentengine._internal.specs import McpTool
from toolpod_svc.mcp_tools.connections import ServerConnector
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.mcp_tools.operation import McpOperation

log = logging.getLogger(__name__)

_MAX_LISTING_BYTES = 64 * MIB
# A page's tools are counted by this key. A schema may use the word too, so the count has a margin.
_TOOL_KEY, _SPARE_TOOL_KEYS = b'"inputSchema"', 10_000
_MAX_NAME_LENGTH = 64
_SUBSCHEMA_KEYS = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")
_NAMED_SUBSCHEMA_KEYS = ("properties", "patternProperties", "$defs", "definitions")


class _Hints(msgspec.Struct, rename="camel"):
    read_only_hint: bool | None = None
    idempotent_hint: bool | None = None


class _ListedTool(msgspec.Struct, rename="camel"):
    name: str
    title: str | None = None
    description: str | None = None
    input_schema: Any = None
    annotations: _Hints | None = None


@dataclass(frozen=True)
class ListLimits:
    pages: int
    tools: int


@dataclass
class _PageBudget:
    """Counts a page's tools as its bytes arrive, since parsing a page that is far too long is slow."""

    tools_left: int
    error: Exception

    def spend(self, chunk: bytes) -> Exception | None:
        self.tools_left -= chunk.count(_TOOL_KEY)
        return self.error if self.tools_left < 0 else None


async def list_tools(server: ServerConnector, limits: ListLimits) -> list[McpTool]:
    """Return the server's allowed tools. Raises `CallFailed`."""
    endpoint, config = server.endpoint, server.endpoint.config
    listed, protocol_version = await _read_pages(server, limits)
    server.header_schemas = {tool.name: tool.input_schema for tool in listed if _has_header_arguments(tool)}
    names = {tool.name for tool in listed}
    approvals = config.require_approval if isinstance(config.require_approval, dict) else {}
    # A misspelled name would offer a tool that is to be blocked, or run one without its approval.
    named = {"allowed_tools": config.allowed_tools, "blocked_tools": config.blocked_tools}
    for key, configured in (named | {"require_approval": list(approvals)}).items():
        if missing := [name for name in configured or () if name not in names]:
            nearest = difflib.get_close_matches(missing[0], names, n=5, cutoff=0)
            raise endpoint.failure(
                f"lacks {', '.join(map(repr, missing))} of its {key}. Correct that list in agent.yaml; "
                f"the nearest that it has: {', '.join(map(repr, nearest)) or 'none'}."
            )
    offered = (tool for tool in listed if config.allows(tool.name))
    if config.effective_transport == "streamable_http" and protocol_version in MODERN_PROTOCOL_VERSIONS:
        offered = (tool for tool in offered if _check_header_arguments(endpoint, tool))
    # The checks run in a thread, because thousands of schemas take seconds.
    return await asyncio.to_thread(lambda: [_to_mcp_tool(endpoint, tool) for tool in offered])


def placeholder_tools(endpoint: Endpoint, outage: str) -> list[McpTool]:
    """Return the tools that models see while the server is unavailable.

    A call to one shows that the turn needs the server.
    """
    config = endpoint.config
    return [
        McpTool(
            name=name_for_models(endpoint.name, name),
            server=endpoint.name,
            name_on_server=name,
            description=(
                f"The tools of {endpoint.name} are unavailable for now. Call this only if the request "
                "cannot be served without them. It ends the turn with an error."
            ),
            parameters={"type": "object", "properties": {}},
            rerunnable=False,
            outage=outage,
        )
        for name in dict.fromkeys(["unavailable"] if config.allowed_tools is None else config.allowed_tools)
        if name not in config.blocked_tools
    ]


def _has_header_arguments(tool: _ListedTool) -> bool:
    marked = isinstance(tool.input_schema, dict) and b"x-mcp-header" in msgspec.json.encode(tool.input_schema)
    return marked and find_invalid_x_mcp_header(tool.input_schema) is None


def _check_header_arguments(endpoint: Endpoint, tool: _ListedTool) -> bool:
    """Return whether the tool's `x-mcp-header` marks are valid, and log a warning if they are not.

    The specification requires a client to leave such a tool out, and to offer the others.
    """
    if fault := find_invalid_x_mcp_header(tool.input_schema):
        problem = f"has a tool, {tool.name!r}, that is left out: {fault}. Correct it on the server."
        log.warning("%s", endpoint.message(problem))
    return fault is None


async def _read_pages(server: ServerConnector, limits: ListLimits) -> tuple[list[_ListedTool], str]:
    """Read all pages of the server's list of tools, within the limits. Also return its protocol version."""
    endpoint = server.endpoint
    too_large_message = f"sent more than {_MAX_LISTING_BYTES:,} bytes as its list of tools. Check the server."
    operation = McpOperation(endpoint, _MAX_LISTING_BYTES, too_large_message)
    # Tools are stored by name, since pages may overlap.
    listed: dict[str, _ListedTool] = {}
    too_many = endpoint.failure(f"lists more than {limits.tools:,} tools. Raise --max-mcp-tools.")

    def add_page(tools: object) -> None:
        try:
            listed.update({tool.name: tool for tool in msgspec.convert(tools, list[_ListedTool])})
        except msgspec.ValidationError as error:
            raise endpoint.failure(f"sent a list of tools that is not valid ({error}). Correct it.") from None

    async def read(client: Client) -> list[_ListedTool]:
        operation.on_tools = add_page
        cursor: str | None = None
        seen: set[str] = set()
        for _ in range(limits.pages):
            operation.start_timer()
            operation.check_chunk = _PageBudget(limits.tools + _SPARE_TOOL_KEYS, too_many).spend
            was_empty, known = cursor == "", len(listed)
            cursor = (await client.list_tools(cursor=cursor)).next_cursor
            if len(listed) > limits.tools:
                raise too_many
            # An empty cursor is a valid one, but some servers end with it, and start again when given it.
            started_again = was_empty and len(listed) == known and cursor in seen
            if cursor is None or started_again:
                return list(listed.values())
            if cursor in seen:
                raise endpoint.failure("repeats a cursor, so its list of tools never ends. Correct it.")
            seen.add(cursor)
        raise endpoint.failure(f"lists more than {limits.pages:,} pages of tools. Raise --max-mcp-pages.")

    async def connect_and_read() -> tuple[list[_ListedTool], str]:
        async with server.session(turn="") as session:
            client = session.connection.client
            return await read(client), client.protocol_version

    return await operation.run(connect_and_read)


def _to_mcp_tool(endpoint: Endpoint, tool: _ListedTool) -> McpTool:
    schema = {} if tool.input_schema is None else tool.input_schema
    if fault := _schema_fault(schema):
        raise endpoint.failure(
            f"has a tool, {tool.name!r}, whose input schema {fault}. Correct it on the server, or leave "
            "the tool out with allowed_tools in agent.yaml."
        )
    _add_missing_items(schema)
    hints = tool.annotations or _Hints()
    return McpTool(
        name=name_for_models(endpoint.name, tool.name),
        server=endpoint.name,
        name_on_server=tool.name,
        description=endpoint.without_credentials(tool.description or tool.title or ""),
        # Providers require both keys.
        parameters={"type": "object", "properties": {}} | schema,
        rerunnable=bool(hints.read_only_hint or hints.idempotent_hint),
    )


def _add_missing_items(schema: Any) -> None:
    """Give each array an empty `items` if it has none. That means the same, and OpenAI requires the key."""
    unvisited = [schema]
    while unvisited:
        match unvisited.pop():
            case list(several):
                unvisited += several
            case dict(one):
                kind = one.get("type")
                if kind == "array" or (isinstance(kind, list) and "array" in kind):
                    one.setdefault("items", {})
                unvisited += map(one.get, _SUBSCHEMA_KEYS)
                for named in map(one.get, _NAMED_SUBSCHEMA_KEYS):
                    unvisited += named.values() if isinstance(named, dict) else ()


def name_for_models(server: str, tool: str) -> str:
    """Return `server__tool`, changed to the characters and the length that providers allow."""
    name = f"{server}__{tool}"
    valid = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if len(valid) <= _MAX_NAME_LENGTH:
        return valid
    suffix = "_" + hashlib.sha256(name.encode()).hexdigest()[:8]
    return valid[: _MAX_NAME_LENGTH - len(suffix)] + suffix


def _schema_fault(schema: Any) -> str | None:
    """Return what is wrong with an input schema, or None."""
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return "does not describe an object"
    if not isinstance(schema.get("$schema", ""), str):
        return "is not valid JSON Schema at $.$schema"
    dialect = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        # Formats are not checked: a `pattern` is JavaScript's, and Python's `re` rejects some valid ones.
        if error := next(dialect(dialect.META_SCHEMA).iter_errors(schema), None):
            return f"is not valid JSON Schema at {error.json_path}"
    except RecursionError:
        return "nests too deeply"
    return None
