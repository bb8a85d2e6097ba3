"""Checks the items of a conversation from elsewhere, and makes them into turns that a model accepts."""

import contextlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec

from agentengine._internal import items, json_values
from agentengine._internal.items import Item
from engine_svc.execution.model_responses import unique_id
from engine_svc.operations import messages
from engine_svc.validation import invalid

_FORMAT = "Give items of OpenAI's Responses API, as RunResult.to_input_list() does."
# What the SDK puts in place of an id that a provider did not give.
_FAKE_ID = "__fake_id__"
# A provider may refuse any other field, such as an export's timestamp, in every later turn of the session.
_MESSAGE_FIELDS = ("type", "id", "role", "content", "status", "phase", "provider_data")


class _Part(msgspec.Struct):
    type: Literal["input_text", "output_text", "refusal", "input_image", "input_file"]
    text: str = ""
    refusal: str = ""


class _Any(msgspec.Struct, kw_only=True):
    type: str = "message"
    id: str | None = None
    call_id: str | None = None
    approval_request_id: str | None = None
    provider_data: dict[str, Any] | None = None


class _Message(_Any):
    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[_Part]


class _Paired(_Any):
    call_id: str


class _FunctionCall(_Paired):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    arguments: str


class _FunctionOutput(_Paired):
    output: str | list[_Part]


_SHAPES: dict[str, type[_Any]] = {
    "message": _Message,
    "function_call": _FunctionCall,
    "function_call_output": _FunctionOutput,
}


def as_turns(given: Sequence[Item], max_depth: int) -> list[list[Item]]:
    """Each turn begins with a user's message, but for what comes before the first. Raises `RequestError`."""
    turns: list[list[Item]] = [[]]
    has_user = False
    for index, item in enumerate(given):
        check(f"items[{index}]", item)
        if _is_users(item) and has_user and not _is_users(turns[-1][-1]):
            turns.append([])
        has_user = has_user or _is_users(item)
        turns[-1].append(_as_stored(item, max_depth))
    if not any(map(items.is_message, turns[0])):
        raise invalid("items has no message. Give at least one, or start the session with an invoke.")
    used_ids: set[str] = set()
    return [_with_whole_calls(turn, used_ids) for turn in turns]


def _is_users(item: Item) -> bool:
    return items.is_message(item) and item["role"] == "user"


def check(where: str, item: Item) -> None:
    """Raises `RequestError` for an item that a session cannot hold."""
    if item.get("tool_calls") or item.get("role") == "tool":
        raise invalid(
            f"{where} is in the form of Chat Completions. Give each call as a function_call item, and its "
            "result as a function_call_output."
        )
    try:
        kind = msgspec.convert(item, _Any).type
        msgspec.convert(item, _SHAPES.get(kind, _Paired if _is_call(item) or items.is_result(item) else _Any))
    except msgspec.ValidationError as error:
        raise invalid(f"{where} cannot be read: {str(error)[:200]}. {_FORMAT}") from None
    try:
        # Policies and the history read the rest of an item. What they cannot read would spoil a session.
        items.change_text(msgspec.to_builtins(item), str.strip, len)
        messages.of_items([item], "", 0, 0)
        items.reasoning_summary([item])
    except items.UnreadableItemError as error:
        raise invalid(
            f"{where} has the type {str(error)[:64]!r}, which is not supported. Leave it out."
        ) from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise invalid(f"{where} has a field of the wrong type for a {kind[:64]}. {_FORMAT}") from None


def _is_call(item: Item) -> bool:
    return items.tool_type(item) not in (None, "mcp")


def _as_stored(item: Item, max_depth: int) -> Item:
    if item.get("id") == _FAKE_ID and not items.is_reasoning(item):
        del item["id"]
    if items.is_message(item):
        return {name: value for name, value in item.items() if name in _MESSAGE_FIELDS}
    if not _is_call(item):
        return item
    # As in any turn, arguments that are no JSON object become an empty one, which every provider takes.
    with contextlib.suppress(msgspec.DecodeError, json_values.TooDeepError):
        arguments = json_values.parse(items.arguments(item).encode(), dict, max_depth)
        json_values.check(arguments, max_depth, exact_as_doubles=False)
        return item
    return items.with_arguments(item, "{}")


def _with_whole_calls(turn: list[Item], used_ids: set[str]) -> list[Item]:
    """The turn without the calls and the results that lack each other, and with an id of its own for each."""
    calls: dict[str, list[Item]] = {}
    paired: set[int] = set()
    for item in turn:
        if _is_call(item):
            calls.setdefault(item["call_id"], []).append(item)
        elif items.is_result(item) and calls.get(item["call_id"]):
            call = calls[item["call_id"]].pop(0)
            call["call_id"] = item["call_id"] = unique_id(item["call_id"], used_ids)
            paired |= {id(call), id(item)}
    # A provider would run a hosted call that the items approve and that has yet to run.
    settled = {item.get("approval_request_id") for item in turn if not items.approved_request(item)} - {None}

    def is_whole(item: Item) -> bool:
        if (
            request_id := items.call_id(item)
            if items.tool_type(item) == "mcp"
            else items.approved_request(item)
        ):
            return request_id in settled
        return id(item) in paired or not (_is_call(item) or items.is_result(item))

    kept: list[Item] = []
    is_dropping = False
    for item in reversed(turn):
        # A provider refuses reasoning without the item that followed it.
        is_dropping = is_dropping if items.is_reasoning(item) else not is_whole(item)
        if not is_dropping:
            kept.append(item)
    return kept[::-1]
