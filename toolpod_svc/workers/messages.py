"""The messages between a pod and its worker. Each is sent on a Unix socket as a length and then JSON."""

import struct

import msgspec

from agentengine._internal.memory_requests import MemoryReply, Operation
from agentengine._internal.specs import CallSite
from agentengine_adapter.request import ToolRequest
from toolpod_svc.outcomes import CallResult

LENGTH = struct.Struct("!Q")


class _Message(msgspec.Struct, tag=True):
    pass


class LoadApp(_Message):
    """The first message. The worker imports the app, and answers with `AppLoaded`."""

    directory: str
    log_format: str
    max_mcp_sessions: int


class AppLoaded(_Message):
    # Why the app could not be imported, if it could not.
    error: str = ""


class CallSpec(msgspec.Struct):
    """Names the function to run, and holds all that it is given."""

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


class RunCall(_Message):
    """Starts a call. Later messages about the call refer to it by `id`."""

    id: int
    call: CallSpec


class Cancel(_Message):
    id: int


class Started(_Message):
    """The worker sends this before any of the call's code runs, so a call without it has had no effect."""

    id: int


class TimeOut(_Message):
    """Cancels the call. The worker answers with `TimedOut`, which may come before or after `Ended`."""

    id: int
    seconds: float


class TimedOut(_Message):
    id: int
    # None if the call had ended.
    call_result: CallResult | None


class Emitted(_Message):
    """A progress event from `durable.emit`."""

    id: int
    name: str
    data: bytes


class Finished(_Message):
    """The function returned or raised."""

    call_result: CallResult


class Interrupted(_Message):
    """A `CancelledError` that the pod did not ask for came out of the function."""


class Cancelled(_Message):
    """The function was cancelled, as the pod asked."""


Outcome = Finished | Interrupted | Cancelled


class Ended(_Message):
    """The call has ended with this outcome."""

    id: int
    outcome: Outcome


class UseMemory(_Message):
    """A tool's `app.memory` request. The pod replies with a `MemoryAnswer` of the same `id`."""

    id: int
    execution_id: str
    trace: str
    user_id: str
    operation: Operation


class MemoryAnswer(_Message):
    id: int
    answer: MemoryReply | None = None
    error_code: str = ""
    error: str = ""


ToWorker = LoadApp | RunCall | Cancel | TimeOut | MemoryAnswer
FromWorker = AppLoaded | Started | Emitted | TimedOut | Ended | UseMemory

to_worker = msgspec.json.Decoder[ToWorker](ToWorker)
from_worker = msgspec.json.Decoder[FromWorker](FromWorker)


def encode(message: ToWorker | FromWorker) -> bytes:
    body = msgspec.json.encode(message)
    return LENGTH.pack(len(body)) + body
