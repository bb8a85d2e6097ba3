"""What the engine and its clients both know of an execution: its statuses, activities and ids."""

from typing import Literal

ExecutionStatus = Literal["pending", "running", "suspended", "completed", "error", "cancelled"]

# It goes on with nobody's answer.
ACTIVE = ("pending", "running")
# It holds its session.
OPEN = (*ACTIVE, "suspended")

ActivityKind = Literal["model", "tool", "agent", "handoff", "approval", "review"]
# The activities that a person answers.
WAITS = ("approval", "review")

# An execution's id, or a session's.
ID_PATTERN = r"[A-Za-z0-9_-]{1,128}"
