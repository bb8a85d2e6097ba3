"""A turn's waits as AG-UI's interrupts, and a resume's entries as the engine's answers."""

from collections.abc import Mapping
from typing import Any

from ag_ui import core as ag

from agentengine._internal.http_api.serializers import execution_json, interrupt_json, parsed
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.api import field_names
from engine_svc.operations import answers, schema_validation
from engine_svc.operations.threads.requests import Resume
from engine_svc.store.records import digest

_WAITING = "wait_"
_FOR_PEOPLE = ("note", "on_behalf_of", "onBehalfOf")


def of_turn(turn: api.Execution, details: Mapping[str, api.Interrupt], cursor: str) -> list[ag.Interrupt]:
    """`details` are those of its interrupts that the token may answer, with their deadlines and schemas."""
    return [_interrupt(details.get(each.id, each)) for each in turn.interrupts] or [_waiting(turn, cursor)]


def _interrupt(wait: api.Interrupt) -> ag.Interrupt:
    shown = ag.Interrupt(id=wait.id, reason="", metadata=dict(interrupt_json(wait)["value"]))
    if wait.HasField("deadline"):
        shown.expires_at = wait.deadline.ToJsonString()
    if wait.HasField("tool_call"):
        shown.reason, shown.tool_call_id = "tool_call", wait.tool_call.call_id
        shown.message = f"Approve the call of {wait.tool_call.name}?"
        shown.response_schema = _decision_schema(parsed(wait.args_schema_json))
    elif wait.HasField("question"):
        schema = parsed(wait.question.response_schema_json)
        shown.reason = "confirmation" if schema.get("type") == "boolean" else "input_required"
        shown.message, shown.response_schema = wait.question.prompt, schema
    else:
        shown.reason, shown.message = "agentengine:review", "The model's response waits for a review."
        shown.response_schema = _decision_schema(None)
    return shown


def _decision_schema(of_args: dict[str, Any] | None) -> dict[str, Any]:
    """A client offers an edit only if it finds `editedArgs`. References look for `$defs` at the root."""
    properties = {"approved": {"type": "boolean"}, "note": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": ["approved"]}
    if of_args is not None:
        if "$defs" in of_args:
            schema["$defs"] = of_args.pop("$defs")
        properties["editedArgs"] = of_args
    return schema


def _waiting(turn: api.Execution, cursor: str) -> ag.Interrupt:
    """A run may not end as a success while its turn waits, so timers and signals are an interrupt too."""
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
    """It names the turn, so that an entry that is sent again cannot cancel a later one."""
    return _WAITING + digest(turn.execution_id.encode())[:12]


def read_resume(entries: Mapping[str, ag.ResumeEntry], warnings: list[str], turn: api.Execution) -> Resume:
    """An entry with no payload answers nothing. With it, a client sees if somebody else has answered."""
    waits = {each.id: each for each in turn.interrupts}
    given: dict[str, object] = {}
    cancels_turn = False
    for key, entry in entries.items():
        wait = waits.get(key)
        if entry.status == "cancelled" and (
            wait.HasField("question") if wait else key.startswith(_waiting_prefix(turn))
        ):
            # Workflow code cannot be told that nobody will answer.
            cancels_turn = True
        elif wait and entry.status == "cancelled":
            given[key] = _decision(wait, False)
        elif wait and entry.payload is not None:
            given[key] = (_reply if wait.HasField("question") else _decision)(wait, entry.payload)
        elif not wait and not key.startswith(_WAITING) and len(warnings) < field_names.MAX_WARNINGS:
            warnings.append(f"The interrupt {key[:80]!r} is unknown or no longer open, and was ignored.")
    return Resume(given, cancels_turn, all(each.status == "cancelled" for each in entries.values()))


def _decision(wait: api.Interrupt, payload: object) -> object:
    """The engine's own form passes as it is, and the engine judges what is malformed."""
    answer = {"approved": payload} if isinstance(payload, bool) else payload
    if not isinstance(answer, dict):
        return answer
    answer = field_names.respelled(dict(answer), answers.FIELDS)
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


def _reply(wait: api.Interrupt, payload: object) -> object:
    """The payload is the value itself, or the engine's `{"answer": VALUE}`."""
    if isinstance(payload, dict) and payload.keys() - set(_FOR_PEOPLE) == {"answer"}:
        schema = parsed(wait.question.response_schema_json)
        if not schema_validation.problem_with(payload["answer"], schema) or schema_validation.problem_with(
            payload, schema
        ):
            return field_names.respelled(dict(payload), answers.FIELDS)
    return {"answer": payload}
