"""Runs a tool call or a step on a tool pod, and records its outcome.

The normal path begins at `ToolCalls.execute`:

1. The engine offers the pending call to a pod.
2. The pod reports a claim. The engine stores it, which makes the call `running`, and acknowledges it.
3. The pod runs the tool, and renews its claim meanwhile.
4. The pod reports the outcome. The engine stores it, and `Journal.record` passes it to the attempt.

If the stream breaks, the pod sends its reports to any engine, which stores them with `write_report`. The
owner then polls the store until the call ends or its claim expires.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping

import msgspec

from agentengine._internal.backoff import Backoff
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.common_pb2 import Progress
from agentengine._internal.wire.toolpod_pb2 import (
    ReportAck,
    ToolOffer,
    ToolReport,
    ToolTry,
    ToPod,
)
from engine_svc.execution import marks, waits
from engine_svc.execution.context import ExecutionContext
from engine_svc.execution.journal import events_of, set_columns
from engine_svc.execution.lease import LeaseExpiry
from engine_svc.execution.pods import Pods
from engine_svc.execution.result_budgets import ResultBudgets
from engine_svc.store import changes
from engine_svc.store.database import Conflict, Database, committed
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, Execution, now
from engine_svc.store.statuses import OUTCOMES, ActivityStatus
from engine_svc.streams import Declined, StreamLost, Unreachable, receive

_MAX_TRIES = 3
_FIRST_POLL_SECONDS = 0.1


class ToolCalls:
    """Runs one execution's tool calls and steps on the tool pods."""

    def __init__(self, context: ExecutionContext, pods: Pods) -> None:
        self._context, self._pods = context, pods
        self._trace = context.trace
        self._journal, self._in_flight = context.journal, context.in_flight
        self._settings, self._policies = context.settings, context.policies
        self._result_budgets = ResultBudgets(context.journal, context.settings)

    async def execute(self, call: Activity) -> Activity:
        """Take a call from its present status to its outcome.

        The call stays pending if the code cancels it before a pod has claimed it.
        """
        if self._policies and call.is_tool_call and (denied := await self._policies.before_tool(call)):
            call = await self._journal.compare_and_set(call, denied)
        handlers: dict[str, Callable[[Activity], Awaitable[Activity]]] = {
            ActivityStatus.PENDING: self._offer_until_claimed,
            ActivityStatus.RUNNING: self._poll_claim,
            ActivityStatus.CANCELLED: self._handle_lost_try,
        }
        while call.status in handlers:
            if call.status == ActivityStatus.PENDING and call.path in self._in_flight.withdrawn:
                return call
            call = await handlers[call.status](call)
        if not call.error_code:
            await self._journal.record(events=events_of(call, "tool_result"), ended=call)
        return await self._journal.deliver(call)

    def _is_unwanted(self, call: Activity) -> bool:
        return self._in_flight.failed.done() or call.path in self._in_flight.withdrawn

    async def _offer_until_claimed(self, call: Activity) -> Activity:
        """Offer a pending call until a pod claims it, the call is unwanted, or the time for that runs out.

        Normally this returns the call with its outcome. It is still running if its stream broke after the
        claim.
        """
        self._in_flight.raise_if_failed()
        wait_seconds = self._settings.toolpod_wait_seconds
        budget = self._pods.resend_budget(wait_seconds, self._settings.lease_seconds)
        # Whether a pod may hold an offer that it has not answered.
        unanswered, cause = False, ""
        while True:
            try:
                await self._offer(call)
                return call
            except StreamLost as lost:
                unanswered = unanswered or not isinstance(lost, Declined)
                # A pod that said why it declines may then become unready. Its own reason says more.
                cause = cause if cause and isinstance(lost, Unreachable) else str(lost)
                await budget.pause_after(lost)
            await self._journal.writes.confirm()
            call = await self._journal.reload(call)
            if call.status != ActivityStatus.PENDING:
                return call
            if self._is_unwanted(call) or budget.has_run_out():
                break
        reason = f"No tool pod at {self._pods.target} took {call.name!r} within {wait_seconds:g} s: {cause}."
        if call.started_at and not self._is_unwanted(call):
            return await self._journal.compare_and_set(call, _unknown_columns(call, reason))
        if unanswered:
            # The next try voids that offer, so that no pod starts it while no engine is watching.
            call = await self._journal.compare_and_set(call, changes.next_try_values(call))
        if call.status != ActivityStatus.PENDING or self._is_unwanted(call):
            return call
        # Fail the turn, and leave the call pending for a retry. If the model were told that the call had
        # failed, it would end the turn without it.
        raise TurnError(
            FailureCode.UNAVAILABLE,
            f"{reason} It has not run. Start the tool pod or see its log, and retry the turn.",
        )

    async def _offer(self, call: Activity) -> None:
        """Offer the call on one stream, and store and acknowledge each report until the outcome.

        Raises `StreamLost` if the stream ends first, or if a report is not accepted.
        """
        lease_seconds, offer = self._settings.lease_seconds, await self._build_offer(call)
        # Progress events are numbered from zero in each try, so that a rerun does not send them twice.
        event_numbers = itertools.count()
        with self._pods.stream() as stream:
            stream.send(ToPod(offer=offer))
            while True:
                report = (await receive(stream, lease_seconds)).report
                # A report on this stream can only be about the offered try, whichever try the pod names.
                report.tool_try.CopyFrom(offer.tool_try)
                if report.HasField("progress"):
                    await self._record_progress(call, next(event_numbers), report.progress)
                    accepted = True
                elif report.HasField("claim") and call.path in self._in_flight.withdrawn:
                    accepted = False
                else:
                    accepted = await self._record_report(call, report)
                stream.send(ToPod(ack=ReportAck(accepted=accepted)))
                if not accepted:
                    raise StreamLost("its claim was refused")
                if report.HasField("outcome"):
                    return
                if report.HasField("claim"):
                    call.started_at, call.rerunnable = call.started_at or now(), report.claim.rerunnable

    async def _record_progress(self, call: Activity, number: int, progress: Progress) -> None:
        """Record a progress event that the tool has emitted.

        If the event fails the turn, the call keeps running, so that its outcome is still recorded.
        """
        try:
            await marks.record_progress(self._context, f"{call.path}/emit#{number}", call.scope, progress)
        except TurnError as error:
            self._in_flight.fail(error, call.position)

    async def _record_report(self, call: Activity, report: ToolReport) -> bool:
        """Store a claim, a renewal or an outcome. Return False if the write was fenced off."""
        extra_columns: dict[str, object] = {}
        self._result_budgets.spend(call, report.outcome)
        if self._policies and call.is_tool_call and report.HasField("outcome"):
            extra_columns = await self._policies.after_tool(call, report.outcome)
        if report.outcome.status == ActivityStatus.COMPLETED:
            # Only an offer needs the site, and a completed call is never offered again.
            extra_columns["detail"] = msgspec.structs.replace(call, **extra_columns).detail_with(site="")
        self._journal.writes.begin_deferred()
        written = write_report(self._journal.db, report, extra_columns)
        if not report.HasField("outcome"):
            return await committed(written)

        # This is a callback, so that the outcome is in memory before readers hear of its event.
        def update_in_memory(_: object) -> None:
            # A conflict means that the pod reported this outcome to another engine first.
            if isinstance(written.exception(), Conflict | None):
                set_columns(call, _outcome_columns(report) | extra_columns)

        self._journal.permit.grow(report.ByteSize())
        written.add_done_callback(update_in_memory)
        if report.outcome.status in OUTCOMES and not report.outcome.error_code:
            # The event and the sequence are fenced by the epoch, and the outcome is not. So they are two
            # writes, which share one commit.
            await self._journal.record(events=events_of(call, "tool_result"), ended=call)
        return await committed(asyncio.shield(written))

    async def _build_offer(self, call: Activity) -> ToolOffer:
        execution, detail = self._journal.execution, call.details
        run_context = await self._journal.get_blob(detail.own_context or detail.context)
        approved = waits.is_approved(self._journal, call)
        return ToolOffer(
            tool_try=ToolTry(
                execution_id=execution.id,
                path=call.path,
                number=call.tries,
                epoch=execution.epoch,
                writes=self._journal.writes.count,
            ),
            tool=detail.target,
            mcp_server=detail.mcp_server,
            is_step=call.kind == "step",
            name=call.name,
            call_id=call.call_id,
            arguments=call.input,
            run_context=run_context,
            site=detail.site.encode(),
            rerunnable_by_default=detail.repeatable and not approved,
            without_approval=not approved,
            session_id=execution.session_id,
            user_id=execution.user_id,
            context=b"" if execution.context == run_context else execution.context,
            idempotency_key=call.idempotency_key,
            heartbeat_seconds=self._settings.lease_seconds / 4,
            max_result_bytes=self._settings.max_tool_bytes,
            max_memory_bytes=self._settings.max_memory_bytes,
            budget=self._result_budgets.budget_for(call),
            max_json_depth=self._settings.max_json_depth,
            trace=tracing.current().trace,
            tracing=self._trace.options_for_pod(call) if self._trace else None,
        )

    async def _poll_claim(self, call: Activity) -> Activity:
        """Poll the store until a claimed call ends or its claim expires.

        The owner has no stream to the call's pod, so the pod reports through whichever engine it reaches.
        """
        expiry = LeaseExpiry[str](self._settings.lease_seconds, self._journal.lease.responsive_seconds)
        # A takeover may leave a thousand calls to poll, and their reads must leave time for other work.
        backoff = Backoff(_FIRST_POLL_SECONDS, self._settings.lease_seconds / 8)
        while call.status == ActivityStatus.RUNNING:
            if expiry.expired({call.path: call.renewals}):
                return await self._handle_lost_try(call)
            await backoff.pause()
            call = await self._journal.reload(call)
        self._journal.permit.grow(len(call.output) + len(call.result or b""))
        return call

    async def _handle_lost_try(self, call: Activity) -> Activity:
        """Move a call that began and gave no result to its next try, or to `unknown` if it may not rerun."""
        if call.rerunnable and call.tries < _MAX_TRIES:
            return await self._journal.compare_and_set(call, changes.next_try_values(call))
        reason = f"It has been tried {call.tries} times." if call.rerunnable else "It must not run twice."
        return await self._journal.compare_and_set(call, _unknown_columns(call, reason))


def _unknown_columns(call: Activity, reason: str) -> dict[str, object]:
    """Return the column values that mark a call's outcome as unknown, which fails the turn."""
    cause = call.error or f"The tool pod was lost while it ran {call.name!r}"
    error = (
        f"{cause}, which may have had its effect. {reason} "
        "Check what it did. Then retry the turn, with resolved to say how the call ended, or with "
        "rerun_unknown if it may run again."
    )
    return {
        "status": ActivityStatus.UNKNOWN,
        "error_code": FailureCode.OUTCOME_UNKNOWN,
        "error": error,
        "ended_at": now(),
    }


def _outcome_columns(report: ToolReport) -> dict[str, object]:
    outcome = report.outcome
    # Only a first try can show that the call never began, because an earlier try may have run.
    never_began = outcome.never_ran and report.tool_try.number == 1
    return ({"started_at": None} if never_began else {}) | {
        "status": outcome.status,
        "output": outcome.output.encode(),
        "result": outcome.result or None,
        "error": outcome.error,
        "error_code": outcome.error_code,
        "ended_at": now(),
    }


async def is_early_claim(db: Database, report: ToolReport) -> bool:
    """Whether the report is a claim that arrived before the owner's write that schedules the call."""
    if not report.HasField("claim"):
        return False
    execution = await find(db, Execution, id=report.tool_try.execution_id, epoch=report.tool_try.epoch)
    return execution is not None and execution.writes < report.tool_try.writes


def write_report(
    db: Database, report: ToolReport, extra_columns: Mapping[str, object]
) -> asyncio.Future[None]:
    """Begin the write that stores a pod's claim, renewal or outcome. Any engine can do this.

    The caller has applied the policies to an outcome already. `extra_columns` are stored with it.
    """
    tool_try = report.tool_try
    key = {
        "execution_id": tool_try.execution_id,
        "path": tool_try.path,
        "tries": tool_try.number,
        "claimant": report.claimant,
    }
    match report.WhichOneof("kind"):
        case "claim":
            return db.write(changes.claim_call(key, tool_try.epoch, report.claim.rerunnable, tool_try.writes))
        case "outcome":
            return db.write(changes.record_outcome(key, {**_outcome_columns(report), **extra_columns}))
        case _:
            return db.write(changes.renew_claim(key))
