"""The path for any other `Model`: the app's own, LiteLLM's or any-llm's. It is called as it is."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from functools import partial
from typing import Any

from agents import Model, ModelResponse
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import Response, ResponseFunctionToolCall

from agentengine._internal.items import Item
from agentengine._internal.service.lag import pace
from toolpod_svc.models import sdk_private
from toolpod_svc.models.chat_calls import ChatCalls
from toolpod_svc.models.chat_stream import check_ending
from toolpod_svc.models.failures import ProviderError
from toolpod_svc.models.progress import Progress
from toolpod_svc.models.request import Call, ModelRequest, Send, caller_fields
from toolpod_svc.models.responses_stream import READ_EVENTS, ResponsesReader


def overrides_only_get_response(model: Model) -> bool:
    """Whether streaming would skip code of the model's class that `Runner.run` calls."""
    methods = next(
        own
        for kind in type(model).__mro__
        if (own := {"get_response", "stream_response"} & vars(kind).keys())
    )
    return methods == {"get_response"}


class CustomPath:
    """Calls a model through the SDK's public interface."""

    def __init__(self, model: Model, *, streams: bool) -> None:
        self._model, self._streams = model, streams
        self._is_sdk_adapter = any(
            kind is not Model and kind.__module__.startswith("agents.") for kind in type(model).__mro__
        )

    async def prepare(self, request: ModelRequest) -> Send:
        fields_of = caller_fields(self._model, request.settings)

        async def send(call: Call, progress: Progress) -> list[Item]:
            extra_args = fields_of(call)
            try:
                with sdk_private.provider_retries_disabled():
                    stream = partial(request.stream, self._model, call, **extra_args)
                    streamed = await self._read_stream(stream, progress) if self._streams else None
                    if streamed is not None:
                        return streamed
                    return _read_whole(await request.get(self._model, call, **extra_args), progress)
            except asyncio.CancelledError:
                task = asyncio.current_task()
                if task and task.cancelling():
                    raise
                # It came from the app's code, and must not pass for a cancelled turn.
                raise ProviderError(f"{type(self._model).__name__} raised CancelledError.") from None

        return send

    async def _read_stream(self, stream: Callable[[], Any], progress: Progress) -> list[Item] | None:
        """The streamed response, or None if the model does not stream. `Runner.run` never asks it to."""
        has_begun = False

        def on_open() -> None:
            nonlocal has_begun
            has_begun, progress.done = True, False

        # Chunks that the app's own model makes up need no ending, unless it reads them from a provider.
        progress.done = not self._is_sdk_adapter
        hooks = sdk_private.StreamHooks(
            on_open,
            on_done=partial(setattr, progress, "done", True),
            convert_chat=partial(_convert_chat, progress),
        )
        reader = ResponsesReader(progress)
        try:
            with sdk_private.stream_hooks(hooks):
                async with _closing(await _events_of(stream)) as events:
                    async for event in events:
                        has_begun = True
                        progress.heard()
                        await pace()
                        if event.type in READ_EVENTS:
                            # A warning would quote the event, reasoning included.
                            fields = event.model_dump(exclude_unset=True, by_alias=True, warnings=False)
                            reader.feed(fields | {"type": event.type})
                        if event.type == "response.completed":
                            progress.raw_usage = sdk_private.raw_usage(event.response)
                        # The SDK's models go on to raise an error that says less.
                        if event.type in ("response.failed", "response.incomplete"):
                            break
        except NotImplementedError:
            if has_begun:
                raise
            return None
        return reader.result() if has_begun or self._is_sdk_adapter else None


async def _events_of(stream: Callable[[], Any]) -> Any:
    """A `stream_response` that was left as a stub may be a coroutine, or may return nothing."""
    events = stream()
    if inspect.isawaitable(events):
        events = await events
    if events is None:
        raise NotImplementedError
    return events


def _read_whole(response: ModelResponse, progress: Progress) -> list[Item]:
    usage, progress.raw_usage = response.usage, response.raw_usage
    counts = {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": dict(usage.input_tokens_details),
        "output_tokens": usage.output_tokens,
        "output_tokens_details": dict(usage.output_tokens_details),
        "total_tokens": usage.total_tokens,
    }
    progress.note_response_id(response.response_id)
    reader = ResponsesReader(progress)
    reader.feed(
        {"type": "response.completed", "response": {"output": response.to_input_items(), "usage": counts}}
    )
    return reader.result()


async def _convert_chat(progress: Progress, convert: sdk_private.Convert, chunks: Any) -> AsyncIterator[Any]:
    """Let the SDK turn Chat Completions chunks into events, but check the ending and join the calls here.

    The SDK reports a stream that was cut as completed, and glues together all that one index is sent.
    """
    calls: list[Item] = []

    async def checked_chunks() -> AsyncIterator[Any]:
        finish, has_text, fragments = "", False, ChatCalls()
        async for chunk in chunks:
            progress.heard()
            progress.note_response_id(getattr(chunk, "id", None))
            progress.billing.note(getattr(chunk, "model", None), getattr(chunk, "service_tier", None))
            # The SDK tells the usage only of a response that completes.
            if usage := getattr(chunk, "usage", None):
                progress.count(usage.model_dump(warnings=False), "prompt_tokens", "completion_tokens")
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


def _correct_calls(response: Response, calls: list[Item]) -> None:
    """The SDK's items stay where they are right, since they may hold more of the provider's data."""
    given = [(item.name, item.arguments) for item in response.output if item.type == "function_call"]
    if given != [(call["name"], call["arguments"]) for call in calls]:
        response.output = [item for item in response.output if item.type != "function_call"]
        response.output += [ResponseFunctionToolCall(id=FAKE_RESPONSES_ID, **call) for call in calls]


def _closing(iterator: Any) -> AbstractAsyncContextManager[Any]:
    return aclosing(iterator) if hasattr(iterator, "aclose") else nullcontext(iterator)
