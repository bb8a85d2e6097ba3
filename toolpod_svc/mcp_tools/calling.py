"""Calls a server's tool, and turns its result into the text for the model."""

import asyncio
from typing import Any, Literal, cast

from mcp import Client, MCPError, types

from agentengine._internal import json_values
from agentengine._internal.errors import FailureCode, TurnError, over_limit
from toolpod_svc.mcp_tools.endpoint import Endpoint
from toolpod_svc.mcp_tools.exchange import Exchange
from toolpod_svc.mcp_tools.tokens import Tokens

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
    max_depth: int,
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
        exchange.start_clock(started)
        if (result := await exchange.run(call, mode=mode)) is not None:
            # A large result takes long enough to hold up the pod's heartbeats.
            return await asyncio.to_thread(_text_for_model, endpoint, tool, result, max_bytes, max_depth)
    raise endpoint.failure(f"wants arguments of {tool!r} repeated as headers, which is not supported.")


def _text_for_model(
    endpoint: Endpoint, tool: str, result: types.CallToolResult, max_bytes: int, max_depth: int
) -> str:
    parts = [_text_of(part) for part in result.content]
    text = "\n".join(part for part in parts if part is not None)
    structured = result.structured_content
    if result.is_error:
        raise endpoint.failure(f"reports that {tool!r} failed: {text or structured or 'it gave no reason'}")
    # Python servers wrap a function's plain string as {"result": ...}; the model gets the string.
    if structured is not None and structured != {"result": text}:
        try:
            json_values.check(structured, max_depth, json_values.MAX_EXACT_INTEGER - 1)
            text = json_values.canonical(structured)
        except ValueError as error:
            problem = f"gave a result for {tool!r} that cannot be used: {error}."
            if isinstance(error, json_values.InexactIntegerError):
                raise TurnError(FailureCode.AGENT_ERROR, endpoint.message(problem)) from None
            raise endpoint.failure(problem) from None
    if None in parts:
        raise endpoint.failure(
            f"gave an image, audio or a file as the result of {tool!r}, and a model can be given only "
            "text. Leave the tool out with allowed_tools in agent.yaml."
        )
    if (size := len(text.encode())) > max_bytes:
        problem = over_limit(f"gave a result for {tool!r} that", size, max_bytes, "--max-tool-bytes")
        raise endpoint.failure(problem)
    return endpoint.without_credentials(text)


def _text_of(part: types.ContentBlock) -> str | None:
    match part:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(name=name, uri=uri):
            return f"{name}: {uri}"
    return None
