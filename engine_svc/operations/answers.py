"""Checks the answers to a turn's waits, and gives the write that records them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from agentengine._internal.errors import FailureCode, RequestCode, RequestError
from agentengine._internal.executions import CONTEXT_UPDATE, WAITS
from engine_svc.access.callers import ANSWERED_WITH, Caller
from engine_svc.operations import schema_validation
from engine_svc.operations.edits import Edits, InvalidEdit
from engine_svc.operations.views import interrupt_id, is_answerable
from engine_svc.store import answer_log, changes
from engine_svc.store.database import Statement
from engine_svc.store.records import Activity, Event, Execution, now
from engine_svc.store.statuses import Status
from engine_svc.transcript import Transcript
from engine_svc.validation import LABEL_PATTERN


class _Answer(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """The fields that an answer of any kind may have."""

    note: str | None = None
    on_behalf_of: str | None = None


class _Approval(_Answer):
    confirmed: bool
    rejection_message: Annotated[str, msgspec.Meta(pattern=r"\S")] | None = None
    args: dict[str, Any] | None = None


class _Decision(_Answer):
    decision: Literal["approve", "deny"]
    reviewer_notes: str | None = None


class _Reply(_Answer):
    answer: Any


FIELDS = {name for kind in (_Approval, _Decision, _Reply) for name in kind.__struct_fields__}


def rejected(problem: str) -> RequestError:
    return RequestError(RequestCode.RESUME_INPUT_INVALID, f"{problem} Nothing was changed.")


def waits_of(transcript: Transcript) -> dict[str, Activity]:
    return {interrupt_id(each): each for each in transcript.activities.values() if each.kind in WAITS}


async def record_answers(
    execution: Execution,
    transcript: Transcript,
    answers: Mapping[str, object],
    caller: Caller,
    owner: str,
    edits: Edits,
    *,
    whole: bool,
) -> tuple[list[Statement], bool]:
    """The write, and whether it resumes the turn under `owner`. With `whole`, no wait may be left out.

    Workflow code's waits are the exception: each can be answered by itself, also while the turn runs.
    """
    waits = waits_of(transcript)
    for key, wait in waits.items():
        if key in answers:
            caller.require(f"Answering the {wait.kind} {key}", *ANSWERED_WITH[wait.kind])
    waiting = {key: wait for key, wait in waits.items() if is_answerable(wait, execution)}
    if late := next((key for key in answers if key in waits and waits[key].output), None):
        raise rejected(
            f"{late} is already answered, by {waits[late].details.answered_by!r}. "
            f"Still open: {_some(list(waiting)) or 'none'}."
        )
    if execution.status != "suspended" and not waiting:
        raise rejected(f"Execution {execution.id} is {execution.status}, so it has no wait to answer.")
    if stale := sorted(answers.keys() - waiting.keys()):
        raise rejected(
            f"{stale[0][:80]!r} is unknown or no longer open. Still open: {_some(list(waiting)) or 'none'}."
        )
    in_workflow = {key for key, wait in waiting.items() if wait.details.in_workflow}
    missing = [key for key in waiting if key not in answers and not (answers and key in in_workflow)]
    if not answers and not waiting:
        raise rejected(f"Execution {execution.id} waits for a timer or a signal, and not for an answer.")
    if missing and whole and not (answers and answers.keys() <= in_workflow):
        raise rejected(f"resume_map leaves out {_some(missing)}. Answer every open interrupt at once.")
    recorded = []
    for key, given in answers.items():
        answer, outcome = _read(key, waiting[key], given)
        if isinstance(answer, _Approval) and answer.args is not None:
            try:
                edit = await edits.check(execution, transcript, waiting[key], answer.args)
            except InvalidEdit as error:
                raise rejected(f"The answer to {key} cannot be used. {error}") from None
            if edit:
                recorded.append(edit.write)
                outcome["result"] = edit.result
        recorded += _record(execution, waiting[key], answer, outcome, caller.name)
    if execution.status != "suspended":
        return [changes.count_answers(execution), *recorded], False
    if missing and in_workflow.isdisjoint(answers):
        return [
            *changes.transition(execution, "suspended", wait_deadline=execution.wait_deadline),
            *recorded,
        ], False
    # Each nested agent that was waiting opens again in the stream.
    nested = [
        each.path
        for each in transcript.activities.values()
        if each.kind in ("agent", "run") and each.status == "running" and not each.details.hidden
    ]
    reopened = [
        Event(execution.id, number, "subagent_start", path)
        for number, path in enumerate(nested, len(transcript.events))
    ]
    return [
        *changes.transition(execution, "running", owner),
        *recorded,
        *(event.insert() for event in reopened),
    ], True


def record_context(
    execution: Execution, transcript: Transcript, context: Mapping[str, object], caller: Caller
) -> list[Statement]:
    """The write that adds a resume's `context` to the journal, unless the app ignores it."""
    if not context or not execution.keeps_context:
        return []
    caller.require("Changing the run context", "invoke")
    if execution.status != "suspended":
        raise rejected(f"Execution {execution.id} is running, so its context cannot change. Leave that out.")
    position = transcript.next_position
    update = Activity(execution.id, f"{CONTEXT_UPDATE}{position}", position, "", "value", "", "")
    update.status, update.output, update.ended_at = Status.COMPLETED, msgspec.json.encode(context), now()
    return [update.insert()]


def _some(ids: list[str]) -> str:
    """gRPC carries an error in a header, which has little room."""
    return ", ".join(ids[:5]) + (f" and {len(ids) - 5} more" if len(ids) > 5 else "")


def _read(key: str, wait: Activity, given: object) -> tuple[_Answer, dict[str, object]]:
    """The answer, and the values that it gives its wait."""
    if wait.kind == "question":
        answer, outcome = _reply(key, wait, given)
    else:
        answer, outcome = (_review if wait.kind == "review" else _approval)(key, given)
    if not re.fullmatch(LABEL_PATTERN, answer.on_behalf_of or ""):
        raise rejected(
            f"The answer to {key} has an on_behalf_of that is no name. Use at most 256 characters, and no "
            "control characters."
        )
    return answer, outcome


def _record(
    execution: Execution, wait: Activity, answer: _Answer, outcome: dict[str, object], answered_by: str
) -> list[Statement]:
    for_people = {"note": answer.note, "on_behalf_of": answer.on_behalf_of or ""}
    values = outcome | {
        "output": msgspec.json.encode(msgspec.structs.replace(answer, note=None, on_behalf_of=None)),
        "detail": wait.detail_with(answered_by=answered_by, **for_people),
        "ended_at": now(),
    }
    answered = msgspec.structs.replace(wait, **values)
    return [changes.change_activity(wait, **values), answer_log.add(execution, answered)]


def _reply(key: str, question: Activity, answer: object) -> tuple[_Answer, dict[str, object]]:
    try:
        reply = msgspec.convert(answer, _Reply)
    except msgspec.ValidationError as error:
        raise rejected(
            f"The answer to {key} is malformed: {str(error)[:200]}. It is a question, so send "
            '{"answer": VALUE}, with or without a "note".'
        ) from None
    if problem := schema_validation.problem_with(reply.answer, schema_validation.of_wait(question)):
        raise rejected(f"The answer to {key} does not fit its response_schema: {problem}.")
    return reply, {"status": "completed"}


def _review(key: str, answer: object) -> tuple[_Answer, dict[str, object]]:
    try:
        review = msgspec.convert(answer, _Decision)
    except msgspec.ValidationError as error:
        raise rejected(
            f"The answer to {key} is malformed: {str(error)[:200]}. It is a review, so send "
            '{"decision": "approve"} or {"decision": "deny"}, with or without "note" or "reviewer_notes".'
        ) from None
    if review.decision == "approve":
        return review, {"status": "completed"}
    return review, {
        "status": "rejected",
        "error_code": FailureCode.POLICY_DENIED,
        "error": "A reviewer denied the model's response.",
    }


def _approval(key: str, answer: object) -> tuple[_Answer, dict[str, object]]:
    forms = (
        'Send {"confirmed": true} with or without "args", or {"confirmed": false} with or without a '
        'non-empty "rejection_message". Either may have a "note" and "on_behalf_of".'
    )
    try:
        approval = msgspec.convert(answer, _Approval)
    except msgspec.ValidationError as error:
        raise rejected(f"The answer to {key} is malformed: {str(error)[:200]}. {forms}") from None
    if approval.confirmed and approval.rejection_message is not None:
        raise rejected(f"The answer to {key} approves, so it cannot carry a rejection_message. {forms}")
    if not approval.confirmed and approval.args is not None:
        raise rejected(f"The answer to {key} rejects, so it cannot carry args. {forms}")
    return approval, {"status": "completed" if approval.confirmed else "rejected"}
