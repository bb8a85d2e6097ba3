"""The fast driver, for the SDK's own two models.

The model builds its request once for each spec, with no instructions and no input. Each call adds its own to
that and posts it, which skips the client's walk over the input and its validation of each event.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, cast

import msgspec
from agents import Model, OpenAIChatCompletionsModel, OpenAIResponsesModel
from openai import AsyncOpenAI

from agentengine._internal.input_deltas import ModelInput
from agentengine._internal.items import Item
from agentengine._internal.service.lag import pace
from toolpod_svc.models import sdk_private
from toolpod_svc.models.chat_stream import ChatReader
from toolpod_svc.models.event_stream import EventDecoder
from toolpod_svc.models.failures import ProviderError, from_error_body
from toolpod_svc.models.http_client import PostTemplate, ProviderHttpClient, StreamedBody
from toolpod_svc.models.request import CallInput, ModelRequest, Send, identity_fields
from toolpod_svc.models.responses_stream import ResponsesReader
from toolpod_svc.models.try_state import TryState

_DRAIN_SECONDS = 0.25
_EVENTS_PER_BATCH = 64
_NON_STREAM_TYPES = ("application/json", "text/html")


def is_stock_model(model: Model) -> bool:
    """Whether the model is exactly one of the SDK's two OpenAI classes, and has an OpenAI client."""
    stock = type(model) in (OpenAIResponsesModel, OpenAIChatCompletionsModel)
    return stock and sdk_private.client_of(model) is not None


class DirectDriver:
    """Posts a stock model's requests, and parses their event streams, without the SDK."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._http = ProviderHttpClient(cast(AsyncOpenAI, sdk_private.client_of(model)))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def prepare(self, request: ModelRequest) -> Send:
        blank = CallInput(None, request.blank_prompt, ModelInput(b"[]"), "")
        path, body, options = await sdk_private.intercept_post(
            self._model, lambda model: request.stream(model, blank)
        )
        is_chat = isinstance(self._model, OpenAIChatCompletionsModel)
        fixed = {name: value for name, value in body.items() if name not in ("messages", "input", "prompt")}
        post = PostTemplate(path, fixed, options | {"max_retries": 0})
        fields_of = identity_fields(self._model, request.settings)

        async def send(call: CallInput, state: TryState) -> list[Item]:
            added = (_chat_fields if is_chat else _responses_fields)(self._model, call)
            added |= fields_of(call)
            async with self._http.send(post, msgspec.json.encode(added), state) as response:
                reader = ChatReader(state) if is_chat else ResponsesReader(state)
                return await _read(response, reader, state)

        return send


def _chat_fields(model: Model, call: CallInput) -> dict[str, object]:
    system = [{"content": call.instructions, "role": "system"}] if call.instructions else []
    return {"messages": system + sdk_private.chat_messages(model, msgspec.json.decode(call.input.data))}


def _responses_fields(model: Model, call: CallInput) -> dict[str, object]:
    input = sdk_private.responses_input(model, call.input)
    fields = {"instructions": call.instructions, "prompt": call.prompt, "input": input}
    return {name: value for name, value in fields.items() if value is not None}


async def _read(response: StreamedBody, reader: ChatReader | ResponsesReader, state: TryState) -> list[Item]:
    """Feed the body's events to the reader, and return the response's items."""
    state.record_activity()
    decode_events = EventDecoder().feed
    # Some gateways give a stream another content type, so such a body is buffered until its first event.
    body: list[bytes] | None = [] if response.content_type.startswith(_NON_STREAM_TYPES) else None

    async def feed_chunk(chunk: bytes) -> bool:
        """Feed a chunk's events to the reader, and return whether the last event was among them."""
        nonlocal body
        events = decode_events(chunk)
        for start in range(0, len(events), _EVENTS_PER_BATCH):
            await pace()
            body, batch = None, events[start : start + _EVENTS_PER_BATCH]
            if isinstance(reader, ResponsesReader) and reader.feed_if_all_text(batch):
                continue
            for data in batch:
                state.done = data.startswith(b"[DONE]")
                if state.done or (data and reader.feed(_parse_event(data))):
                    return True
        return False

    try:
        async for chunk in response.chunks:
            state.record_activity()
            if body is not None:
                body.append(chunk)
            if await feed_chunk(chunk):
                break
        else:
            # A final `[DONE]` may lack its line breaks. Any other event that lacks them is truncated.
            state.done = any(data.startswith(b"[DONE]") for data in decode_events(b"\n\n"))
        if body is not None:
            raise _not_a_stream(response.content_type, b"".join(body))
        result, state.raw_usage = reader.result(), reader.usage
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        # The event is not quoted, since it may hold reasoning.
        raise ProviderError(f"The provider sent a malformed event ({type(error).__name__}).") from None
    await _drain(response.unbatched, state)
    return result


def _parse_event(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        # The SDK also accepts NaN, and half of a surrogate pair. So does this slower parser.
        return json.loads(data.decode())


async def _drain(chunks: AsyncIterator[bytes], state: TryState) -> None:
    """Read the rest of the body, so that the connection can be reused. A failure here is ignored."""
    state.stop_timers()
    with suppress(Exception):
        async with asyncio.timeout(_DRAIN_SECONDS):
            async for _ in chunks:
                pass


def _not_a_stream(content_type: str, body: bytes) -> ProviderError:
    with suppress(ValueError):
        parsed = json.loads(body)
        if isinstance(parsed, dict) and parsed.get("error"):
            return from_error_body(parsed)
    return ProviderError(
        f"The provider answered with {content_type}, not an event stream. "
        "Check the base URL, and that the server can stream."
    )
