"""The path for any other `Model`: the app's own, LiteLLM's or any-llm's. It is called as it is."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from functools import partial
from typing import Any

import msgspec
from agents import Model
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import Response, ResponseFunctionToolCall

from agentengine._internal.wire.toolpod_pb2 import ModelOutput, OutputCall
from toolpod_svc.models import sdk_private
from toolpod_svc.models.chat_calls import ChatCalls
from toolpod_svc.models.chat_stream import check_ending
from toolpod_svc.models.failures import ProviderError
from toolpod_svc.models.progress import Progress
from toolpod_svc.models.request import ModelRequest, Send, prompt_cache_key
from toolpod_svc.models.responses_stream import READ_EVENTS, ResponsesReader


class CustomPath:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._is_sdk_adapter = any(
            kind is not Model and kind.__module__.startswith("agents.") for kind in type(model).__mro__
        )

    async def prepare(self, request: ModelRequest) -> Send:
        wants_cache_key = sdk_private.wants_prompt_cache_key(self._model, request.settings)

        async def send(input: bytes, session_id: str, progress: Progress) -> ModelOutput:
            items = msgspec.json.decode(input)
            extra_args = {"prompt_cache_key": prompt_cache_key(session_id)} if wants_cache_key else {}
            # Chunks that the app's own model makes up need no ending, unless it reads them from a provider.
            progress.done = not self._is_sdk_adapter
            hooks = sdk_private.StreamHooks(
                on_open=partial(setattr, progress, "done", False),
                on_done=partial(setattr, progress, "done", True),
                convert_chat=partial(_convert_chat, progress),
            )
            try:
                with sdk_private.provider_retries_disabled(), sdk_private.stream_hooks(hooks):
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


async def _convert_chat(progress: Progress, convert: sdk_private.Convert, chunks: Any) -> AsyncIterator[Any]:
    """Let the SDK turn Chat Completions chunks into events, but check the ending and join the calls here.

    The SDK reports a stream that was cut as completed, and glues together all that one index is sent.
    """
    calls: list[OutputCall] = []

    async def checked_chunks() -> AsyncIterator[Any]:
        finish, has_text, fragments = "", False, ChatCalls()
        async for chunk in chunks:
            progress.heard()
            for choice in chunk.choices or ():
                if choice.index:
                    continue
                finish = choice.finish_reason or finish
                if delta := choice.delta:
                    has_text = has_text or bool(
                        (delta.content or "").strip() or getattr(delta, "refusal", "")
                    )
                    for fragment in delta.tool_calls or ():
                        fragments.add(fragment.model_dump(warnings=False))
            yield chunk
        calls.extend(fragments.result())
        check_ending(finish, calls, done=progress.done, has_text=has_text)

    async with _closing(checked_chunks()) as checked, _closing(convert(checked)) as events:
        async for event in events:
            if event.type == "response.completed":
                _correct_calls(event.response, calls)
            yield event


def _correct_calls(response: Response, calls: list[OutputCall]) -> None:
    """The SDK's items stay where they are right, since they may hold more of the provider's data."""
    given = [(item.name, item.arguments) for item in response.output if item.type == "function_call"]
    if given != [(call.name, call.arguments) for call in calls]:
        response.output = [item for item in response.output if item.type != "function_call"]
        response.output += [
            ResponseFunctionToolCall(
                id=FAKE_RESPONSES_ID,
                type="function_call",
                call_id=call.call_id,
                name=call.name,
                arguments=call.arguments,
            )
            for call in calls
        ]


def _closing(iterator: Any) -> AbstractAsyncContextManager[Any]:
    return aclosing(iterator) if hasattr(iterator, "aclose") else nullcontext(iterator)
