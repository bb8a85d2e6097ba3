"""Approvals as the owner meets them: answered already, or a reason to suspend."""

from dataclasses import dataclass

import msgspec

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.wire.runtime_pb2 import WaitRequest
from engine_svc.running.journal import Journal
from engine_svc.store.records import Activity, Detail, now


@dataclass(frozen=True)
class Suspension:
    waits: list[Activity]
    deadline: int | None


def _approval_of(journal: Journal, call: Activity) -> Activity | None:
    return journal.activities.get(f"{call.path}/approval")


def check_approved(journal: Journal, call: Activity) -> None:
    """The record decides what needs approval, not the runtime, which runs the app's code."""
    if call.details.needs_approval:
        approval = _approval_of(journal, call)
        if approval is None or approval.status != "completed":
            raise TurnError(
                FailureCode.AGENT_ERROR, f"The runtime asked for {call.name!r}, which is not approved."
            )


async def answers_or_suspension(
    journal: Journal, request: WaitRequest, calls: list[Activity]
) -> list[bytes] | Suspension:
    approvals = [_approval_of(journal, call) for call in calls]
    unasked = [call for call, approval in zip(calls, approvals, strict=True) if approval is None]
    # One that is asked but unanswered is left from a turn that ran out of time and is being retried.
    if any(approval is None or approval.status == "pending" for approval in approvals):
        deadline = now() + int(request.timeout_seconds * 1e6) if request.timeout_seconds else None
        return Suspension([_new_approval(journal, call) for call in unasked], deadline)
    answered = [(call, approval) for call, approval in zip(calls, approvals, strict=True) if approval]
    rejected = [
        call for call, approval in answered if approval.status == "rejected" and call.status == "pending"
    ]
    await journal.record(
        changed=[(call, {"status": "rejected", "ended_at": now()}) for call in rejected],
        events=[("tool_result", call.path) for call in rejected],
    )
    return [approval.output for _, approval in answered]


def _new_approval(journal: Journal, call: Activity) -> Activity:
    return Activity(
        execution_id=call.execution_id,
        path=f"{call.path}/approval",
        position=journal.next_position(),
        scope=call.scope,
        kind="approval",
        name=call.name,
        agent=call.agent,
        call_id=call.call_id,
        started_at=now(),
        detail=msgspec.json.encode(Detail(redact_fields=call.details.redact_fields)),
        input=call.input,
    )
