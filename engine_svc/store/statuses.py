"""The statuses of an activity, and the transitions between them."""

from enum import StrEnum


class ActivityStatus(StrEnum):
    """The status of an activity."""

    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    # A person refused its approval, or one of the app's guardrails refused the call.
    REJECTED = "rejected"
    # A policy denied it.
    BLOCKED = "blocked"
    # A policy holds the model's response for review.
    HELD = "held"
    # A pod cancelled the call, or the code no longer wanted the response, the run or the wait.
    CANCELLED = "cancelled"
    # The call began, gave no result, and may not run again.
    UNKNOWN = "unknown"


# For each status, the statuses that may follow it.
TRANSITIONS: dict[str, frozenset[ActivityStatus]] = {
    ActivityStatus.PENDING: frozenset(ActivityStatus) - {ActivityStatus.HELD},
    ActivityStatus.RUNNING: frozenset(ActivityStatus)
    - {ActivityStatus.HELD, ActivityStatus.BLOCKED, ActivityStatus.REJECTED, ActivityStatus.RUNNING},
    # A response is released, or a question is asked.
    ActivityStatus.HELD: frozenset({ActivityStatus.COMPLETED, ActivityStatus.PENDING}),
    # Only a workflow's run or tool goes straight back to running, here and after a failure.
    ActivityStatus.CANCELLED: frozenset(
        {ActivityStatus.PENDING, ActivityStatus.UNKNOWN, ActivityStatus.RUNNING}
    ),
    # A pod reports late, the turn is retried, or an operator resolves the call.
    ActivityStatus.UNKNOWN: frozenset(
        {ActivityStatus.COMPLETED, ActivityStatus.FAILED, ActivityStatus.PENDING}
    ),
    # The turn is retried.
    ActivityStatus.FAILED: frozenset({ActivityStatus.PENDING, ActivityStatus.RUNNING}),
    ActivityStatus.COMPLETED: frozenset(),
    ActivityStatus.REJECTED: frozenset(),
    ActivityStatus.BLOCKED: frozenset(),
}

# `CANCELLED` is unfinished because a tool call that its pod cancelled is offered again, or becomes unknown.
UNFINISHED = (ActivityStatus.PENDING, ActivityStatus.RUNNING, ActivityStatus.CANCELLED)
# The app's code can be given these as an outcome.
OUTCOMES = (ActivityStatus.COMPLETED, ActivityStatus.FAILED, ActivityStatus.REJECTED)
