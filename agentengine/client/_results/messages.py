"""The results that describe a conversation's messages and their parts."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from agentengine._internal import media
from agentengine._internal.executions import ExecutionStatus
from agentengine._internal.http_api import serializers
from agentengine._internal.http_api.serializers import parse_json_field
from agentengine.client._results.base import JsonResult, Result, time_field
from agentengine.v1 import agent_service_pb2 as api


@dataclass(frozen=True)
class CallState(Result):
    """A tool call's state. `status` is its activity's status, or `waiting` while its approval is open."""

    status: str
    answered_by: str
    on_behalf_of: str
    # The arguments that the approver gave in place of the model's.
    edited_args: dict[str, Any] | None

    @classmethod
    def _from_proto(cls, state: api.CallState) -> Self:
        return cls._from_fields(state, edited_args=parse_json_field(state.edited_args_json))


@dataclass(frozen=True)
class ToolCall(Result):
    """A model's call of a tool, with its parsed arguments in `args`."""

    call_id: str
    name: str
    args: Any
    # Only `history(all_turns=True)` returns the state.
    state: CallState | None = None

    @classmethod
    def _from_proto(cls, call: api.ToolCall) -> Self:
        state = CallState._from_proto(call.state) if call.HasField("state") else None
        return cls._from_fields(call, args=parse_json_field(call.args_json), state=state)


@dataclass(frozen=True)
class Item(Result):
    """Content other than text. `kind` is `hosted_call`, `citation`, `image` or `file`.

    `item` has the format of OpenAI's Responses API.
    """

    kind: str
    item: dict[str, Any]

    @property
    def data(self) -> bytes | None:
        """The bytes of an image or a file, or None if the item has only a URL or an id."""
        encoded = self.item.get("result") or self.item.get("file_data") or self.item.get("image_url")
        if self.kind not in ("image", "file") or not isinstance(encoded, str):
            return None
        try:
            return media.decode(encoded)[1]
        except ValueError:
            return None

    @classmethod
    def _from_protos(cls, items: Iterable[api.Item]) -> tuple[Self, ...]:
        return tuple(cls(each.kind, parse_json_field(each.item_json)) for each in items)


@dataclass(frozen=True)
class TurnState(Result):
    """The state of a turn in a history: how it ended, or that it is still open."""

    status: ExecutionStatus | Literal["unknown"]
    error: str
    error_code: str
    queued: bool
    # False if the turn was imported, or its execution has been removed.
    has_execution: bool

    @classmethod
    def _from_proto(cls, turn: api.TurnState) -> Self:
        return cls._from_fields(turn, status=serializers.status_name(turn.status))


@dataclass(frozen=True)
class Message(JsonResult):
    """One message of a session's history. `role` is `user`, `assistant` or `tool`."""

    id: str
    role: str
    content: str
    tool_calls: tuple[ToolCall, ...]
    tool_call_id: str
    name: str
    execution_id: str
    timestamp: datetime
    # The message's images, files and citations, and the hosted calls that came before it.
    items: tuple[Item, ...] = ()
    # The summary of the model's reasoning before the message, if the app retains reasoning.
    reasoning: str = ""
    # Only `history(all_turns=True)` returns the turn's state, on each turn's first message.
    turn: TurnState | None = None

    _to_json = serializers.message_json

    @classmethod
    def _from_proto(cls, message: api.Message) -> Self:
        return cls._from_fields(
            message,
            tool_calls=tuple(map(ToolCall._from_proto, message.tool_calls)),
            items=Item._from_protos(message.items),
            timestamp=time_field(message, "timestamp"),
            turn=TurnState._from_proto(message.turn) if message.HasField("turn") else None,
        )
