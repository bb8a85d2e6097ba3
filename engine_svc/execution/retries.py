"""Decides which failed activities are repeated when their turn is retried."""

from collections.abc import Collection

from agentengine._internal.executions import CONTEXT_UPDATE, DURABLE_WAITS
from engine_svc.policies import reviews
from engine_svc.store.records import Activity, Execution
from engine_svc.store.statuses import ActivityStatus
from engine_svc.validation import invalid

# Activities of these kinds are repeated by removing them from the journal, so the code creates them again.
RECREATED_KINDS = ("model", *DURABLE_WAITS)


def repeatable(activities: Collection[Activity]) -> list[Activity]:
    """Return the activities that a retry repeats.

    They are the model calls that failed the turn, and the activities that may run again and whose error was
    raised in the code with nothing scheduled after it.
    """
    last_acted_on = max((each.details.after or 0 for each in activities), default=0)
    return [
        each
        for each in activities
        if (each.kind == "model" and each.error_code)
        or (_was_raised(each) and not 0 < each.sequence <= last_acted_on and _may_run_again(each))
    ]


def to_repeat(execution: Execution, activities: Collection[Activity]) -> list[Activity]:
    """Return what `repeatable` does. Raises `RequestError` if a retry would only fail with the same error."""
    repeated = repeatable(activities)
    for each in activities if not repeated else ():
        if _was_raised(each) and f"({each.path})" in execution.error:
            cause = (
                "the app's code has acted on that error" if _may_run_again(each) else "it must not run twice"
            )
            raise invalid(
                f"Execution {execution.id} failed because {each.name!r} did, at {each.path}, and {cause}. "
                "A retry would fail in the same way. Send a new message."
            )
    return repeated


def to_forget(repeated: Collection[Activity], activities: Collection[Activity]) -> list[Activity]:
    """Return the activities to remove from the journal, and their reviews.

    A review is removed too, because it must not count for the activity that is created in place of the old
    one.
    """
    paths = {each.path for each in repeated if each.kind in RECREATED_KINDS}
    return [each for each in activities if each.path.removesuffix(reviews.SUFFIX) in paths]


def invalid_updates(execution: Execution, activities: Collection[Activity]) -> list[Activity]:
    """Return the resume's update of the run context, if that was invalid and failed the turn.

    A retry drops the update, so that the resume's answers are not lost.
    """
    return [
        each
        for each in activities
        if each.path.startswith(CONTEXT_UPDATE) and f"({each.path})" in execution.error
    ]


def _was_raised(activity: Activity) -> bool:
    return activity.status == ActivityStatus.FAILED and activity.results.raised is not None


def _may_run_again(activity: Activity) -> bool:
    return activity.kind in RECREATED_KINDS or bool(activity.rerunnable)
