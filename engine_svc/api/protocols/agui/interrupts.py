"""Converts a turn's waits to AG-UI interrupts, and the entries of a resume to the engine's answers."""

from collections.abc import Mapping
from typing import Any

from ag_ui import core as ag

from agentengine._internal.http_api.serializers import execution_json, interrupt_json, parse_json_field
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.api import field_names
from engine_svc.operations import schema_validation
from engine_svc.operations.control import answers
from engine_svc.operations.threads.requests import Resume
from engine_svc.store.records import digest

_WAITING_ID_PREFIX = "wait_"
_ANSWER_METADATA = ("note", "on_behalf_of", "onBehalfOf")


def from_turn(turn: api.Execution, details: Mapping[str, api.Interrupt], cursor: str) -> list[ag.Interrupt]:
    """Return the AG-UI interrupts of a suspended turn.

    `details` has the interrupts that the token may answer, by id, with their deadlines and schemas.
    """
    return [_interrupt(details.get(each.id, each)) for each in turn.interrupts] or [
        _waiting_interrupt(turn, cursor)
    ]


def _interrupt(wait: api.Interrupt) -> ag.Interrupt:
    interrupt = ag.Interrupt(id=wait.id, reason="", metadata=dict(interrupt_json(wait)["value"]))
    if wait.HasField("deadline"):
        interrupt.expires_at = wait.deadline.ToJsonString()
    if wait.HasField("tool_call"):
        interrupt.reason, interrupt.tool_call_id = "tool_call", wait.tool_call.call_id
        interrupt.message = f"Approve the call of {wait.tool_call.name}?"
        interrupt.response_schema = _decision_schema(parse_json_field(wait.args_schema_json))
    elif wait.HasField("question"):
        schema = parse_json_field(wait.question.response_schema_json)
        interrupt.reason = "confirmation" if schema.get("type") == "boolean" else "input_required"
        interrupt.message, interrupt.response_schema = wait.question.prompt, schema
    else:
        interrupt.reason, interrupt.message = "agentengine:review", "The model's response waits for a review."
        interrupt.response_schema = _decision_schema(None)
    return interrupt


def _decision_schema(args_schema: dict[str, Any] | None) -> dict[str, Any]:
    """Return the schema of the answer to an approval or a review.

    A client offers to edit the arguments only if it finds `editedArgs`. Their `$defs` move to the root, where
    references look for them.
    """
    properties = {"approved": {"type": "boolean"}, "note": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": ["approved"]}
    if args_schema is not None:
        if "$defs" in args_schema:
            schema["$defs"] = args_schema.pop("$defs")
        properties["editedArgs"] = args_schema
    return schema


def _waiting_interrupt(turn: api.Execution, cursor: str) -> ag.Interrupt:
    """Return the interrupt that stands for a turn's timers and signals.

    They need one because a run may not end as a success while its turn waits.
    """
    waits = execution_json(turn).get("waiting_for", [])
    words = [
        f"the signal {each['name']}" if "name" in each else f"a timer that ends at {each.get('until')}"
        for each in waits[:5]
    ]
    return ag.Interrupt(
        id=_waiting_prefix(turn) + digest(cursor.encode())[:8],
        reason="agentengine:waiting",
        message=f"The turn waits for {' and '.join(words)}. Resume to see if it has gone on.",
        metadata={"waiting_for": waits, "execution_id": turn.execution_id},
    )


def _waiting_prefix(turn: api.Execution) -> str:
    """Return how the ids of a turn's waiting interrupts begin.

    The prefix identifies the turn, so that a resume entry that is sent again cannot cancel a later turn.
    """
    return _WAITING_ID_PREFIX + digest(turn.execution_id.encode())[:12]


def read_resume(entries: Mapping[str, ag.ResumeEntry], warnings: list[str], turn: api.Execution) -> Resume:
    """Convert the entries of a resume to answers to the turn's open interrupts.

    An entry with no payload answers nothing. A client sends one to see whether somebody else has answered.
    """
    waits = {each.id: each for each in turn.interrupts}
    resume_map: dict[str, object] = {}
    cancels_turn = False
    for key, entry in entries.items():
        wait = waits.get(key)
        if entry.status == "cancelled" and (
            wait.HasField("question") if wait else key.startswith(_waiting_prefix(turn))
        ):
            # Workflow code cannot be told that nobody will answer, so the whole turn is cancelled.
            cancels_turn = True
        elif wait and entry.status == "cancelled":
            resume_map[key] = _decision(wait, False)
        elif wait and entry.payload is not None:
            resume_map[key] = (_question_answer if wait.HasField("question") else _decision)(
                wait, entry.payload
            )
        elif not wait and not key.startswith(_WAITING_ID_PREFIX) and len(warnings) < field_names.MAX_WARNINGS:
            warnings.append(f"The interrupt {key[:80]!r} is unknown or no longer open, and was ignored.")
    return Resume(resume_map, cancels_turn, all(each.status == "cancelled" for each in entries.values()))


def _decision(wait: api.Interrupt, payload: object) -> object:
    """Convert a payload to the answer to an approval or a review.

    A payload that is already in the engine's form is unchanged. So is a malformed one, which the operation
    rejects.
    """
    answer = {"approved": payload} if isinstance(payload, bool) else payload
    if not isinstance(answer, dict):
        return answer
    answer = field_names.with_snake_case(dict(answer), answers.FIELDS)
    if "editedArgs" in answer and "args" not in answer:
        edited = answer.pop("editedArgs")
        # A form sends its fields with a rejection too.
        if answer.get("approved") is not False:
            answer["args"] = edited
    if isinstance(answer.get("approved"), bool) and answer.keys().isdisjoint(("confirmed", "decision")):
        if wait.HasField("tool_call"):
            answer["confirmed"] = answer.pop("approved")
        else:
            answer["decision"] = "approve" if answer.pop("approved") else "deny"
    return answer


def _question_answer(wait: api.Interrupt, payload: object) -> object:
    """Convert a payload to the answer to a question.

    The payload is either the value itself, or the engine's form, `{"answer": VALUE}`.
    """
    if isinstance(payload, dict) and payload.keys() - set(_ANSWER_METADATA) == {"answer"}:
        schema = parse_json_field(wait.question.response_schema_json)
        if not schema_validation.find_problem(payload["answer"], schema) or schema_validation.find_problem(
            payload, schema
        ):
            return field_names.with_snake_case(dict(payload), answers.FIELDS)
    return {"answer": payload}
