"""Serves one run: a request, and the stream of events from RUN_STARTED to RUN_FINISHED or RUN_ERROR."""

import contextlib
import time
from collections.abc import AsyncGenerator

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from starlette.requests import Request
from starlette.responses import Response

from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.http_api.serializers import parsed
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.api.errors import store_outage_as_overload
from engine_svc.api.protocols.agui import inputs, interrupts
from engine_svc.api.protocols.agui.events import RunEvents
from engine_svc.api.protocols.agui.messages import HeldMessages
from engine_svc.api.protocols.replies import Front
from engine_svc.operations.subscriptions import Events
from engine_svc.operations.threads.runs import ModelUsage, ThreadRun
from engine_svc.telemetry import metrics

# A run stays open through a timer that is this short, and waits a little longer for the turn to wake.
SHORT_TIMER_SECONDS = 60
_WAKING_SECONDS = 5
# These are about a thread's interrupts, and not about the request's form. Clients expect them as events.
_AS_RUN_ERROR = (RequestCode.RESUME_INPUT_INVALID, RequestCode.SESSION_BUSY)

_Shown = AsyncGenerator[ag.BaseEvent, None]


async def serve(front: Front, request: Request, caller: Caller) -> Response:
    async with front.body(request) as body:
        given = inputs.parse(body)
        asked = inputs.thread_request(request, given)
        started = ag.RunStartedEvent(
            thread_id=given.thread_id, run_id=given.run_id, protocol_version=ag.PROTOCOL_VERSION
        )
        try:
            run = await front.operations.threads.begin(asked, caller)
        except RequestError as error:
            if error.code not in _AS_RUN_ERROR:
                raise
            metrics.refused.record(1, error.code.value)
            return front.stream(_encoded(_refusal(started, error)))
        exchange = run.opened.exchange
        held = HeldMessages(exchange.id, list(map(inputs.as_json, given.messages)))
    started.metadata = {"session_id": exchange.session_id, "execution_id": exchange.execution_id}
    if asked.warnings:
        started.metadata["warnings"] = list(dict.fromkeys(asked.warnings))
    shown = RunEvents(exchange.execution_id, exchange.id, held)
    return front.stream(_encoded(_Stream(front, caller, run, shown, started).events()), run.opened)


async def _refusal(started: ag.RunStartedEvent, error: RequestError) -> _Shown:
    yield started
    raise error


async def _encoded(events: _Shown) -> AsyncGenerator[bytes, None]:
    encoder = EventEncoder()
    try:
        with store_outage_as_overload():
            async with contextlib.aclosing(events):
                async for event in events:
                    yield encoder.encode(event).encode()
    except RequestError as error:
        code = error.details.get("code", error.code.value)
        yield encoder.encode(ag.RunErrorEvent(message=str(error), code=code)).encode()


class _Stream:
    def __init__(
        self, front: Front, caller: Caller, run: ThreadRun, shown: RunEvents, started: ag.RunStartedEvent
    ) -> None:
        self._front, self._caller, self._run, self._shown, self._started = front, caller, run, shown, started

    async def events(self) -> _Shown:
        yield self._started
        last = api.Event(cursor=self._run.cursor)
        while True:
            async with contextlib.aclosing(await self._follow(last.cursor)) as events:
                async for last in events:
                    if last.WhichOneof("kind") not in ("done", "error"):
                        for each in self._shown.of(last, await self._source_of(last)):
                            yield each
            if not await self._wakes_soon(last.done):
                break
        async for each in self._end(last):
            yield each

    async def _follow(self, cursor: str) -> Events:
        following, begun = self._front.operations.following, self._run.opened.begun
        events = await following.watch(begun.execution, cursor) if cursor else following.events(begun)
        return self._front.tokens.until_revoked(self._caller, events)

    async def _source_of(self, event: api.Event) -> str:
        is_unclear = event.tool_call.source and len(self._shown.sources_named(event.tool_call.source)) != 1
        return await self._run.caller_of(event.tool_call.call.call_id) if is_unclear else ""

    async def _wakes_soon(self, turn: api.Execution) -> bool:
        timers = [each.until.ToMilliseconds() / 1000 for each in turn.waiting_for if each.kind == "timer"]
        if turn.interrupts or not timers or (seconds := min(timers) - time.time()) > SHORT_TIMER_SECONDS:
            return False
        return await self._run.wakes_within(turn, max(0, seconds) + _WAKING_SECONDS)

    async def _end(self, last: api.Event) -> _Shown:
        turn = last.error.execution if last.HasField("error") else last.done
        waits = (
            await self._interrupts(turn, last.cursor) if turn.status == api.EXECUTION_STATUS_SUSPENDED else []
        )
        for each in self._shown.end(turn, waits):
            yield each
        result = await self._run.finish(turn, self._shown.text, [each.id for each in waits], last.cursor)
        usage = list(map(_usage, result.usage)) or None
        if result.state is not None:
            yield ag.StateSnapshotEvent(snapshot=result.state)
        if last.HasField("error"):
            reason = {"reason": last.error.reason} if last.error.reason else None
            yield ag.RunErrorEvent(message=turn.error, code=turn.error_code, usage=usage, metadata=reason)
            return
        outcome: ag.RunFinishedOutcome = ag.RunFinishedSuccessOutcome()
        if waits:
            outcome = ag.RunFinishedInterruptOutcome(interrupts=waits)
        elif turn.status == api.EXECUTION_STATUS_CANCELLED:
            outcome = ag.RunFinishedCancelledOutcome()
        yield ag.RunFinishedEvent(
            thread_id=self._started.thread_id,
            run_id=self._started.run_id,
            outcome=outcome,
            result=parsed(turn.output_json),
            usage=usage,
        )

    async def _interrupts(self, turn: api.Execution, cursor: str) -> list[ag.Interrupt]:
        asked = api.ListInterruptsRequest(execution_id=turn.execution_id, limit=1000)
        listed = await self._front.operations.interrupts.list(asked, self._caller)
        waits = interrupts.of_turn(turn, {each.id: each for each in listed.interrupts}, cursor)
        for each in waits:
            each.subagent_run_id = self._shown.subagent_of(each.tool_call_id)
        return waits


def _usage(used: ModelUsage) -> ag.TokenUsage:
    """A part that is zero is left out, since the engine cannot tell that from one that was not reported."""
    input_tokens, cached, output_tokens, reasoning, cache_writes = used.tokens
    return ag.TokenUsage(
        provider=used.provider or None,
        model=used.model or None,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        total_tokens=input_tokens + output_tokens,
        cached_input_tokens=cached or None,
        cache_write_input_tokens=cache_writes or None,
        reasoning_tokens=reasoning or None,
    )
