"""Runs one tool call in the pod: claims it, starts it, renews the claim, and reports the outcome.

The call comes from `offers` with a `CallPlan`. Starting the plan hands the call to `workers.pool`, or to
`mcp_tools`, and gives a `CallHandle`. The claim, its renewals and the outcome all go out through `reporter`.
"""

import asyncio
import functools
import logging
import time
import weakref
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import msgspec

from agentengine._internal.errors import FailureCode, describe, over_limit
from agentengine._internal.redaction import secrets_in, secrets_of, without_secrets
from agentengine._internal.specs import ResultDetails
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.common_pb2 import Heartbeat
from agentengine._internal.wire.toolpod_pb2 import Claim, ResultBudget, ToolOffer, ToolOutcome, ToolReport
from toolpod_svc.call_handle import CallHandle
from toolpod_svc.outcomes import CallFailed, CallInterrupted, CallLost, CallResult, NoWorker, WorkerDied
from toolpod_svc.reporter import Reporter
from toolpod_svc.targets import TargetSettings

log = logging.getLogger(__name__)

_secrets = functools.cache(secrets_of)

_CHECK_FIRST = "Check what it did before you retry the turn."


@dataclass(frozen=True)
class CallPlan:
    """How to run an offered call."""

    # The tool's name as the model called it, or the step's.
    name: str
    settings: TargetSettings
    # Starts the call. Its argument says whether to isolate the call in a worker of its own.
    start: Callable[[bool], CallHandle]
    # The result at a timeout, if the handle gives none.
    timeout_result: CallResult


@dataclass
class _GroupTotal:
    size: int = 0


# The bytes that each group's calls in this pod have returned. An entry lasts as long as any of those calls.
_group_totals: weakref.WeakValueDictionary[str, _GroupTotal] = weakref.WeakValueDictionary()


class ResultQuota:
    """How many bytes one call may return: its offer's budget, less what its group has returned since.

    A result that the turn has no room for is dropped here, before it fills the memory of a pod or an engine.
    """

    def __init__(self, budget: ResultBudget) -> None:
        self._group = _group_totals.setdefault(budget.group, _GroupTotal())
        self._max_size = self._group.size + budget.bytes_left

    def spend(self, size: int) -> bool:
        """Count a result of this size if it fits, and return whether it does."""
        if fits := not size or self._group.size + size <= self._max_size:
            self._group.size += size
        return fits


@dataclass(frozen=True)
class ToolCall:
    """An offer that the pod has taken, from its claim to its outcome."""

    offer: ToolOffer
    plan: CallPlan
    reporter: Reporter
    quota: ResultQuota
    # Runs the wait for a result that comes after the timeout. That wait does not count towards `--max-calls`.
    track_late_result: Callable[[Coroutine[Any, Any, None]], None]

    @property
    def _rerunnable(self) -> bool:
        choice = self.plan.settings.on_unknown_outcome
        return choice == "rerun" if choice else self.offer.rerunnable_by_default

    @property
    def _subject(self) -> str:
        return f"{'step' if self.offer.is_step else 'tool'} {self.plan.name!r}"

    async def run(self) -> None:
        """Claim the call and, if an engine accepts the claim, run it and report its outcome."""
        offer = self.offer
        name = offer.tool if offer.mcp_server else self.plan.settings.name
        try:
            if await self.reporter.send(ToolReport(claim=Claim(rerunnable=self._rerunnable))):
                with tracing.Span(f"run_tool {name}", offer.tool_try.execution_id, offer.trace, "SERVER"):
                    await self._run_claimed(isolated=False)
        finally:
            self.reporter.release()

    async def _run_claimed(self, *, isolated: bool, events_sent: int = 0) -> None:
        """Start the call, renew its claim until it ends, and report the outcome."""
        handle = self.plan.start(isolated)
        handle.progress.to_skip = events_sent
        waiting = asyncio.create_task(self._wait_for_end(handle))
        await self._renew_until(handle, waiting)
        if timeout_result := waiting.result():
            await self._report(self._outcome_at_timeout(timeout_result, handle))
            self.track_late_result(self._report_late_result(handle))
        elif _worker_died(handle) and self._rerunnable and not isolated:
            # Any call in that worker may have killed it. Each runs again in isolation, so that the one that
            # did cannot harm the others twice.
            if await self._renew():
                log.warning("The %s runs again, in a worker of its own.", self._subject)
                await self._run_claimed(isolated=True, events_sent=handle.progress.taken)
            else:
                await self._report(ToolOutcome(status="cancelled"))
        else:
            outcome = self._outcome_of(handle)
            outcome.never_ran &= not isolated
            await self._report(outcome)

    async def _wait_for_end(self, handle: CallHandle) -> CallResult | None:
        """Wait until the call ends or times out. Return None if it ended, and else its timeout's result."""
        timeout = self.plan.settings.timeout
        either: list[asyncio.Future[Any]] = [handle.dispatched, handle.result]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([handle.result], timeout=timeout)
            if handle.result.done():
                return None
            timeout_result = await handle.time_out(timeout)
            if timeout_result is None:
                timeout_result = self.plan.timeout_result
                timeout_result.result.notes.append(
                    "It did not answer, so any change to the run context is lost."
                )
            # The call may have caught the cancel and returned meanwhile. Its own result then stands.
            return None if _has_result(handle) else timeout_result
        finally:
            handle.progress.close()

    async def _renew_until(self, handle: CallHandle, until: asyncio.Future[Any]) -> None:
        """Renew the claim and forward progress events, until `until` is done and all events are sent.

        If an engine rejects a renewal, the call is cancelled.
        """
        reporter, interval = self.reporter, self.offer.heartbeat_seconds
        renew_at, has_stream, cancelled = time.monotonic() + interval, True, False
        while not until.done() or handle.progress.not_empty.done():
            # A stream that closes may mean a cancel, so it brings the next renewal forward.
            if time.monotonic() >= renew_at or (has_stream and reporter.released.done()):
                has_stream = not reporter.released.done()
                if not await self._renew() and not cancelled:
                    handle.cancel()
                    cancelled = True
                renew_at = time.monotonic() + interval
            elif handle.progress.not_empty.done():
                await reporter.send_progress(handle.progress.take())
            else:
                futures = [until, handle.progress.not_empty, *([reporter.released] if has_stream else [])]
                await asyncio.wait(
                    futures, timeout=renew_at - time.monotonic(), return_when=asyncio.FIRST_COMPLETED
                )

    async def _report_late_result(self, handle: CallHandle) -> None:
        """Wait a while for a call that has timed out, and report its result if one comes.

        A thread cannot be cancelled, so the call may still finish. Its result is worth recording if the
        outcome stands as unknown.
        """
        lease = 4 * self.offer.heartbeat_seconds
        await asyncio.wait([handle.result], timeout=max(self.plan.settings.timeout, lease))
        handle.abandon()
        await asyncio.wait([handle.result])
        if _has_result(handle):
            await self._report(self._outcome_of(handle))

    async def _renew(self) -> bool:
        return await self.reporter.send(ToolReport(renewal=Heartbeat()))

    async def _report(self, outcome: ToolOutcome) -> None:
        await self.reporter.send(ToolReport(outcome=outcome))

    def _outcome_of(self, handle: CallHandle) -> ToolOutcome:
        if handle.result.cancelled():
            return ToolOutcome(status="cancelled")
        if error := handle.result.exception():
            return self._outcome_of_error(error)
        call_result = handle.result.result()
        if call_result.unanswered and not self._rerunnable:
            cause = without_secrets(call_result.error).rstrip(".")
            return self._outcome_of_error(
                CallLost(f"{cause}.", timed_out=call_result.error_type == "timeout")
            )
        return self._outcome_of_result(call_result, handle.progress.dropped)

    def _outcome_at_timeout(self, call_result: CallResult, handle: CallHandle) -> ToolOutcome:
        if self._rerunnable:
            return self._outcome_of_result(call_result, handle.progress.dropped)
        return self._outcome_of_error(CallLost(self.plan.timeout_result.error, timed_out=True))

    def _outcome_of_result(self, call_result: CallResult, dropped_events: int = 0) -> ToolOutcome:
        """Build the outcome of a result. One that is over its size limit or its quota fails the turn."""
        result, limit = call_result.result, self.offer.max_result_bytes
        if dropped_events:
            result.notes.append(
                f"It emitted events faster than they were stored, so {dropped_events:,} are lost."
            )
        # Parts include the text, so it is not counted twice.
        size = (0 if result.is_parts else len(call_result.output.encode())) + (
            len(msgspec.json.encode(result.changes)) if result.changes else 0
        )
        if not result.is_parts and size + len(result.value.encode()) > limit:
            # Drop the structured value. Callbacks then get the text, which is all that the model needs.
            result.value = ""
        size += len(result.custom_data.encode())
        if (size := size + len(result.value.encode())) > limit:
            what = (
                f"The result of {self._subject}{', with its changes to the context,' * bool(result.changes)}"
            )
            return _too_large_outcome(over_limit(what, size, limit, "--max-tool-bytes"))
        output_size = len((result.value if result.is_parts else call_result.output).encode())
        if not self.quota.spend(output_size):
            return _too_large_outcome(self.offer.budget.error)
        # Quoted secrets are noted even while nothing is traced, because the engine that continues the turn
        # may export its content.
        result.secrets = secrets_in(_secrets(), call_result.output)
        if call_result.error_type:
            tracing.current().fail(call_result.error_type)
        return ToolOutcome(
            status="failed" if call_result.error_type else "completed",
            output=call_result.output,
            error=without_secrets(call_result.error)[:limit] if call_result.error else "",
            error_code=call_result.error_code,
            never_ran=call_result.never_ran,
            result=b"" if result == ResultDetails() else msgspec.json.encode(result),
            size=output_size,
        )

    def _outcome_of_error(self, error: BaseException) -> ToolOutcome:
        """Build the outcome of an exception. It is `unknown` if the call may have run and must not repeat."""
        subject = self._subject
        match error:
            case CallInterrupted():
                cause = f"A CancelledError came out of {subject}"
                if self.plan.settings.on_unknown_outcome == "rerun":
                    # The engine treats it as a lost call.
                    tracing.current().fail("CancelledError")
                    return ToolOutcome(status="cancelled", error=cause)
                # Unlike a lost pod, this tends to happen on every try, and each would repeat the effect.
                return _unknown_outcome("CancelledError", f"{cause}, which may have had its effect.")
            case NoWorker():
                return _unknown_outcome(
                    "lost", f"The {subject} lost its worker, and no other could start. {error}"
                )
            case WorkerDied():
                why = (
                    "It had run again, alone in that process" if self._rerunnable else "It must not run twice"
                )
                cause = f"The process that ran {subject} {error}"
                return _unknown_outcome("lost", f"{cause}, and the call may have had its effect. {why}.")
            case CallLost() if not self._rerunnable:
                # The outcome is unknown and not failed, because a model that is told of a failure calls the
                # tool again.
                cause = f"{subject[0].upper()}{subject[1:]} may have had its effect, and must not run twice."
                return _unknown_outcome("timeout" if error.timed_out else "lost", f"{cause} {error}")
            case CallLost():
                call_result = CallResult(
                    error=str(error), error_type="timeout" if error.timed_out else "lost"
                )
            case CallFailed():
                call_result = CallResult(without_secrets(error.output), str(error), error.error_type)
                call_result.result.mcp_session = error.mcp_session
            case _:
                call_result = CallResult(error=describe(error), error_type=type(error).__name__)
        return self._outcome_of_result(call_result)


def _too_large_outcome(message: str) -> ToolOutcome:
    tracing.current().fail(FailureCode.TOO_LARGE.value)
    return ToolOutcome(status="failed", error=message, error_code=FailureCode.TOO_LARGE)


def _unknown_outcome(error_type: str, cause: str) -> ToolOutcome:
    tracing.current().fail(error_type)
    code = FailureCode.TIMEOUT if error_type == "timeout" else FailureCode.OUTCOME_UNKNOWN
    return ToolOutcome(status="unknown", error=f"{cause} {_CHECK_FIRST}", error_code=code)


def _has_result(handle: CallHandle) -> bool:
    return handle.result.done() and not handle.result.cancelled() and not handle.result.exception()


def _worker_died(handle: CallHandle) -> bool:
    return not handle.result.cancelled() and isinstance(handle.result.exception(), WorkerDied)
