"""Replays one recording in this process, and decides whether the app's code would break it.

The engine's `Replayer` and a `LocalRuntime` run an attempt, joined by two queues in place of gRPC.
"""

import asyncio
import functools
import re
from dataclasses import dataclass
from typing import Literal

from agentengine._internal.errors import FailureCode
from agentengine._internal.recordings import Recording
from agentengine._internal.rpc.multiplexing import Carrier, serve
from agentengine._internal.wire.runtime_pb2 import FromRuntime, ToRuntime
from engine_svc.replay.replayer import Replayer, ReplayResult
from engine_svc.store.records import Activity
from runtime_svc.local_runtime import LocalRuntime

# The verdict's code for a call that would never run. It is not a `FailureCode`, because such a turn continues
# without the call.
CALL_DROPPED = "call_dropped"

# A turn that failed with one of these needs a deploy that fixes it, so the same failure is not "ok".
_FIXED_BY_A_DEPLOY = (
    FailureCode.NONDETERMINISTIC,
    FailureCode.INVALID_STATE,
    FailureCode.UNSUPPORTED_CONFIGURATION,
)


@dataclass(frozen=True)
class Verdict:
    """The result of one replay. Its fields are keys of `agentengine replay --json`."""

    verdict: Literal["ok", "broken", "unchecked"]
    code: str = ""
    reason: str = ""


class _QueueTransport:
    """One end of a carrier that runs over two queues in this process."""

    def __init__(self, incoming: asyncio.Queue[object], outgoing: asyncio.Queue[object]) -> None:
        self.read, self.write = incoming.get, outgoing.put


async def judge(recording: Recording, runtime: LocalRuntime, *, record_only: bool = False) -> Verdict:
    """Replay the recording on the runtime's code, and return the verdict.

    With `record_only`, the replay ends once the code has asked for all that is recorded.
    """
    if recording.app != runtime.app_name:
        problem = f"It belongs to app {recording.app!r}, and this one is called {runtime.app_name!r}."
        return Verdict("broken", FailureCode.UNAVAILABLE, f"{problem} Keep the name in agent.yaml as it was.")
    outcome = await _replay(recording, runtime, record_only)
    if failure := outcome.failure:
        recorded_errors = {recording.error, *(each.error for each in recording.activities if each.error_code)}
        is_as_recorded = _without_line_number(str(failure)) in map(_without_line_number, recorded_errors)
        if is_as_recorded and failure.code not in _FIXED_BY_A_DEPLOY:
            return Verdict("ok", reason=f"It fails with {failure.code}, as it did.")
        return Verdict("broken", failure.code, failure.reason or str(failure))
    if record_only:
        return Verdict("ok")
    problems = [_why_dropped(*each) for each in outcome.dropped] + _missing_from_pod(recording, runtime)
    return Verdict("broken", CALL_DROPPED, problems[0]) if problems else Verdict("ok")


def _without_line_number(error: str) -> str:
    """Remove the line number from an error, because an edit elsewhere in the file changes it."""
    return re.sub(r"\.py, line \d+\)", ".py)", error)


async def _replay(recording: Recording, runtime: LocalRuntime, record_only: bool) -> ReplayResult:
    to_runtime, from_runtime = asyncio.Queue[object](), asyncio.Queue[object]()
    carrier, run_attempt = Carrier(), functools.partial(runtime.run_attempt, record_only=record_only)
    tasks = [
        asyncio.create_task(serve(_QueueTransport(to_runtime, from_runtime), ToRuntime, run_attempt)),
        asyncio.create_task(carrier.run(_QueueTransport(from_runtime, to_runtime))),
    ]
    try:
        return await Replayer(recording, lambda: carrier.open(FromRuntime)).run()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=1)


def _why_dropped(call: Activity, cause: Activity) -> str:
    """Explain why an approved call or a held response would be dropped. `cause` is the activity to blame."""
    if call.kind == "model":
        problem = f"The response that is held for review at {call.path} would never be used"
    else:
        problem = f"The call to {call.name!r} at {call.path} would not run although it was approved"
    if cause.error:
        return f"{problem}. Tool {cause.name!r}: {cause.error}. Keep its parameters as they were."
    if cause.kind == "model":
        return f"{problem}: the turn no longer comes to it. Keep the agents before it as they were."
    return f"{problem}: agent {cause.agent!r} no longer has the tool {cause.name!r}. Keep it for now."


def _missing_from_pod(recording: Recording, runtime: LocalRuntime) -> list[str]:
    """Describe each pending tool call that a pod with this code could not run.

    A replay does not show these, because an agent keeps a recorded MCP tool even if agent.yaml has lost it.
    """
    rejected = {each.path for each in recording.activities if each.status == "rejected"}
    return [
        f"The call to {call.name!r} at {call.path} would not run: the tool pod no longer has that tool. "
        "Keep it, and any MCP server that it comes from, for now."
        for call in recording.activities
        if call.kind == "tool" and call.status == "pending" and f"{call.path}/approval" not in rejected
        if not call.hosted and not runtime.pod_could_run(call.target, call.mcp_server)
    ]
