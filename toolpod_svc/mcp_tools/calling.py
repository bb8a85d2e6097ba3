"""Calls a server's tool, and turns its result into what the model gets."""

import asyncio
import contextlib
import functools
from dataclasses import dataclass
from typing import Any, cast

from mcp import MCPError, types
from mcp.shared.inbound import mcp_param_headers, x_mcp_header_map

from agentengine._internal import json_values
from agentengine._internal.errors import over_limit
from toolpod_svc.mcp_tools.connections import Connection, Server
from toolpod_svc.mcp_tools.discovery import ListLimits, list_tools
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.mcp_tools.exchange import Exchange
from toolpod_svc.outcomes import CallFailed, CallLost, CallResult
from toolpod_svc.results import left_out, of_parts

IDEMPOTENCY_KEY = "agentengine/idempotencyKey"

# A result often comes twice, structured and as text, and JSON's escapes can triple each.
_WIRE_BYTES_PER_RESULT_BYTE = 6
_ENVELOPE_BYTES = 1024 * 1024
# Model providers refuse a request with any other kind of image.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict[str, Any]
    turn: str
    idempotency_key: str
    max_bytes: int
    timeout: float | None


async def call_tool(server: Server, call: Call, limits: ListLimits) -> CallResult:
    exchange = Exchange(
        server.endpoint,
        call.max_bytes * _WIRE_BYTES_PER_RESULT_BYTE + _ENVELOPE_BYTES,
        f"sent far more for {call.tool!r} than a result's limit of {call.max_bytes:,} bytes. "
        "Make the result smaller, or raise --max-tool-bytes.",
    )
    exchange.tool_timeout = call.timeout
    result, session = await exchange.run(functools.partial(_in_session, server, call, exchange, limits))
    # A large result takes long enough to hold up the pod's heartbeats.
    return await asyncio.to_thread(_for_model, server.endpoint, call, result, session)


async def _in_session(
    server: Server, call: Call, exchange: Exchange, limits: ListLimits, is_repeat: bool = False
) -> tuple[types.CallToolResult, str]:
    """The result, and the id of its session if that has state. A call that was rejected is sent once more."""
    async with server.session(call.turn) as session:
        connection = session.connection
        try:
            return await _send(server, connection, call, exchange), session.id * connection.has_state
        except MCPError as error:
            # The specification says 404 for a session that has ended, and many servers say 400.
            has_ended = connection.has_state and exchange.status in (400, 404)
            if is_repeat or not (has_ended or error.code == types.HEADER_MISMATCH):
                raise
            if has_ended:
                session.retire()
    if not has_ended:
        # This pod has not seen which arguments the tool wants as headers.
        with contextlib.suppress(CallFailed):
            await list_tools(server, limits)
    return await _in_session(server, call, exchange, limits, is_repeat=True)


async def _send(
    server: Server, connection: Connection, call: Call, exchange: Exchange
) -> types.CallToolResult:
    if schema := server.header_schemas.get(call.tool):
        exchange.call_headers = mcp_param_headers(x_mcp_header_map(schema), call.arguments)
    # Over HTTP, the client knows better.
    exchange.tool_may_have_run = connection.http is None
    meta = cast(types.RequestParamsMeta, {IDEMPOTENCY_KEY: call.idempotency_key})
    session = connection.client.session
    result = await session.call_tool(call.tool, call.arguments, meta=meta, allow_input_required=True)
    if not isinstance(result, types.CallToolResult):
        raise server.endpoint.failure(f"asked for more input to run {call.tool!r}, which is not supported.")
    return result


def _for_model(endpoint: Endpoint, call: Call, result: types.CallToolResult, session: str) -> CallResult:
    """All that the server wrote, once. An error result raises `CallFailed` with its text as the output."""
    texts = [_text_of(part) for part in result.content]
    # Each image or file takes the place of the text that stands for it, which is never dropped.
    media = [
        (text, _media_of(part)) for text, part in zip(texts, result.content, strict=True) if _media_of(part)
    ]
    if (structured := result.structured_content) is not None and structured != {"result": "\n".join(texts)}:
        texts = _with_structured(texts, structured)
    whole = "\n".join(texts).encode(errors="replace").decode()
    size = len(whole.encode()) + sum(len(value) for _, part in media for value in part.values())
    if size > call.max_bytes:
        problem = over_limit(
            f"gave a result for {call.tool!r} that", size, call.max_bytes, "--max-tool-bytes"
        )
        raise endpoint.failure(problem) if result.is_error else CallLost(endpoint.message(problem))
    if result.is_error:
        problem = f"reports that {call.tool!r} failed: {whole or 'it gave no reason'}"
        output = endpoint.without_credentials(whole, is_error=True)
        raise CallFailed(endpoint.message(problem), output=output, mcp_session=session)
    ended = CallResult(endpoint.without_credentials(whole))
    if media:
        ended.result = of_parts(
            media.pop(0)[1]
            if media and text is media[0][0]
            else {"type": "text", "text": endpoint.without_credentials(text)}
            for text in texts
        ).result
    ended.result.mcp_session = session
    return ended


def _media_of(part: types.ContentBlock) -> dict[str, str]:
    """The part as an image or a file, if it is one that models take."""
    match part:
        case (
            types.ImageContent(mime_type=kind, data=data)
            | types.EmbeddedResource(resource=types.BlobResourceContents(mime_type=kind, blob=data))
        ) if kind in _IMAGE_TYPES:
            return {"type": "image", "image_url": f"data:{kind};base64,{data}"}
        case types.EmbeddedResource(resource=types.BlobResourceContents(mime_type="application/pdf") as file):
            name = file.uri.rpartition("/")[2] or "file.pdf"
            return {"type": "file", "filename": name, "file_data": f"data:application/pdf;base64,{file.blob}"}
    return {}


def _with_structured(parts: list[str], structured: object) -> list[str]:
    """Add the structured result as JSON, and drop the text that only repeats it.

    Python servers wrap a plain value as `{"result": ...}`, and give each item of a list a part of its own.
    """
    try:
        whole = json_values.canonical(structured)
    except (ValueError, RecursionError):
        return parts or [str(structured)]
    wrapped = structured["result"] if isinstance(structured, dict) and set(structured) == {"result"} else []
    repeats = {whole} | {
        json_values.normalized(each) if isinstance(each, str) else json_values.canonical(each)
        for each in (wrapped if isinstance(wrapped, list) else [wrapped])
    }
    return [*(part for part in parts if json_values.normalized(part) not in repeats), whole]


def _text_of(part: types.ContentBlock) -> str:
    match part:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(name=name, uri=uri):
            return f"{name}: {uri}"
        case types.EmbeddedResource(resource=resource):
            return left_out(f"the file {resource.uri}")
    return left_out("an image" if part.type == "image" else "audio")
