"""What the engine and its clients both know of an execution: its statuses, activities and ids."""

from typing import Literal, get_args

import msgspec

ExecutionStatus = Literal["pending", "running", "suspended", "completed", "error", "cancelled"]

# It goes on with nobody's answer.
ACTIVE = ("pending", "running")
# It holds its session.
OPEN = (*ACTIVE, "suspended")

# What a new message does when its session has an open turn.
OnBusy = Literal["reject", "queue", "interrupt"]
ON_BUSY = get_args(OnBusy)

ActivityKind = Literal[
    "model",
    "tool",
    "agent",
    "handoff",
    "approval",
    "review",
    "step",
    "timer",
    "value",
    "progress",
    "try",
    "workflow",
    "run",
    "sleep",
    "signal",
    "question",
    "output",
]
# The activities that a tool pod claims and runs.
POD_CALLS = ("tool", "step")
# A model's calls of a function tool, whose body is in a tool pod or is workflow code.
TOOL_CALLS = ("tool", "workflow")
# The activities that only a replay or a stream needs. Lists of activities leave them out. A `timer` is the
# firing of one of asyncio's, and a `sleep` is one that the engine keeps.
UNLISTED = ("timer", "value", "progress", "try")
# The waits that are about another activity, whose path theirs begins with.
APPROVALS = ("approval", "review")
# The activities that a person answers.
WAITS = (*APPROVALS, "question")
# The waits that workflow code asks for itself. Each may have a deadline.
DURABLE_WAITS = ("sleep", "signal", "question")

# What follows the path of a workflow tool's call, in that of the value which lets its body begin.
TOOL_INPUT = "/input"

SIGNAL_NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,127}"

# How the scope of a model call begins that summarizes older turns.
SUMMARY_SCOPE = "summary:"

# An execution's id, or a session's.
ID_PATTERN = r"[A-Za-z0-9_-]{1,128}"

# How the path of a value begins that a resume has added to the run context. No code asks for it.
CONTEXT_UPDATE = "context:"


def as_text(encoded: bytes | None) -> str:
    """A workflow's input or output as a message: a string as it is, nothing for null, and else its JSON."""
    if not encoded or encoded == b"null":
        return ""
    return msgspec.json.decode(encoded, type=str) if encoded.startswith(b'"') else encoded.decode()
