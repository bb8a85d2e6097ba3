"""The results that describe interrupts, which are the waits that a person answers."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

from agentengine._internal.executions import INTERRUPT_KINDS, ExecutionStatus
from agentengine._internal.http_api import serializers
from agentengine._internal.http_api.answers import answer_json
from agentengine._internal.http_api.serializers import parse_json_field
from agentengine.client._request_errors import ResumeInputInvalid
from agentengine.client._results.base import JsonResult, Result, time_field
from agentengine.client._results.messages import Item, Message, ToolCall
from agentengine.v1 import agent_service_pb2 as api


@dataclass(frozen=True)
class InterruptOutcome(Result):
    """What followed an interrupt: the current status of its turn, and for an approval that of its call."""

    status: ExecutionStatus | Literal["unknown"]
    error_code: str
    call_status: str

    @classmethod
    def _from_proto(cls, outcome: api.InterruptOutcome) -> Self:
        return cls._from_fields(outcome, status=serializers.status_name(outcome.status))


@dataclass(frozen=True)
class Interrupt(JsonResult):
    """A wait that a person answers: an approval, a review or a question.

    An approval has the `tool_call` to approve. A review has the `reason` why a model's response is held. A
    question has a `prompt`.
    """

    id: str
    execution_id: str
    kind: Literal["approval", "review", "question", "unknown"]
    tool_call: ToolCall | None
    reason: str
    # The text and the tool calls of the response under review. Only `get_interrupt` returns them.
    held_text: str
    held_tool_calls: tuple[ToolCall, ...]
    answer: dict[str, Any] | None
    answered_by: str
    answered_at: datetime | None
    # The other items and the reasoning summary of the response under review.
    held_items: tuple[Item, ...] = ()
    held_reasoning: str = ""
    # What a question asks, the JSON Schema that its answer must fit, and when it times out.
    prompt: str = ""
    response_schema: dict[str, Any] | None = None
    until: datetime | None = None
    # Only `list_interrupts` and `get_interrupt` return the remaining fields. Comparisons ignore them, so that
    # an interrupt from those methods equals the same interrupt in its execution.
    session_id: str = field(default="", compare=False)
    app: str = field(default="", compare=False)
    user_id: str = field(default="", compare=False)
    agent: str = field(default="", compare=False)
    asked_at: datetime | None = field(default=None, compare=False)
    deadline: datetime | None = field(default=None, compare=False)
    # The JSON Schema that edited arguments must fit, or None if they cannot be edited.
    args_schema: dict[str, Any] | None = field(default=None, compare=False)
    # The last few messages before an open interrupt, oldest first.
    messages: tuple[Message, ...] = field(default=(), compare=False)
    # Once it is answered: `approved`, `rejected`, or for a question `answered`.
    decision: str = field(default="", compare=False)
    outcome: InterruptOutcome | None = field(default=None, compare=False)

    _to_json = serializers.interrupt_json

    def approval(self, note: str = "", *, args: object = None, on_behalf_of: str = "") -> dict[str, Any]:
        """Build the answer that approves this interrupt, for `answer()` or a `resume_map`.

        `args` replaces all of the call's arguments. The note is recorded, and no model reads it.
        """
        self._check_not_question()
        if self.kind != "review":
            edit = {} if args is None else {"args": args}
            return {"confirmed": True, **edit, **_non_empty(note=note, on_behalf_of=on_behalf_of)}
        if args is not None:
            raise ResumeInputInvalid(
                f"Interrupt {self.id} is a review, so it has no arguments to edit. Leave args out."
            )
        return {"decision": "approve", **_non_empty(reviewer_notes=note, on_behalf_of=on_behalf_of)}

    def rejection(self, note: str = "", *, private_note: str = "", on_behalf_of: str = "") -> dict[str, Any]:
        """Build the answer that rejects this interrupt, for `answer()` or a `resume_map`.

        The model reads a rejected call's `note`. It never reads `private_note`.
        """
        self._check_not_question()
        for_people = _non_empty(note=private_note, on_behalf_of=on_behalf_of)
        if self.kind == "review":
            return {"decision": "deny", **_non_empty(reviewer_notes=note), **for_people}
        for_model = {"rejection_message": note} if note and note.strip() else {}
        return {"confirmed": False, **for_model, **for_people}

    def reply(self, value: object, note: str = "", *, on_behalf_of: str = "") -> dict[str, Any]:
        """Build the answer that gives this question a value, for `answer()` or a `resume_map`.

        The note is recorded, and no model reads it.
        """
        if self.kind != "question":
            raise ResumeInputInvalid(f"Interrupt {self.id} is no question. Approve or reject it.")
        return {"answer": value, **_non_empty(note=note, on_behalf_of=on_behalf_of)}

    def _check_not_question(self) -> None:
        if self.kind == "question":
            raise ResumeInputInvalid(
                f"Interrupt {self.id} is a question, so it takes a value. Answer it with reply()."
            )

    @classmethod
    def _from_proto(cls, interrupt: api.Interrupt, execution_id: str = "") -> Self:
        kinds = {"tool_call": "approval", "guardrail_review": "review", "question": "question"}
        # An answer is retained after its session is deleted, and then only `kind` says what was asked.
        kind = kinds.get(interrupt.WhichOneof("wait") or "", interrupt.kind)
        return cls._from_fields(
            interrupt,
            execution_id=execution_id or interrupt.execution_id,
            kind=kind if kind in INTERRUPT_KINDS else "unknown",
            tool_call=ToolCall._from_proto(interrupt.tool_call) if interrupt.HasField("tool_call") else None,
            reason=interrupt.guardrail_review.reason,
            held_text=interrupt.held_response.text,
            held_tool_calls=tuple(map(ToolCall._from_proto, interrupt.held_response.tool_calls)),
            held_items=Item._from_protos(interrupt.held_response.items),
            held_reasoning=interrupt.held_response.reasoning,
            prompt=interrupt.question.prompt,
            response_schema=parse_json_field(interrupt.question.response_schema_json),
            until=time_field(interrupt.question, "until"),
            answer=answer_json(interrupt.answer) if interrupt.HasField("answer") else None,
            answered_at=time_field(interrupt, "answered_at"),
            asked_at=time_field(interrupt, "asked_at"),
            deadline=time_field(interrupt, "deadline"),
            args_schema=parse_json_field(interrupt.args_schema_json),
            messages=tuple(map(Message._from_proto, interrupt.messages)),
            outcome=InterruptOutcome._from_proto(interrupt.outcome)
            if interrupt.HasField("outcome")
            else None,
        )


def _non_empty(**fields: str) -> dict[str, str]:
    return {name: text for name, text in fields.items() if text}
