"""Makes a new model call, and records how it ended.

It applies the policies to the request, has `model_tries` send it to a tool pod, and has `model_responses`
turn the response into activities. One write then records the model call and the tool calls that it made.
"""

import contextlib

import msgspec

from agentengine._internal import items
from agentengine._internal.errors import FailureCode, TurnError, over_limit
from agentengine._internal.executions import SUMMARY_SCOPE
from agentengine._internal.input_deltas import InputParts
from agentengine._internal.items import Item
from agentengine._internal.specs import ModelSpec, RaisedError, ResultDetails
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.toolpod_pb2 import FailedTry, ModelOutput, RunModelRequest, RunModelResponse
from engine_svc.execution import hosted_calls, marks, model_responses
from engine_svc.execution.context import ExecutionContext, ModelCall
from engine_svc.execution.in_flight import Withdrawn
from engine_svc.execution.model_tries import ModelTries, count_usage
from engine_svc.execution.pods import Pods
from engine_svc.store import usage_totals
from engine_svc.store.records import Activity, Detail, now
from engine_svc.store.statuses import ActivityStatus

_SUMMARY_DENIED = (
    " This was the call that summarizes the session's older turns. If later turns fail in the same way, "
    "start a new session, or make the guardrail redact instead of block."
)


class ModelCalls:
    """Runs an execution's new model calls on the tool pods."""

    def __init__(self, context: ExecutionContext, pods: Pods) -> None:
        self._context, self._pods = context, pods
        self._journal, self._in_flight = context.journal, context.in_flight
        self._settings, self._policies = context.settings, context.policies

    async def execute(self, call: ModelCall) -> Activity:
        """Make the call, and record its outcome.

        Raises `TurnError` if a policy denies one of its tool calls.
        """
        model, journal, spec = call.activity, self._journal, model_responses.parse_spec(call.request.spec)
        detail, tries = model.details, ModelTries(self._context, self._pods, model, spec)
        calls: list[Activity] = []
        response: list[Item] = []
        tries.begin()
        try:
            tries.raise_if_outcome_unknown("The engine was lost")
            last_message = await self._send_to_pod(call, spec, detail, tries)
            model.name = last_message.model or model.name
            if last_message.HasField("failure"):
                await self._note_failure(call, detail, last_message)
            else:
                response = items.decode(last_message.output.items)
                calls = await self._read_response(call, spec, detail, response, last_message.output)
        except Withdrawn:
            model.status = ActivityStatus.CANCELLED
        except TurnError as error:
            model.status, model.error_code, model.error = ActivityStatus.FAILED, error.code, str(error)
            if error.code == FailureCode.POLICY_DENIED and model.scope.startswith(SUMMARY_SCOPE):
                model.error += _SUMMARY_DENIED
        hosted = hosted_calls.collect(
            journal, model, spec, response, hide=model.status != ActivityStatus.COMPLETED
        )
        # A retry would repeat a failed model call, and with it the effects of its hosted tools. So such a
        # call is marked unknown instead.
        if model.error_code == FailureCode.OUTCOME_UNKNOWN or (
            model.error_code == FailureCode.TOO_LARGE and hosted.paths and tries.tools_with_effects
        ):
            model.status = ActivityStatus.UNKNOWN
        last_try = tries.finish(detail)
        model.ended_at, model.detail = now(), msgspec.json.encode(detail)
        await journal.record(
            *usage_totals.add_call(journal.execution, model.name, detail),
            new=[model, *hosted.new, *calls],
            changed=[*last_try, *hosted.changed],
            events=[*hosted.events, *([] if detail.guarded else model_responses.stream_events(model, calls))],
            ended=model if model_responses.is_deliverable(model, calls) else None,
        )
        if model.path in journal.guardrails_passed:
            await marks.release(journal, model.path)
        if spec.runner_retries and (raised := model.results.raised) and _is_outage(raised):
            failed_try = FailedTry(rate_limited=raised.status == 429, wait_seconds=raised.retry_after or 0)
            await tries.record_failure(failed_try)
        return model_responses.raise_if_denied(model, calls)

    async def _send_to_pod(
        self, call: ModelCall, spec: ModelSpec, detail: Detail, tries: ModelTries
    ) -> RunModelResponse:
        path = call.activity.path
        request, input = await self._build_request(call, spec, detail)
        hide_deltas = detail.withheld or bool(self._policies and self._policies.rules.holds_text)
        # Outside workflow code, a call whose text callers may have seen runs to its end even if the code
        # cancels it, so that their streams stay complete.
        is_unseen = detail.withheld or (detail.guarded and path not in self._journal.guardrails_passed)
        may_cancel = (is_unseen or detail.in_workflow) and not tries.tools_with_effects
        async with self._in_flight.until_withdrawn(path) if may_cancel else contextlib.nullcontext():
            return await tries.send_until_answered(request, input, hide_deltas, detail.guarded)

    async def _note_failure(self, call: ModelCall, detail: Detail, last_message: RunModelResponse) -> None:
        """Mark the call as failed, for the app's code to handle.

        Raises `TurnError` if the failure is fatal.
        """
        model, failure = call.activity, last_message.failure
        count_usage(self._context, model.name, last_message.spent, detail, answered=False)
        raised = msgspec.json.decode(last_message.raised, type=RaisedError) if last_message.raised else None
        if self._policies:
            await self._policies.after_model_failure(failure, raised, detail)
        if raised is None or (call.errors_are_fatal and not (raised.too_long and call.request.may_summarize)):
            raise TurnError(FailureCode(failure.code), failure.message)
        raised.code = failure.code
        model.status, model.error = ActivityStatus.FAILED, failure.message
        model.result = msgspec.json.encode(ResultDetails(raised=raised))

    async def _read_response(
        self, call: ModelCall, spec: ModelSpec, detail: Detail, response: list[Item], output: ModelOutput
    ) -> list[Activity]:
        """Apply the policies to a response, and return its tool calls. A held response has none yet."""
        model, files = call.activity, dict(output.files)
        count_usage(self._context, model.name, output, detail, answered=True)
        detail.raw_usage = output.raw_usage
        detail.deltas = list(output.deltas) if call.request.streamed else []
        detail.notes += output.notes
        if self._policies:
            self._policies.check_priced(model.name, detail)
        is_held = self._policies and await self._policies.after_model(
            response, files, output.ByteSize(), detail
        )
        model.result = msgspec.json.encode(ResultDetails(files=files)) if files else None
        if is_held:
            model_responses.check_limits(response, self._settings)
            model.status = ActivityStatus.HELD
            detail.held = ModelOutput(items=msgspec.json.encode(response)).SerializeToString()
            return []
        model.output, calls = await model_responses.process(self._context, model, detail, spec, response)
        model.status, detail.stream = ActivityStatus.COMPLETED, self._valid_stream_id(model, response)
        return calls

    async def _build_request(
        self, call: ModelCall, spec: ModelSpec, detail: Detail
    ) -> tuple[RunModelRequest, InputParts]:
        """Return the request for the pod and, separately, its input. Both have been through the policies."""
        request, turns = call.request, self._journal.turns
        history = [turn.items[1:-1] for turn in turns[len(turns) - request.history_turns :]]
        input = InputParts([*filter(None, [request.summary]), *history], call.scope_items)
        size, limit = input.size, self._settings.max_conversation_bytes
        if size > limit:
            message = over_limit("The conversation", size, limit, "--max-conversation-bytes")
            raise TurnError(FailureCode.TOO_LARGE, message)
        pod_request = RunModelRequest(
            spec=request.spec,
            execution_id=self._journal.execution.id,
            session_id=self._journal.execution.session_id,
            user_id=self._journal.execution.user_id,
            heartbeat_seconds=self._settings.stuck_seconds / 4,
            silence_seconds=self._settings.model_silence_seconds,
            max_file_bytes=self._settings.max_tool_bytes,
            trace=tracing.current().trace,
        )
        if self._policies:
            input = await self._policies.before_model(pod_request, input, detail)
            if any(tool.kind == "hosted" for tool in spec.tools):
                self._policies.before_hosted_tools(pod_request, call.activity.input, detail)
        return pod_request, input

    def _valid_stream_id(self, model: Activity, response: list[Item]) -> str:
        """Return the id of the draft that readers have, or "" if it is empty or the final text differs."""
        draft = self._journal.transcript.drafts[model.path]
        text = draft.text.since(0)
        has_deltas = text or draft.reasoning.since(0)
        return draft.stream if has_deltas and items.response_text(response).startswith(text) else ""


def _is_outage(raised: RaisedError) -> bool:
    return raised.status == 429 or raised.status >= 500 or raised.type == "APIConnectionError"
