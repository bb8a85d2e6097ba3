"""Derives the states of a turn's calls for a session's history, and decides which results may be shown."""

from collections.abc import Mapping

from engine_svc.store.records import Activity, CallState, Detail
from engine_svc.store.statuses import OUTCOMES, ActivityStatus


def of_call(call: Activity, activities: Mapping[str, Activity], status: str) -> CallState:
    """Return the call's state, with who answered its approval and any arguments that they edited."""
    approval = activities.get(f"{call.path}/approval")
    answer = approval.details if approval else Detail()
    edited_args = call.input.decode() if call.details.original_input else ""
    return CallState(status, answer.answered_by, answer.on_behalf_of, edited_args)


def of_completed_turn(activities: Mapping[str, Activity]) -> dict[str, CallState]:
    """Return each call's state by its call id. If runs share an id, the main run's call wins."""
    calls = (each for each in activities.values() if each.call_id and each.kind != "approval")
    return {
        call.call_id: of_call(
            call, activities, "skipped" if call.status == ActivityStatus.PENDING else call.status
        )
        for call in sorted(calls, key=lambda each: not each.scope)
    }


def may_show_result(call: Activity, activities: Mapping[str, Activity]) -> bool:
    """Whether callers may see the call's result. They may not while a guardrail has yet to pass it."""
    detail = call.details
    if call.status not in OUTCOMES or call.error_code or detail.guarded or detail.hidden or detail.hosted:
        return False
    return not is_withheld(call, activities)


def is_withheld(call: Activity, activities: Mapping[str, Activity]) -> bool:
    """Whether the call's result may become an answer that output guardrails have yet to see."""
    models = [] if call.kind == "step" else [model_that_made(call, activities)]
    if call.kind == "agent":
        # The text of an agent tool's run is withheld if that agent has output guardrails itself.
        models.append(activities.get(f"{call.path}/model:0"))
    return any(model and model.details.withheld for model in models)


def model_that_made(call: Activity, activities: Mapping[str, Activity]) -> Activity | None:
    if call.kind == "tool":
        return activities.get(call.parent_path)
    models = (each for each in activities.values() if each.kind == "model" and each.scope == call.scope)
    earlier = (each for each in models if each.position < call.position)
    return max(earlier, key=lambda each: each.position, default=None)
