"""The messages that an AG-UI client holds, and their ids.

An id that the engine issues contains its exchange's id, which tells where the client's next run continues.
"""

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


def exchange_id_of(message_id: str) -> str:
    """Return the exchange id in a message id, or "" if the engine did not issue that id."""
    return match[1] if (match := _OUR_ID.fullmatch(message_id)) else ""


class ClientMessages:
    """A copy of the client's list of messages, which is updated as events are sent.

    It is needed because AG-UI can take text back only with a snapshot of the whole list.
    """

    def __init__(self, exchange_id: str, messages: list[Message]) -> None:
        # Only this exchange's messages can change, so only they are in `by_id`. The others stay encoded,
        # which takes less memory.
        generated = (each for each in messages if each["role"] in ("assistant", "reasoning", "tool"))
        self.by_id = {each["id"]: each for each in generated if exchange_id_of(each["id"]) == exchange_id}
        others = [msgspec.json.encode(each) for each in messages if each["id"] not in self.by_id]
        self._others = others if sum(map(len, others)) <= MAX_SNAPSHOT_BYTES else None
        # By the id of each call, the subagent that made it.
        self.subagent_by_call: dict[str, str | None] = {
            call["id"]: each.get("subagentRunId") for each in messages for call in each.get("toolCalls", ())
        }
        self._functions = {
            call["id"]: call["function"] for each in self.by_id.values() for call in each.get("toolCalls", ())
        }

    def add(self, key: str, role: str, subagent: str | None, **fields: object) -> Message:
        """Return the message with this id, after adding it if the client does not have it."""
        subagent_field = {"subagentRunId": subagent} if subagent else {}
        return self.by_id.setdefault(key, {"id": key, "role": role, **subagent_field, **fields})

    def add_call(self, key: str, subagent: str | None, call: api.ToolCall) -> bool:
        """Add a tool call, and return whether it has to be sent.

        It has to be if the client lacks the call, or lacks its arguments because a connection broke before
        them.
        """
        self.subagent_by_call[call.call_id] = subagent
        if call.call_id not in self._functions:
            function = self._functions[call.call_id] = {"name": call.name, "arguments": ""}
            calls = self.add(key, "assistant", subagent).setdefault("toolCalls", [])
            calls.append({"id": call.call_id, "type": "function", "function": function})
        elif self._functions[call.call_id]["arguments"]:
            return False
        self._functions[call.call_id]["arguments"] = call.args_json
        return True

    def snapshot(self) -> list[Message] | None:
        """Return all messages that are not empty, or None if they are too large for a client to read.

        Empty reasoning is included, because a client keeps its own copy if a snapshot has no reasoning.
        """
        current = [
            each
            for each in self.by_id.values()
            if each.get("content") or each.get("toolCalls") or each["role"] in ("tool", "reasoning")
        ]
        if (
            self._others is None
            or sum(map(len, (*self._others, msgspec.json.encode(current)))) > MAX_SNAPSHOT_BYTES
        ):
            return None
        return [*map(msgspec.json.decode, self._others), *current]
