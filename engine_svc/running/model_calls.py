"""A model call: sent to pods until one answers, and its response recorded."""

import contextlib
import secrets
from collections.abc import Sequence

import msgspec

from agentengine._internal import items
from agentengine._internal.errors import FailureCode, TurnError, over_limit
from agentengine._internal.items import json_array
from agentengine._internal.specs import Raised, Result
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.runtime_pb2 import ModelRequest
from agentengine._internal.wire.toolpod_pb2 import ModelOutput, RunModelRequest, RunModelResponse, ToPod
from engine_svc.lapses import Patience
from engine_svc.running import marks, responses
from engine_svc.running.context import ExecutionContext, ModelCall
from engine_svc.running.in_flight import Withdrawn
from engine_svc.running.pods import Pods
from engine_svc.store.records import Activity, Detail, now
from engine_svc.store.statuses import Status
from engine_svc.streams import StreamLost, receive
from engine_svc.transcript import Draft

_MAX_TRIES = 5


class ModelCalls:
    """Runs an execution's new model calls on the tool pods."""

    def __init__(self, context: ExecutionContext, pods: Pods) -> None:
        self._context, self._pods = context, pods
        self._journal, self._in_flight = context.journal, context.in_flight
        self._settings, self._policies = context.settings, context.policies

    async def execute(self, call: ModelCall) -> Activity:
        model, journal = call.activity, self._journal
        detail = model.details
        calls: list[Activity] = []
        try:
            last = await self._ask_a_pod(call, detail)
            model.name = last.model or model.name
            if last.HasField("failure"):
                await self._note_failure(call, detail, last)
            else:
                calls = await self._read_response(call, detail, last.output)
        except Withdrawn:
            model.status = Status.CANCELLED
        except TurnError as error:
            model.status, model.error_code, model.error = Status.FAILED, error.code, str(error)
        model.ended_at, model.detail = now(), msgspec.json.encode(detail)
        await journal.record(
            new=[model, *calls],
            events=[] if detail.guarded else responses.events(model, calls),
            ended=model if responses.may_go_on(model, calls) else None,
        )
        if model.path in journal.released:
            await marks.release(journal, model.path)
        return responses.unless_denied(model, calls)

    async def _ask_a_pod(self, call: ModelCall, detail: Detail) -> RunModelResponse:
        model = call.activity
        request = ToPod(model=await self._pod_request(call.request, call.scope_items, detail))
        quiet = detail.withheld or bool(self._policies and self._policies.rules.holds_text)
        # A call whose text callers may have runs to its end, so that their streams stay whole.
        may_abort = detail.withheld or (detail.guarded and model.path not in self._journal.released)
        async with self._in_flight.until_withdrawn(model.path) if may_abort else contextlib.nullcontext():
            return await self._until_answered(model, request, quiet, detail.guarded)

    async def _note_failure(self, call: ModelCall, detail: Detail, last: RunModelResponse) -> None:
        """Raises `TurnError`, unless the failure is one for the app's code to handle."""
        model, failure = call.activity, last.failure
        detail.usage = self._count_tokens(last.spent) if last.HasField("spent") else None
        raised = msgspec.json.decode(last.raised, type=Raised) if last.raised else None
        if self._policies:
            await self._policies.after_model_failure(failure, raised, detail)
        if call.errors_are_fatal or raised is None:
            raise TurnError(FailureCode(failure.code), failure.message)
        raised.code = failure.code
        model.status, model.error = Status.FAILED, failure.message
        model.result = msgspec.json.encode(Result(raised=raised))

    async def _read_response(self, call: ModelCall, detail: Detail, output: ModelOutput) -> list[Activity]:
        model, response = call.activity, items.decode(output.items)
        detail.usage, detail.raw_usage = self._count_tokens(output), output.raw_usage
        detail.deltas = list(output.deltas) if call.request.streamed else []
        if self._policies and await self._policies.after_model(response, len(output.items), detail):
            responses.check_limits(response, self._settings)
            model.status = Status.HELD
            detail.held = ModelOutput(items=msgspec.json.encode(response)).SerializeToString()
            return []
        model.output, calls = await responses.read(self._context, model, detail, call.request.spec, response)
        model.status, detail.stream = Status.COMPLETED, self._stream_of(model, response)
        return calls

    async def _pod_request(
        self, request: ModelRequest, scope_items: Sequence[bytes], detail: Detail
    ) -> RunModelRequest:
        turns = self._journal.turns
        history = [turn.items[1:-1] for turn in turns[len(turns) - request.history_turns :]]
        conversation = json_array([*history, *scope_items])
        limit = self._settings.max_conversation_bytes
        if len(conversation) > limit:
            message = over_limit("The conversation", len(conversation), limit, "--max-conversation-bytes")
            raise TurnError(FailureCode.TOO_LARGE, message)
        pod_request = RunModelRequest(
            spec=request.spec,
            input=conversation,
            execution_id=self._journal.execution.id,
            session_id=self._journal.execution.session_id,
            heartbeat_seconds=self._settings.stuck_seconds / 4,
            silence_seconds=self._settings.model_silence_seconds,
            trace=tracing.current().trace,
        )
        if self._policies:
            await self._policies.before_model(pod_request, [*history, *scope_items], detail)
        return pod_request

    async def _until_answered(
        self, model: Activity, call: ToPod, withheld: bool, guarded: bool
    ) -> RunModelResponse:
        """A call that its pod is lost under has had no effect, so it starts over."""
        transcript = self._journal.transcript
        patience = self._patience()
        while True:
            await self._journal.check_still_ours()
            self._in_flight.check_not_stopped()
            guarded = guarded and model.path not in self._journal.released
            draft = transcript.drafts[model.path] = Draft(model.scope, secrets.token_urlsafe(6), guarded)
            transcript.notify()
            taken = False
            try:
                async with self._pods.send(call, self._settings.stuck_seconds) as stream:
                    while True:
                        response = (await receive(stream, self._settings.stuck_seconds)).model
                        taken = True
                        if response.WhichOneof("kind") in ("output", "failure"):
                            return response
                        if response.delta and not withheld:
                            draft.append(response.delta)
                            transcript.notify()
            except StreamLost as lost:
                if taken and model.tries < _MAX_TRIES:
                    model.tries += 1
                    patience = self._patience()
                elif taken or patience.has_run_out():
                    raise TurnError(
                        FailureCode.UNAVAILABLE,
                        f"No tool pod at {self._pods.target} finished the model call: {lost}. "
                        "Start the tool pod or see its log, and retry the turn.",
                    ) from None
            await patience.pause()

    def _patience(self) -> Patience:
        return Patience(self._settings.toolpod_wait_seconds, self._settings.stuck_seconds)

    def _count_tokens(self, output: ModelOutput) -> tuple[int, int, int, int]:
        execution = self._journal.execution
        execution.input_tokens += output.input_tokens
        execution.cached_tokens += output.cached_tokens
        execution.output_tokens += output.output_tokens
        execution.reasoning_tokens += output.reasoning_tokens
        return output.input_tokens, output.cached_tokens, output.output_tokens, output.reasoning_tokens

    def _stream_of(self, model: Activity, response: list[items.Item]) -> str:
        """Readers keep the deltas that they have, unless the whole text turned out otherwise."""
        draft = self._journal.transcript.drafts[model.path]
        return draft.stream if items.response_text(response).startswith(draft.text_from(0)) else ""
