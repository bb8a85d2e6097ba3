"""The content of spans, in the forms of OpenTelemetry's GenAI conventions and of OpenInference."""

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
from engine_svc.store.statuses import OUTCOMES, Status
from engine_svc.telemetry.redaction import Redactor

Json = dict[str, Any]

# A model is sent the whole conversation each time, so without this a turn's spans would grow quadratically.
MAX_MESSAGES_BYTES = 64 * 1024
_MAX_MEDIA_PARTS = 32
_MAX_NAME_LENGTH = 256


class ModelInput(NamedTuple):
    """What a model call is given, as the engine already holds it."""

    spec: bytes
    # The items of each earlier turn as a JSON array, and then the JSON of each item of this turn.
    turns: Sequence[bytes]
    items: Sequence[bytes]
    has_summary: bool


class _Instructions(msgspec.Struct):
    instructions: str | None = None


def of_model(model: Activity, given: ModelInput, redactor: Redactor) -> dict[str, str]:
    """Nothing for a judge's call or a summary, or for an input that a guardrail or a policy has stopped."""
    detail = model.details
    if detail.hidden or detail.guarded or model.error_code == FailureCode.POLICY_DENIED:
        return {}
    messages, is_whole = _within_limit(_newest_first(given), redactor)
    if given.has_summary or not is_whole:
        messages.append({"role": "user", "parts": [_text("[Earlier messages are left out]")]})
    attributes = {"gen_ai.input.messages": _json(messages[::-1])}
    if instructions := msgspec.json.decode(given.spec, type=_Instructions).instructions:
        attributes["gen_ai.system_instructions"] = _json([_text(redactor.text(instructions))])
    if model.status == Status.COMPLETED:
        response = items.decode(model.output)
        shown = filter(items.tool_type, response) if detail.withheld else response
        messages, is_whole = _within_limit(shown, redactor)
        parts = [part for message in messages for part in message["parts"]]
        if not is_whole or (detail.withheld and items.response_text(response)):
            parts.append(_text("[Withheld for the guardrails]" if is_whole else "[The rest is left out]"))
        reason = "tool_call" if detail.calls else "stop"
        answer = {"role": "assistant", "parts": parts, "finish_reason": reason}
        attributes["gen_ai.output.messages"] = _json([answer])
    return attributes


def of_call(call: Activity, redactor: Redactor) -> dict[str, str]:
    """Phoenix reads only OpenInference's name for a tool's input, so each value has both names."""
    if call.details.hidden:
        return {}
    arguments = redactor.arguments(call.input.decode(), [call])
    attributes = {"gen_ai.tool.call.arguments": arguments, "input.value": arguments}
    if call.status in OUTCOMES and call.output:
        result = redactor.result(call.output.decode(), [call])
        attributes |= {"gen_ai.tool.call.result": result, "output.value": result}
    return attributes


def of_request(execution: WholeExecution, redactor: Redactor) -> str:
    if execution.content:
        parts = _parts(items.user_message(items.decode(execution.content)), redactor)
        return "\n".join(part["content"] for part in parts)
    return redactor.text(execution.message or as_text(execution.input))


def _newest_first(given: ModelInput) -> Iterator[Item]:
    for encoded in reversed(given.items):
        yield msgspec.json.decode(encoded)
    for turn in reversed(given.turns):
        yield from reversed(items.decode(turn))


def _within_limit(given: Iterable[Item], redactor: Redactor) -> tuple[list[Json], bool]:
    """As many of the items as fit, as messages, and whether that is all of them."""
    messages: list[Json] = []
    room, to_read = MAX_MESSAGES_BYTES, 2 * MAX_READ_BYTES
    for item in given:
        if to_read < 0:
            return messages, False
        to_read -= 100 + min(len(items.text(item)) + len(str(item.get("arguments", ""))), MAX_READ_BYTES)
        if parts := list(_parts(item, redactor)):
            role = (
                item["role"] if items.is_message(item) else "tool" if items.is_result(item) else "assistant"
            )
            message = {"role": str(role)[:_MAX_NAME_LENGTH], "parts": parts}
            if (room := room - len(msgspec.json.encode(message))) < 0:
                return messages, False
            messages.append(message)
    return messages, True


def _parts(item: Item, redactor: Redactor) -> Iterator[Json]:
    """Only what is named here is shown, so nothing opaque gets through, such as encrypted reasoning."""
    call_id = items.call_id(item)
    if items.is_message(item):
        if text := items.text(item):
            yield _text(redactor.text(text))
        yield from map(_text, _media(item))
    elif items.is_reasoning(item):
        if summary := items.reasoning_summary([item]):
            yield {"type": "reasoning", "content": redactor.text(summary)}
    elif items.is_result(item):
        result = redactor.result(
            "\n".join([items.text(item), *_media(item)]), redactor.calls_with_id(call_id)
        )
        yield {"type": "tool_call_response", "id": call_id[:_MAX_NAME_LENGTH], "response": result}
    elif name := items.tool_name(item):
        arguments: object = redactor.arguments(items.arguments(item), redactor.calls_with_id(call_id))
        # A cut or a replacement may have left no valid JSON.
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            arguments = msgspec.json.decode(str(arguments), type=dict)
        name = redactor.text(name)[:_MAX_NAME_LENGTH]
        yield {"type": "tool_call", "id": call_id[:_MAX_NAME_LENGTH], "name": name, "arguments": arguments}


def _media(item: Item) -> list[str]:
    """An image or a file is only mentioned. Its data is large, and its address may hold a credential."""
    return [f"[{each.kind}]" for each in items.display_items(item) if each.kind in ("image", "file")][
        :_MAX_MEDIA_PARTS
    ]


def _text(content: str) -> Json:
    return {"type": "text", "content": content}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
