"""A tool call: offered to pods until one claims it, then followed until its outcome is recorded."""

import asyncio

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.toolpod_pb2 import (
    ReportAck,
    ToolOffer,
    ToolOutcome,
    ToolReport,
    ToolTry,
    ToPod,
)
from engine_svc.lapses import LapseWatch, Patience
from engine_svc.running import claims
from engine_svc.running.journal import assign
from engine_svc.running.parts import Parts
from engine_svc.running.pods import Pods
from engine_svc.running.work import TurnIsEnding
from engine_svc.store import changes
from engine_svc.store.database import Conflict, was_kept
from engine_svc.store.records import Activity, digest, now
from engine_svc.streams import Declined, StreamLost, receive, send

_MAX_TRIES = 3
_FOLLOW_SECONDS = 0.1
_UNCLAIMED = {"status": "pending", "claimant": "", "rerunnable": 0, "started_at": None}


class ToolCalls:
    def __init__(self, parts: Parts, pods: Pods) -> None:
        self._journal, self._work, self._pods = parts.journal, parts.work, pods
        self._settings, self._policies = parts.settings, parts.policies
        # By path, the claims that were made with a response, and that no pod has been told of.
        self._unsent: dict[str, Activity] = {}
        self._work.when_abandoned.append(self._give_up_unsent)

    def claim_with_response(self, call: Activity, claimant: str) -> bool:
        """Give a response's only call, which is yet to be recorded, to the pod that made the response.

        That saves a commit and four messages. Nothing has run until the pod has the offer, so a rerun is
        safe for now: a pod whose tool must not run twice claims it again, to say so, before it starts.
        """
        detail = call.details
        is_plain = (call.kind, call.status) == ("tool", "pending") and not detail.mcp_server
        is_gated = detail.needs_approval or (self._policies and self._policies.may_deny_tools)
        if not claimant or not is_plain or is_gated or self._work.stopped.done():
            return False
        call.status, call.claimant, call.rerunnable, call.started_at = "running", claimant, 1, now()
        self._unsent[call.path] = call
        return True

    def start_claimed(self, call: Activity) -> None:
        """Once that claim has been recorded."""

        async def offer() -> Activity:
            del self._unsent[call.path]
            try:
                # The turn may have failed while the claim was being written.
                self._work.check_not_stopped()
                await self._offer(call)
            except (TurnIsEnding, Declined):
                return await self.settle(await self._journal.race_pod(call, _UNCLAIMED))
            except StreamLost:
                return await self.settle(await self._journal.reload(call))
            return await self.settle(call)

        self._work.join(call, offer)

    def _give_up_unsent(self) -> None:
        """Report for the pod, so that a call which never ran does not stand as begun."""
        never_ran = ToolOutcome(status="cancelled", never_ran=True)
        for call in self._unsent.values():
            report = ToolReport(tool_try=self._try_of(call), claimant=call.claimant, outcome=never_ran)
            # If it is not kept, then the claim was not either, or it lapses.
            claims.write_report(self._journal.db, report, {}).add_done_callback(asyncio.Future.exception)

    async def settle(self, call: Activity) -> Activity:
        if self._policies and (denied := await self._policies.before_tool(call)):
            call = await self._journal.race_pod(call, denied)
        steps = {"pending": self._find_a_pod, "running": self._follow, "cancelled": self._lose}
        while call.status in steps:
            call = await steps[call.status](call)
        if not call.error_code:
            await self._journal.record(events=[("tool_result", call.path)])
        return call

    async def _find_a_pod(self, call: Activity) -> Activity:
        self._work.check_not_stopped()
        wait = self._settings.toolpod_wait_seconds
        patience = Patience(wait, self._settings.lease_seconds)
        # Whether a pod may hold an offer that it has not answered.
        unanswered = False
        while True:
            try:
                await self._offer(call)
                return call
            except StreamLost as lost:
                unanswered = unanswered or not isinstance(lost, Declined)
                reason = f"No tool pod at {self._pods.target} took {call.name!r} within {wait:g} s: {lost}."
            await patience.pause()
            call = await self._journal.reload(call)
            if call.status != "pending":
                return call
            if self._work.stopped.done() or patience.has_run_out():
                break
        if call.started_at and not self._work.stopped.done():
            return await self._journal.race_pod(call, _unknown(call, reason))
        if unanswered:
            # The next try voids that offer, which must not start once we have stopped watching.
            call = await self._journal.race_pod(call, changes.next_try(call))
        if call.status != "pending" or self._work.stopped.done():
            return call
        # The call stays pending for a retry. Told that it failed, the model would end the turn without it.
        raise TurnError(
            FailureCode.UNAVAILABLE,
            f"{reason} It has not run. Start the tool pod or see its log, and retry the turn.",
        )

    async def _offer(self, call: Activity) -> None:
        """Returns once the pod's outcome is recorded."""
        lease, offer = self._settings.lease_seconds, self._offer_for(call)
        async with self._pods.send(ToPod(offer=offer), lease) as stream:
            while True:
                report = (await receive(stream, lease)).report
                # This stream speaks for this try alone, whichever the pod names.
                report.tool_try.CopyFrom(offer.tool_try)
                accepted = await self._record(call, report)
                ended = accepted and report.HasField("outcome")
                # After a response's only call, the next model call follows at once and stands for the ack.
                if not (ended and offer.claimant):
                    await send(stream, ToPod(ack=ReportAck(accepted=accepted)), lease)
                if ended:
                    return
                if not accepted:
                    raise StreamLost("its claim was refused")
                call.started_at = call.started_at or now()

    async def _record(self, call: Activity, report: ToolReport) -> bool:
        noted: dict[str, object] = {}
        if self._policies and report.HasField("outcome"):
            noted = await self._policies.after_tool(call, report.outcome)
        written = claims.write_report(self._journal.db, report, noted)
        if not report.HasField("outcome"):
            return await was_kept(written)

        # A callback, so that the outcome is in memory before readers hear of its event.
        def remember(_: object) -> None:
            # A conflict means that the pod has told another engine first.
            if isinstance(written.exception(), Conflict | None):
                assign(call, claims.outcome_values(report) | noted)

        self._journal.place.grow(report.ByteSize())
        written.add_done_callback(remember)
        if report.outcome.status != "cancelled" and not report.outcome.error_code:
            # Two writes, since only the event is fenced by the epoch, but one commit.
            await self._journal.record(events=[("tool_result", call.path)])
        return await was_kept(asyncio.shield(written))

    def _try_of(self, call: Activity) -> ToolTry:
        execution = self._journal.execution
        return ToolTry(execution_id=execution.id, path=call.path, number=call.tries, epoch=execution.epoch)

    def _offer_for(self, call: Activity) -> ToolOffer:
        execution, detail = self._journal.execution, call.details
        return ToolOffer(
            tool_try=self._try_of(call),
            tool=detail.target,
            mcp_server=detail.mcp_server,
            arguments=call.input,
            claimant=call.claimant,
            rerunnable_by_default=detail.repeatable,
            without_approval=not detail.needs_approval,
            session_id=execution.session_id,
            user_id=execution.user_id,
            context=execution.context,
            idempotency_key=digest(execution.id.encode(), call.path.encode()),
            heartbeat_seconds=self._settings.lease_seconds / 4,
            max_result_bytes=self._settings.max_tool_bytes,
            max_json_depth=self._settings.max_json_depth,
            trace=tracing.current().trace,
        )

    async def _follow(self, call: Activity) -> Activity:
        """With no stream to its pod, watch the claim: the pod reports through whichever engine it reaches."""
        watch = LapseWatch[str](self._settings.lease_seconds, self._journal.lease.steady_seconds)
        while call.status == "running":
            if watch.lapsed({call.path: call.renewals}):
                return await self._lose(call)
            await asyncio.sleep(_FOLLOW_SECONDS)
            call = await self._journal.reload(call)
        return call

    async def _lose(self, call: Activity) -> Activity:
        """The call began and gave no result."""
        if call.rerunnable and call.tries < _MAX_TRIES:
            return await self._journal.race_pod(call, changes.next_try(call))
        reason = f"It has been tried {call.tries} times." if call.rerunnable else "It must not run twice."
        return await self._journal.race_pod(call, _unknown(call, reason))


def _unknown(call: Activity, reason: str) -> dict[str, object]:
    cause = call.error or f"The tool pod was lost while it ran {call.name!r}"
    error = (
        f"{cause}, which may have had its effect. {reason} "
        "Check what it did, and then retry the turn with rerun_unknown if it may run again."
    )
    return {"status": "unknown", "error_code": FailureCode.OUTCOME_UNKNOWN, "error": error, "ended_at": now()}
