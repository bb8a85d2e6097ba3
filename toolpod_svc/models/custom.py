"""The driver for any `Model` that `direct` does not serve, such as the app's own, LiteLLM's or any-llm's."""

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
from toolpod_svc.models.chat_calls import ToolCallAssembler
from toolpod_svc.models.chat_stream import check_ending
from toolpod_svc.models.failures import ProviderError
from toolpod_svc.models.request import CallInput, ModelRequest, Send, identity_fields
from toolpod_svc.models.responses_stream import READ_EVENTS, ResponsesReader
from toolpod_svc.models.try_state import TryState


def overrides_only_get_response(model: Model) -> bool:
    """Whether streaming would skip code of the model's class that `Runner.run` calls."""
    methods = next(
        own
        for kind in type(model).__mro__
        if (own := {"get_response", "stream_response"} & vars(kind).keys())
    )
    return methods == {"get_response"}


class CustomDriver:
    """Calls a model through the SDK's public interface."""

    def __init__(self, model: Model, *, streams: bool) -> None:
        self._model, self._streams = model, streams
        self._is_sdk_adapter = any(
            kind is not Model and kind.__module__.startswith("agents.") for kind in type(model).__mro__
        )

    async def prepare(self, request: ModelRequest) -> Send:
        fields_of = identity_fields(self._model, request.settings)

        async def send(call: CallInput, state: TryState) -> list[Item]:
            extra_args = fields_of(call)
            try:
                with sdk_private.provider_retries_disabled():
                    stream = partial(request.stream, self._model, call, **extra_args)
                    streamed = await self._read_stream(stream, state) if self._streams else None
                    if streamed is not None:
                        return streamed
                    return _read_response(await request.get(self._model, call, **extra_args), state)
            except asyncio.CancelledError:
                task = asyncio.current_task()
                if task and task.cancelling():
                    raise
                # The app's code raised this by itself, so it must not look like a cancelled turn.
                raise ProviderError(f"{type(self._model).__name__} raised CancelledError.") from None

        return send

    async def _read_stream(self, stream: Callable[[], Any], state: TryState) -> list[Item] | None:
        """Return the streamed response, or None if the model cannot stream.

        A model may lack streaming, because `Runner.run` never asks for it.
        """
        has_started = False

        def on_open() -> None:
            nonlocal has_started
            has_started, state.done = True, False

        # Chunks that the app's own model makes up need no ending, unless it reads them from a provider.
        state.done = not self._is_sdk_adapter
        hooks = sdk_private.StreamHooks(
            on_open,
            on_done=partial(setattr, state, "done", True),
            convert_chat=partial(_convert_chat, state),
        )
        reader = ResponsesReader(state)
        try:
            with sdk_private.stream_hooks(hooks):
                async with _closing(await _events_of(stream)) as events:
                    async for event in events:
                        has_started = True
                        state.record_activity()
                        await pace()
                        if event.type in READ_EVENTS:
                            # Warnings are off, because one would quote the event, reasoning included.
                            fields = event.model_dump(exclude_unset=True, by_alias=True, warnings=False)
                            reader.feed(fields | {"type": event.type})
                        if event.type == "response.completed":
                            state.raw_usage = sdk_private.raw_usage(event.response)
                        # Leave now, because the SDK's models would next raise an error that says less.
                        if event.type in ("response.failed", "response.incomplete"):
                            break
        except NotImplementedError:
            if has_started:
                raise
            return None
        return reader.result() if has_started or self._is_sdk_adapter else None


async def _events_of(stream: Callable[[], Any]) -> Any:
    """Start the stream. A `stream_response` that is only a stub may be a coroutine, or may return nothing."""
    events = stream()
    if inspect.isawaitable(events):
        events = await events
    if events is None:
        raise NotImplementedError
    return events


def _read_response(response: ModelResponse, state: TryState) -> list[Item]:
    """Read a response that was not streamed, as if it were a stream's last event."""
    usage, state.raw_usage = response.usage, response.raw_usage
    counts = {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": dict(usage.input_tokens_details),
        "output_tokens": usage.output_tokens,
        "output_tokens_details": dict(usage.output_tokens_details),
        "total_tokens": usage.total_tokens,
    }
    state.record_response_id(response.response_id)
    reader = ResponsesReader(state)
    reader.feed(
        {"type": "response.completed", "response": {"output": response.to_input_items(), "usage": counts}}
    )
    return reader.result()


async def _convert_chat(state: TryState, convert: sdk_private.Convert, chunks: Any) -> AsyncIterator[Any]:
    """Let the SDK turn Chat Completions chunks into events, but check the ending and join the calls here.

    The SDK reports a truncated stream as completed, and joins all fragments of one index into one call.
    """
    calls: list[Item] = []

    async def checked_chunks() -> AsyncIterator[Any]:
        finish, has_text, fragments = "", False, ToolCallAssembler()
        async for chunk in chunks:
            state.record_activity()
            state.record_response_id(getattr(chunk, "id", None))
            state.billing.record(getattr(chunk, "model", None), getattr(chunk, "service_tier", None))
            # Usage is counted here, because the SDK reports it only for a response that completes.
            if usage := getattr(chunk, "usage", None):
                state.count(usage.model_dump(warnings=False), "prompt_tokens", "completion_tokens")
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
        check_ending(finish, calls, done=state.done, has_text=has_text)

    async with _closing(checked_chunks()) as checked, _closing(convert(checked)) as events:
        async for event in events:
            if event.type == "response.completed":
                _correct_calls(event.response, calls)
            yield event


def _correct_calls(response: Response, calls: list[Item]) -> None:
    """Replace the SDK's function calls with ours if they differ. The SDK's may hold more provider data."""
    sdk_calls = [(item.name, item.arguments) for item in response.output if item.type == "function_call"]
    if sdk_calls != [(call["name"], call["arguments"]) for call in calls]:
        response.output = [item for item in response.output if item.type != "function_call"]
        response.output += [ResponseFunctionToolCall(id=FAKE_RESPONSES_ID, **call) for call in calls]


def _closing(iterator: Any) -> AbstractAsyncContextManager[Any]:
    return aclosing(iterator) if hasattr(iterator, "aclose") else nullcontext(iterator)
