"""A turn and its events, as plain values."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

from agentengine._internal.executions import ExecutionStatus
from agentengine._internal.http_api import serializers
from agentengine._internal.http_api.serializers import parsed
from agentengine.client._results.base import JsonResult, Result, time_field
from agentengine.client._results.interrupts import Interrupt
from agentengine.client._results.messages import Item, ToolCall
from agentengine.client._results.usage import Usage
from agentengine.v1 import agent_service_pb2 as api


@dataclass(frozen=True)
class CompletedToolCall(Result):
    """A call that ran in a turn that failed or was cancelled. Its activity has what is `truncated` here."""

    call: ToolCall
    status: str
    result: str
    truncated: bool


@dataclass(frozen=True)
class WaitingFor(Result):
    """A `timer`, or a `signal` with its name. `until` is when it fires or times out."""

    kind: str
    name: str
    until: datetime | None


@dataclass(frozen=True)
class Execution(JsonResult):
    """One turn. `response` is its answer, and `interrupts` are the waits that a person can answer."""

    execution_id: str
    session_id: str
    status: ExecutionStatus | Literal["unknown"]
    response: str
    interrupts: tuple[Interrupt, ...]
    error: str
    error_code: str
    completed_tool_calls: tuple[CompletedToolCall, ...]
    usage: Usage
    message_preview: str
    user_id: str
    app: str
    app_version: str
    attempts: int
    created_at: datetime
    updated_at: datetime
    # The citations, images and files of the answer. A list of executions leaves them out.
    items: tuple[Item, ...] = ()
    # The answer as a JSON value, once a workflow or an agent with an `output_type` has completed.
    output: Any = None
    waiting_for: tuple[WaitingFor, ...] = ()
    # Whether it is pending behind another turn of its session.
    queued: bool = False
    # Only some responses have the next two, so comparisons leave them out. The first is what the engine
    # ignored in the request. `get_execution` and `list_executions` count the failed tool calls and steps.
    warnings: tuple[str, ...] = field(default=(), compare=False)
    failed_calls: int = field(default=0, compare=False)

    _shape = serializers.execution_json

    @classmethod
    def _of(cls, turn: api.Execution) -> Self:
        return cls._from(
            turn,
            status=serializers.status_name(turn.status),
            interrupts=tuple(Interrupt._of(each, turn.execution_id) for each in turn.interrupts),
            completed_tool_calls=tuple(
                CompletedToolCall._from(each, call=ToolCall._of(each.call))
                for each in turn.completed_tool_calls
            ),
            items=Item._each_of(turn.items),
            output=parsed(turn.output_json),
            waiting_for=tuple(
                WaitingFor._from(each, until=time_field(each, "until")) for each in turn.waiting_for
            ),
            warnings=tuple(turn.warnings),
            usage=Usage._of(turn.usage),
            created_at=time_field(turn, "created_at"),
            updated_at=time_field(turn, "updated_at"),
        )


@dataclass(frozen=True)
class Event(JsonResult):
    """One step of a stream. The fields that its `kind` has no use for are empty."""

    kind: Literal[
        "text",
        "reset",
        "tool_call",
        "tool_result",
        "subagent_start",
        "subagent_end",
        "handoff",
        "progress",
        "reasoning",
        "status",
        "item",
        "done",
        "error",
    ]
    cursor: str
    # The agent tool or the workflow's run that it comes from; empty for the main agent.
    source: str = ""
    # The call that it tells of; on `text`, `reasoning` and `reset`, the agent tool's.
    tool_call_id: str = ""
    text: str = ""
    drop: int = 0
    # The tool, the nested agent, the agent that is handed to, or the name that `durable.emit` was given.
    name: str = ""
    args: Any = None
    status: str = ""
    from_agent: str = ""
    execution: Execution | None = None
    # On `progress`, the JSON value that `durable.emit` was given.
    data: Any = None
    # On `status`, why nothing is happening: as a code, and in a sentence.
    reason: str = ""
    message: str = ""
    wait_seconds: float = 0
    item: Item | None = None
    # On `text` and `reset`, an id that is the same for all the text of one model response.
    message_id: str = ""
    # On `tool_result`, the result as the model is given it. None if it is hidden.
    output: str | None = None

    _shape = serializers.event_json

    @classmethod
    def _of(cls, event: api.Event) -> Self | None:
        """None for a kind that a later engine has added."""
        kind: Any = event.WhichOneof("kind")
        body = getattr(event, kind) if kind else None
        fields: dict[str, Any]
        match body:
            case api.TextEvent():
                fields = {
                    "text": body.content,
                    "tool_call_id": body.tool_call_id,
                    "message_id": body.message_id,
                }
            case api.ReasoningEvent():
                fields = {"text": body.content, "tool_call_id": body.tool_call_id}
            case api.ResetEvent():
                fields = {"drop": body.drop, "tool_call_id": body.tool_call_id, "message_id": body.message_id}
            case api.ToolCallEvent(call=call):
                fields = {"name": call.name, "args": parsed(call.args_json), "tool_call_id": call.call_id}
            case api.ToolResultEvent():
                fields = {"name": body.tool_name, "status": body.status, "tool_call_id": body.tool_call_id}
                fields["output"] = body.output if body.HasField("output") else None
            case api.SubagentEvent():
                fields = {"name": body.subagent_name, "tool_call_id": body.tool_call_id}
            case api.HandoffEvent():
                fields = {"name": body.to_agent, "from_agent": body.from_agent}
            case api.ProgressEvent():
                fields = {"name": body.name, "data": parsed(body.data_json)}
            case api.StatusEvent():
                fields = {"reason": body.reason, "message": body.message, "wait_seconds": body.wait_seconds}
            case api.ItemEvent(item=item):
                fields = {"item": Item(item.kind, parsed(item.item_json))}
            case (api.Execution() as turn) | api.ErrorEvent(execution=turn):
                fields = {"execution": Execution._of(turn)}
            case _:
                return None
        return cls(kind, event.cursor, getattr(body, "source", ""), **fields)._keeping(event)
