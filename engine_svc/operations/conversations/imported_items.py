"""Validates the items of an imported conversation, and groups them into turns that a model accepts."""

import contextlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec

from agentengine._internal import items, json_values
from agentengine._internal.items import Item
from engine_svc.execution.model_responses import unique_id
from engine_svc.operations.conversations import messages
from engine_svc.validation import invalid

_FORMAT_ADVICE = "Give items of OpenAI's Responses API, as RunResult.to_input_list() does."
# The SDK uses this in place of an id that a provider did not give.
_FAKE_ID = "__fake_id__"
# Only these fields of a message are stored. A provider may reject any other, such as an export's timestamp,
# in every later turn of the session.
_MESSAGE_FIELDS = ("type", "id", "role", "content", "status", "phase", "provider_data")


class _Part(msgspec.Struct):
    type: Literal["input_text", "output_text", "refusal", "input_image", "input_file"]
    text: str = ""
    refusal: str = ""


class _BaseItem(msgspec.Struct, kw_only=True):
    """The fields that are checked on an item of any type."""

    type: str = "message"
    id: str | None = None
    call_id: str | None = None
    approval_request_id: str | None = None
    provider_data: dict[str, Any] | None = None


class _Message(_BaseItem):
    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[_Part]


class _PairedItem(_BaseItem):
    """A call or a result. The two are paired by `call_id`."""

    call_id: str


class _FunctionCall(_PairedItem):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    arguments: str


class _FunctionOutput(_PairedItem):
    output: str | list[_Part]


_SHAPES: dict[str, type[_BaseItem]] = {
    "message": _Message,
    "function_call": _FunctionCall,
    "function_call_output": _FunctionOutput,
}


def as_turns(conversation: Sequence[Item], max_depth: int) -> list[list[Item]]:
    """Validate the items and split them into turns. Raise `RequestError` if they are invalid.

    Each turn begins with a user's message. Items that come before the first such message join the first turn.
    """
    turns: list[list[Item]] = [[]]
    has_user = False
    for index, item in enumerate(conversation):
        check(f"items[{index}]", item)
        if _is_user_message(item) and has_user and not _is_user_message(turns[-1][-1]):
            turns.append([])
        has_user = has_user or _is_user_message(item)
        turns[-1].append(_normalize(item, max_depth))
    if not any(map(items.is_message, turns[0])):
        raise invalid("items has no message. Give at least one, or start the session with an invoke.")
    used_ids: set[str] = set()
    return [_drop_unpaired(turn, used_ids) for turn in turns]


def _is_user_message(item: Item) -> bool:
    return items.is_message(item) and item["role"] == "user"


def check(where: str, item: Item) -> None:
    """Raise `RequestError` for an item that a session cannot hold. `where` names it in the message."""
    if item.get("tool_calls") or item.get("role") == "tool":
        raise invalid(
            f"{where} is in the form of Chat Completions. Give each call as a function_call item, and its "
            "result as a function_call_output."
        )
    try:
        kind = msgspec.convert(item, _BaseItem).type
        msgspec.convert(
            item,
            _SHAPES.get(
                kind, _PairedItem if messages.is_paired_call(item) or items.is_result(item) else _BaseItem
            ),
        )
    except msgspec.ValidationError as error:
        raise invalid(f"{where} cannot be read: {str(error)[:200]}. {_FORMAT_ADVICE}") from None
    try:
        # Read the item as policies and the history will. An item that they cannot read would break its
        # session.
        items.change_text(msgspec.to_builtins(item), str.strip, len)
        messages.of_items([item], "", 0, 0)
        items.reasoning_summary([item])
    except items.UnreadableItemError as error:
        raise invalid(
            f"{where} has the type {str(error)[:64]!r}, which is not supported. Leave it out."
        ) from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise invalid(f"{where} has a field of the wrong type for a {kind[:64]}. {_FORMAT_ADVICE}") from None


def _normalize(item: Item, max_depth: int) -> Item:
    """Return the item as the session stores it: with no fake id, extra message fields or bad arguments."""
    if item.get("id") == _FAKE_ID and not items.is_reasoning(item):
        del item["id"]
    if items.is_message(item):
        return {name: value for name, value in item.items() if name in _MESSAGE_FIELDS}
    if not messages.is_paired_call(item):
        return item
    # As in any turn, arguments that are not a JSON object become `{}`, which every provider accepts.
    with contextlib.suppress(msgspec.DecodeError, json_values.TooDeepError):
        arguments = json_values.parse(items.arguments(item).encode(), dict, max_depth)
        json_values.check(arguments, max_depth, exact_as_doubles=False)
        return item
    return items.with_arguments(item, "{}")


def _drop_unpaired(turn: list[Item], used_ids: set[str]) -> list[Item]:
    """Drop each call that has no result and each result that has no call. Give each pair a unique id."""
    calls: dict[str, list[Item]] = {}
    paired: set[int] = set()
    for item in turn:
        if messages.is_paired_call(item):
            calls.setdefault(item["call_id"], []).append(item)
        elif items.is_result(item) and calls.get(item["call_id"]):
            call = calls[item["call_id"]].pop(0)
            call["call_id"] = item["call_id"] = unique_id(item["call_id"], used_ids)
            paired |= {id(call), id(item)}
    # An MCP approval request and its approval are retained only if the request was rejected or its call has
    # run. Otherwise a provider would run the approved call.
    finished_requests = {
        item.get("approval_request_id") for item in turn if not items.approved_request(item)
    } - {None}

    def is_complete(item: Item) -> bool:
        if (
            request_id := items.call_id(item)
            if items.tool_type(item) == "mcp"
            else items.approved_request(item)
        ):
            return request_id in finished_requests
        return id(item) in paired or not (messages.is_paired_call(item) or items.is_result(item))

    retained: list[Item] = []
    is_dropping = False
    for item in reversed(turn):
        # Reasoning is dropped with the item that follows it, because a provider rejects it without that item.
        is_dropping = is_dropping if items.is_reasoning(item) else not is_complete(item)
        if not is_dropping:
            retained.append(item)
    return retained[::-1]
