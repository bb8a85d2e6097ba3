"""Reads committed state, and reduces the Runner's items to our canonical form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from agent_engine_sdk_openai_agents import DurableOpenAIAgentsStateError
from agentengine._internal import items
from agentengine._internal.items import Item
from agentengine._internal.wire.runtime_pb2 import Start


class _State(msgspec.Struct):
    app: str
    session_id: str
    agent: str


@dataclass(frozen=True)
class History:
    items: list[Item]
    turns: int
    # The agent that ended the last turn.
    agent: str | None


def read_history(start: Start, app: str, max_turns: int | None) -> History:
    """The earlier turns that the model is sent, or `DurableOpenAIAgentsStateError`."""
    if not start.state and not start.turns:
        return History([], 0, None)
    skipped = 0 if max_turns is None else max(0, len(start.turns) - max_turns)
    turns = start.turns[skipped:]
    try:
        state = msgspec.json.decode(start.state, type=dict[str, _State])[items.STATE_PROPERTY]
        earlier = [item for turn in turns for item in msgspec.json.decode(turn, type=list[Item])]
    except (msgspec.DecodeError, KeyError) as error:
        raise DurableOpenAIAgentsStateError(
            f"it is not in the form that this runtime writes ({error})"
        ) from None
    if (state.app, state.session_id) != (app, start.session_id):
        raise DurableOpenAIAgentsStateError(f"it belongs to session {state.session_id} of app {state.app!r}")
    for index, item in enumerate(earlier):
        if canonical_item(item) != item:
            raise DurableOpenAIAgentsStateError(f"item {index} has fields that this runtime never writes")
    check_blocks(earlier)
    return History(earlier, len(turns), state.agent)


def canonical_item(item: Any) -> Item:
    """A text message, a function call or a text output, with only the fields that we keep."""
    match item:
        case {
            "type": "function_call",
            "call_id": str(call_id),
            "name": str(name),
            "arguments": str(arguments),
        }:
            return items.function_call(call_id, name, arguments, item.get("status"))
        case {"type": "function_call_output", "call_id": str(call_id), "output": str(output)}:
            return items.function_output(call_id, output)
        case {"role": "user" | "system" | "developer" | "assistant" as role, "content": str(text)}:
            return {"role": role, "content": text}
        case {"role": "assistant", "content": [*parts]} if _are_text(parts, "output_text"):
            return items.assistant_message(items.message_text(item), item.get("phase"))
        case {"role": "user" | "system" | "developer" as role, "content": [*parts]} if _are_text(
            parts, "input_text"
        ):
            return {"role": role, "content": [{"type": "input_text", "text": part["text"]} for part in parts]}
    kind = item.get("type", "message") if isinstance(item, dict) else type(item).__name__
    raise DurableOpenAIAgentsStateError(
        f"it holds a {kind} item that is not a text message, a call or a text output"
    )


def shared_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many of their first items say the same, whatever else the SDK has put on them."""
    for index, (mine, theirs) in enumerate(zip(one, other, strict=False)):
        if mine != theirs and items.meaning(canonical_item(mine)) != items.meaning(canonical_item(theirs)):
            return index
    return min(len(one), len(other))


def _are_text(parts: list[Any], kind: str) -> bool:
    return all(
        isinstance(part, dict) and part.get("type") == kind and isinstance(part.get("text"), str)
        for part in parts
    )


def check_blocks(conversation: Sequence[Item]) -> None:
    """Each response's calls are followed at once by one output apiece."""
    seen: set[str] = set()
    unanswered: set[str] = set()
    previous = None
    for item in conversation:
        kind, call_id = item.get("type"), item.get("call_id", "")
        if kind == "function_call_output":
            if call_id not in unanswered:
                raise DurableOpenAIAgentsStateError(f"the output for {call_id!r} follows no such call")
            unanswered.remove(call_id)
        elif unanswered and not kind == previous == "function_call":
            break
        elif kind == "function_call":
            if call_id in seen:
                raise DurableOpenAIAgentsStateError(f"two calls have the id {call_id!r}")
            seen.add(call_id)
            unanswered.add(call_id)
        previous = kind
    if unanswered:
        raise DurableOpenAIAgentsStateError(f"the call {min(unanswered)!r} is not followed by its output")
