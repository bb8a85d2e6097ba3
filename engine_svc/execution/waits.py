"""Finds or creates approvals and reviews, and describes a turn's suspension.

Outside workflow code, a wait is stored only when the turn suspends. `open_waits` handles the waits that are
open while the turn runs.
"""

from dataclasses import dataclass

import msgspec

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.executions import INTERRUPT_KINDS, ActivityKind
from agentengine._internal.wire.runtime_pb2 import Schedule
from engine_svc.execution.context import Scheduled
from engine_svc.execution.journal import Journal, events_of
from engine_svc.policies import reviews
from engine_svc.store.records import Activity, Detail, now
from engine_svc.store.statuses import ActivityStatus

_APPROVAL_SUFFIX = "/approval"


@dataclass(frozen=True)
class Suspension:
    """What the executor stores to suspend a turn."""

    # The waits that are not in the journal yet.
    waits: list[Activity]
    # When the turn fails if nobody has answered, and when it wakes for its first timer or timeout.
    deadline: int | None
    wake_at: int | None
    # How many signals and answers the open waits were checked against. It is None outside workflow code.
    received: int | None


def _wait_path(subject: Activity) -> str:
    return subject.path + (_APPROVAL_SUFFIX if subject.call_id else reviews.SUFFIX)


def find_wait(journal: Journal, subject: Activity) -> Activity | None:
    """Return the approval of a call or the review of a response, if one is in the journal."""
    return journal.activities.get(_wait_path(subject))


def is_approved(journal: Journal, subject: Activity) -> bool:
    wait = find_wait(journal, subject)
    return wait is not None and wait.status == ActivityStatus.COMPLETED


def check_approved(journal: Journal, call: Activity) -> None:
    """Raise `TurnError` if the call needs an approval that it does not have.

    The record decides what needs approval. The runtime does not, because it runs the app's code.
    """
    if (call.details.needs_approval or find_wait(journal, call)) and not is_approved(journal, call):
        raise TurnError(
            FailureCode.AGENT_ERROR, f"The runtime asked for {call.name!r}, which is not approved."
        )


def prepare_approval(journal: Journal, request: Schedule, detail: Detail) -> Scheduled:
    """Prepare the approval that the runtime schedules.

    Advancing it marks the call as rejected if the approval was.
    """
    call = journal.recorded_call(request.path.removesuffix(_APPROVAL_SUFFIX))
    wait = find_wait(journal, call) or _new_wait(journal, call, detail)

    async def act_on_answer() -> Activity:
        answered = journal.activities[wait.path]
        if answered.status == ActivityStatus.REJECTED and call.status == ActivityStatus.PENDING:
            rejected = {"status": ActivityStatus.REJECTED, "ended_at": now()}
            await journal.record(
                changed=[(call, rejected)], events=events_of(call, "tool_result"), ended=answered
            )
        return answered

    return wait, act_on_answer


def review_for(journal: Journal, held: Activity, detail: Detail) -> Activity:
    """Return the review of a held activity: the recorded one, or a new one that is not recorded yet."""
    return find_wait(journal, held) or _new_wait(journal, held, detail)


def _new_wait(journal: Journal, subject: Activity, detail: Detail) -> Activity:
    is_review, subject_detail = not subject.call_id, subject.details
    detail = Detail(
        after=detail.after,
        context=detail.context,
        in_workflow=detail.in_workflow,
        redact_fields=subject_detail.redact_fields,
        matches=[match for match in subject_detail.matches if match.action == "require_review"],
    )
    kind: ActivityKind = "review" if is_review else "approval"
    wait = journal.new_activity(_wait_path(subject), kind, subject.scope, subject.name, subject.agent, detail)
    wait.call_id, wait.input = subject.call_id, b"" if is_review else subject.input
    return wait


def new_suspension(
    journal: Journal, open_waits: list[Activity], timeout: float, received: int | None = None
) -> Suspension:
    """Return the suspension for these open waits.

    The new waits get their positions here, so that they are listed in the order of the code's calls.
    """
    new = [
        msgspec.structs.replace(wait, position=journal.next_position(), started_at=now())
        for wait in open_waits
        if wait.path not in journal.activities
    ]
    asked_at = min(
        (wait.started_at or now() for wait in open_waits if wait.kind in INTERRUPT_KINDS), default=None
    )
    soonest = min(filter(None, (wait.details.until for wait in open_waits)), default=None)
    return Suspension(
        new,
        deadline=asked_at + int(timeout * 1e6) if timeout and asked_at else None,
        wake_at=None if soonest is None else soonest - journal.execution.skipped,
        received=received,
    )
