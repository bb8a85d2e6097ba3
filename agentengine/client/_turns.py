"""A turn, its waits and its events, as plain values."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from agentengine._internal import http_shapes, media
from agentengine._internal.executions import ExecutionStatus
from agentengine._internal.http_shapes import parsed
from agentengine.client import errors
from agentengine.client._results import Result, ShapedResult, time_of
from agentengine.v1 import agent_service_pb2 as api


@dataclass(frozen=True)
class Usage(Result):
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    total_tokens: int


@dataclass(frozen=True)
class ToolCall(Result):
    call_id: str
    name: str
    args: Any

    @classmethod
    def _of(cls, call: api.ToolCall) -> Self:
        return cls._from(call, args=parsed(call.args_json))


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
class CompletedToolCall(Result):
    """A call that ran in a turn that failed or was cancelled. Its activity has what is `truncated` here."""

    call: ToolCall
    status: str
    result: str
    truncated: bool


@dataclass(frozen=True)
class Interrupt(ShapedResult):
    """A wait for a person: a `tool_call` to approve, a response to review for a `reason`, or a question."""

    id: str
    execution_id: str
    kind: Literal["approval", "review", "question", "unknown"]
    tool_call: ToolCall | None
    reason: str
    # What a review holds. Only `get_interrupt` gives these two.
    held_text: str
    held_tool_calls: tuple[ToolCall, ...]
    answer: dict[str, Any] | None
    answered_by: str
    answered_at: datetime | None
    # The rest of what a review holds.
    held_items: tuple[Item, ...] = ()
    held_reasoning: str = ""
    # What a question asks, the JSON Schema that its answer must fit, and when it times out.
    prompt: str = ""
    response_schema: dict[str, Any] | None = None
    until: datetime | None = None

    _shape = http_shapes.interrupt_json

    def approval(self, note: str = "") -> dict[str, Any]:
        """The answer that approves it. The note is recorded, and no model reads it."""
        self._refuse_question()
        if self.kind == "review":
            return {"decision": "approve"} | ({"reviewer_notes": note} if note else {})
        return {"confirmed": True, **({"note": note} if note else {})}

    def rejection(self, note: str = "") -> dict[str, Any]:
        """The answer that rejects it. The model reads a rejected call's note; a review's is only recorded."""
        self._refuse_question()
        if self.kind == "review":
            return {"decision": "deny"} | ({"reviewer_notes": note} if note else {})
        return {"confirmed": False, **({"rejection_message": note} if note and note.strip() else {})}

    def reply(self, value: object, note: str = "") -> dict[str, Any]:
        """The answer that gives a question this value. The note is recorded, and no model reads it."""
        if self.kind != "question":
            raise errors.ResumeInputInvalid(f"Interrupt {self.id} is no question. Approve or reject it.")
        return {"answer": value, **({"note": note} if note else {})}

    def _refuse_question(self) -> None:
        if self.kind == "question":
            raise errors.ResumeInputInvalid(
                f"Interrupt {self.id} is a question, so it takes a value. Answer it with reply()."
            )

    @classmethod
    def _of(cls, wait: api.Interrupt, execution_id: str) -> Self:
        kinds = {"tool_call": "approval", "guardrail_review": "review", "question": "question"}
        return cls._from(
            wait,
            execution_id=execution_id,
            kind=kinds.get(wait.WhichOneof("wait") or "", "unknown"),
            tool_call=ToolCall._of(wait.tool_call) if wait.HasField("tool_call") else None,
            reason=wait.guardrail_review.reason,
            held_text=wait.held_response.text,
            held_tool_calls=tuple(map(ToolCall._of, wait.held_response.tool_calls)),
            held_items=Item._each_of(wait.held_response.items),
            held_reasoning=wait.held_response.reasoning,
            prompt=wait.question.prompt,
            response_schema=parsed(wait.question.response_schema_json),
            until=time_of(wait.question, "until"),
            answer=http_shapes.answer_json(wait.answer) if wait.HasField("answer") else None,
            answered_at=time_of(wait, "answered_at"),
        )


@dataclass(frozen=True)
class WaitingFor(Result):
    """A `timer`, or a `signal` with its name. `until` is when it fires or times out."""

    kind: str
    name: str
    until: datetime | None


@dataclass(frozen=True)
class Execution(ShapedResult):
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

    _shape = http_shapes.execution_json

    @classmethod
    def _of(cls, turn: api.Execution) -> Self:
        return cls._from(
            turn,
            status=http_shapes.status_name(turn.status),
            interrupts=tuple(Interrupt._of(each, turn.execution_id) for each in turn.interrupts),
            completed_tool_calls=tuple(
                CompletedToolCall._from(each, call=ToolCall._of(each.call))
                for each in turn.completed_tool_calls
            ),
            items=Item._each_of(turn.items),
            output=parsed(turn.output_json),
            waiting_for=tuple(
                WaitingFor._from(each, until=time_of(each, "until")) for each in turn.waiting_for
            ),
            usage=Usage._from(turn.usage),
            created_at=time_of(turn, "created_at"),
            updated_at=time_of(turn, "updated_at"),
        )


@dataclass(frozen=True)
class Event(ShapedResult):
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

    _shape = http_shapes.event_json

    @classmethod
    def _of(cls, event: api.Event) -> Self | None:
        """None for a kind that a later engine has added."""
        kind: Any = event.WhichOneof("kind")
        body = getattr(event, kind) if kind else None
        fields: dict[str, Any]
        match body:
            case api.TextEvent() | api.ReasoningEvent():
                fields = {"text": body.content, "tool_call_id": body.tool_call_id}
            case api.ResetEvent():
                fields = {"drop": body.drop, "tool_call_id": body.tool_call_id}
            case api.ToolCallEvent(call=call):
                fields = {"name": call.name, "args": parsed(call.args_json), "tool_call_id": call.call_id}
            case api.ToolResultEvent():
                fields = {"name": body.tool_name, "status": body.status, "tool_call_id": body.tool_call_id}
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
