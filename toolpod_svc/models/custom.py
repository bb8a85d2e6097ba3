"""The path for a `Model` of the app's own, which is called as it is."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from typing import Any

import msgspec
from agents import Model, OpenAIChatCompletionsModel

from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from toolpod_svc.models import sdk_private
from toolpod_svc.models.chat_stream import check_ending
from toolpod_svc.models.failures import ProviderError
from toolpod_svc.models.progress import Progress
from toolpod_svc.models.request import ModelRequest, Send, prompt_cache_key
from toolpod_svc.models.responses_stream import READ_EVENTS, ResponsesReader


class CustomPath:
    def __init__(self, model: Model) -> None:
        self._model = model
        if isinstance(model, OpenAIChatCompletionsModel):
            sdk_private.wrap_chat_chunks(model, _with_checked_ending)

    async def prepare(self, request: ModelRequest) -> Send:
        wants_cache_key = sdk_private.wants_prompt_cache_key(self._model, request.settings)

        async def send(input: bytes, session_id: str, progress: Progress) -> ModelOutput:
            items = msgspec.json.decode(input)
            extra_args = {"prompt_cache_key": prompt_cache_key(session_id)} if wants_cache_key else {}
            try:
                with sdk_private.provider_retries_disabled():
                    return await _read(request.stream(self._model, items, **extra_args), progress)
            except asyncio.CancelledError:
                task = asyncio.current_task()
                if task and task.cancelling():
                    raise
                # It came from the app's code, and must not pass for a cancelled turn.
                raise ProviderError(f"{type(self._model).__name__} raised CancelledError.") from None

        return send


async def _read(events: Any, progress: Progress) -> ModelOutput:
    reader = ResponsesReader(progress)
    async with _closing(events):
        async for event in events:
            progress.heard()
            if event.type in READ_EVENTS:
                # A warning would quote the event, reasoning included.
                reader.feed(event.model_dump(warnings=False))
            # The SDK's models go on to raise an error that says less.
            if event.type in ("response.failed", "response.incomplete"):
                break
    return reader.result()


async def _with_checked_ending(chunks: Any) -> AsyncIterator[Any]:
    """The SDK reports a Chat Completions stream as completed even when it was cut."""
    finish, has_text, has_calls = "", False, False
    async with _closing(chunks):
        async for chunk in chunks:
            for choice in (chunk.choices or ())[:1]:
                finish = choice.finish_reason or finish
                if choice.delta:
                    has_text = has_text or bool(choice.delta.content or choice.delta.refusal)
                    has_calls = has_calls or bool(choice.delta.tool_calls)
            yield chunk
    check_ending(finish, has_text=has_text, has_calls=has_calls)


def _closing(iterator: Any) -> AbstractAsyncContextManager[Any]:
    return aclosing(iterator) if hasattr(iterator, "aclose") else nullcontext()
