"""What became of a turn's calls, as a session's history tells it."""

from collections.abc import Mapping

from engine_svc.store.records import Activity, CallState, Detail
from engine_svc.store.statuses import Status


def of_call(call: Activity, activities: Mapping[str, Activity], status: str) -> CallState:
    approval = activities.get(f"{call.path}/approval")
    answer = approval.details if approval else Detail()
    edited_args = call.input.decode() if call.details.original_input else ""
    return CallState(status, answer.answered_by, answer.on_behalf_of, edited_args)


def of_completed_turn(activities: Mapping[str, Activity]) -> dict[str, CallState]:
    """By call id. Where runs share an id, the main run's call stands."""
    calls = (each for each in activities.values() if each.call_id and each.kind != "approval")
    return {
        call.call_id: of_call(call, activities, "skipped" if call.status == Status.PENDING else call.status)
        for call in sorted(calls, key=lambda each: not each.scope)
    }
