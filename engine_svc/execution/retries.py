"""Which failed activities a retry of their turn repeats."""

from collections.abc import Collection

from agentengine._internal.executions import CONTEXT_UPDATE, DURABLE_WAITS
from engine_svc.policies import reviews
from engine_svc.store.records import Activity, Execution
from engine_svc.store.statuses import Status
from engine_svc.validation import invalid

# These are repeated by taking them out of the journal, so that the code asks for them anew.
MADE_ANEW = ("model", *DURABLE_WAITS)


def repeatable(activities: Collection[Activity]) -> list[Activity]:
    """Those that ended the turn, or whose error was raised in the code with nothing scheduled after it."""
    last_acted_on = max((each.details.after or 0 for each in activities), default=0)
    return [
        each
        for each in activities
        if (each.kind == "model" and each.error_code)
        or (_was_raised(each) and not 0 < each.sequence <= last_acted_on and _may_run_again(each))
    ]


def to_repeat(execution: Execution, activities: Collection[Activity]) -> list[Activity]:
    """As `repeatable`, or `RequestError` if the error that ended the turn would only be raised again."""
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
    """Those that are made anew, and their reviews, which must not stand for what comes in their place."""
    paths = {each.path for each in repeated if each.kind in MADE_ANEW}
    return [each for each in activities if each.path.removesuffix(reviews.SUFFIX) in paths]


def refused_updates(execution: Execution, activities: Collection[Activity]) -> list[Activity]:
    """A resume's context that did not fit. A retry drops it, so that the resume's answers are not lost."""
    return [
        each
        for each in activities
        if each.path.startswith(CONTEXT_UPDATE) and f"({each.path})" in execution.error
    ]


def _was_raised(activity: Activity) -> bool:
    return activity.status == Status.FAILED and activity.results.raised is not None


def _may_run_again(activity: Activity) -> bool:
    return activity.kind in MADE_ANEW or bool(activity.rerunnable)
