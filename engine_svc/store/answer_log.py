"""The audit log of who answered each approval, review and question. It outlasts executions and sessions."""

import contextlib

import msgspec

from engine_svc.store.database import Statement
from engine_svc.store.mapping import Record
from engine_svc.store.records import Activity, Execution, redacted
from engine_svc.store.statuses import ActivityStatus


class LoggedAnswer(Record):
    """One person's answer to one interrupt."""

    table = "answers"
    execution_id: str
    # The path of the wait. A retry can ask again under the same path, so `answered_at` is part of the key.
    path: str
    answered_at: int
    asked_at: int | None
    session_id: str
    app: str
    user_id: str
    kind: str
    agent: str
    # The name of the tool, for an approval. It is empty for other kinds.
    tool: str
    # `approved`, `rejected`, or for a question `answered`.
    decision: str
    answered_by: str
    # These three can quote the conversation, so deleting the session clears them. The last two are JSON.
    note: str | None
    answer: str | None
    request: str | None
    on_behalf_of: str = ""

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.execution_id,)


def decision_of(wait: Activity) -> str:
    """Return the value of the `decision` column for a wait that has been answered."""
    if wait.kind == "question":
        return "answered"
    return "approved" if wait.status == ActivityStatus.COMPLETED else "rejected"


def add(execution: Execution, wait: Activity) -> Statement:
    """Return the statement that logs the answer to `wait`.

    The statement goes into the write that records the answer, and `wait` must be as that write leaves it.
    """
    assert wait.ended_at
    return LoggedAnswer(
        execution_id=execution.id,
        path=wait.path,
        answered_at=wait.ended_at,
        asked_at=wait.started_at,
        session_id=execution.session_id,
        app=execution.app,
        user_id=execution.user_id,
        kind=wait.kind,
        agent=wait.agent,
        tool=wait.name if wait.kind == "approval" else "",
        decision=decision_of(wait),
        answered_by=wait.details.answered_by,
        on_behalf_of=wait.details.on_behalf_of,
        note=wait.details.note,
        answer=_answer_json(wait).decode(),
        request=_request_json(wait).decode(),
    ).insert(required=False)


def _answer_json(wait: Activity) -> bytes:
    """Return the answer, with the tool's `redact_fields` hidden in any edited arguments."""
    if not (fields := wait.details.redact_fields):
        return wait.output
    answer = msgspec.json.decode(wait.output)
    edited = {"args": redacted(answer["args"], fields)} if "args" in answer else {}
    return msgspec.json.encode(answer | edited)


def _request_json(wait: Activity) -> bytes:
    """Return what the person was asked, without the values that lists of activities hide."""
    detail = wait.details
    if wait.kind == "review":
        return msgspec.json.encode({"guardrails": [match.name for match in detail.matches]})
    if detail.redact_fields:
        # A hosted call's arguments are as the provider gave them, and may not be an object.
        with contextlib.suppress(msgspec.DecodeError):
            arguments = msgspec.json.decode(wait.input, type=dict[str, msgspec.Raw])
            return msgspec.json.encode(redacted(arguments, detail.redact_fields))
    return wait.input


def erase_user(user_id: str) -> Statement:
    """Return the statement that deletes the logged answers of all of a user's sessions."""
    return Statement("DELETE FROM answers WHERE user_id = :user_id", {"user_id": user_id}, slow=True)
