"""The waits that a person answers, and the answers that they take."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

from agentengine._internal.executions import WAITS, ExecutionStatus
from agentengine._internal.http_api import serializers
from agentengine._internal.http_api.answers import answer_json
from agentengine._internal.http_api.serializers import parsed
from agentengine.client._request_errors import ResumeInputInvalid
from agentengine.client._results.base import JsonResult, Result, time_field
from agentengine.client._results.messages import Item, Message, ToolCall
from agentengine.v1 import agent_service_pb2 as api


@dataclass(frozen=True)
class InterruptOutcome(Result):
    """How a wait's turn stands now, and for an approval its call."""

    status: ExecutionStatus | Literal["unknown"]
    error_code: str
    call_status: str

    @classmethod
    def _of(cls, outcome: api.InterruptOutcome) -> Self:
        return cls._from(outcome, status=serializers.status_name(outcome.status))


@dataclass(frozen=True)
class Interrupt(JsonResult):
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
    # Only `list_interrupts` and `get_interrupt` give the rest. Comparisons leave it out, so that a wait from
    # there equals the same wait in its execution.
    session_id: str = field(default="", compare=False)
    app: str = field(default="", compare=False)
    user_id: str = field(default="", compare=False)
    agent: str = field(default="", compare=False)
    asked_at: datetime | None = field(default=None, compare=False)
    deadline: datetime | None = field(default=None, compare=False)
    # The JSON Schema that edited arguments must fit. None if they cannot be edited.
    args_schema: dict[str, Any] | None = field(default=None, compare=False)
    # The last few things that were said before an open wait, oldest first.
    messages: tuple[Message, ...] = field(default=(), compare=False)
    # Once it is answered: `approved`, `rejected`, or for a question `answered`.
    decision: str = field(default="", compare=False)
    outcome: InterruptOutcome | None = field(default=None, compare=False)

    _shape = serializers.interrupt_json

    def approval(self, note: str = "", *, args: object = None, on_behalf_of: str = "") -> dict[str, Any]:
        """The answer that approves it. `args` replaces all of a call's arguments. No model reads the note."""
        self._refuse_question()
        if self.kind != "review":
            edit = {} if args is None else {"args": args}
            return {"confirmed": True, **edit, **_given(note=note, on_behalf_of=on_behalf_of)}
        if args is not None:
            raise ResumeInputInvalid(
                f"Interrupt {self.id} is a review, so it has no arguments to edit. Leave args out."
            )
        return {"decision": "approve", **_given(reviewer_notes=note, on_behalf_of=on_behalf_of)}

    def rejection(self, note: str = "", *, private_note: str = "", on_behalf_of: str = "") -> dict[str, Any]:
        """The answer that rejects it. The model reads a rejected call's `note`, and never `private_note`."""
        self._refuse_question()
        for_people = _given(note=private_note, on_behalf_of=on_behalf_of)
        if self.kind == "review":
            return {"decision": "deny", **_given(reviewer_notes=note), **for_people}
        for_model = {"rejection_message": note} if note and note.strip() else {}
        return {"confirmed": False, **for_model, **for_people}

    def reply(self, value: object, note: str = "", *, on_behalf_of: str = "") -> dict[str, Any]:
        """The answer that gives a question this value. The note is recorded, and no model reads it."""
        if self.kind != "question":
            raise ResumeInputInvalid(f"Interrupt {self.id} is no question. Approve or reject it.")
        return {"answer": value, **_given(note=note, on_behalf_of=on_behalf_of)}

    def _refuse_question(self) -> None:
        if self.kind == "question":
            raise ResumeInputInvalid(
                f"Interrupt {self.id} is a question, so it takes a value. Answer it with reply()."
            )

    @classmethod
    def _of(cls, wait: api.Interrupt, execution_id: str = "") -> Self:
        kinds = {"tool_call": "approval", "guardrail_review": "review", "question": "question"}
        # An answer outlasts its session, and then only `kind` says what was asked.
        kind = kinds.get(wait.WhichOneof("wait") or "", wait.kind)
        return cls._from(
            wait,
            execution_id=execution_id or wait.execution_id,
            kind=kind if kind in WAITS else "unknown",
            tool_call=ToolCall._of(wait.tool_call) if wait.HasField("tool_call") else None,
            reason=wait.guardrail_review.reason,
            held_text=wait.held_response.text,
            held_tool_calls=tuple(map(ToolCall._of, wait.held_response.tool_calls)),
            held_items=Item._each_of(wait.held_response.items),
            held_reasoning=wait.held_response.reasoning,
            prompt=wait.question.prompt,
            response_schema=parsed(wait.question.response_schema_json),
            until=time_field(wait.question, "until"),
            answer=answer_json(wait.answer) if wait.HasField("answer") else None,
            answered_at=time_field(wait, "answered_at"),
            asked_at=time_field(wait, "asked_at"),
            deadline=time_field(wait, "deadline"),
            args_schema=parsed(wait.args_schema_json),
            messages=tuple(map(Message._of, wait.messages)),
            outcome=InterruptOutcome._of(wait.outcome) if wait.HasField("outcome") else None,
        )


def _given(**fields: str) -> dict[str, str]:
    return {name: text for name, text in fields.items() if text}
