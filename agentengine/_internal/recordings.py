"""The format of a recording: an exported execution, with everything that a replay of its turn needs.

Users commit recordings to their repositories, so a new field must have a default. Whatever the engine
compares byte for byte is stored as a string of JSON, which a formatter does not change.
"""

import msgspec
from msgspec import Struct

from agentengine._internal.executions import APPROVALS, ActivityKind, ExecutionStatus

FORMAT = 2
# Format 1 has no order of completion, no run context and no recorded values.
_READABLE_FORMATS = (1, FORMAT)


class RecordedActivity(Struct, omit_defaults=True):
    """One activity of the exported journal."""

    path: str
    kind: ActivityKind
    name: str
    agent: str
    status: str
    scope: str = ""
    call_id: str = ""
    started: bool = False
    error_code: str = ""
    error: str = ""
    input: str = ""
    output: str = ""
    # The activity's position in the order of completion, and the last position that the code had reached when
    # it scheduled the activity.
    sequence: int = 0
    after: int | None = None
    # A key of `contexts`.
    context: str = ""
    fingerprint: str = ""
    result: str = ""
    # For a model call: a key of `specs`, where its input begins, and the paths of its response's calls.
    spec: str = ""
    history_turns: int = 0
    kept_items: int = 0
    calls: list[str] = []
    held: bytes = b""
    usage: tuple[int, int, int, int] | None = None
    cache_write_tokens: int = 0
    raw_usage: str = ""
    deltas: list[int] = []
    # For a tool call that a model made.
    target: str = ""
    mcp_server: str = ""
    needs_approval: bool = False
    guarded: bool = False
    rerunnable: bool = False
    hosted: bool = False
    # Times on the turn's clock: when the activity got its sequence, and a wait's deadline.
    time: int = 0
    until: int | None = None
    in_workflow: bool = False


class Recording(Struct):
    """An exported execution: its request, its session's state when it began, and its journal."""

    format: int
    execution_id: str
    session_id: str
    app: str
    app_version: str
    status: ExecutionStatus
    error_code: str
    error: str
    message: str
    # The session as it was when the turn began.
    state: str
    turns: list[str]
    pinned: str
    max_agent_depth: int
    specs: dict[str, str]
    activities: list[RecordedActivity]
    user_id: str = ""
    # The request's context, the one that the last turn committed, and each that an activity recorded.
    request_context: str = "{}"
    session_context: str = ""
    contexts: dict[str, str] = {}
    # The parts of the message, if it came as parts, and the summary that the last turn committed.
    content: str = ""
    summary: str = ""
    # A workflow's input, and when the turn began.
    input: str = ""
    started_at: int = 0

    def __post_init__(self) -> None:
        paths = {activity.path for activity in self.activities}
        for activity in self.activities:
            approved_paths = [approval_target(activity)] if activity.kind in APPROVALS else []
            if missing := next((path for path in activity.calls + approved_paths if path not in paths), None):
                raise ValueError(f"activity {activity.path} needs {missing}, which is missing")
            if activity.kind == "model" and activity.spec not in self.specs:
                raise ValueError(f"the spec of activity {activity.path} is missing")
            if activity.context and activity.context not in self.contexts:
                raise ValueError(f"the context of activity {activity.path} is missing")


class _Versioned(Struct):
    """Reads only the format number, which must be checked before the rest is parsed."""

    format: int


def approval_target(wait: RecordedActivity) -> str:
    """Return the path of the call that an approval is for, or of the model call that a review is for."""
    return wait.path.rpartition("/")[0]


def parse_recording(text: str | bytes) -> Recording:
    """Parse a recording's JSON. Raise `ValueError` if it is invalid, or in a format that is not supported."""
    try:
        if (found := msgspec.json.decode(text, type=_Versioned).format) not in _READABLE_FORMATS:
            raise ValueError(f"it is in format {found}, and this release reads formats up to {FORMAT}")
        return msgspec.json.decode(text, type=Recording)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
