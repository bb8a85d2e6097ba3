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
from agentengine._internal.text import valid_text
from toolpod_svc.mcp_tools.connections import McpConnection, ServerConnector
from toolpod_svc.mcp_tools.discovery import ListLimits, list_tools
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.mcp_tools.operation import McpOperation
from toolpod_svc.outcomes import CallFailed, CallLost, CallResult
from toolpod_svc.results import placeholder_for, result_from_parts

IDEMPOTENCY_KEY = "agentengine/idempotencyKey"

# A result often comes twice, structured and as text, and JSON's escapes can triple each.
_WIRE_BYTES_PER_RESULT_BYTE = 6
_ENVELOPE_BYTES = 1024 * 1024
# Model providers reject a request with any other kind of image.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@dataclass(frozen=True)
class McpToolCall:
    """The arguments and the limits of one call to a server's tool."""

    tool: str
    arguments: dict[str, Any]
    turn: str
    idempotency_key: str
    max_bytes: int
    timeout: float | None


async def call_tool(server: ServerConnector, call: McpToolCall, limits: ListLimits) -> CallResult:
    operation = McpOperation(
        server.endpoint,
        call.max_bytes * _WIRE_BYTES_PER_RESULT_BYTE + _ENVELOPE_BYTES,
        f"sent far more for {call.tool!r} than a result's limit of {call.max_bytes:,} bytes. "
        "Make the result smaller, or raise --max-tool-bytes.",
    )
    operation.tool_timeout = call.timeout
    result, session = await operation.run(
        functools.partial(_call_in_session, server, call, operation, limits)
    )
    # The conversion runs in a thread, because a large result would hold up the pod's heartbeats.
    return await asyncio.to_thread(_result_for_model, server.endpoint, call, result, session)


async def _call_in_session(
    server: ServerConnector,
    call: McpToolCall,
    operation: McpOperation,
    limits: ListLimits,
    is_retry: bool = False,
) -> tuple[types.CallToolResult, str]:
    """Send the call, and return its result with its session's id, or with "" if that session has no state.

    A call that is rejected because its session has ended, or for its headers, is sent once more.
    """
    async with server.session(call.turn) as session:
        connection = session.connection
        try:
            return await _send(server, connection, call, operation), session.id * connection.has_state
        except MCPError as error:
            # The specification says 404 for a session that has ended, and many servers say 400.
            has_ended = connection.has_state and operation.status in (400, 404)
            if is_retry or not (has_ended or error.code == types.HEADER_MISMATCH):
                raise
            if has_ended:
                session.retire()
    if not has_ended:
        # List the tools again, to learn which arguments this one wants as headers.
        with contextlib.suppress(CallFailed):
            await list_tools(server, limits)
    return await _call_in_session(server, call, operation, limits, is_retry=True)


async def _send(
    server: ServerConnector, connection: McpConnection, call: McpToolCall, operation: McpOperation
) -> types.CallToolResult:
    if schema := server.header_schemas.get(call.tool):
        operation.call_headers = mcp_param_headers(x_mcp_header_map(schema), call.arguments)
    # Over stdio the call counts as sent from here on. Over HTTP, `_HttpClient` tracks that exactly.
    operation.tool_may_have_run = connection.http is None
    meta = cast(types.RequestParamsMeta, {IDEMPOTENCY_KEY: call.idempotency_key})
    session = connection.client.session
    result = await session.call_tool(call.tool, call.arguments, meta=meta, allow_input_required=True)
    if not isinstance(result, types.CallToolResult):
        raise server.endpoint.failure(f"asked for more input to run {call.tool!r}, which is not supported.")
    return result


def _result_for_model(
    endpoint: Endpoint, call: McpToolCall, result: types.CallToolResult, session: str
) -> CallResult:
    """Convert the server's result, without repeats. An error raises `CallFailed` with its text as output."""
    texts = [_text_of(part) for part in result.content]
    # Each image or file takes the place of the text that stands for it, which is never dropped.
    media = [
        (text, _media_of(part)) for text, part in zip(texts, result.content, strict=True) if _media_of(part)
    ]
    if (structured := result.structured_content) is not None and structured != {"result": "\n".join(texts)}:
        texts = _with_structured(texts, structured)
    whole = valid_text("\n".join(texts))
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
    call_result = CallResult(endpoint.without_credentials(whole))
    if media:
        call_result.result = result_from_parts(
            media.pop(0)[1]
            if media and text is media[0][0]
            else {"type": "text", "text": endpoint.without_credentials(text)}
            for text in texts
        ).result
    call_result.result.mcp_session = session
    return call_result


def _media_of(part: types.ContentBlock) -> dict[str, str]:
    """Return the part as an image or a file if models accept its type, and otherwise an empty dict."""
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
        case types.ResourceLink(name=name, uri=uri, description=description):
            return f"{name}: {uri} ({description})" if description else f"{name}: {uri}"
        case types.EmbeddedResource(resource=resource):
            return placeholder_for(f"the file {resource.uri}")
    return placeholder_for("an image" if part.type == "image" else "audio")
