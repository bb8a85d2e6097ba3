"""The engine's end of one attempt: it answers each activity that the runtime schedules with its outcome."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVarTuple

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.executions import DURABLE_WAITS
from agentengine._internal.input_deltas import Items
from agentengine._internal.rpc import multiplexing
from agentengine._internal.wire import runtime_pb2 as wire
from engine_svc.execution import attempt_messages, marks, scheduling, waits, workflows
from engine_svc.execution.context import Dispatch, ExecutionContext
from engine_svc.execution.in_flight import raise_if_fatal
from engine_svc.execution.model_requests import ModelRequests
from engine_svc.execution.open_waits import Advance, OpenWaits
from engine_svc.execution.result_budgets import check_turn_size
from engine_svc.store import changes
from engine_svc.store.records import Activity, Detail
from engine_svc.store.statuses import Status
from engine_svc.streams import Declined, HandedOver, receive

Ts = TypeVarTuple("Ts")
Ending = wire.Commit | waits.Suspension
Stream = multiplexing.Stream[wire.FromRuntime, wire.ToRuntime]


class NeedsTurns(Declined):
    """The runtime did not take the attempt, because it needs the conversation from this turn on."""

    def __init__(self, first: int) -> None:
        self.first = first


class _Blocked(NamedTuple):
    """An activity that cannot go on until a wait ends. The two are the same, except for a review."""

    activity: Activity
    wait: Activity
    advance: Advance
    detail: Detail


class Attempt:
    """One stream to a runtime, from its `Start` to a commit, a suspension or a failure."""

    def __init__(self, context: ExecutionContext, models: ModelRequests, dispatch: Dispatch) -> None:
        self._context, self._models, self._dispatch = context, models, dispatch
        self._journal, self._in_flight = context.journal, context.in_flight
        self._ending: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        # Each scope's latest model input, after the history.
        self._inputs: dict[str, Items] = {}
        # The digest of the run context that the runtime sent last.
        self._run_context = ""
        self._blocked: dict[str, _Blocked] = {}
        self._waits = OpenWaits(context)
        # The paths whose outcomes the code waits for, in the order that it asked.
        self._open: dict[str, None] = {}
        self._outcomes_sent = 0
        self._idle_after: int | None = None
        self.accepted: wire.Accepted | None = None
        # Called whenever the code is idle, with the paths that it waits for and that are not blocked.
        self.on_idle: Callable[[set[str]], None] = lambda paths: None

    @property
    def only_waits(self) -> bool:
        """Whether the code has had every outcome so far, and does nothing until the next."""
        return self._idle_after == self._outcomes_sent and bool(self._open)

    async def run(self, stream: Stream, *, is_suspect: bool = False) -> Ending:
        """Raises `TurnError` if the runtime fails the turn, and `StreamLost` if it is lost."""
        # An outcome that the last attempt was being given has to be in this one's record.
        await self._journal.writes.flush()
        start = await attempt_messages.start(self._context, self._models.unrecorded())
        start.is_suspect = is_suspect
        self._stream = stream
        stream.send(wire.ToRuntime(start=start))
        del start
        self._in_flight.on_task_end = self._suspend_if_blocked
        tasks = [
            asyncio.create_task(self._ending_on_error(self._read, stream)),
            asyncio.create_task(
                self._ending_on_error(self._waits.keep_updated, self._unblock, self._suspend_if_blocked)
            ),
        ]
        try:
            return await self._ending
        finally:
            # Nothing refers to the attempt after this, so the conversation is freed as soon as the run ends.
            self._in_flight.on_task_end = lambda: None
            self._journal.awaited.clear()
            for task in tasks:
                task.cancel()
            stream.cancel()

    async def _read(self, stream: Stream) -> None:
        while not self._ending.done():
            await self._handle(await receive(stream, self._context.settings.stuck_seconds))

    async def _ending_on_error(self, work: Callable[[*Ts], Awaitable[None]], *arguments: *Ts) -> None:
        try:
            await work(*arguments)
        except Exception as error:
            if not self._ending.done():
                self._ending.set_exception(error)

    async def _handle(self, message: wire.FromRuntime) -> None:
        match message.WhichOneof("kind"):
            case "accepted":
                await self._accept(message.accepted)
            case "needs_turns_from":
                raise NeedsTurns(message.needs_turns_from)
            case "batch":
                self._idle_after = None
                for command in message.batch.commands:
                    await self._obey(command)
                self._idle_after = message.batch.delivered if message.batch.idle else None
                self._suspend_if_blocked()
            case "commit":
                self._end(message.commit)
            case "leaving":
                raise HandedOver("it is stopping")
            case "failure":
                failure = message.failure
                raise TurnError(FailureCode(failure.code), failure.message, failure.reason)

    def _end(self, ending: Ending) -> None:
        if not self._ending.done():
            self._ending.set_result(ending)

    async def _accept(self, accepted: wire.Accepted) -> None:
        self.accepted = accepted
        self._journal.count_history()
        execution = self._journal.execution
        execution.attempts += 1
        execution.app_version, execution.keeps_context = accepted.app_version, int(accepted.keeps_context)
        if execution.status == "pending":
            await self._journal.record(changes.change_execution(execution, status="running"))
            execution.status = "running"

    async def _obey(self, command: wire.Command) -> None:
        assert self.accepted
        execution = self._journal.execution
        execution.pinned = execution.pinned or self._journal.put_blob(self.accepted.pinned, shared=True)
        match command.WhichOneof("kind"):
            case "schedule":
                await self._schedule(command.schedule, self.accepted)
            case "cancel":
                self._open.pop(command.cancel, None)
                self._in_flight.withdraw(command.cancel)
                self._waits.withdraw(command.cancel)
            case "mark" if command.mark.HasField("span"):
                if trace := self._context.trace:
                    self._journal.writes.defer(*trace.on_app_span(command.mark, self._journal.next_position))
                    self._journal.writes.begin_deferred()
            case "mark":
                if trace := self._context.trace:
                    trace.note_mark(command.mark)
                # Shielded, so that a mark which has been read is recorded even if the attempt ends.
                marking = asyncio.create_task(marks.apply(self._context, command.mark))
                # Once the attempt has ended, as by a cancel, nobody else reads the task's exception.
                marking.add_done_callback(lambda task: task.cancelled() or task.exception())
                await asyncio.shield(marking)

    async def _schedule(self, request: wire.Schedule, accepted: wire.Accepted) -> None:
        if request.context:
            self._run_context = self._journal.put_blob(request.context)
        detail = Detail(
            after=request.after,
            context=self._run_context,
            fingerprint=request.fingerprint,
            guarded=request.guarded,
            in_workflow=request.in_workflow or request.kind in DURABLE_WAITS,
        )
        if trace := self._context.trace:
            trace.note_request(request)
        activity, advance = await self._activity_for(request, detail, accepted)
        raise_if_fatal(activity)
        if activity.sequence:
            if request.has_outcome:
                self._count_outcome(activity)
            else:
                self._send(activity)
            return
        check_turn_size(self._journal, self._context.settings)
        if trace and request.kind == "model":
            trace.note_model_input(request, self._journal.turns, list(self._inputs[request.scope]))
        self._open[activity.path] = None
        self._in_flight.withdrawn.discard(activity.path)
        self._journal.awaited[activity.path] = self._send
        if _is_wait(activity) and (detail.in_workflow or activity.status == Status.PENDING):
            self._block(_Blocked(activity, activity, advance, detail))
        else:
            self._advance(activity, advance, detail)

    async def _activity_for(
        self, request: wire.Schedule, detail: Detail, accepted: wire.Accepted
    ) -> tuple[Activity, Advance]:
        """The activity as it stands, and what takes it to its outcome."""
        match request.kind:
            case "model":
                model = request.model
                items = self._inputs.get(request.scope, Items()).continued(model.kept_items, model.new_items)
                self._inputs[request.scope] = items
                return await self._models.request(request, detail, items, accepted)
            case "tool":
                return scheduling.tool_call(self._context, self._dispatch, request, detail)
            case "step":
                return scheduling.step(self._context, self._dispatch, request, detail)
            case "approval":
                return waits.approval(self._journal, request, detail)
            case "sleep" | "signal" | "question":
                return await workflows.wait(self._context, request, detail)
            case "enter":
                return workflows.enter_tool(self._context, request, detail)
            case "workflow":
                return workflows.end_tool(self._context, request, detail)
        return scheduling.value(self._context, request, detail)

    def _advance(self, activity: Activity, advance: Advance, detail: Detail) -> None:
        async def advance_and_deliver() -> Activity:
            return await self._journal.deliver(await advance())

        task = self._in_flight.join(activity, advance_and_deliver)
        if activity.kind in ("model", "question"):
            task.add_done_callback(functools.partial(self._block_if_waiting, advance, detail))

    def _block_if_waiting(self, advance: Advance, detail: Detail, task: asyncio.Task[Activity]) -> None:
        """A policy may hold a response or a question for review. A question is asked once it is released."""
        if task.cancelled() or task.exception() or (activity := task.result()).path not in self._open:
            return
        if activity.status == Status.HELD:
            self._block(_Blocked(activity, waits.review(self._journal, activity, detail), advance, detail))
        elif activity.status == Status.PENDING:
            self._block(_Blocked(activity, activity, advance, detail))
        self._suspend_if_blocked()

    def _block(self, blocked: _Blocked) -> None:
        self._blocked[blocked.activity.path] = blocked
        if blocked.detail.in_workflow:
            self._waits.add(blocked.activity.path, blocked.wait)

    def _unblock(self, path: str, advance: Advance | None) -> None:
        blocked = self._blocked.pop(path)
        # A reviewer's denial fails the turn.
        raise_if_fatal(self._journal.activities[blocked.wait.path])
        self._advance(blocked.activity, advance or blocked.advance, blocked.detail)

    def _suspend_if_blocked(self) -> None:
        """The turn suspends once the code is idle, and can only wait: for a person, a signal or a timer."""
        if not self.only_waits or not self._waits.is_settled:
            return
        moving = self._open.keys() - self._blocked.keys()
        blocked = [] if moving else [self._blocked[path] for path in self._open]
        in_workflow = any(each.detail.in_workflow for each in blocked)
        # A cancelled call has to end before the turn can suspend, and until then these waits must go on.
        if moving := moving or (set(self._in_flight.paths) if in_workflow else set()):
            self.on_idle(moving)
            return
        assert self.accepted
        received = self._waits.received if in_workflow else None
        timeout = self.accepted.wait_timeout_seconds
        self._end(waits.suspension(self._journal, [each.wait for each in blocked], timeout, received))

    def _count_outcome(self, activity: Activity) -> None:
        self._open.pop(activity.path, None)
        self._outcomes_sent += 1
        self._in_flight.observer.replied(activity)

    def _send(self, activity: Activity) -> None:
        self._count_outcome(activity)
        self._stream.send(wire.ToRuntime(outcome=attempt_messages.outcome(self._journal, activity)))


def _is_wait(activity: Activity) -> bool:
    return activity.kind in ("approval", *DURABLE_WAITS) and activity.status != Status.HELD
