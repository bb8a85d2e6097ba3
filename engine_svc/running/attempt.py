"""The engine's end of one attempt: it answers each of the runtime's requests from the journal."""

import asyncio
from collections.abc import Callable

import grpc

from agentengine._internal.errors import FailureCode, TurnError, unfit_arguments
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire import runtime_pb2 as wire
from engine_svc.policies import reviews
from engine_svc.running import waits
from engine_svc.running.journal import NewEvent
from engine_svc.running.model_requests import ModelRequests
from engine_svc.running.parts import Dispatch, Parts
from engine_svc.running.work import raise_if_fatal
from engine_svc.store import changes
from engine_svc.store.records import Activity, now
from engine_svc.streams import HandedOver, receive, send

Ending = wire.Commit | waits.Suspension
OpenStream = Callable[[], grpc.aio.StreamStreamCall[wire.ToRuntime, wire.FromRuntime]]


class Attempt:
    def __init__(self, parts: Parts, models: ModelRequests, dispatch: Dispatch) -> None:
        self._journal, self._work, self._settings = parts.journal, parts.work, parts.settings
        self._models, self._dispatch, self._may_review = models, dispatch, parts.may_review
        self._outbox: asyncio.Queue[wire.ToRuntime] = asyncio.Queue()
        # Each scope's latest model input, after the history.
        self._inputs: dict[str, list[bytes]] = {}
        # The calls whose waits this attempt has been through.
        self._answered: set[str] = set()
        self.accepted: wire.Accepted | None = None

    async def run(self, open_stream: OpenStream) -> Ending:
        """Raises `TurnError` if the runtime fails the turn, and `StreamLost` if it is lost."""
        patience = self._settings.stuck_seconds
        self._outbox.put_nowait(wire.ToRuntime(start=await self._start()))
        stream = open_stream()

        async def write() -> None:
            while True:
                await send(stream, await self._outbox.get(), None)

        writer = asyncio.create_task(write())
        try:
            while True:
                if ending := await self._handle(await receive(stream, patience)):
                    return ending
        finally:
            writer.cancel()
            stream.cancel()

    async def _start(self) -> wire.Start:
        execution, settings = self._journal.execution, self._settings
        return wire.Start(
            app=execution.app,
            execution_id=execution.id,
            session_id=execution.session_id,
            message=execution.message,
            state=self._journal.session.state,
            turns=[turn.items for turn in self._journal.turns],
            pinned=await self._journal.kept(execution.pinned) if execution.pinned else b"",
            heartbeat_seconds=settings.stuck_seconds / 4,
            max_agent_depth=settings.max_agent_depth,
            may_review=self._may_review,
            trace=tracing.current().trace,
        )

    async def _handle(self, message: wire.FromRuntime) -> Ending | None:
        match message.WhichOneof("kind"):
            case "accepted":
                await self._accept(message.accepted)
            case "model":
                self._reply(message.request_id, await self._model(message.model))
            case "call":
                self._reply(message.request_id, self._call(message.call))
            case "wait":
                calls = [self._held(path) or self._recorded_call(path) for path in message.wait.paths]
                answers = await waits.answers_or_suspension(self._journal, message.wait, calls)
                if isinstance(answers, waits.Suspension):
                    return answers
                self._answered.update(message.wait.paths)
                self._outbox.put_nowait(
                    wire.ToRuntime(request_id=message.request_id, wait=wire.WaitReply(answers=answers))
                )
            case "commit":
                return message.commit
            case "leaving":
                raise HandedOver("it is stopping")
            case "failure":
                raise TurnError(
                    FailureCode(message.failure.code), message.failure.message, message.failure.reason
                )
        return None

    async def _accept(self, accepted: wire.Accepted) -> None:
        self.accepted = accepted
        self._dispatch.prepare()
        execution = self._journal.execution
        execution.attempts += 1
        execution.app_version = accepted.app_version
        if execution.status == "pending":
            await self._journal.record(changes.change_execution(execution, status="running"))
            execution.status = "running"

    async def _model(self, request: wire.ModelRequest) -> Activity | asyncio.Task[Activity]:
        assert self.accepted
        execution = self._journal.execution
        execution.pinned = execution.pinned or self._journal.keep(self.accepted.pinned)
        items = [*self._inputs.get(request.scope, [])[: request.kept_items], *request.new_items]
        self._inputs[request.scope] = items
        model = await self._models.request(request, items, self.accepted.continue_on_changed_agent)
        if isinstance(model, Activity) and model.status == "held" and model.path in self._answered:
            return self._models.release(model)
        return model

    def _held(self, path: str) -> Activity | None:
        """The model call at `path`, if its response is or was held for review."""
        model = self._journal.activities.get(path) if self._may_review else None
        return model if model and model.details.held else None

    def _recorded_call(self, path: str) -> Activity:
        call = self._journal.activities.get(path)
        if call is None or not call.call_id or call.kind == "approval":
            raise TurnError(FailureCode.AGENT_ERROR, f"The runtime asked for {path}, which no model called.")
        return call

    def _call(self, request: wire.CallRequest) -> Activity | asyncio.Task[Activity]:
        call = self._recorded_call(request.path)
        if call.status == "pending" and not call.started_at and request.HasField("invalid"):
            error = unfit_arguments(request.invalid)
            return self._change(
                call, [("tool_result", call.path)], status="failed", error=error, ended_at=now()
            )
        if call.status != "failed":
            waits.check_approved(self._journal, call)
        if call.kind == "tool":
            return self._work.join(call, lambda: self._dispatch.tool(call))
        if call.kind == "handoff" and call.status == "pending":
            return self._change(
                call, [("handoff", call.path)], status="completed", started_at=now(), ended_at=now()
            )
        if call.kind == "agent" and call.status == "pending":
            return self._change(call, [("subagent_start", call.path)], status="running", started_at=now())
        if call.status == "running" and request.HasField("output"):
            events: list[NewEvent] = [("subagent_end", call.path), ("tool_result", call.path)]
            return self._change(
                call, events, status="completed", output=request.output.encode(), ended_at=now()
            )
        return call

    def _change(self, call: Activity, events: list[NewEvent], **values: object) -> asyncio.Task[Activity]:
        async def record() -> Activity:
            await self._journal.record(changed=[(call, values)], events=events)
            return call

        return self._work.join(call, record)

    def _reply(self, request_id: int, outcome: Activity | asyncio.Task[Activity]) -> None:
        if isinstance(outcome, asyncio.Task):
            _if_it_ends_well(outcome, lambda ended: self._reply(request_id, ended))
            return
        calls = self._journal.calls_of(outcome) if outcome.kind == "model" else []
        if len(calls) == 1 and calls[0].kind == "tool" and (running := self._work.on(calls[0])):
            # The Runner could only wait for it, and one reply costs less than two.
            _if_it_ends_well(running, lambda _: self._reply(request_id, outcome))
            return
        self._work.observer.replied(outcome)
        raise_if_fatal(outcome)
        reply = wire.ToRuntime(request_id=request_id)
        if self._held(outcome.path) and outcome.path not in self._answered:
            # Long after the approval too, so that every attempt counts its turns and groups its waits alike.
            reply.model.CopyFrom(reviews.stop(outcome))
        elif outcome.kind == "model":
            reply.model.items = outcome.output
            reply.model.calls.extend(map(self._as_recorded, calls))
        else:
            reply.call.CopyFrom(_result(outcome))
        self._outbox.put_nowait(reply)

    def _as_recorded(self, call: Activity) -> wire.RecordedCall:
        recorded = waits.as_recorded(self._journal, call)
        has_run = call.kind == "tool" and call.status in ("completed", "failed") and call.details.target
        if has_run and not call.error_code and self._journal.has_announced(("tool_result", call.path)):
            self._work.observer.replied(call)
            recorded.result.CopyFrom(_result(call))
        return recorded


def _result(call: Activity) -> wire.CallReply:
    return wire.CallReply(failed=call.status == "failed", output=call.output.decode())


def _if_it_ends_well(task: asyncio.Task[Activity], then: Callable[[Activity], None]) -> None:
    """Otherwise the turn is ending, and the Runner is never told."""

    def on_done(_: object) -> None:
        if not task.cancelled() and not task.exception():
            then(task.result())

    task.add_done_callback(on_done)
