"""The messages that a client holds. Our ids name their exchange, which places the client's next run."""

import re
from typing import Any

import msgspec

from agentengine.v1 import agent_service_pb2 as api

# The reference client gives up on an event of 10 MiB.
MAX_SNAPSHOT_BYTES = 8 * 1024 * 1024
_OUR_ID = re.compile(r"ae-(\w{1,64})-[\w-]+", re.ASCII)

Message = dict[str, Any]


def message_id(exchange_id: str, name: str) -> str:
    return f"ae-{exchange_id}-{name}"


def exchange_of(message_id: str) -> str:
    """Empty for an id that is not ours."""
    return found[1] if (found := _OUR_ID.fullmatch(message_id)) else ""


class HeldMessages:
    """Follows the client's list, since only a snapshot of all of it can take text back."""

    def __init__(self, exchange_id: str, given: list[Message]) -> None:
        # Only this exchange's messages can change. The others stay encoded, which takes less memory.
        ours = (each for each in given if each["role"] in ("assistant", "reasoning", "tool"))
        self.own = {each["id"]: each for each in ours if exchange_of(each["id"]) == exchange_id}
        others = [msgspec.json.encode(each) for each in given if each["id"] not in self.own]
        self._others = others if sum(map(len, others)) <= MAX_SNAPSHOT_BYTES else None
        # By the id of each call, the subagent that made it.
        self.callers: dict[str, str | None] = {
            call["id"]: each.get("subagentRunId") for each in given for call in each.get("toolCalls", ())
        }
        self._functions = {
            call["id"]: call["function"] for each in self.own.values() for call in each.get("toolCalls", ())
        }

    def add(self, key: str, role: str, subagent: str | None, **fields: object) -> Message:
        """The message with this id, which is made if the client does not have it."""
        owner = {"subagentRunId": subagent} if subagent else {}
        return self.own.setdefault(key, {"id": key, "role": role, **owner, **fields})

    def add_call(self, key: str, subagent: str | None, call: api.ToolCall) -> bool:
        """Whether the client lacks the call, or its arguments since a connection broke before them."""
        self.callers[call.call_id] = subagent
        if call.call_id not in self._functions:
            function = self._functions[call.call_id] = {"name": call.name, "arguments": ""}
            calls = self.add(key, "assistant", subagent).setdefault("toolCalls", [])
            calls.append({"id": call.call_id, "type": "function", "function": function})
        elif self._functions[call.call_id]["arguments"]:
            return False
        self._functions[call.call_id]["arguments"] = call.args_json
        return True

    def snapshot(self) -> list[Message] | None:
        """None if a client could not read it. A message that has become empty is left out."""
        own = [
            each
            for each in self.own.values()
            if each.get("content") or each.get("toolCalls") or each["role"] == "tool"
        ]
        if (
            self._others is None
            or sum(map(len, (*self._others, msgspec.json.encode(own)))) > MAX_SNAPSHOT_BYTES
        ):
            return None
        return [*map(msgspec.json.decode, self._others), *own]
