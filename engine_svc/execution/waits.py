"""Approvals and reviews as the owner meets them: answered already, or a reason to suspend."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.executions import WAITS, ActivityKind
from agentengine._internal.wire.runtime_pb2 import Schedule
from engine_svc.execution.journal import Journal, events_of
from engine_svc.policies import reviews
from engine_svc.store.records import Activity, Detail, now
from engine_svc.store.statuses import Status

_APPROVAL_SUFFIX = "/approval"


@dataclass(frozen=True)
class Suspension:
    # The waits that are not in the journal yet.
    waits: list[Activity]
    # When it fails for want of an answer, and when it goes on for a timer.
    deadline: int | None
    wake_at: int | None
    # How many signals and answers its open waits have been checked against. None if it waits for neither.
    received: int | None


def _wait_path(subject: Activity) -> str:
    return subject.path + (_APPROVAL_SUFFIX if subject.call_id else reviews.SUFFIX)


def wait_for(journal: Journal, subject: Activity) -> Activity | None:
    """The approval of a call or the review of a response, if one has been asked for."""
    return journal.activities.get(_wait_path(subject))


def is_approved(journal: Journal, subject: Activity) -> bool:
    wait = wait_for(journal, subject)
    return wait is not None and wait.status == Status.COMPLETED


def check_approved(journal: Journal, call: Activity) -> None:
    """The record decides what needs approval, not the runtime, which runs the app's code."""
    if (call.details.needs_approval or wait_for(journal, call)) and not is_approved(journal, call):
        raise TurnError(
            FailureCode.AGENT_ERROR, f"The runtime asked for {call.name!r}, which is not approved."
        )


def approval(
    journal: Journal, request: Schedule, detail: Detail
) -> tuple[Activity, Callable[[], Awaitable[Activity]]]:
    """The approval that the runtime schedules, and what acts on its answer."""
    call = journal.recorded_call(request.path.removesuffix(_APPROVAL_SUFFIX))
    wait = wait_for(journal, call) or _new_wait(journal, call, detail)

    async def act_on_answer() -> Activity:
        answered = journal.activities[wait.path]
        if answered.status == Status.REJECTED and call.status == Status.PENDING:
            rejected = {"status": Status.REJECTED, "ended_at": now()}
            await journal.record(
                changed=[(call, rejected)], events=events_of(call, "tool_result"), ended=answered
            )
        return answered

    return wait, act_on_answer


def review(journal: Journal, model: Activity, detail: Detail) -> Activity:
    return wait_for(journal, model) or _new_wait(journal, model, detail)


def _new_wait(journal: Journal, subject: Activity, detail: Detail) -> Activity:
    is_review, of_subject = not subject.call_id, subject.details
    detail = Detail(
        after=detail.after,
        context=detail.context,
        in_workflow=detail.in_workflow,
        redact_fields=of_subject.redact_fields,
        matches=[match for match in of_subject.matches if match.action == "require_review"],
    )
    kind: ActivityKind = "review" if is_review else "approval"
    wait = journal.new_activity(_wait_path(subject), kind, subject.scope, subject.name, subject.agent, detail)
    wait.call_id, wait.input = subject.call_id, b"" if is_review else subject.input
    return wait


def suspension(
    journal: Journal, open_waits: list[Activity], timeout: float, received: int | None = None
) -> Suspension:
    """The new waits take their positions now, so that they are listed in the order of the code's calls."""
    new = [
        msgspec.structs.replace(wait, position=journal.next_position(), started_at=now())
        for wait in open_waits
        if wait.path not in journal.activities
    ]
    asked_at = min((wait.started_at or now() for wait in open_waits if wait.kind in WAITS), default=None)
    soonest = min(filter(None, (wait.details.until for wait in open_waits)), default=None)
    return Suspension(
        new,
        deadline=asked_at + int(timeout * 1e6) if timeout and asked_at else None,
        wake_at=None if soonest is None else soonest - journal.execution.skipped,
        received=received,
    )
