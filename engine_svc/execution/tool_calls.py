"""A tool call or a step: offered to pods until one claims it, then followed until its outcome is recorded."""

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
from engine_svc.execution.journal import assign, events_of
from engine_svc.execution.lease import LeaseExpiry
from engine_svc.execution.pods import Pods
from engine_svc.execution.result_budgets import ResultBudgets
from engine_svc.store import changes
from engine_svc.store.database import Conflict, Database, committed
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, Execution, now
from engine_svc.store.statuses import OUTCOMES, Status
from engine_svc.streams import Declined, StreamLost, Unreachable, receive

_MAX_TRIES = 3
_FIRST_LOOK_SECONDS = 0.1


class ToolCalls:
    """Runs an execution's tool calls and steps on the tool pods: offer, claim, outcome, acknowledge."""

    def __init__(self, context: ExecutionContext, pods: Pods) -> None:
        self._context, self._pods = context, pods
        self._trace = context.trace
        self._journal, self._in_flight = context.journal, context.in_flight
        self._settings, self._policies = context.settings, context.policies
        self._results = ResultBudgets(context.journal, context.settings)

    async def execute(self, call: Activity) -> Activity:
        """Take a call to its outcome. It stays pending if the code cancels it before a pod has claimed it."""
        if self._policies and call.is_tool_call and (denied := await self._policies.before_tool(call)):
            call = await self._journal.compare_and_set(call, denied)
        steps: dict[str, Callable[[Activity], Awaitable[Activity]]] = {
            Status.PENDING: self._find_a_pod,
            Status.RUNNING: self._follow,
            Status.CANCELLED: self._lose,
        }
        while call.status in steps:
            if call.status == Status.PENDING and call.path in self._in_flight.withdrawn:
                return call
            call = await steps[call.status](call)
        if not call.error_code:
            await self._journal.record(events=events_of(call, "tool_result"), ended=call)
        return await self._journal.deliver(call)

    def _is_unwanted(self, call: Activity) -> bool:
        return self._in_flight.stopped.done() or call.path in self._in_flight.withdrawn

    async def _find_a_pod(self, call: Activity) -> Activity:
        self._in_flight.check_not_stopped()
        wait = self._settings.toolpod_wait_seconds
        budget = self._pods.retry_budget(wait, self._settings.lease_seconds)
        # Whether a pod may hold an offer that it has not answered.
        unanswered, cause = False, ""
        while True:
            try:
                await self._offer(call)
                return call
            except StreamLost as lost:
                unanswered = unanswered or not isinstance(lost, Declined)
                # A pod that has said why it declines may then turn unready, and its own words say more.
                cause = cause if cause and isinstance(lost, Unreachable) else str(lost)
                await budget.pause_after(lost)
            await self._journal.writes.confirm()
            call = await self._journal.reload(call)
            if call.status != Status.PENDING:
                return call
            if self._is_unwanted(call) or budget.has_run_out():
                break
        reason = f"No tool pod at {self._pods.target} took {call.name!r} within {wait:g} s: {cause}."
        if call.started_at and not self._is_unwanted(call):
            return await self._journal.compare_and_set(call, _unknown(call, reason))
        if unanswered:
            # The next try voids that offer, which must not start once we have stopped watching.
            call = await self._journal.compare_and_set(call, changes.next_try(call))
        if call.status != Status.PENDING or self._is_unwanted(call):
            return call
        # The call stays pending for a retry. Told that it failed, the model would end the turn without it.
        raise TurnError(
            FailureCode.UNAVAILABLE,
            f"{reason} It has not run. Start the tool pod or see its log, and retry the turn.",
        )

    async def _offer(self, call: Activity) -> None:
        """Returns once the pod's outcome is recorded."""
        lease, offer = self._settings.lease_seconds, await self._offer_for(call)
        # Numbered anew for each try, so that a rerun's events are not sent twice.
        emitted = itertools.count()
        with self._pods.stream() as stream:
            stream.send(ToPod(offer=offer))
            while True:
                report = (await receive(stream, lease)).report
                # This stream speaks for this try alone, whichever the pod names.
                report.tool_try.CopyFrom(offer.tool_try)
                if report.HasField("progress"):
                    accepted = await self._pass_on(call, next(emitted), report.progress)
                elif report.HasField("claim") and call.path in self._in_flight.withdrawn:
                    accepted = False
                else:
                    accepted = await self._record(call, report)
                stream.send(ToPod(ack=ReportAck(accepted=accepted)))
                if not accepted:
                    raise StreamLost("its claim was refused")
                if report.HasField("outcome"):
                    return
                if report.HasField("claim"):
                    call.started_at, call.rerunnable = call.started_at or now(), report.claim.rerunnable

    async def _pass_on(self, call: Activity, number: int, progress: Progress) -> bool:
        """An event that fails the turn leaves the call running, so that its outcome is still recorded."""
        try:
            await marks.progress(self._context, f"{call.path}/emit#{number}", call.scope, progress)
        except TurnError as error:
            self._in_flight.stop(error, call.position)
        return True

    async def _record(self, call: Activity, report: ToolReport) -> bool:
        noted: dict[str, object] = {}
        self._results.spend(call, report.outcome)
        if self._policies and call.is_tool_call and report.HasField("outcome"):
            noted = await self._policies.after_tool(call, report.outcome)
        if report.outcome.status == Status.COMPLETED:
            # Only an offer needs the site, and a completed call is never offered again.
            noted["detail"] = msgspec.structs.replace(call, **noted).detail_with(site="")
        self._journal.writes.begin_deferred()
        written = write_report(self._journal.db, report, noted)
        if not report.HasField("outcome"):
            return await committed(written)

        # A callback, so that the outcome is in memory before readers hear of its event.
        def remember(_: object) -> None:
            # A conflict means that the pod has told another engine first.
            if isinstance(written.exception(), Conflict | None):
                assign(call, _outcome_columns(report) | noted)

        self._journal.place.grow(report.ByteSize())
        written.add_done_callback(remember)
        if report.outcome.status in OUTCOMES and not report.outcome.error_code:
            # Two writes, since only the event and the order are fenced by the epoch, but one commit.
            await self._journal.record(events=events_of(call, "tool_result"), ended=call)
        return await committed(asyncio.shield(written))

    async def _offer_for(self, call: Activity) -> ToolOffer:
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
            budget=self._results.budget_for(call),
            max_json_depth=self._settings.max_json_depth,
            trace=tracing.current().trace,
            tracing=self._trace.options_for_pod(call) if self._trace else None,
        )

    async def _follow(self, call: Activity) -> Activity:
        """With no stream to its pod, watch the claim: the pod reports through whichever engine it reaches."""
        watch = LeaseExpiry[str](self._settings.lease_seconds, self._journal.lease.hearing_seconds)
        # After a takeover there may be a thousand of these, and their reads must leave time for other work.
        backoff = Backoff(_FIRST_LOOK_SECONDS, self._settings.lease_seconds / 8)
        while call.status == Status.RUNNING:
            if watch.lapsed({call.path: call.renewals}):
                return await self._lose(call)
            await backoff.pause()
            call = await self._journal.reload(call)
        self._journal.place.grow(len(call.output) + len(call.result or b""))
        return call

    async def _lose(self, call: Activity) -> Activity:
        """The call began and gave no result."""
        if call.rerunnable and call.tries < _MAX_TRIES:
            return await self._journal.compare_and_set(call, changes.next_try(call))
        reason = f"It has been tried {call.tries} times." if call.rerunnable else "It must not run twice."
        return await self._journal.compare_and_set(call, _unknown(call, reason))


def _unknown(call: Activity, reason: str) -> dict[str, object]:
    cause = call.error or f"The tool pod was lost while it ran {call.name!r}"
    error = (
        f"{cause}, which may have had its effect. {reason} "
        "Check what it did. Then retry the turn, with resolved to say how the call ended, or with "
        "rerun_unknown if it may run again."
    )
    return {
        "status": Status.UNKNOWN,
        "error_code": FailureCode.OUTCOME_UNKNOWN,
        "error": error,
        "ended_at": now(),
    }


def _outcome_columns(report: ToolReport) -> dict[str, object]:
    outcome = report.outcome
    # An earlier try may have run.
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
    """Whether it is a claim that has overtaken the write in which its owner schedules the call."""
    if not report.HasField("claim"):
        return False
    execution = await find(db, Execution, id=report.tool_try.execution_id, epoch=report.tool_try.epoch)
    return execution is not None and execution.writes < report.tool_try.writes


def write_report(db: Database, report: ToolReport, noted: Mapping[str, object]) -> asyncio.Future[None]:
    """An outcome has been through the policies by now, and `noted` is what else is stored with it."""
    tool_try = report.tool_try
    key = {
        "execution_id": tool_try.execution_id,
        "path": tool_try.path,
        "tries": tool_try.number,
        "claimant": report.claimant,
    }
    match report.WhichOneof("kind"):
        case "claim":
            return db.write(changes.claim(key, tool_try.epoch, report.claim.rerunnable, tool_try.writes))
        case "outcome":
            return db.write(changes.record_outcome(key, {**_outcome_columns(report), **noted}))
        case _:
            return db.write(changes.renew(key))
