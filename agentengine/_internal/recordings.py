"""An execution's record as it is exported: all that a new attempt at the turn is given.

Users check these in, so a field may be added only with a default. What the engine compares byte for byte
is kept as a string of JSON, which a formatter leaves alone.
"""

import msgspec
from msgspec import Struct

from agentengine._internal.executions import APPROVALS, ActivityKind, ExecutionStatus

FORMAT = 2
# Format 1 has no order of completion, no run context and no recorded values.
_READABLE = (1, FORMAT)


class RecordedActivity(Struct, omit_defaults=True):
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
    # Its place in the order of completion, and the last such place that the code had reached to schedule it.
    sequence: int = 0
    after: int | None = None
    # A key of `contexts`.
    context: str = ""
    fingerprint: str = ""
    result: str = ""
    # A model call: a key of `specs`, where its input begins, and the paths of its response's calls.
    spec: str = ""
    history_turns: int = 0
    kept_items: int = 0
    calls: list[str] = []
    held: bytes = b""
    usage: tuple[int, int, int, int] | None = None
    cache_write_tokens: int = 0
    raw_usage: str = ""
    deltas: list[int] = []
    # A call that a model made.
    target: str = ""
    mcp_server: str = ""
    needs_approval: bool = False
    guarded: bool = False
    rerunnable: bool = False
    hosted: bool = False
    # By the turn's clock: when it got its sequence, and a wait's deadline.
    time: int = 0
    until: int | None = None
    in_workflow: bool = False


class Recording(Struct):
    format: int
    execution_id: str
    session_id: str
    app: str
    app_version: str
    status: ExecutionStatus
    error_code: str
    error: str
    message: str
    # The session as the turn found it.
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
            waits_on = [waited_on(activity)] if activity.kind in APPROVALS else []
            if missing := next((path for path in activity.calls + waits_on if path not in paths), None):
                raise ValueError(f"activity {activity.path} needs {missing}, which is missing")
            if activity.kind == "model" and activity.spec not in self.specs:
                raise ValueError(f"the spec of activity {activity.path} is missing")
            if activity.context and activity.context not in self.contexts:
                raise ValueError(f"the context of activity {activity.path} is missing")


class _Versioned(Struct):
    format: int


def waited_on(wait: RecordedActivity) -> str:
    """The path of the call that an approval is for, or of the model call under review."""
    return wait.path.rpartition("/")[0]


def parse_recording(text: str | bytes) -> Recording:
    """Raises `ValueError`."""
    try:
        if (found := msgspec.json.decode(text, type=_Versioned).format) not in _READABLE:
            raise ValueError(f"it is in format {found}, and this release reads formats up to {FORMAT}")
        return msgspec.json.decode(text, type=Recording)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
