"""Reads the session's conversation, and works out what a turn adds to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import pydantic_core
from agents import RunItem, ToolApprovalItem
from agents.models.fake_id import FAKE_RESPONSES_ID

from agentengine._internal import items
from agentengine._internal.items import Item
from agentengine._internal.specs import FailedTurn, Summary
from agentengine._internal.wire.runtime_pb2 import Start
from agentengine_adapter.errors import DurableOpenAIAgentsStateError


class _State(msgspec.Struct):
    """The session's stored state: whose conversation it is, and which agent ended the last turn."""

    app: str
    session_id: str
    agent: str


@dataclass(frozen=True)
class History:
    """The earlier turns that the model is given."""

    # The turns that the model gets in full, and the number of the first of them.
    turns: list[list[Item]]
    first_turn: int
    # The agent that ended the last turn.
    agent: str | None
    summary: Summary

    @cached_property
    def summary_items(self) -> list[Item]:
        # The summary has the user's role, because it holds untrusted text, and because some providers need
        # that role to come first.
        text = self.summary.text
        return (
            [items.user_message(f"This is a summary of our conversation so far.\n\n{text}")] if text else []
        )

    @cached_property
    def input(self) -> list[Item]:
        return [*self.summary_items, *(item for turn in self.turns for item in turn)]


def stored_summary(start: Start) -> Summary:
    return msgspec.json.decode(start.summary or b"{}", type=Summary)


def first_history_turn(start: Start, max_turns: int | None, with_summary: bool) -> int:
    """Return the number of the first turn that the model gets in full."""
    left_out = 0 if max_turns is None else start.first_turn + len(start.turns) - max_turns
    return max(stored_summary(start).turns if with_summary else 0, left_out)


def read_history(start: Start, app: str, max_turns: int | None, with_summary: bool) -> History:
    """Return the earlier turns that the model is sent, or raise `DurableOpenAIAgentsStateError`."""
    if not start.state and not start.turns:
        return History([], 0, None, Summary())
    summary = stored_summary(start) if with_summary else Summary()
    first_turn = first_history_turn(start, max_turns, with_summary)
    try:
        state = msgspec.json.decode(start.state, type=dict[str, _State])[items.STATE_PROPERTY]
        turns = [items.decode(turn) for turn in start.turns[first_turn - start.first_turn :]]
    except (msgspec.DecodeError, KeyError) as error:
        raise DurableOpenAIAgentsStateError(
            f"it is not in the form that this runtime writes ({error})"
        ) from None
    if (state.app, state.session_id) != (app, start.session_id):
        raise DurableOpenAIAgentsStateError(f"it belongs to session {state.session_id} of app {state.app!r}")
    return History(turns, first_turn, state.agent, summary)


def failed_turn_items(failed_turns: Sequence[FailedTurn]) -> list[Item]:
    """Return the items that tell a model what the failed turns have done."""
    result = []
    for failed in failed_turns:
        result.append(items.user_message(failed.content or failed.message))
        for call in failed.calls:
            result.append(items.function_call(call.call_id, call.name, call.arguments, "completed"))
            result.append(items.function_output(call.call_id, call.output))
    return result


def items_to_commit(new_items: Sequence[RunItem]) -> list[Item]:
    """Return a run's items as a `Session` would store them, without any unpaired call or output."""
    added = [
        normalize_item(each.to_input_item()) for each in new_items if not isinstance(each, ToolApprovalItem)
    ]
    # A handoff's filter may have removed a call and left its output, or the reverse.
    pairs = {each["call_id"] for each in filter(items.is_call, added)}
    pairs &= {each["call_id"] for each in filter(items.is_output, added)}
    return [
        each
        for each in added
        if not (items.is_call(each) or items.is_output(each)) or each["call_id"] in pairs
    ]


def normalize_item(item: Any) -> Item:
    """Return the item as a dict without None fields, and without the SDK's fake id.

    The fake id stands in for one that the pod has dropped. Only a reasoning item retains it.
    """
    item = item if isinstance(item, dict) else item.model_dump(exclude_unset=True)
    keeps_id = item.get("id") != FAKE_RESPONSES_ID or items.is_reasoning(item)
    return {name: value for name, value in item.items() if value is not None and (name != "id" or keeps_id)}


def as_json(value: object) -> object:
    """Encode an object inside an item that msgspec cannot encode. This is an `enc_hook`."""
    return pydantic_core.to_jsonable_python(value, exclude_none=True)


def common_prefix_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    """Return how many of the first items are equivalent, ignoring fields that the SDK has added."""
    for index, (left, right) in enumerate(zip(one, other, strict=False)):
        if left != right and items.fingerprint(normalize_item(left)) != items.fingerprint(
            normalize_item(right)
        ):
            return index
    return min(len(one), len(other))


def check_calls_have_outputs(conversation: Sequence[Item]) -> None:
    """Check that each call has exactly one output, which comes before the user's next message.

    Raises `DurableOpenAIAgentsStateError`.
    """
    seen: set[str] = set()
    unanswered: set[str] = set()
    for item in conversation:
        call_id = item.get("call_id", "")
        if items.is_output(item):
            if call_id not in unanswered:
                raise DurableOpenAIAgentsStateError(f"the output for {call_id!r} follows no such call")
            unanswered.remove(call_id)
        elif items.is_call(item):
            if call_id in seen:
                raise DurableOpenAIAgentsStateError(f"two calls have the id {call_id!r}")
            seen.add(call_id)
            unanswered.add(call_id)
        elif unanswered and item.get("role") == "user":
            break
    if unanswered:
        raise DurableOpenAIAgentsStateError(f"the call {min(unanswered)!r} is not followed by its output")
