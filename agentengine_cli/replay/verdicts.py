"""Joins the engine's end of an attempt to the runtime's in this process, and judges how it went."""

import asyncio
import functools
import re
from dataclasses import dataclass
from typing import Literal

from agentengine._internal.errors import FailureCode
from agentengine._internal.recordings import Recording
from agentengine._internal.rpc.multiplexing import Carrier, serve
from agentengine._internal.wire.runtime_pb2 import FromRuntime, ToRuntime
from engine_svc.replay.replayer import Outcome, Replayer
from engine_svc.store.records import Activity
from runtime_svc.replaying import LocalRuntime

# Not a turn's code: such a turn goes on, but without the call.
CALL_DROPPED = "call_dropped"

# A turn that failed with one of these was waiting for other code.
_MENDED_BY_A_DEPLOY = (
    FailureCode.NONDETERMINISTIC,
    FailureCode.INVALID_STATE,
    FailureCode.UNSUPPORTED_CONFIGURATION,
)


@dataclass(frozen=True)
class Verdict:
    verdict: Literal["ok", "broken", "unchecked"]
    code: str = ""
    reason: str = ""


class _End:
    """One end of a carrier within this process."""

    def __init__(self, incoming: asyncio.Queue[object], outgoing: asyncio.Queue[object]) -> None:
        self.read, self.write = incoming.get, outgoing.put


async def judge(recording: Recording, runtime: LocalRuntime, *, record_only: bool = False) -> Verdict:
    """With `record_only`, the replay ends once the code has asked for all that is recorded."""
    if recording.app != runtime.app_name:
        problem = f"It belongs to app {recording.app!r}, and this one is called {runtime.app_name!r}."
        return Verdict("broken", FailureCode.UNAVAILABLE, f"{problem} Keep the name in agent.yaml as it was.")
    outcome = await _replay(recording, runtime, record_only)
    if failure := outcome.failure:
        as_recorded = {recording.error, *(each.error for each in recording.activities if each.error_code)}
        is_as_recorded = _without_line(str(failure)) in map(_without_line, as_recorded)
        if is_as_recorded and failure.code not in _MENDED_BY_A_DEPLOY:
            return Verdict("ok", reason=f"It fails with {failure.code}, as it did.")
        return Verdict("broken", failure.code, failure.reason or str(failure))
    if record_only:
        return Verdict("ok")
    problems = [_why_dropped(*each) for each in outcome.dropped] + _missing_from_pod(recording, runtime)
    return Verdict("broken", CALL_DROPPED, problems[0]) if problems else Verdict("ok")


def _without_line(error: str) -> str:
    """An edit elsewhere in the file moves the line that raises the same error."""
    return re.sub(r"\.py, line \d+\)", ".py)", error)


async def _replay(recording: Recording, runtime: LocalRuntime, record_only: bool) -> Outcome:
    down, up = asyncio.Queue[object](), asyncio.Queue[object]()
    carrier, run_attempt = Carrier(), functools.partial(runtime.run_attempt, record_only=record_only)
    ends = [
        asyncio.create_task(serve(_End(down, up), ToRuntime, run_attempt)),
        asyncio.create_task(carrier.run(_End(up, down))),
    ]
    try:
        return await Replayer(recording, lambda: carrier.open(FromRuntime)).run()
    finally:
        for end in ends:
            end.cancel()
        await asyncio.wait(ends, timeout=1)


def _why_dropped(call: Activity, obstacle: Activity) -> str:
    if call.kind == "model":
        lost = f"The response that is held for review at {call.path} would never be used"
    else:
        lost = f"The call to {call.name!r} at {call.path} would not run although it was approved"
    if obstacle.error:
        return f"{lost}. Tool {obstacle.name!r}: {obstacle.error}. Keep its parameters as they were."
    if obstacle.kind == "model":
        return f"{lost}: the turn no longer comes to it. Keep the agents before it as they were."
    return f"{lost}: agent {obstacle.agent!r} no longer has the tool {obstacle.name!r}. Keep it for now."


def _missing_from_pod(recording: Recording, runtime: LocalRuntime) -> list[str]:
    """An agent keeps a recorded MCP tool, also when agent.yaml has lost it."""
    rejected = {each.path for each in recording.activities if each.status == "rejected"}
    return [
        f"The call to {call.name!r} at {call.path} would not run: the tool pod no longer has that tool. "
        "Keep it, and any MCP server that it comes from, for now."
        for call in recording.activities
        if call.kind == "tool" and call.status == "pending" and f"{call.path}/approval" not in rejected
        if not call.hosted and not runtime.pod_could_run(call.target, call.mcp_server)
    ]
