"""The results that describe a turn and its events."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

from agentengine._internal.executions import ExecutionStatus
from agentengine._internal.http_api import serializers
from agentengine._internal.http_api.serializers import parse_json_field
from agentengine.client._results.base import JsonResult, Result, time_field
from agentengine.client._results.interrupts import Interrupt
from agentengine.client._results.messages import Item, ToolCall
from agentengine.client._results.usage import Usage
from agentengine.v1 import agent_service_pb2 as api


@dataclass(frozen=True)
class CompletedToolCall(Result):
    """A tool call that ran in a turn that then failed or was cancelled.

    If it is `truncated`, the call's activity has the full text.
    """

    call: ToolCall
    status: str
    result: str
    truncated: bool


@dataclass(frozen=True)
class WaitingFor(Result):
    """A timer or a signal that a turn is waiting for.

    `kind` is `timer` or `signal`, and `name` is the signal's name. `until` is when the timer fires, or when
    the wait for the signal times out.
    """

    kind: str
    name: str
    until: datetime | None


@dataclass(frozen=True)
class Execution(JsonResult):
    """The record of one turn.

    `response` is the turn's answer, and `interrupts` are its waits that a person can answer.
    """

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
    # Whether the turn is pending behind another turn of its session.
    queued: bool = False
    # Only some replies have the next two fields, so comparisons ignore them. `warnings` says what the engine
    # ignored in the request. `failed_calls` counts the failed tool calls and steps, in the results of
    # `get_execution` and `list_executions`.
    warnings: tuple[str, ...] = field(default=(), compare=False)
    failed_calls: int = field(default=0, compare=False)

    _to_json = serializers.execution_json

    @classmethod
    def _from_proto(cls, turn: api.Execution) -> Self:
        return cls._from_fields(
            turn,
            status=serializers.status_name(turn.status),
            interrupts=tuple(Interrupt._from_proto(each, turn.execution_id) for each in turn.interrupts),
            completed_tool_calls=tuple(
                CompletedToolCall._from_fields(each, call=ToolCall._from_proto(each.call))
                for each in turn.completed_tool_calls
            ),
            items=Item._from_protos(turn.items),
            output=parse_json_field(turn.output_json),
            waiting_for=tuple(
                WaitingFor._from_fields(each, until=time_field(each, "until")) for each in turn.waiting_for
            ),
            warnings=tuple(turn.warnings),
            usage=Usage._from_proto(turn.usage),
            created_at=time_field(turn, "created_at"),
            updated_at=time_field(turn, "updated_at"),
        )


@dataclass(frozen=True)
class Event(JsonResult):
    """One event of a turn's stream. The fields that its `kind` does not use are empty."""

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
    # The event's position in the stream. Pass it to `watch` to continue after this event.
    cursor: str
    # The agent tool or the workflow's run that the event comes from. It is empty for the main agent.
    source: str = ""
    # The id of the call that the event is about. On `text`, `reasoning` and `reset`, it is the agent tool's
    # call.
    tool_call_id: str = ""
    text: str = ""
    # On `reset`, how many characters to remove from the end of the text so far.
    drop: int = 0
    # The name of the tool, the nested agent or the handoff's target, or the name given to `durable.emit`.
    name: str = ""
    args: Any = None
    status: str = ""
    from_agent: str = ""
    # On `done` and `error`, the turn as it ended or suspended.
    execution: Execution | None = None
    # On `progress`, the JSON value that `durable.emit` was given.
    data: Any = None
    # On `status`, why the turn is making no progress: as a code, and as a sentence.
    reason: str = ""
    message: str = ""
    wait_seconds: float = 0
    item: Item | None = None
    # On `text` and `reset`, an id that is the same for all the text of one model response.
    message_id: str = ""
    # On `tool_result`, the result as the model is given it, or None if it is hidden.
    output: str | None = None

    _to_json = serializers.event_json

    @classmethod
    def _from_proto(cls, event: api.Event) -> Self | None:
        """Convert a gRPC event. Return None for a kind that only a later release knows."""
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
                fields = {
                    "name": call.name,
                    "args": parse_json_field(call.args_json),
                    "tool_call_id": call.call_id,
                }
            case api.ToolResultEvent():
                fields = {"name": body.tool_name, "status": body.status, "tool_call_id": body.tool_call_id}
                fields["output"] = body.output if body.HasField("output") else None
            case api.SubagentEvent():
                fields = {"name": body.subagent_name, "tool_call_id": body.tool_call_id}
            case api.HandoffEvent():
                fields = {"name": body.to_agent, "from_agent": body.from_agent}
            case api.ProgressEvent():
                fields = {"name": body.name, "data": parse_json_field(body.data_json)}
            case api.StatusEvent():
                fields = {"reason": body.reason, "message": body.message, "wait_seconds": body.wait_seconds}
            case api.ItemEvent(item=item):
                fields = {"item": Item(item.kind, parse_json_field(item.item_json))}
            case (api.Execution() as turn) | api.ErrorEvent(execution=turn):
                fields = {"execution": Execution._from_proto(turn)}
            case _:
                return None
        return cls(kind, event.cursor, getattr(body, "source", ""), **fields)._with_message(event)
