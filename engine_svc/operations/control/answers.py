"""Validates people's answers to a turn's interrupts, and records them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from agentengine._internal.errors import FailureCode, RequestCode, RequestError
from agentengine._internal.executions import CONTEXT_UPDATE, INTERRUPT_KINDS
from engine_svc.access.callers import ANSWER_PERMISSIONS, Caller
from engine_svc.execution.owner import Owner
from engine_svc.operations import lookup, schema_validation
from engine_svc.operations.control.edits import EditValidator, InvalidEdit
from engine_svc.operations.streaming.subscriptions import StartedTurn
from engine_svc.operations.views import interrupt_id, is_answerable
from engine_svc.store import answer_log, changes
from engine_svc.store.database import Database, Statement
from engine_svc.store.records import Activity, Event, Execution, now
from engine_svc.store.statuses import ActivityStatus
from engine_svc.transcript import Transcript
from engine_svc.validation import LABEL_PATTERN


class _BaseAnswer(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """The fields that an answer of any kind may have."""

    note: str | None = None
    on_behalf_of: str | None = None


class _ApprovalAnswer(_BaseAnswer):
    """The answer to an approval. `args` replaces the arguments that the model gave."""

    confirmed: bool
    rejection_message: Annotated[str, msgspec.Meta(pattern=r"\S")] | None = None
    args: dict[str, Any] | None = None


class _ReviewAnswer(_BaseAnswer):
    """The answer to a review."""

    decision: Literal["approve", "deny"]
    reviewer_notes: str | None = None


class _QuestionAnswer(_BaseAnswer):
    """The answer to a question."""

    answer: Any


FIELDS = {
    name for kind in (_ApprovalAnswer, _ReviewAnswer, _QuestionAnswer) for name in kind.__struct_fields__
}


def invalid_resume(problem: str) -> RequestError:
    """Return the error for an answer or a resume that cannot be used."""
    return RequestError(RequestCode.RESUME_INPUT_INVALID, f"{problem} Nothing was changed.")


def interrupts_by_id(transcript: Transcript) -> dict[str, Activity]:
    """Return all of the turn's interrupts, open or not, by their public ids."""
    return {
        interrupt_id(each): each for each in transcript.activities.values() if each.kind in INTERRUPT_KINDS
    }


async def build_write(
    execution: Execution,
    transcript: Transcript,
    answers: Mapping[str, object],
    caller: Caller,
    owner: str,
    edit_validator: EditValidator,
    *,
    require_all: bool,
) -> tuple[list[Statement], bool]:
    """Validate the answers. Return the write that records them, and whether it resumes the turn.

    A resumed turn is owned by the engine `owner`. With `require_all`, every open interrupt must be answered.
    Workflow code's interrupts are the exception: each can be answered by itself, even while the turn runs.
    """
    waits = interrupts_by_id(transcript)
    for key, wait in waits.items():
        if key in answers:
            caller.require(f"Answering the {wait.kind} {key}", *ANSWER_PERMISSIONS[wait.kind])
    open_waits = {key: wait for key, wait in waits.items() if is_answerable(wait, execution)}
    if answered := next((key for key in answers if key in waits and waits[key].output), None):
        raise invalid_resume(
            f"{answered} is already answered, by {waits[answered].details.answered_by!r}. "
            f"Still open: {_first_ids(list(open_waits)) or 'none'}."
        )
    if execution.status != "suspended" and not open_waits:
        raise invalid_resume(f"Execution {execution.id} is {execution.status}, so it has no wait to answer.")
    if stale := sorted(answers.keys() - open_waits.keys()):
        raise invalid_resume(
            f"{stale[0][:80]!r} is unknown or no longer open. "
            f"Still open: {_first_ids(list(open_waits)) or 'none'}."
        )
    in_workflow = {key for key, wait in open_waits.items() if wait.details.in_workflow}
    missing = [key for key in open_waits if key not in answers and not (answers and key in in_workflow)]
    if not answers and not open_waits:
        raise invalid_resume(
            f"Execution {execution.id} waits for a timer or a signal, and not for an answer."
        )
    if missing and require_all and not (answers and answers.keys() <= in_workflow):
        raise invalid_resume(
            f"resume_map leaves out {_first_ids(missing)}. Answer every open interrupt at once."
        )
    statements = []
    for key, raw_answer in answers.items():
        answer, outcome = _parse_answer(key, open_waits[key], raw_answer)
        if isinstance(answer, _ApprovalAnswer) and answer.args is not None:
            try:
                edit = await edit_validator.validate(execution, transcript, open_waits[key], answer.args)
            except InvalidEdit as error:
                raise invalid_resume(f"The answer to {key} cannot be used. {error}") from None
            if edit:
                statements.append(edit.write)
                outcome["result"] = edit.result
        statements += _answer_statements(execution, open_waits[key], answer, outcome, caller.name)
    if execution.status != "suspended":
        return [changes.notify_owner_of_answers(execution), *statements], False
    if missing and in_workflow.isdisjoint(answers):
        return [
            *changes.transition(execution, "suspended", wait_deadline=execution.wait_deadline),
            *statements,
        ], False
    # Each nested agent that was waiting gets a new `subagent_start` event, so that it opens again in the
    # stream.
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
        *statements,
        *(event.insert() for event in reopened),
    ], True


def build_context_write(
    execution: Execution, transcript: Transcript, context: Mapping[str, object], caller: Caller
) -> list[Statement]:
    """Return the write that adds a resume's `context` to the journal, unless the app ignores it."""
    if not context or not execution.keeps_context:
        return []
    caller.require("Changing the run context", "invoke")
    if execution.status != "suspended":
        raise invalid_resume(
            f"Execution {execution.id} is running, so its context cannot change. Leave that out."
        )
    position = transcript.next_position
    update = Activity(execution.id, f"{CONTEXT_UPDATE}{position}", position, "", "value", "", "")
    update.status, update.output, update.ended_at = (
        ActivityStatus.COMPLETED,
        msgspec.json.encode(context),
        now(),
    )
    return [update.insert()]


async def commit(
    db: Database,
    owner: Owner,
    execution: Execution,
    write: list[Statement],
    resumes: bool,
    first_event: int = 0,
) -> StartedTurn | None:
    """Commit a write from `build_write`, and have the turn act on it. Return None if it lost a race."""
    if resumes:
        executor = await owner.take_ownership(write, execution)
        return StartedTurn(executor.execution, first_event, executor) if executor else None
    if not await db.try_write(*write):
        return None
    await owner.notify(await lookup.get_execution(db, execution.id))
    return StartedTurn(execution, first_event)


def _first_ids(ids: list[str]) -> str:
    """Join the first few ids for a message. gRPC carries an error in a header, which has little room."""
    return ", ".join(ids[:5]) + (f" and {len(ids) - 5} more" if len(ids) > 5 else "")


def _parse_answer(key: str, wait: Activity, raw_answer: object) -> tuple[_BaseAnswer, dict[str, object]]:
    """Validate one answer. Return it, and the columns that it sets on its wait, such as the status."""
    if wait.kind == "question":
        answer, outcome = _parse_question_answer(key, wait, raw_answer)
    else:
        answer, outcome = (_parse_review_answer if wait.kind == "review" else _parse_approval_answer)(
            key, raw_answer
        )
    if not re.fullmatch(LABEL_PATTERN, answer.on_behalf_of or ""):
        raise invalid_resume(
            f"The answer to {key} has an on_behalf_of that is no name. Use at most 256 characters, and no "
            "control characters."
        )
    return answer, outcome


def _answer_statements(
    execution: Execution, wait: Activity, answer: _BaseAnswer, outcome: dict[str, object], answered_by: str
) -> list[Statement]:
    """Return the statements that store an answer on its wait and in the answer log.

    `note` and `on_behalf_of` are stored outside the output, because the output goes to the runtime.
    """
    annotations = {"note": answer.note, "on_behalf_of": answer.on_behalf_of or ""}
    values = outcome | {
        "output": msgspec.json.encode(msgspec.structs.replace(answer, note=None, on_behalf_of=None)),
        "detail": wait.detail_with(answered_by=answered_by, **annotations),
        "ended_at": now(),
    }
    answered = msgspec.structs.replace(wait, **values)
    return [changes.change_activity(wait, **values), answer_log.add(execution, answered)]


def _parse_question_answer(
    key: str, question: Activity, answer: object
) -> tuple[_BaseAnswer, dict[str, object]]:
    try:
        reply = msgspec.convert(answer, _QuestionAnswer)
    except msgspec.ValidationError as error:
        raise invalid_resume(
            f"The answer to {key} is malformed: {str(error)[:200]}. It is a question, so send "
            '{"answer": VALUE}, with or without a "note".'
        ) from None
    if problem := schema_validation.find_problem(reply.answer, schema_validation.of_wait(question)):
        raise invalid_resume(f"The answer to {key} does not fit its response_schema: {problem}.")
    return reply, {"status": "completed"}


def _parse_review_answer(key: str, answer: object) -> tuple[_BaseAnswer, dict[str, object]]:
    try:
        review = msgspec.convert(answer, _ReviewAnswer)
    except msgspec.ValidationError as error:
        raise invalid_resume(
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


def _parse_approval_answer(key: str, answer: object) -> tuple[_BaseAnswer, dict[str, object]]:
    forms = (
        'Send {"confirmed": true} with or without "args", or {"confirmed": false} with or without a '
        'non-empty "rejection_message". Either may have a "note" and "on_behalf_of".'
    )
    try:
        approval = msgspec.convert(answer, _ApprovalAnswer)
    except msgspec.ValidationError as error:
        raise invalid_resume(f"The answer to {key} is malformed: {str(error)[:200]}. {forms}") from None
    if approval.confirmed and approval.rejection_message is not None:
        raise invalid_resume(f"The answer to {key} approves, so it cannot carry a rejection_message. {forms}")
    if not approval.confirmed and approval.args is not None:
        raise invalid_resume(f"The answer to {key} rejects, so it cannot carry args. {forms}")
    return approval, {"status": "completed" if approval.confirmed else "rejected"}
