"""Builds the content attributes of spans, in the formats of OpenTelemetry's GenAI and of OpenInference."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from agentengine._internal import items
from agentengine._internal.errors import FailureCode
from agentengine._internal.executions import as_text
from agentengine._internal.items import Item
from agentengine._internal.telemetry.content import MAX_READ_BYTES
from engine_svc.store.records import Activity, WholeExecution
from engine_svc.store.statuses import OUTCOMES, ActivityStatus
from engine_svc.telemetry.redaction import Redactor

Json = dict[str, Any]

# A model is sent the whole conversation each time, so without this a turn's spans would grow quadratically.
MAX_MESSAGES_BYTES = 64 * 1024
_MAX_MEDIA_PARTS = 32
_MAX_NAME_LENGTH = 256


class ModelInput(NamedTuple):
    """The input of a model call, in the encoded form in which the engine already holds it."""

    spec: bytes
    # The items of each earlier turn as a JSON array, and then the JSON of each item of this turn.
    turns: Sequence[bytes]
    items: Sequence[bytes]
    has_summary: bool


class _Instructions(msgspec.Struct):
    instructions: str | None = None


def model_attributes(model: Activity, model_input: ModelInput, redactor: Redactor) -> dict[str, str]:
    """Return a model call's input and output as span attributes.

    There are none for a judge's call or a summary, or for an input that a guardrail has not passed or a
    policy has denied.
    """
    detail = model.details
    if detail.hidden or detail.guarded or model.error_code == FailureCode.POLICY_DENIED:
        return {}
    messages, is_whole = _to_messages(_newest_first(model_input), redactor)
    if model_input.has_summary or not is_whole:
        messages.append({"role": "user", "parts": [_text_part("[Earlier messages are left out]")]})
    attributes = {"gen_ai.input.messages": _json(messages[::-1])}
    if instructions := msgspec.json.decode(model_input.spec, type=_Instructions).instructions:
        attributes["gen_ai.system_instructions"] = _json([_text_part(redactor.text(instructions))])
    if model.status == ActivityStatus.COMPLETED:
        response = items.decode(model.output)
        visible = filter(items.tool_type, response) if detail.withheld else response
        messages, is_whole = _to_messages(visible, redactor)
        parts = [part for message in messages for part in message["parts"]]
        if not is_whole or (detail.withheld and items.response_text(response)):
            parts.append(
                _text_part("[Withheld for the guardrails]" if is_whole else "[The rest is left out]")
            )
        reason = "tool_call" if detail.calls else "stop"
        answer = {"role": "assistant", "parts": parts, "finish_reason": reason}
        attributes["gen_ai.output.messages"] = _json([answer])
    return attributes


def call_attributes(call: Activity, redactor: Redactor) -> dict[str, str]:
    """Return a call's arguments and result as span attributes.

    Phoenix reads only OpenInference's name for a tool's input, so each value has both names.
    """
    if call.details.hidden:
        return {}
    arguments = redactor.arguments(call.input.decode(), [call])
    attributes = {"gen_ai.tool.call.arguments": arguments, "input.value": arguments}
    if call.status in OUTCOMES and call.output:
        result = redactor.result(call.output.decode(), [call])
        attributes |= {"gen_ai.tool.call.result": result, "output.value": result}
    return attributes


def request_text(execution: WholeExecution, redactor: Redactor) -> str:
    """Return the redacted text of the message or the workflow input that began a turn."""
    if execution.content:
        parts = _message_parts(items.user_message(items.decode(execution.content)), redactor)
        return "\n".join(part["content"] for part in parts)
    return redactor.text(execution.message or as_text(execution.input))


def _newest_first(model_input: ModelInput) -> Iterator[Item]:
    for encoded in reversed(model_input.items):
        yield msgspec.json.decode(encoded)
    for turn in reversed(model_input.turns):
        yield from reversed(items.decode(turn))


def _to_messages(source: Iterable[Item], redactor: Redactor) -> tuple[list[Json], bool]:
    """Convert items to GenAI messages until a size limit is reached. Also return whether all of them fit."""
    messages: list[Json] = []
    bytes_left, to_read = MAX_MESSAGES_BYTES, 2 * MAX_READ_BYTES
    for item in source:
        if to_read < 0:
            return messages, False
        to_read -= 100 + min(len(items.text(item)) + len(str(item.get("arguments", ""))), MAX_READ_BYTES)
        if parts := list(_message_parts(item, redactor)):
            role = (
                item["role"] if items.is_message(item) else "tool" if items.is_result(item) else "assistant"
            )
            message = {"role": str(role)[:_MAX_NAME_LENGTH], "parts": parts}
            if (bytes_left := bytes_left - len(msgspec.json.encode(message))) < 0:
                return messages, False
            messages.append(message)
    return messages, True


def _message_parts(item: Item, redactor: Redactor) -> Iterator[Json]:
    """Yield the GenAI parts of an item, redacted.

    Only the fields named here are shown, so nothing opaque gets through, such as encrypted reasoning.
    """
    call_id = items.call_id(item)
    if items.is_message(item):
        if text := items.text(item):
            yield _text_part(redactor.text(text))
        yield from map(_text_part, _media_placeholders(item))
    elif items.is_reasoning(item):
        if summary := items.reasoning_summary([item]):
            yield {"type": "reasoning", "content": redactor.text(summary)}
    elif items.is_result(item):
        result = redactor.result(
            "\n".join([items.text(item), *_media_placeholders(item)]), redactor.calls_with_id(call_id)
        )
        yield {"type": "tool_call_response", "id": call_id[:_MAX_NAME_LENGTH], "response": result}
    elif name := items.tool_name(item):
        arguments: object = redactor.arguments(items.arguments(item), redactor.calls_with_id(call_id))
        # A cut or a replacement may have left no valid JSON.
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            arguments = msgspec.json.decode(str(arguments), type=dict)
        name = redactor.text(name)[:_MAX_NAME_LENGTH]
        yield {"type": "tool_call", "id": call_id[:_MAX_NAME_LENGTH], "name": name, "arguments": arguments}


def _media_placeholders(item: Item) -> list[str]:
    """Return a placeholder for each image or file. Its data is large, and its URL may hold a credential."""
    return [f"[{each.kind}]" for each in items.display_items(item) if each.kind in ("image", "file")][
        :_MAX_MEDIA_PARTS
    ]


def _text_part(content: str) -> Json:
    return {"type": "text", "content": content}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
