"""One tool call in the pod: claim it, run it, keep the claim alive, and report how it ended."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import msgspec

from agentengine._internal.errors import FailureCode, describe, over_limit
from agentengine._internal.redaction import quoted, secrets_of, without_secrets
from agentengine._internal.specs import Result
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.common_pb2 import Heartbeat
from agentengine._internal.wire.toolpod_pb2 import Claim, ToolOffer, ToolOutcome, ToolReport
from toolpod_svc.outcomes import CallFailed, CallInterrupted, CallLost, CallResult, NoWorker, WorkerDied
from toolpod_svc.reporter import Reporter
from toolpod_svc.result_budgets import Allowance
from toolpod_svc.running import Running
from toolpod_svc.targets import Rules

log = logging.getLogger(__name__)

_secrets = functools.cache(secrets_of)

_CHECK_FIRST = "Check what it did before you retry the turn."


@dataclass(frozen=True)
class Plan:
    """How an offer is to be run."""

    # The tool's name as the model called it, or the step's.
    name: str
    rules: Rules
    # Takes whether the call needs a worker of its own.
    start: Callable[[bool], Running]
    # What it gives at its timeout, if the run itself cannot say.
    timed_out: CallResult


@dataclass(frozen=True)
class ToolCall:
    """An offer that the pod has taken, from its claim to its outcome."""

    offer: ToolOffer
    plan: Plan
    reporter: Reporter
    allowance: Allowance
    # Takes the wait for a result that comes after the timeout, which does not count towards `--max-calls`.
    in_background: Callable[[Coroutine[Any, Any, None]], None]

    @property
    def _rerunnable(self) -> bool:
        choice = self.plan.rules.on_unknown_outcome
        return choice == "rerun" if choice else self.offer.rerunnable_by_default

    @property
    def _subject(self) -> str:
        return f"{'step' if self.offer.is_step else 'tool'} {self.plan.name!r}"

    async def run(self) -> None:
        offer = self.offer
        name = offer.tool if offer.mcp_server else self.plan.rules.name
        try:
            if await self.reporter.send(ToolReport(claim=Claim(rerunnable=self._rerunnable))):
                with tracing.Span(f"run_tool {name}", offer.tool_try.execution_id, offer.trace, "SERVER"):
                    await self._run_claimed(alone=False)
        finally:
            self.reporter.release()

    async def _run_claimed(self, *, alone: bool, events_sent: int = 0) -> None:
        running = self.plan.start(alone)
        running.progress.to_skip = events_sent
        ending = asyncio.create_task(self._wait_for_end(running))
        await self._keep_claim(running, ending)
        if at_timeout := ending.result():
            await self._report(self._outcome_at_timeout(at_timeout, running))
            self.in_background(self._report_late_result(running))
        elif _worker_died(running) and self._rerunnable and not alone:
            # Any call in that worker may have ended it. Alone, the one that did harms no other again.
            if await self._renew():
                log.warning("The %s runs again, in a worker of its own.", self._subject)
                await self._run_claimed(alone=True, events_sent=running.progress.taken)
            else:
                await self._report(ToolOutcome(status="cancelled"))
        else:
            outcome = self._outcome_of(running)
            outcome.never_ran &= not alone
            await self._report(outcome)

    async def _wait_for_end(self, running: Running) -> CallResult | None:
        """None if the run has its result, and otherwise what it gives for its timeout."""
        timeout = self.plan.rules.timeout
        either: list[asyncio.Future[Any]] = [running.begun, running.result]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([running.result], timeout=timeout)
            if running.result.done():
                return None
            at_timeout = await running.time_out(timeout)
            if at_timeout is None:
                at_timeout = self.plan.timed_out
                at_timeout.result.notes.append("It did not answer, so any change to the run context is lost.")
            # It may have ended meanwhile, as by catching the cancel. A call that ran has not failed.
            return None if _has_result(running) else at_timeout
        finally:
            running.progress.close()

    async def _keep_claim(self, running: Running, until: asyncio.Future[Any]) -> None:
        """Renew the claim and pass progress on, until the run has ended and all its progress is sent."""
        reporter, interval = self.reporter, self.offer.heartbeat_seconds
        renew_at, has_stream, stopped = time.monotonic() + interval, True, False
        while not until.done() or running.progress.filled.done():
            # A stream that closes may mean a cancel, so it brings the next renewal forward.
            if time.monotonic() >= renew_at or (has_stream and reporter.released.done()):
                has_stream = not reporter.released.done()
                if not await self._renew() and not stopped:
                    running.stop()
                    stopped = True
                renew_at = time.monotonic() + interval
            elif running.progress.filled.done():
                await reporter.emit(running.progress.take())
            else:
                wakers = [until, running.progress.filled, *([reporter.released] if has_stream else [])]
                await asyncio.wait(
                    wakers, timeout=renew_at - time.monotonic(), return_when=asyncio.FIRST_COMPLETED
                )

    async def _report_late_result(self, running: Running) -> None:
        """A thread runs on. What it did is still worth recording where the outcome stands as unknown."""
        lease = 4 * self.offer.heartbeat_seconds
        await asyncio.wait([running.result], timeout=max(self.plan.rules.timeout, lease))
        running.abandon()
        await asyncio.wait([running.result])
        if _has_result(running):
            await self._report(self._outcome_of(running))

    async def _renew(self) -> bool:
        return await self.reporter.send(ToolReport(renewal=Heartbeat()))

    async def _report(self, outcome: ToolOutcome) -> None:
        await self.reporter.send(ToolReport(outcome=outcome))

    def _outcome_of(self, running: Running) -> ToolOutcome:
        if running.result.cancelled():
            return ToolOutcome(status="cancelled")
        if error := running.result.exception():
            return self._outcome_of_error(error)
        ended = running.result.result()
        if ended.unanswered and not self._rerunnable:
            cause = without_secrets(ended.error).rstrip(".")
            return self._outcome_of_error(CallLost(f"{cause}.", timed_out=ended.error_type == "timeout"))
        return self._outcome_of_result(ended, running.progress.dropped)

    def _outcome_at_timeout(self, ended: CallResult, running: Running) -> ToolOutcome:
        if self._rerunnable:
            return self._outcome_of_result(ended, running.progress.dropped)
        return self._outcome_of_error(CallLost(self.plan.timed_out.error, timed_out=True))

    def _outcome_of_result(self, ended: CallResult, dropped_events: int = 0) -> ToolOutcome:
        result, limit = ended.result, self.offer.max_result_bytes
        if dropped_events:
            result.notes.append(
                f"It emitted events faster than they were stored, so {dropped_events:,} are lost."
            )
        # Parts hold the text too.
        size = (0 if result.is_parts else len(ended.output.encode())) + (
            len(msgspec.json.encode(result.changes)) if result.changes else 0
        )
        if not result.is_parts and size + len(result.value.encode()) > limit:
            # Callbacks then get the text, which is all that the model needs.
            result.value = ""
        size += len(result.custom_data.encode())
        if (size := size + len(result.value.encode())) > limit:
            what = (
                f"The result of {self._subject}{', with its changes to the context,' * bool(result.changes)}"
            )
            return _too_large(over_limit(what, size, limit, "--max-tool-bytes"))
        given = len((result.value if result.is_parts else ended.output).encode())
        if not self.allowance.spend(given):
            return _too_large(self.offer.budget.error)
        # Also while nothing is traced, since the engine that goes on with the turn may export its content.
        result.secrets = quoted(_secrets(), ended.output)
        if ended.error_type:
            tracing.current().fail(ended.error_type)
        return ToolOutcome(
            status="failed" if ended.error_type else "completed",
            output=ended.output,
            error=without_secrets(ended.error)[:limit] if ended.error else "",
            error_code=ended.error_code,
            never_ran=ended.never_ran,
            result=b"" if result == Result() else msgspec.json.encode(result),
            size=given,
        )

    def _outcome_of_error(self, error: BaseException) -> ToolOutcome:
        subject = self._subject
        match error:
            case CallInterrupted():
                cause = f"A CancelledError came out of {subject}"
                if self.plan.rules.on_unknown_outcome == "rerun":
                    # The engine treats it as a lost call.
                    tracing.current().fail("CancelledError")
                    return ToolOutcome(status="cancelled", error=cause)
                # Unlike a lost pod, this tends to happen on every try, and each would repeat the effect.
                return _unknown("CancelledError", f"{cause}, which may have had its effect.")
            case NoWorker():
                return _unknown("lost", f"The {subject} lost its worker, and no other could start. {error}")
            case WorkerDied():
                why = (
                    "It had run again, alone in that process" if self._rerunnable else "It must not run twice"
                )
                cause = f"The process that ran {subject} {error}"
                return _unknown("lost", f"{cause}, and the call may have had its effect. {why}.")
            case CallLost() if not self._rerunnable:
                # Told of a failure, the model would only call it again.
                cause = f"{subject[0].upper()}{subject[1:]} may have had its effect, and must not run twice."
                return _unknown("timeout" if error.timed_out else "lost", f"{cause} {error}")
            case CallLost():
                ended = CallResult(error=str(error), error_type="timeout" if error.timed_out else "lost")
            case CallFailed():
                ended = CallResult(without_secrets(error.output), str(error), error.error_type)
                ended.result.mcp_session = error.mcp_session
            case _:
                ended = CallResult(error=describe(error), error_type=type(error).__name__)
        return self._outcome_of_result(ended)


def _too_large(message: str) -> ToolOutcome:
    tracing.current().fail(FailureCode.TOO_LARGE.value)
    return ToolOutcome(status="failed", error=message, error_code=FailureCode.TOO_LARGE)


def _unknown(error_type: str, cause: str) -> ToolOutcome:
    tracing.current().fail(error_type)
    code = FailureCode.TIMEOUT if error_type == "timeout" else FailureCode.OUTCOME_UNKNOWN
    return ToolOutcome(status="unknown", error=f"{cause} {_CHECK_FIRST}", error_code=code)


def _has_result(running: Running) -> bool:
    return running.result.done() and not running.result.cancelled() and not running.result.exception()


def _worker_died(running: Running) -> bool:
    return not running.result.cancelled() and isinstance(running.result.exception(), WorkerDied)
