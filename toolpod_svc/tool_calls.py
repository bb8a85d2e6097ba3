"""One tool call in the pod: claim it, run it, keep the claim alive, and report how it ended."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Protocol

from agentengine._internal.errors import FailureCode, TurnError, describe, over_limit
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.common_pb2 import Heartbeat
from agentengine._internal.wire.toolpod_pb2 import ToolOffer, ToolOutcome, ToolReport
from toolpod_svc.outcomes import CallFailed, CallInterrupted, CallLost, CallUnfit, NoWorker, WorkerDied
from toolpod_svc.redaction import without_secrets
from toolpod_svc.reporter import Reporter

log = logging.getLogger(__name__)


class Running(Protocol):
    """One run of a call."""

    # Done once the call has been handed over, which starts the time that it may take.
    begun: asyncio.Future[None]
    # Gives the text or an exception of `outcomes`, and is cancelled if the run was stopped.
    result: asyncio.Future[str]

    def stop(self) -> None:
        """Cancel the call, if it is of a kind that can be cancelled."""

    def abandon(self) -> None:
        """Give up on a call that did not stop, and free what it holds."""


class RunningTask:
    """A `Running` on the pod's own loop."""

    def __init__(self, call: Coroutine[Any, Any, str]) -> None:
        self.begun: asyncio.Future[None] = asyncio.Future()
        self.begun.set_result(None)
        self.result: asyncio.Future[str] = asyncio.create_task(call)

    def stop(self) -> None:
        self.result.cancel()

    abandon = stop


@dataclass(frozen=True)
class ToolCall:
    """An offer that the pod has taken, from its claim to its outcome."""

    offer: ToolOffer
    reporter: Reporter
    # Takes whether the call needs a worker of its own.
    start: Callable[[bool], Running]
    rerunnable: bool
    timeout: float
    # Takes the wait for a result that comes after the timeout, which does not count towards `--max-calls`.
    in_background: Callable[[Coroutine[Any, Any, None]], None]
    # Whether the tool itself says that it may run again, and is not just rerunnable by default.
    allows_rerun: bool = False

    async def run(self) -> None:
        offer = self.offer
        try:
            if await self.reporter.claim(self.rerunnable):
                with tracing.Span(
                    f"run_tool {offer.tool}", offer.tool_try.execution_id, offer.trace, "SERVER"
                ):
                    await self._run_claimed(alone=False)
            elif offer.claimant:
                # It was recorded as begun along with its response, and would stand so for good.
                await self._report(ToolOutcome(status="cancelled", never_ran=True))
        finally:
            self.reporter.release()

    async def _run_claimed(self, *, alone: bool) -> None:
        running = self.start(alone)
        if not await self._ends_in_time(running):
            running.stop()
            late = CallLost(f"It did not end within its timeout of {self.timeout:g} s.", timed_out=True)
            await self._report(self._outcome_of_error(late))
            self.in_background(self._report_late_result(running))
        elif _worker_died(running) and self.rerunnable and not alone:
            # Any call in that worker may have ended it. Alone, the one that did harms no other again.
            if await self._renew():
                log.warning("Tool %r runs again, in a worker of its own.", self.offer.tool)
                await self._run_claimed(alone=True)
            else:
                await self._report(ToolOutcome(status="cancelled"))
        else:
            outcome = self._outcome_of(running.result)
            outcome.never_ran &= not alone
            await self._report(outcome)

    async def _report_late_result(self, running: Running) -> None:
        """A thread runs on. What it did is still worth recording where the outcome stands as unknown."""
        lease = 4 * self.offer.heartbeat_seconds
        await asyncio.wait([running.result], timeout=max(self.timeout, lease))
        running.abandon()
        await asyncio.wait([running.result])
        if not running.result.cancelled() and not _worker_died(running):
            await self._report(self._outcome_of(running.result))

    async def _ends_in_time(self, running: Running) -> bool:
        deadline, begun, stopped = math.inf, False, False
        while not running.result.done() and (remaining := deadline - time.monotonic()) > 0:
            # A stream that closes may mean a cancel, so it brings the next renewal forward.
            wakers: list[asyncio.Future[Any]] = [running.result]
            if not self.reporter.released.done():
                wakers.append(self.reporter.released)
            if not begun:
                wakers.append(running.begun)
            timeout = min(remaining, self.offer.heartbeat_seconds)
            done, _ = await asyncio.wait(wakers, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if running.begun in done:
                begun, deadline = True, time.monotonic() + self.timeout
            elif not running.result.done() and not await self._renew() and not stopped:
                running.stop()
                stopped = True
        return running.result.done()

    async def _renew(self) -> bool:
        return await self.reporter.send(ToolReport(renewal=Heartbeat()))

    async def _report(self, outcome: ToolOutcome) -> None:
        await self.reporter.send(ToolReport(outcome=outcome))

    def _outcome_of(self, result: asyncio.Future[str]) -> ToolOutcome:
        if result.cancelled():
            return ToolOutcome(status="cancelled")
        if error := result.exception():
            return self._outcome_of_error(error)
        size, limit = len(result.result().encode()), self.offer.max_result_bytes
        if size > limit:
            message = over_limit(f"The result of tool {self.offer.tool!r}", size, limit, "--max-tool-bytes")
            return self._outcome_of_error(TurnError(FailureCode.TOO_LARGE, message))
        return ToolOutcome(status="completed", output=result.result())

    def _outcome_of_error(self, error: BaseException) -> ToolOutcome:
        tracing.current().fail(_error_type(error))
        if isinstance(error, TurnError):
            return ToolOutcome(status="failed", error=str(error), error_code=error.code)
        if isinstance(error, NoWorker):
            return ToolOutcome(
                status="unknown",
                error=f"Tool {self.offer.tool!r} lost its worker, and no other could start. {error} "
                "Check whether it had its effect before you retry the turn.",
                error_code=FailureCode.OUTCOME_UNKNOWN,
            )
        if isinstance(error, WorkerDied):
            why = "It had run again, alone in that process" if self.rerunnable else "It must not run twice"
            return ToolOutcome(
                status="unknown",
                error=f"The process that ran tool {self.offer.tool!r} {error}, and the call may have had its "
                f"effect. {why}. Check what it did before you retry the turn.",
                error_code=FailureCode.OUTCOME_UNKNOWN,
            )
        if isinstance(error, CallInterrupted):
            cause = f"A CancelledError came out of tool {self.offer.tool!r}"
            if self.allows_rerun:
                return ToolOutcome(status="cancelled", error=cause)  # the engine treats it as a lost call
            # Unlike a lost pod, this tends to happen on every try, and each would repeat the effect.
            return ToolOutcome(
                status="unknown",
                error=f"{cause}, which may have had its effect. Check what it did before you retry the turn.",
                error_code=FailureCode.OUTCOME_UNKNOWN,
            )
        if isinstance(error, CallLost) and not self.rerunnable:
            # Told of a failure, the model would only call it again.
            return ToolOutcome(
                status="unknown",
                error=f"Tool {self.offer.tool!r} may have had its effect, and must not run twice. {error} "
                "Check what it did before you retry the turn.",
                error_code=FailureCode.TIMEOUT if error.timed_out else FailureCode.OUTCOME_UNKNOWN,
            )
        text = str(error) if isinstance(error, CallFailed | CallLost) else describe(error)
        text = without_secrets(text)[: self.offer.max_result_bytes]
        output = without_secrets(error.output) if isinstance(error, CallFailed) else ""
        return ToolOutcome(status="failed", output=output, error=text, never_ran=isinstance(error, CallUnfit))


def _worker_died(running: Running) -> bool:
    return not running.result.cancelled() and isinstance(running.result.exception(), WorkerDied)


def _error_type(error: BaseException) -> str:
    if isinstance(error, CallFailed):
        return error.error_type
    if isinstance(error, CallInterrupted):
        return "CancelledError"
    if isinstance(error, CallLost):
        return "timeout" if error.timed_out else "lost"
    return error.code.value if isinstance(error, TurnError) else type(error).__name__
