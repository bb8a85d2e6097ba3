"""A model call: sent to pods until one answers, and its response recorded."""

import secrets
from collections.abc import Sequence

import msgspec

from agentengine._internal.errors import FailureCode, TurnError, over_limit
from agentengine._internal.items import json_array
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.runtime_pb2 import ModelRequest
from agentengine._internal.wire.toolpod_pb2 import ModelOutput, RunModelRequest, RunModelResponse, ToPod
from engine_svc.lapses import Patience
from engine_svc.running import responses
from engine_svc.running.parts import Parts
from engine_svc.running.pods import Pods
from engine_svc.running.tool_calls import ToolCalls
from engine_svc.store.records import Activity, Detail, now
from engine_svc.streams import StreamLost, receive
from engine_svc.transcript import Draft

_MAX_TRIES = 5


class ModelCalls:
    def __init__(self, parts: Parts, pods: Pods, tools: ToolCalls) -> None:
        self._parts, self._pods, self._tools = parts, pods, tools
        self._journal, self._work = parts.journal, parts.work
        self._settings, self._policies = parts.settings, parts.policies

    async def settle(self, model: Activity, request: ModelRequest, scope_items: Sequence[bytes]) -> Activity:
        detail = model.details
        calls: list[Activity] = []
        claimed = False
        try:
            pod_request = await self._pod_request(request, scope_items, detail)
            quiet = detail.withheld or bool(self._policies and self._policies.rules.holds_text)
            last = await self._until_answered(model, ToPod(model=pod_request), quiet)
            model.name = last.model or model.name
            if last.HasField("failure"):
                detail.usage = self._count_tokens(last.spent) if last.HasField("spent") else None
                if self._policies:
                    await self._policies.after_model_failure(last.failure, detail)
                raise TurnError(FailureCode(last.failure.code), last.failure.message)
            detail.usage = self._count_tokens(last.output)
            responses.refuse_review_call(last.output)
            if self._policies:
                await self._policies.after_model(last.output, detail, request.judge)
            if detail.held:
                responses.check_limits(last.output, self._settings)
                model.status = "held"
            else:
                model.output, calls = await responses.read(
                    self._parts, model, detail, request.spec, last.output
                )
                model.status, detail.stream = "completed", self._stream_of(model, last.output)
                claimed = len(calls) == 1 and self._tools.claim_with_response(calls[0], last.claimant)
        except TurnError as error:
            model.status, model.error_code, model.error = "failed", error.code, str(error)
        model.ended_at, model.detail = now(), msgspec.json.encode(detail)
        await self._journal.record(new=[model, *calls], events=list(responses.announce(model, calls)))
        if claimed:
            self._tools.start_claimed(calls[0])
        return responses.unless_denied(model, calls)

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

    async def _until_answered(self, model: Activity, call: ToPod, withheld: bool) -> RunModelResponse:
        """A call that its pod is lost under has had no effect, so it starts over."""
        transcript = self._journal.transcript
        patience = self._patience()
        while True:
            await self._journal.check_still_ours()
            self._work.check_not_stopped()
            draft = transcript.drafts[model.path] = Draft(model.scope, secrets.token_urlsafe(6))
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

    def _stream_of(self, model: Activity, output: ModelOutput) -> str:
        """Readers keep the deltas that they have, unless the whole text turned out otherwise."""
        draft = self._journal.transcript.drafts[model.path]
        whole = "".join(message.text for message in output.messages)
        return draft.stream if whole.startswith(draft.text_from(0)) else ""
