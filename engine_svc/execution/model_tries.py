"""Sends one model call to tool pods until one answers, and records each failed try in the journal.

A try that offers a hosted tool with effects is recorded before it is sent. If it is lost, it is repeated only
when someone asks for that.
"""

import secrets
from collections.abc import Iterator, Mapping
from itertools import count, takewhile

import msgspec

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.input_deltas import InputParts
from agentengine._internal.specs import ModelSpec
from agentengine._internal.wire.common_pb2 import Failure
from agentengine._internal.wire.toolpod_pb2 import (
    FailedTry,
    ModelOutput,
    ReportAck,
    RunModelRequest,
    RunModelResponse,
    ToPod,
)
from engine_svc.execution.context import ExecutionContext
from engine_svc.execution.pods import Pods
from engine_svc.policies import prices
from engine_svc.store import usage_totals
from engine_svc.store.records import Activity, Detail, now
from engine_svc.store.statuses import ActivityStatus
from engine_svc.streams import ResendBudget, StreamLost, receive
from engine_svc.transcript import Draft

_MAX_LOST_PODS = 5


class ModelTries:
    """Runs the tries of one model call. The tries that an earlier owner recorded count too."""

    def __init__(self, context: ExecutionContext, pods: Pods, model: Activity, spec: ModelSpec) -> None:
        self._context, self._pods, self._model = context, pods, model
        self._journal, self._settings = context.journal, context.settings
        # When the current try was sent.
        self._sent_at = model.started_at
        # The tools that make this call unsafe to repeat.
        self.tools_with_effects = [
            tool for tool in spec.tools if tool.kind == "hosted" and not tool.rerunnable
        ]

    def begin(self) -> None:
        """Show the call as running. If an earlier engine was lost during it, record that as a failed try."""
        journal = self._journal
        lost = journal.transcript.unfinished.get(self._model.path)
        if lost is None or self._running_try:
            journal.begin_model_call(self._model, [])
        else:
            error = "The engine was lost or stopped."
            lost = msgspec.structs.replace(lost, error=error, ended_at=self._model.started_at)
            journal.begin_model_call(self._model, [as_try(lost, journal.activities, journal.next_position())])

    def _recorded_tries(self) -> list[Activity]:
        return list(_tries_of(self._model, self._journal.activities))

    @property
    def _running_try(self) -> Activity | None:
        """The try that was recorded before it was sent and has not ended, if there is one."""
        return next((each for each in self._recorded_tries() if each.status == ActivityStatus.RUNNING), None)

    def raise_if_outcome_unknown(self, cause: str) -> None:
        """Raise `TurnError` if a try that may have had an effect was still running when `cause` happened."""
        if started := self._running_try:
            raise TurnError(
                FailureCode.OUTCOME_UNKNOWN,
                f"{cause} during a model call of agent {started.agent!r}, whose hosted tool {started.name!r} "
                "may have had an effect. Check what it did, and then retry the turn with rerun_unknown. If "
                f"it may always run again, set tools.{started.name}.on_unknown_outcome: rerun in agent.yaml.",
            )

    async def send_until_answered(
        self, request: RunModelRequest, input: InputParts, hide_deltas: bool, guarded: bool
    ) -> RunModelResponse:
        """Send the call until a pod gives an output or a failure, and return that last message.

        With `hide_deltas`, readers do not get the text as it arrives.
        """
        budget, lost_pods = self._resend_budget(), 0
        stuck_seconds = self._settings.stuck_seconds
        while True:
            await self._journal.check_ownership()
            self._context.in_flight.raise_if_failed()
            draft, pod_responded = self._new_draft(guarded), False
            try:
                with self._pods.stream() as stream:
                    self._pods.send_model_call(stream, request, input)
                    self._journal.writes.begin_deferred()
                    while True:
                        response, pod_responded = (await receive(stream, stuck_seconds)).model, True
                        match response.WhichOneof("kind"):
                            case "output" | "failure":
                                if response.keeps_input:
                                    self._pods.note_cached_input(stream, input)
                                return response
                            case "starting":
                                await self._record_start()
                                stream.send(ToPod(ack=ReportAck(accepted=True)))
                            case "failed_try":
                                draft = self._new_draft(guarded)
                                await self.record_failure(response.failed_try)
                                self._context.in_flight.raise_if_failed()
                            case "delta" | "reasoning_delta" if not hide_deltas:
                                draft.text.append(response.delta)
                                draft.reasoning.append(response.reasoning_delta)
                                self._journal.transcript.notify()
            except StreamLost as lost:
                self.raise_if_outcome_unknown("The tool pod was lost")
                lost_pods += pod_responded
                if not pod_responded:
                    await budget.pause_after(lost)
                if lost_pods >= _MAX_LOST_PODS or (not pod_responded and budget.has_run_out()):
                    raise TurnError(
                        FailureCode.UNAVAILABLE,
                        f"No tool pod at {self._pods.target} finished the model call: {lost}. "
                        "Start the tool pod or see its log, and retry the turn.",
                    ) from None
                if pod_responded:
                    budget = self._resend_budget()
                    await self.record_failure(
                        FailedTry(error=f"The tool pod was lost: {lost}."), announce=False
                    )
                    await budget.pause_after(lost)

    def _new_draft(self, guarded: bool) -> Draft:
        """Start an empty draft, which tells readers to drop the text that they have from an earlier try."""
        model, transcript = self._model, self._journal.transcript
        guarded = guarded and model.path not in self._journal.guardrails_passed
        draft = transcript.drafts[model.path] = Draft(model.scope, secrets.token_urlsafe(6), guarded)
        transcript.notify()
        return draft

    def _resend_budget(self) -> ResendBudget:
        return self._pods.resend_budget(self._settings.toolpod_wait_seconds, self._settings.stuck_seconds)

    def _new_try(self, name: str = "") -> Activity:
        model, number = self._model, len(self._recorded_tries())
        detail = Detail(hidden=model.details.hidden)
        new = self._journal.new_activity(
            f"{model.path}/try:{number}", "try", model.scope, name, model.agent, detail
        )
        new.input = b"{}"
        return new

    async def _record_start(self) -> None:
        """Record a try that may have an effect. The pod sends it to the provider only after this."""
        self._context.in_flight.raise_if_failed()
        tool = self.tools_with_effects[0]
        started = self._new_try(tool.mcp_server or tool.name)
        started.status, started.started_at = ActivityStatus.RUNNING, now()
        await self._journal.record(new=[started])

    async def record_failure(self, failed: FailedTry, announce: bool = True) -> None:
        """Record a failed try that is safe to repeat.

        With `announce`, readers are told why they must wait.
        """
        started, failure = self._running_try, Failure(message=failed.error)
        record = started or self._new_try()
        detail = record.details
        if policies := self._context.policies:
            await policies.after_model_failure(failure, None, detail)
        detail.rate_limited, detail.wait_seconds = failed.rate_limited, failed.wait_seconds
        detail.sent_at, self._sent_at = self._sent_at, now() + int(failed.wait_seconds * 1e6)
        name = failed.model or self._model.name
        count_usage(self._context, name, failed.spent, detail, answered=False)
        values = {
            "status": ActivityStatus.FAILED,
            "error": failure.message,
            "ended_at": now(),
            "detail": msgspec.json.encode(detail),
        }
        await self._journal.record(
            *usage_totals.add_call(self._journal.execution, name, detail),
            new=[] if started else [msgspec.structs.replace(record, **values)],
            changed=[(started, values)] if started else [],
            events=[("status", record.path)] if announce else [],
        )

    def finish(self, detail: Detail) -> list[tuple[Activity, dict[str, object]]]:
        """Note the failed tries on a call that has ended, and return the change that ends its last try."""
        model = self._model
        failed = [
            each for each in self._recorded_tries() if each.status == ActivityStatus.FAILED and each.error
        ]
        model.tries = len(failed) + 1
        detail.notes += [f"Try {number} failed. {each.error}" for number, each in enumerate(failed, 1)]
        if model.status in (ActivityStatus.FAILED, ActivityStatus.CANCELLED, ActivityStatus.UNKNOWN):
            detail.draft = self._journal.transcript.shown_text(model.path)
        status = (
            ActivityStatus.UNKNOWN if model.status == ActivityStatus.UNKNOWN else ActivityStatus.COMPLETED
        )
        return [(started, {"status": status, "ended_at": now()})] if (started := self._running_try) else []


def _tries_of(model: Activity, activities: Mapping[str, Activity]) -> Iterator[Activity]:
    paths = (f"{model.path}/try:{number}" for number in count())
    return map(activities.__getitem__, takewhile(activities.__contains__, paths))


def as_try(model: Activity, activities: Mapping[str, Activity], position: int) -> Activity:
    """Return `model` as a failed try, so that the record retains it when the call is made again."""
    earlier = list(_tries_of(model, activities))
    sent_at = min(model.last_sent_at(each for each in earlier if each.error), model.ended_at or now())
    copied_fields = ("hidden", "usage", "cache_write_tokens", "cost", "provider", "response_model")
    detail = Detail(sent_at=sent_at, **{name: getattr(model.details, name) for name in copied_fields})
    return Activity(
        execution_id=model.execution_id,
        path=f"{model.path}/try:{len(earlier)}",
        position=position,
        scope=model.scope,
        kind="try",
        name="",
        agent=model.agent,
        status=ActivityStatus.FAILED,
        ended_at=model.ended_at,
        error=model.error,
        detail=msgspec.json.encode(detail),
        input=b"{}",
    )


def count_usage(
    context: ExecutionContext, model: str, spent: ModelOutput, detail: Detail, answered: bool
) -> None:
    """Add a try's tokens and cost to `detail` and to the execution's totals.

    A try that was not `answered` counts only if the provider reported tokens for it.
    """
    detail.provider, detail.response_model = spent.provider, spent.response_model
    detail.response_id = spent.response_id
    tokens = spent.input_tokens, spent.cached_tokens, spent.output_tokens, spent.reasoning_tokens
    if not (answered or any(tokens)):
        return
    detail.usage, detail.cache_write_tokens = tokens, spent.cache_write_tokens
    detail.cost = prices.cost(context.policies.rules.prices if context.policies else (), model, spent)

    execution = context.journal.execution
    execution.input_tokens += spent.input_tokens
    execution.cached_tokens += spent.cached_tokens
    execution.cache_write_tokens += spent.cache_write_tokens
    execution.output_tokens += spent.output_tokens
    execution.reasoning_tokens += spent.reasoning_tokens
    execution.cost = None if execution.cost is None or detail.cost is None else execution.cost + detail.cost
