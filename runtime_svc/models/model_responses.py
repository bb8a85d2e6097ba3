"""Converts a recorded response into what the Runner takes: one `ModelResponse`, or a stream's events."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

from agents import ModelResponse, Usage
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types import responses as types
from openai.types.responses.response_usage import InputTokensDetails, OutputTokensDetails
from pydantic import BaseModel, ValidationError

from agentengine._internal import items, optimizations
from agentengine._internal.items import Item
from agentengine._internal.wire.runtime_pb2 import Outcome
from agentengine_adapter import sdk_internals

_COMMON_CLASSES: dict[str, type[BaseModel]] = {
    "message": types.ResponseOutputMessage,
    "function_call": types.ResponseFunctionToolCall,
}


def to_model_response(outcome: Outcome, output: list[Item]) -> ModelResponse:
    usage = Usage(requests=1, **_usage_fields(outcome))
    # The id is fake and not None. With None, code that passes it on as `previous_response_id` would lose its
    # conversation without any error.
    return ModelResponse(
        _typed_items(output), usage, response_id=FAKE_RESPONSES_ID, raw_usage=_raw_usage(outcome)
    )


def _raw_usage(outcome: Outcome) -> dict[str, Any] | None:
    return json.loads(outcome.raw_usage) if outcome.raw_usage else None


def _typed_items(output: list[Item]) -> list[Any]:
    """Convert each item to its OpenAI class. Unknown fields and types pass through."""
    with_ids = [{"id": FAKE_RESPONSES_ID} | item if items.is_message(item) else item for item in output]
    return list(map(_typed_item, with_ids))


def _typed_item(item: Item) -> Any:
    # This is a shortcut. `construct` gets the same result, but tries every class one after another.
    if optimizations.ARE_ON and (common := _COMMON_CLASSES.get(item.get("type", ""))):
        with contextlib.suppress(ValidationError):
            return common.model_validate(item)
    return types.Response.construct(output=[item]).output[0]


def _usage_fields(outcome: Outcome) -> dict[str, Any]:
    input_tokens, cached, output_tokens, reasoning = outcome.usage or (0, 0, 0, 0)
    return {
        "input_tokens": input_tokens,
        "input_tokens_details": InputTokensDetails(
            cached_tokens=cached, cache_write_tokens=outcome.cache_write_tokens
        ),
        "output_tokens": output_tokens,
        "output_tokens_details": OutputTokensDetails(reasoning_tokens=reasoning),
        "total_tokens": input_tokens + output_tokens,
    }


def to_stream_events(outcome: Outcome, output: list[Item]) -> Iterator[Any]:
    """Yield the events of a Responses stream, with the text split at the recorded lengths of its deltas."""
    numbers = itertools.count()
    for kind, name, fields in _response_events(outcome, _typed_items(output)):
        yield kind.construct(type=f"response.{name}", sequence_number=next(numbers), **fields)


def _response_events(outcome: Outcome, output: list[Any]) -> Iterator[tuple[Any, str, dict[str, Any]]]:
    in_progress = types.Response.construct(
        id=FAKE_RESPONSES_ID, object="response", output=[], status="in_progress"
    )
    lengths = iter(outcome.deltas)
    yield types.ResponseCreatedEvent, "created", {"response": in_progress}
    for index, item in enumerate(output):
        position = {"output_index": index}
        item_position = position | {"item_id": getattr(item, "id", None) or FAKE_RESPONSES_ID}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item.type, {})
        yield (
            types.ResponseOutputItemAddedEvent,
            "output_item.added",
            position | {"item": item.model_copy(update=empty)},
        )
        if item.type == "message":
            for number, part in enumerate(item.content):
                yield from _part_events(part, item_position | {"content_index": number}, lengths)
        elif item.type == "function_call":
            delta, done = (
                item_position | {"delta": item.arguments},
                item_position | {"arguments": item.arguments, "name": item.name},
            )
            yield types.ResponseFunctionCallArgumentsDeltaEvent, "function_call_arguments.delta", delta
            yield types.ResponseFunctionCallArgumentsDoneEvent, "function_call_arguments.done", done
        yield types.ResponseOutputItemDoneEvent, "output_item.done", position | {"item": item}
    usage = types.ResponseUsage.construct(**_usage_fields(outcome))
    completed = in_progress.model_copy(update={"output": output, "usage": usage, "status": "completed"})
    sdk_internals.attach_raw_usage(completed, _raw_usage(outcome))
    yield types.ResponseCompletedEvent, "completed", {"response": completed}


def _part_events(
    part: Any, position: dict[str, Any], lengths: Iterator[int]
) -> Iterator[tuple[Any, str, dict[str, Any]]]:
    is_text = part.type == "output_text"
    empty = part.model_copy(update={"text": ""}) if is_text else part
    yield types.ResponseContentPartAddedEvent, "content_part.added", position | {"part": empty}
    if is_text:
        start = 0
        while start < len(part.text):
            # A policy may have changed the text, so the lengths can run out first.
            end = start + (next(lengths, 0) or len(part.text))
            yield (
                types.ResponseTextDeltaEvent,
                "output_text.delta",
                position | {"delta": part.text[start:end], "logprobs": []},
            )
            start = end
        yield types.ResponseTextDoneEvent, "output_text.done", position | {"text": part.text, "logprobs": []}
    yield types.ResponseContentPartDoneEvent, "content_part.done", position | {"part": part}
