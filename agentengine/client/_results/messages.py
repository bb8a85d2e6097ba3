"""The messages of a conversation and their parts, as plain values."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from agentengine._internal import media
from agentengine._internal.executions import ExecutionStatus
from agentengine._internal.http_api import serializers
from agentengine._internal.http_api.serializers import parsed
from agentengine.client._results.base import JsonResult, Result, time_field
from agentengine.v1 import agent_service_pb2 as api


@dataclass(frozen=True)
class CallState(Result):
    """What became of a call. `status` is as an activity's, or `waiting` while its approval is open."""

    status: str
    answered_by: str
    on_behalf_of: str
    # The arguments that the approver gave in place of the model's.
    edited_args: dict[str, Any] | None

    @classmethod
    def _of(cls, state: api.CallState) -> Self:
        return cls._from(state, edited_args=parsed(state.edited_args_json))


@dataclass(frozen=True)
class ToolCall(Result):
    call_id: str
    name: str
    args: Any
    # Only a history with `all_turns` gives it.
    state: CallState | None = None

    @classmethod
    def _of(cls, call: api.ToolCall) -> Self:
        state = CallState._of(call.state) if call.HasField("state") else None
        return cls._from(call, args=parsed(call.args_json), state=state)


@dataclass(frozen=True)
class Item(Result):
    """A `hosted_call`, `citation`, `image` or `file`. `item` is as in OpenAI's Responses API."""

    kind: str
    item: dict[str, Any]

    @property
    def data(self) -> bytes | None:
        """The bytes of an image or a file. None if there is only an address or an id."""
        encoded = self.item.get("result") or self.item.get("file_data") or self.item.get("image_url")
        if self.kind not in ("image", "file") or not isinstance(encoded, str):
            return None
        try:
            return media.decode(encoded)[1]
        except ValueError:
            return None

    @classmethod
    def _each_of(cls, items: Iterable[api.Item]) -> tuple[Self, ...]:
        return tuple(cls(each.kind, parsed(each.item_json)) for each in items)


@dataclass(frozen=True)
class TurnState(Result):
    """How a turn of a history ended, or that it is still open."""

    status: ExecutionStatus | Literal["unknown"]
    error: str
    error_code: str
    queued: bool
    # False if the turn was imported, or its execution has been removed.
    has_execution: bool

    @classmethod
    def _of(cls, turn: api.TurnState) -> Self:
        return cls._from(turn, status=serializers.status_name(turn.status))


@dataclass(frozen=True)
class Message(JsonResult):
    """One entry of a history. `role` is `user`, `assistant` or `tool`."""

    id: str
    role: str
    content: str
    tool_calls: tuple[ToolCall, ...]
    tool_call_id: str
    name: str
    execution_id: str
    timestamp: datetime
    # Its images, files and citations, and the hosted calls that came before it.
    items: tuple[Item, ...] = ()
    # The summary of the model's reasoning before it, if the app keeps that.
    reasoning: str = ""
    # Only a history with `all_turns` gives it, on each turn's first message.
    turn: TurnState | None = None

    _shape = serializers.message_json

    @classmethod
    def _of(cls, message: api.Message) -> Self:
        return cls._from(
            message,
            tool_calls=tuple(map(ToolCall._of, message.tool_calls)),
            items=Item._each_of(message.items),
            timestamp=time_field(message, "timestamp"),
            turn=TurnState._of(message.turn) if message.HasField("turn") else None,
        )
