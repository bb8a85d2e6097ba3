"""A model call: replayed from the journal, joined in flight, or sent to a pod and recorded."""

import asyncio
import functools
import re
import secrets
from collections.abc import Sequence

import msgspec

from agentengine._internal.errors import FailureCode, TurnError, over_limit
from agentengine._internal.items import json_array
from agentengine._internal.specs import ModelSpec
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.runtime_pb2 import ModelRequest
from agentengine._internal.wire.toolpod_pb2 import ModelOutput, RunModelRequest, RunModelResponse, ToPod
from engine_svc.lapses import Patience
from engine_svc.running import responses
from engine_svc.running.parts import Parts
from engine_svc.running.tool_calls import ToolCalls
from engine_svc.running.work import raise_if_fatal
from engine_svc.store.records import Activity, Detail, digest, now
from engine_svc.streams import StreamLost, receive
from engine_svc.transcript import Draft

_MAX_TRIES = 5
# What the SDK tells a model that calls a tool which its agent lacks.
_NOT_FOUND = re.compile(rb"Tool '([\w-]+)' not found")


@functools.lru_cache(maxsize=64)
def _parse_spec(spec: bytes) -> ModelSpec:
    return msgspec.json.decode(spec, type=ModelSpec)


class ModelCalls:
    def __init__(self, parts: Parts, tools: ToolCalls) -> None:
        self._journal, self._work, self._pods = parts.journal, parts.work, parts.pods
        self._settings, self._policies = parts.settings, parts.policies
        self._tools = tools
        self._unrecorded: dict[str, Activity] = {}

    def expect(self) -> None:
        self._pods.expect_a_call()

    async def request(
        self, request: ModelRequest, scope_items: Sequence[bytes], may_change: bool
    ) -> Activity | asyncio.Task[Activity]:
        """`scope_items` is the input after the history. `may_change` lets all but the input differ."""
        path = responses.in_scope(request.scope, f"model:{request.ordinal}")
        new_items = json_array(request.new_items)
        known = self._journal.activities.get(path) or self._unrecorded.get(path)
        if known:
            await self._check_same(known, request, new_items, may_change)
            if path in self._journal.activities:
                return self._journal.activities[path]
        else:
            spec = _parse_spec(request.spec)
            detail = Detail(
                spec=self._journal.keep(request.spec),
                history_turns=request.history_turns,
                kept_items=request.kept_items,
                withheld=request.withhold_text,
            )
            known = self._unrecorded[path] = Activity(
                execution_id=self._journal.execution.id,
                path=path,
                position=self._journal.next_position(),
                scope=request.scope,
                kind="model",
                name=spec.llm_id,
                agent=spec.agent,
                started_at=now(),
                detail=msgspec.json.encode(detail),
                input=new_items,
            )
        return self._work.join(known, functools.partial(self._call, known, request, scope_items))

    async def _check_same(
        self, known: Activity, request: ModelRequest, new_items: bytes, may_change: bool
    ) -> None:
        detail = known.details
        parts = []
        if not may_change and digest(request.spec) != detail.spec:
            parts += _differences(
                _parse_spec(await self._journal.kept(detail.spec)), _parse_spec(request.spec)
            )
        advice = "Restore the agent as it was, or set durability.on_changed_agent: continue in agent.yaml."
        if (detail.history_turns, detail.kept_items, known.input) != (
            request.history_turns,
            request.kept_items,
            new_items,
        ):
            parts.append("input")
            advice = _advice_on_input(known.input, new_items)
        if parts:
            raise TurnError(
                FailureCode.NONDETERMINISTIC,
                f"On replay, activity {known.path} of agent {known.agent!r} differs from its record in its "
                f"{' and '.join(parts)}. {advice}",
            )

    async def _call(self, model: Activity, request: ModelRequest, scope_items: Sequence[bytes]) -> Activity:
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
                model.output, calls = await self._read(model, detail, request.spec, last.output)
                model.status, detail.stream = "completed", self._stream_of(model, last.output)
                claimed = len(calls) == 1 and self._tools.claim_with_response(calls[0], last.claimant)
        except TurnError as error:
            model.status, model.error_code, model.error = "failed", error.code, str(error)
        model.ended_at, model.detail = now(), msgspec.json.encode(detail)
        await self._journal.record(new=[model, *calls], events=list(responses.announce(model, calls)))
        del self._unrecorded[model.path]
        if claimed:
            self._tools.start_claimed(calls[0])
        return _unless_denied(model, calls)

    def release(self, model: Activity) -> asyncio.Task[Activity]:
        """Record a held response as any other, now that it has been approved."""

        async def record() -> Activity:
            detail = model.details
            spec = await self._journal.kept(detail.spec)
            output, calls = await self._read(model, detail, spec, ModelOutput.FromString(detail.held))
            values = {"status": "completed", "output": output, "detail": msgspec.json.encode(detail)}
            events = responses.announce(msgspec.structs.replace(model, status="completed"), calls)
            await self._journal.record(new=calls, changed=[(model, values)], events=list(events))
            return _unless_denied(model, calls)

        return self._work.join(model, record)

    async def _read(
        self, model: Activity, detail: Detail, spec: bytes, output: ModelOutput
    ) -> tuple[bytes, list[Activity]]:
        tools = _parse_spec(spec).tools
        items, calls = responses.read_response(self._journal, model, tools, output, self._settings)
        detail.calls = [call.path for call in calls]
        if self._policies:
            for call in calls:
                await self._policies.on_new_call(call)
        return items, calls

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


def _unless_denied(model: Activity, calls: list[Activity]) -> Activity:
    for call in calls:
        raise_if_fatal(call)
    return model


def _advice_on_input(recorded: bytes, replayed: bytes) -> str:
    if gone := sorted(set(_NOT_FOUND.findall(replayed)) - set(_NOT_FOUND.findall(recorded))):
        return (
            f"The turn has used the tool or handoff {gone[0].decode()!r}, which is gone. Restore it for now."
        )
    return "Make guardrails, input builders and output extractors pure, and restore any that changed."


def _differences(recorded: ModelSpec, replayed: ModelSpec) -> list[str]:
    parts = {
        "instructions": ("agent", "instructions"),
        "tools": ("tools",),
        "settings": ("llm_id", "settings", "output_schema"),
    }
    return [
        part
        for part, names in parts.items()
        if any(getattr(recorded, name) != getattr(replayed, name) for name in names)
    ]
