"""What the engine and its clients both know of an execution: its statuses, activities and ids."""

from typing import Literal

ExecutionStatus = Literal["pending", "running", "suspended", "completed", "error", "cancelled"]

# It goes on with nobody's answer.
ACTIVE = ("pending", "running")
# It holds its session.
OPEN = (*ACTIVE, "suspended")

ActivityKind = Literal[
    "model", "tool", "agent", "handoff", "approval", "review", "step", "timer", "value", "progress", "try"
]
# The activities that a tool pod claims and runs.
POD_CALLS = ("tool", "step")
# The activities that only a replay or a stream needs. Lists of activities leave them out.
UNLISTED = ("timer", "value", "progress", "try")
# The activities that a person answers.
WAITS = ("approval", "review")

# How the scope of a model call begins that summarizes older turns.
SUMMARY_SCOPE = "summary:"

# An execution's id, or a session's.
ID_PATTERN = r"[A-Za-z0-9_-]{1,128}"

# How the path of a value begins that a resume has added to the run context. No code asks for it.
CONTEXT_UPDATE = "context:"
