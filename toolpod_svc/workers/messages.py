"""What a pod and its worker say to each other: JSON on Unix sockets, each message after its length."""

import struct

import msgspec

from agentengine._internal.memory_requests import Answer, Operation
from agentengine._internal.specs import CallSite
from agentengine_adapter.request import ToolRequest
from toolpod_svc.outcomes import CallResult

LENGTH = struct.Struct("!Q")


class _Message(msgspec.Struct, tag=True):
    pass


class Load(_Message):
    """The first message. The worker imports the app, and answers with `Loaded`."""

    directory: str
    log_format: str
    max_mcp_sessions: int


class Loaded(_Message):
    # Why the app could not be imported, if it could not.
    error: str = ""


class Call(msgspec.Struct):
    """A function to run, and all that it is given."""

    # The name of an `@app.tool`, or the location of another tool or of a step.
    target: str
    is_step: bool
    # The tool's name as the model called it, or the step's.
    name: str
    call_id: str
    arguments: bytes
    # Whether a person approved these arguments, so that none of them may be dropped.
    approved: bool
    redact_fields: tuple[str, ...]
    request: ToolRequest
    # JSON: an object, or null for a run with no context.
    run_context: bytes
    site: CallSite
    # The W3C trace context of the pod's span for the call.
    trace: str
    max_json_depth: int
    max_result_bytes: int
    # Whether the SDK's tracing is disabled for the call, and whether its custom spans may have their data.
    tracing_disabled: bool = False
    shows_span_data: bool = False


class Run(_Message):
    id: int
    call: Call


class Cancel(_Message):
    id: int


class Started(_Message):
    """Sent before any of the call's code runs, so a call without it has had no effect."""

    id: int


class TimeOut(_Message):
    """Cancels the call. The worker answers with `TimedOut`, which may come before or after `Ended`."""

    id: int
    seconds: float


class TimedOut(_Message):
    id: int
    # None if the call had ended.
    ended: CallResult | None


class Emitted(_Message):
    id: int
    name: str
    data: bytes


class Finished(_Message):
    ended: CallResult


class Interrupted(_Message):
    """A `CancelledError` that the pod did not ask for came out of the function."""


class Cancelled(_Message):
    pass


Outcome = Finished | Interrupted | Cancelled


class Ended(_Message):
    id: int
    outcome: Outcome


class UseMemory(_Message):
    id: int
    execution_id: str
    trace: str
    user_id: str
    operation: Operation


class MemoryAnswer(_Message):
    id: int
    answer: Answer | None = None
    error_code: str = ""
    error: str = ""


ToWorker = Load | Run | Cancel | TimeOut | MemoryAnswer
FromWorker = Loaded | Started | Emitted | TimedOut | Ended | UseMemory

to_worker = msgspec.json.Decoder[ToWorker](ToWorker)
from_worker = msgspec.json.Decoder[FromWorker](FromWorker)


def encode(message: ToWorker | FromWorker) -> bytes:
    body = msgspec.json.encode(message)
    return LENGTH.pack(len(body)) + body
