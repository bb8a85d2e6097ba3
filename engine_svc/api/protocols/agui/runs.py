"""Serves one AG-UI run: its request, and its events from RUN_STARTED to RUN_FINISHED or RUN_ERROR."""

import contextlib
import time
from collections.abc import AsyncGenerator

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from starlette.requests import Request
from starlette.responses import Response

from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.http_api.serializers import parse_json_field
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.api.protocols.agui import inputs, interrupts
from engine_svc.api.protocols.agui.events import EventTranslator
from engine_svc.api.protocols.agui.messages import ClientMessages
from engine_svc.api.protocols.context import AdapterContext
from engine_svc.operations.streaming.subscriptions import Events
from engine_svc.operations.threads.runs import ModelUsage, ThreadRun
from engine_svc.telemetry import metrics

# A run stays open through a timer that is this short, and waits a little longer for the turn to wake.
SHORT_TIMER_SECONDS = 60
_WAKING_SECONDS = 5
# These errors are about the state of the thread, and not about the form of the request. Clients expect them
# as RUN_ERROR events.
_AS_RUN_ERROR = (RequestCode.RESUME_INPUT_INVALID, RequestCode.SESSION_BUSY)

_AgUiStream = AsyncGenerator[ag.BaseEvent, None]


async def serve(context: AdapterContext, request: Request, caller: Caller) -> Response:
    async with context.read_body(request) as body:
        run_input, warnings = inputs.parse(body)
        thread_request = inputs.thread_request(request, run_input, warnings)
        started = ag.RunStartedEvent(
            thread_id=run_input.thread_id, run_id=run_input.run_id, protocol_version=ag.PROTOCOL_VERSION
        )
        try:
            run = await context.operations.threads.begin(thread_request, caller)
        except RequestError as error:
            if error.code not in _AS_RUN_ERROR:
                raise
            metrics.rejected_requests.record(1, error.code.value)
            return context.stream(_encode_events(_rejected_run(started, error)), _encode_error)
        exchange = run.opened.exchange
        client_messages = ClientMessages(exchange.id, list(map(inputs.as_json, run_input.messages)))
    started.metadata = {"session_id": exchange.session_id, "execution_id": exchange.execution_id}
    if thread_request.warnings:
        started.metadata["warnings"] = list(dict.fromkeys(thread_request.warnings))
    translator = EventTranslator(exchange.execution_id, exchange.id, client_messages)
    events = _RunStream(context, caller, run, translator, started).events()
    return context.stream(_encode_events(events), _encode_error, run.opened)


async def _rejected_run(started: ag.RunStartedEvent, error: RequestError) -> _AgUiStream:
    """Start the run and then raise the error, which the response sends as RUN_ERROR."""
    yield started
    raise error


async def _encode_events(events: _AgUiStream) -> AsyncGenerator[bytes, None]:
    encoder = EventEncoder()
    async with contextlib.aclosing(events):
        async for event in events:
            yield encoder.encode(event).encode()


def _encode_error(error: RequestError) -> bytes:
    code = error.details.get("code", error.code.value)
    return EventEncoder().encode(ag.RunErrorEvent(message=str(error), code=code)).encode()


class _RunStream:
    """Follows a run's turn, through any short timers, and yields the run's AG-UI events."""

    def __init__(
        self,
        context: AdapterContext,
        caller: Caller,
        run: ThreadRun,
        translator: EventTranslator,
        started: ag.RunStartedEvent,
    ) -> None:
        self._context, self._caller, self._run, self._translator, self._started = (
            context,
            caller,
            run,
            translator,
            started,
        )

    async def events(self) -> _AgUiStream:
        yield self._started
        last = api.Event(cursor=self._run.cursor)
        while True:
            async with contextlib.aclosing(await self._subscribe(last.cursor)) as events:
                async for last in events:
                    if last.WhichOneof("kind") not in ("done", "error"):
                        for each in self._translator.translate(last, await self._source_of(last)):
                            yield each
            if not await self._wakes_soon(last.done):
                break
        async for each in self._end(last):
            yield each

    async def _subscribe(self, cursor: str) -> Events:
        subscription, begun = self._context.operations.subscription, self._run.opened.started
        events = await subscription.watch(begun.execution, cursor) if cursor else subscription.events(begun)
        return self._context.tokens.until_revoked(self._caller, events)

    async def _source_of(self, event: api.Event) -> str:
        """Look up the source of a tool call whose source's name is ambiguous.

        Return "" for any other event.
        """
        is_ambiguous = (
            event.tool_call.source and len(self._translator.sources_named(event.tool_call.source)) != 1
        )
        return await self._run.caller_of(event.tool_call.call.call_id) if is_ambiguous else ""

    async def _wakes_soon(self, turn: api.Execution) -> bool:
        """Wait for a turn that is suspended on a short timer, and return whether it has gone on."""
        timers = [each.until.ToMilliseconds() / 1000 for each in turn.waiting_for if each.kind == "timer"]
        if turn.interrupts or not timers or (seconds := min(timers) - time.time()) > SHORT_TIMER_SECONDS:
            return False
        return await self._run.wakes_within(turn, max(0, seconds) + _WAKING_SECONDS)

    async def _end(self, last: api.Event) -> _AgUiStream:
        turn = last.error.execution if last.HasField("error") else last.done
        waits = (
            await self._interrupts(turn, last.cursor) if turn.status == api.EXECUTION_STATUS_SUSPENDED else []
        )
        for each in self._translator.end(turn, waits):
            yield each
        result = await self._run.finish(turn, self._translator.text, [each.id for each in waits], last.cursor)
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
            result=parse_json_field(turn.output_json),
            usage=usage,
        )

    async def _interrupts(self, turn: api.Execution, cursor: str) -> list[ag.Interrupt]:
        query = api.ListInterruptsRequest(execution_id=turn.execution_id, limit=1000)
        listed = await self._context.operations.interrupts.list(query, self._caller)
        waits = interrupts.from_turn(turn, {each.id: each for each in listed.interrupts}, cursor)
        for each in waits:
            each.subagent_run_id = self._translator.subagent_of(each.tool_call_id)
        return waits


def _usage(used: ModelUsage) -> ag.TokenUsage:
    """Convert a model's usage.

    A detail that is zero is left out, because the engine cannot tell it from one that was not reported.
    """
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
