"""Calls a server's tool, and turns its result into the text for the model."""

import asyncio
from typing import Any, Literal, cast

from mcp import Client, MCPError, types

from agentengine._internal import json_values
from agentengine._internal.errors import over_limit
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.mcp_tools.exchange import Exchange
from toolpod_svc.mcp_tools.tokens import Tokens
from toolpod_svc.outcomes import CallFailed, CallLost
from toolpod_svc.results import left_out

IDEMPOTENCY_KEY = "agentengine/idempotencyKey"

# A result often comes twice, structured and as text, and JSON's escapes can triple each.
_WIRE_BYTES_PER_RESULT_BYTE = 6
_HANDSHAKE_BYTES = 1024 * 1024


async def call_tool(
    endpoint: Endpoint,
    tokens: Tokens,
    tool: str,
    arguments: dict[str, Any],
    idempotency_key: str,
    max_bytes: int,
    timeout: float | None,
) -> str:
    meta = cast(types.RequestParamsMeta, {IDEMPOTENCY_KEY: idempotency_key})

    async def call(client: Client) -> types.CallToolResult | None:
        try:
            result = await client.session.call_tool(tool, arguments, meta=meta, allow_input_required=True)
        except MCPError as error:
            if error.code == types.HEADER_MISMATCH:
                return None
            raise
        if not isinstance(result, types.CallToolResult):
            raise endpoint.failure(f"asked for more input to run {tool!r}, which is not supported.")
        return result

    # The stateless revision turns a call away unless it repeats, as headers, the arguments that the tool's
    # listing names. A call lists nothing, so it then uses the revision before, which has no such rule.
    modes: tuple[Literal["auto", "legacy"], ...] = ("auto", "legacy")
    started = asyncio.get_running_loop().time()
    for mode in modes:
        exchange: Exchange[types.CallToolResult | None] = Exchange(
            endpoint,
            tokens,
            max_bytes * _WIRE_BYTES_PER_RESULT_BYTE + _HANDSHAKE_BYTES,
            f"sent far more for {tool!r} than a result's limit of {max_bytes:,} bytes. "
            "Make the result smaller, or raise --max-tool-bytes.",
        )
        exchange.tool_timeout = timeout
        exchange.start_clock(started)
        if (result := await exchange.run(call, mode=mode)) is not None:
            # A large result takes long enough to hold up the pod's heartbeats.
            return await asyncio.to_thread(_text_for_model, endpoint, tool, result, max_bytes)
    raise endpoint.failure(f"wants arguments of {tool!r} repeated as headers, which is not supported.")


def _text_for_model(endpoint: Endpoint, tool: str, result: types.CallToolResult, max_bytes: int) -> str:
    """All that the server wrote, once. An error result raises `CallFailed` with that as its output."""
    parts = [_text_of(part) for part in result.content]
    if (structured := result.structured_content) is not None and structured != {"result": "\n".join(parts)}:
        parts = _with_structured(parts, structured)
    text = "\n".join(parts).encode(errors="replace").decode()
    if (size := len(text.encode())) > max_bytes:
        problem = over_limit(f"gave a result for {tool!r} that", size, max_bytes, "--max-tool-bytes")
        raise endpoint.failure(problem) if result.is_error else CallLost(endpoint.message(problem))
    if result.is_error:
        problem = f"reports that {tool!r} failed: {text or 'it gave no reason'}"
        raise CallFailed(endpoint.message(problem), output=endpoint.without_credentials(text, is_error=True))
    return endpoint.without_credentials(text)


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
