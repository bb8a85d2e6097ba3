"""The fast path, for the SDK's own two models.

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
from toolpod_svc.models.posting import Answer, Post, Poster
from toolpod_svc.models.progress import Progress
from toolpod_svc.models.request import Call, ModelRequest, Send, caller_fields
from toolpod_svc.models.responses_stream import ResponsesReader

_DRAIN_SECONDS = 0.25
_EVENTS_AT_ONCE = 64
_NOT_STREAMS = ("application/json", "text/html")


def is_stock_model(model: Model) -> bool:
    stock = type(model) in (OpenAIResponsesModel, OpenAIChatCompletionsModel)
    return stock and sdk_private.client_of(model) is not None


class DirectPath:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._poster = Poster(cast(AsyncOpenAI, sdk_private.client_of(model)))

    async def aclose(self) -> None:
        await self._poster.aclose()

    async def prepare(self, request: ModelRequest) -> Send:
        blank = Call(None, request.blank_prompt, ModelInput(b"[]"), "")
        path, body, options = await sdk_private.intercept_post(
            self._model, lambda model: request.stream(model, blank)
        )
        is_chat = isinstance(self._model, OpenAIChatCompletionsModel)
        fixed = {name: value for name, value in body.items() if name not in ("messages", "input", "prompt")}
        post = Post(path, fixed, options | {"max_retries": 0})
        fields_of = caller_fields(self._model, request.settings)

        async def send(call: Call, progress: Progress) -> list[Item]:
            added = (_chat_fields if is_chat else _responses_fields)(self._model, call)
            added |= fields_of(call)
            async with self._poster.send(post, msgspec.json.encode(added), progress) as answer:
                reader = ChatReader(progress) if is_chat else ResponsesReader(progress)
                return await _read(answer, reader, progress)

        return send


def _chat_fields(model: Model, call: Call) -> dict[str, object]:
    system = [{"content": call.instructions, "role": "system"}] if call.instructions else []
    return {"messages": system + sdk_private.chat_messages(model, msgspec.json.decode(call.input.data))}


def _responses_fields(model: Model, call: Call) -> dict[str, object]:
    input = sdk_private.responses_input(model, call.input)
    fields = {"instructions": call.instructions, "prompt": call.prompt, "input": input}
    return {name: value for name, value in fields.items() if value is not None}


async def _read(answer: Answer, reader: ChatReader | ResponsesReader, progress: Progress) -> list[Item]:
    progress.heard()
    events_in = EventDecoder().feed
    # Some gateways give a stream another content type, so the body is kept until its first event.
    body: list[bytes] | None = [] if answer.content_type.startswith(_NOT_STREAMS) else None

    async def has_last(chunk: bytes) -> bool:
        nonlocal body
        events = events_in(chunk)
        for start in range(0, len(events), _EVENTS_AT_ONCE):
            await pace()
            body, some = None, events[start : start + _EVENTS_AT_ONCE]
            if isinstance(reader, ResponsesReader) and reader.feed_if_all_text(some):
                continue
            for data in some:
                progress.done = data.startswith(b"[DONE]")
                if progress.done or (data and reader.feed(_parsed(data))):
                    return True
        return False

    try:
        async for chunk in answer.chunks:
            progress.heard()
            if body is not None:
                body.append(chunk)
            if await has_last(chunk):
                break
        else:
            # The last line may lack its line breaks. Any other event that lacks them was cut.
            progress.done = any(data.startswith(b"[DONE]") for data in events_in(b"\n\n"))
        if body is not None:
            raise _not_a_stream(answer.content_type, b"".join(body))
        result, progress.raw_usage = reader.result(), reader.usage
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        # The event is not quoted, since it may hold reasoning.
        raise ProviderError(f"The provider sent a malformed event ({type(error).__name__}).") from None
    await _drain(answer.unbatched, progress)
    return result


def _parsed(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        # The SDK also takes NaN, and half of a surrogate pair. This parser does too, and is slower.
        return json.loads(data.decode())


async def _drain(chunks: AsyncIterator[bytes], progress: Progress) -> None:
    """A connection is used again only if its response was read to the end. The answer stands anyway."""
    progress.stop_clocks()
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
