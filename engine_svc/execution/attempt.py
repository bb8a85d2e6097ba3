"""The engine's side of one attempt. It answers each activity that the runtime schedules with its outcome.

`Attempt._schedule` is where an activity enters the engine. If it has no outcome yet, a tool call goes next to
`scheduling.prepare_tool_call`, and a model call to `ModelRequests.prepare`. The journal calls
`Attempt._send_outcome` once the outcome is durable.
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVarTuple

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.executions import DURABLE_WAITS
from agentengine._internal.input_deltas import EncodedItems
from agentengine._internal.rpc import multiplexing
from agentengine._internal.wire import runtime_pb2 as wire
from engine_svc.execution import attempt_messages, marks, scheduling, waits, workflows
from engine_svc.execution.context import Advance, Dispatcher, ExecutionContext, Scheduled
from engine_svc.execution.in_flight import raise_if_fatal
from engine_svc.execution.model_requests import ModelRequests
from engine_svc.execution.open_waits import OpenWaits
from engine_svc.execution.result_budgets import check_turn_size
from engine_svc.store import changes
from engine_svc.store.records import Activity, Detail
from engine_svc.store.statuses import ActivityStatus
from engine_svc.streams import Declined, HandedOver, receive

Ts = TypeVarTuple("Ts")
AttemptResult = wire.Commit | waits.Suspension
RuntimeStream = multiplexing.MuxStream[wire.FromRuntime, wire.ToRuntime]


class NeedsTurns(Declined):
    """The runtime declined the attempt, because it needs the committed turns from number `first` on."""

    def __init__(self, first: int) -> None:
        self.first = first


class _Blocked(NamedTuple):
    """An activity that cannot go on until `wait` ends. The wait is the activity itself, or its review."""

    activity: Activity
    wait: Activity
    advance: Advance
    detail: Detail


class Attempt:
    """Serves one stream to a runtime, from its `Start` to a commit, a suspension or a failure."""

    def __init__(self, context: ExecutionContext, models: ModelRequests, dispatcher: Dispatcher) -> None:
        self._context, self._models, self._dispatcher = context, models, dispatcher
        self._journal, self._in_flight = context.journal, context.in_flight
        self._result: asyncio.Future[AttemptResult] = asyncio.get_running_loop().create_future()
        # By scope, the latest model input that follows the committed turns. The next request builds on it.
        self._model_inputs: dict[str, EncodedItems] = {}
        # The digest of the run context that the runtime sent last.
        self._run_context = ""
        # By path, the activities that are held up by a wait.
        self._blocked: dict[str, _Blocked] = {}
        self._waits = OpenWaits(context)
        # The paths whose outcomes the code waits for, in the order that it asked.
        self._open_paths: dict[str, None] = {}
        self._outcomes_sent = 0
        # How many outcomes the code had been given when it went idle. It is None while the code is busy.
        self._idle_after: int | None = None
        self.accepted: wire.Accepted | None = None
        # This is called when the code is idle but the turn cannot suspend, with the paths of the activities
        # in progress.
        self.on_idle: Callable[[set[str]], None] = lambda paths: None

    @property
    def is_idle(self) -> bool:
        """Whether the code has handled every outcome so far, and does nothing until it gets another."""
        return self._idle_after == self._outcomes_sent and bool(self._open_paths)

    async def run(self, stream: RuntimeStream, *, is_suspect: bool = False) -> AttemptResult:
        """Start the attempt on `stream`, and serve it until the turn can commit or suspend.

        Raises `TurnError` if the turn fails, and `StreamLost` if the runtime is lost.
        """
        # An outcome that was on its way to the last attempt must be in this attempt's `Start`.
        await self._journal.writes.flush()
        start = await attempt_messages.build_start(self._context, self._models.unrecorded())
        start.is_suspect = is_suspect
        self._stream = stream
        stream.send(wire.ToRuntime(start=start))
        del start
        self._in_flight.on_task_end = self._suspend_if_blocked
        tasks = [
            asyncio.create_task(self._end_on_error(self._read_messages, stream)),
            asyncio.create_task(
                self._end_on_error(self._waits.run_update_loop, self._unblock, self._suspend_if_blocked)
            ),
        ]
        try:
            return await self._result
        finally:
            # Drop the references to this attempt, so that the conversation is freed when the executor ends.
            self._in_flight.on_task_end = lambda: None
            self._journal.awaited.clear()
            for task in tasks:
                task.cancel()
            stream.cancel()

    async def _read_messages(self, stream: RuntimeStream) -> None:
        while not self._result.done():
            await self._handle_message(await receive(stream, self._context.settings.stuck_seconds))

    async def _end_on_error(self, work: Callable[[*Ts], Awaitable[None]], *arguments: *Ts) -> None:
        """Run `work`, and end the attempt with any exception that it raises."""
        try:
            await work(*arguments)
        except Exception as error:
            if not self._result.done():
                self._result.set_exception(error)

    async def _handle_message(self, message: wire.FromRuntime) -> None:
        match message.WhichOneof("kind"):
            case "accepted":
                await self._accept(message.accepted)
            case "needs_turns_from":
                raise NeedsTurns(message.needs_turns_from)
            case "batch":
                self._idle_after = None
                for command in message.batch.commands:
                    await self._handle_command(command)
                self._idle_after = message.batch.delivered if message.batch.idle else None
                self._suspend_if_blocked()
            case "commit":
                self._end(message.commit)
            case "leaving":
                raise HandedOver("it is stopping")
            case "failure":
                failure = message.failure
                raise TurnError(FailureCode(failure.code), failure.message, failure.reason)

    def _end(self, result: AttemptResult) -> None:
        if not self._result.done():
            self._result.set_result(result)

    async def _accept(self, accepted: wire.Accepted) -> None:
        self.accepted = accepted
        self._journal.recount_history()
        execution = self._journal.execution
        execution.attempts += 1
        execution.app_version, execution.keeps_context = accepted.app_version, int(accepted.keeps_context)
        if execution.status == "pending":
            await self._journal.record(changes.change_execution(execution, status="running"))
            execution.status = "running"

    async def _handle_command(self, command: wire.Command) -> None:
        assert self.accepted
        execution = self._journal.execution
        execution.pinned = execution.pinned or self._journal.put_blob(self.accepted.pinned, shared=True)
        match command.WhichOneof("kind"):
            case "schedule":
                await self._schedule(command.schedule, self.accepted)
            case "cancel":
                self._open_paths.pop(command.cancel, None)
                self._in_flight.withdraw(command.cancel)
                self._waits.withdraw(command.cancel)
            case "mark" if command.mark.HasField("span"):
                if trace := self._context.trace:
                    self._journal.writes.defer(*trace.on_app_span(command.mark, self._journal.next_position))
                    self._journal.writes.begin_deferred()
            case "mark":
                if trace := self._context.trace:
                    trace.note_mark(command.mark)
                # The task is shielded, so that the mark is recorded even if the attempt ends.
                mark_task = asyncio.create_task(marks.apply(self._context, command.mark))
                # Retrieve the task's exception, because nothing else does if the attempt has ended by then.
                mark_task.add_done_callback(lambda task: task.cancelled() or task.exception())
                await asyncio.shield(mark_task)

    async def _schedule(self, request: wire.Schedule, accepted: wire.Accepted) -> None:
        """Answer a `Schedule` from the journal, or else start the activity, or block it on its wait."""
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
        activity, advance = await self._prepare(request, detail, accepted)
        raise_if_fatal(activity)
        if activity.sequence:
            if request.has_outcome:
                self._count_outcome(activity)
            else:
                self._send_outcome(activity)
            return
        check_turn_size(self._journal, self._context.settings)
        if trace and request.kind == "model":
            trace.note_model_input(request, self._journal.turns, list(self._model_inputs[request.scope]))
        self._open_paths[activity.path] = None
        self._in_flight.withdrawn.discard(activity.path)
        # `Journal.record` calls this once the outcome and its sequence are durable.
        self._journal.awaited[activity.path] = self._send_outcome
        if _is_wait(activity) and (detail.in_workflow or activity.status == ActivityStatus.PENDING):
            self._block(_Blocked(activity, activity, advance, detail))
        else:
            self._advance(activity, advance, detail)

    async def _prepare(self, request: wire.Schedule, detail: Detail, accepted: wire.Accepted) -> Scheduled:
        """Return the activity as it stands, and the function that takes it to its outcome."""
        match request.kind:
            case "model":
                model = request.model
                previous = self._model_inputs.get(request.scope, EncodedItems())
                items = previous.extend_prefix(model.kept_items, model.new_items)
                self._model_inputs[request.scope] = items
                return await self._models.prepare(request, detail, items, accepted)
            case "tool":
                return scheduling.prepare_tool_call(self._context, self._dispatcher, request, detail)
            case "step":
                return scheduling.prepare_step(self._context, self._dispatcher, request, detail)
            case "approval":
                return waits.prepare_approval(self._journal, request, detail)
            case "sleep" | "signal" | "question":
                return await workflows.prepare_wait(self._context, request, detail)
            case "enter":
                return workflows.prepare_tool_start(self._context, request, detail)
            case "workflow":
                return workflows.prepare_tool_end(self._context, request, detail)
        return scheduling.prepare_value(self._context, request, detail)

    def _advance(self, activity: Activity, advance: Advance, detail: Detail) -> None:
        """Run `advance` in a task that outlives this attempt, unless the activity has such a task already."""

        async def advance_and_deliver() -> Activity:
            return await self._journal.deliver(await advance())

        task = self._in_flight.start_or_join(activity, advance_and_deliver)
        if activity.kind in ("model", "question"):
            task.add_done_callback(functools.partial(self._block_if_waiting, advance, detail))

    def _block_if_waiting(self, advance: Advance, detail: Detail, task: asyncio.Task[Activity]) -> None:
        """Block a model call or a question whose task has ended at a wait instead of an outcome.

        A policy may hold a response or a question for review. A question that passes its review then waits
        for its answer.
        """
        if task.cancelled() or task.exception() or (activity := task.result()).path not in self._open_paths:
            return
        if activity.status == ActivityStatus.HELD:
            review = waits.review_for(self._journal, activity, detail)
            self._block(_Blocked(activity, review, advance, detail))
        elif activity.status == ActivityStatus.PENDING:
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
        """Suspend the turn if the code is idle and waits only for people, signals or timers."""
        if not self.is_idle or not self._waits.is_up_to_date:
            return
        in_progress = self._open_paths.keys() - self._blocked.keys()
        blocked = [] if in_progress else [self._blocked[path] for path in self._open_paths]
        in_workflow = any(each.detail.in_workflow for each in blocked)
        # A cancelled call must end before the turn can suspend. Workflow code's waits stay open until then.
        if in_progress := in_progress or (set(self._in_flight.paths) if in_workflow else set()):
            self.on_idle(in_progress)
            return
        assert self.accepted
        received = self._waits.received_seen if in_workflow else None
        timeout = self.accepted.wait_timeout_seconds
        self._end(waits.new_suspension(self._journal, [each.wait for each in blocked], timeout, received))

    def _count_outcome(self, activity: Activity) -> None:
        self._open_paths.pop(activity.path, None)
        self._outcomes_sent += 1
        self._in_flight.observer.on_reply(activity)

    def _send_outcome(self, activity: Activity) -> None:
        self._count_outcome(activity)
        self._stream.send(wire.ToRuntime(outcome=attempt_messages.build_outcome(self._journal, activity)))


def _is_wait(activity: Activity) -> bool:
    return activity.kind in ("approval", *DURABLE_WAITS) and activity.status != ActivityStatus.HELD
