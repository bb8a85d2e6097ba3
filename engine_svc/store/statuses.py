"""The statuses of an activity, and the transitions between them."""

from enum import StrEnum


class Status(StrEnum):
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
TRANSITIONS: dict[str, frozenset[Status]] = {
    Status.PENDING: frozenset(Status) - {Status.HELD},
    Status.RUNNING: frozenset(Status) - {Status.HELD, Status.BLOCKED, Status.REJECTED, Status.RUNNING},
    # A response is released, or a question is asked.
    Status.HELD: frozenset({Status.COMPLETED, Status.PENDING}),
    # Only a workflow's run or tool goes straight back to running, here and after a failure.
    Status.CANCELLED: frozenset({Status.PENDING, Status.UNKNOWN, Status.RUNNING}),
    # A pod reports late, the turn is retried, or an operator resolves the call.
    Status.UNKNOWN: frozenset({Status.COMPLETED, Status.FAILED, Status.PENDING}),
    # The turn is retried.
    Status.FAILED: frozenset({Status.PENDING, Status.RUNNING}),
    Status.COMPLETED: frozenset(),
    Status.REJECTED: frozenset(),
    Status.BLOCKED: frozenset(),
}

# `CANCELLED` is unfinished because a tool call that its pod cancelled is offered again, or becomes unknown.
UNFINISHED = (Status.PENDING, Status.RUNNING, Status.CANCELLED)
# The app's code can be given these as an outcome.
OUTCOMES = (Status.COMPLETED, Status.FAILED, Status.REJECTED)
