"""The statuses, activity kinds and id formats of an execution, which the engine and its clients share."""

from typing import Literal, get_args

import msgspec

ExecutionStatus = Literal["pending", "running", "suspended", "completed", "error", "cancelled"]

# The statuses in which an execution makes progress without anyone's answer.
ACTIVE = ("pending", "running")
# The statuses in which an execution has not ended, and so keeps its session busy.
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
# firing of an asyncio timer, unlike a `sleep`, which is a durable timer that the engine stores.
UNLISTED = ("timer", "value", "progress", "try")
# The waits that approve another activity. The path of each begins with that activity's path.
APPROVALS = ("approval", "review")
# The interrupts: the waits that a person answers.
INTERRUPT_KINDS = (*APPROVALS, "question")
# The waits that workflow code asks for itself. Each may have a deadline.
DURABLE_WAITS = ("sleep", "signal", "question")

# The suffix, after a workflow tool call's path, of the recorded value that lets the tool's body begin.
TOOL_INPUT = "/input"

SIGNAL_NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,127}"

# The prefix of the scope of a model call that summarizes older turns.
SUMMARY_SCOPE = "summary:"

# The format of an execution id or a session id.
ID_PATTERN = r"[A-Za-z0-9_-]{1,128}"

# The path prefix of a value that a resume has added to the run context. The app's code never asks for it.
CONTEXT_UPDATE = "context:"


def as_text(encoded: bytes | None) -> str:
    """Convert a workflow's JSON input or output to a message's text.

    A string is used as it is, null becomes "", and any other value stays JSON.
    """
    if not encoded or encoded == b"null":
        return ""
    return msgspec.json.decode(encoded, type=str) if encoded.startswith(b'"') else encoded.decode()
