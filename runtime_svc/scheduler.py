"""Sends the code's activities to the engine, and gives it their outcomes in an order that a replay repeats.

Outcomes arrive in their recorded order, one at a time, each once the code is idle. Nothing new starts until
the record has been used. The run context that an activity recorded overwrites what the code has written.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from agentengine._internal.errors import TurnError
from agentengine._internal.specs import WaitSpec
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import Failure
from agentengine_adapter import tracing
from runtime_svc import divergence, scopes
from runtime_svc.attempt_loop import AttemptLoop, TimerClaim
from runtime_svc.record import Record, is_effect_free
from runtime_svc.run_context import RunContext

# How long a replay waits for code that a timer or a socket could still wake, before it gives up on it.
# A longer asyncio timer under workflow code is kept by the engine, unless it only stands for "never".
_GRACE_SECONDS = 10.0
_FOR_EVER = 1e8


class _Asked(NamedTuple):
    request: wire.Schedule
    on_outcome: Callable[[wire.Outcome], None]
    # The run context that it records.
    context: RunContext
    # By `time.monotonic`, when it would be due if it is a timer that had to run its length again.
    due_at: float


def _note_tracing(options: wire.TraceOptions) -> None:
    """Tell the engine which of the app's spans the running code is in, and what its spans may show."""
    if (sink := tracing.span_sink.get()) and sink.is_recording:
        options.parent = tracing.enclosing_span.get()
        options.disabled = tracing.is_disabled_here() or tracing.is_switched_off()
        options.hides_content = not sink.takes_content()


class Scheduler:
    """One attempt's side of the activity protocol. All of it runs on the attempt's own loop."""

    def __init__(self, record: Record, context: RunContext, send: Callable[[wire.FromRuntime], None]) -> None:
        self.record, self._context, self._send = record, context, send
        self.loop = AttemptLoop(self)
        self.stopped = False
        self._asked: dict[str, _Asked] = {}
        # What the code has scheduled since it last had to wait, and what waits for the record to be used.
        self._fresh: list[wire.Schedule] = []
        self._held: list[wire.Schedule] = []
        self._commands: list[wire.Command] = []
        # Cancels, and the last mark of each run, which also wait for the record to be used.
        self._deferred: dict[str, wire.Command] = {}
        # The paths of the asyncio timers that the engine keeps.
        self._long_timers: set[str] = set()
        self._arrived: dict[str, wire.Outcome] = {}
        self._due_paths = {each.path for each in record.due}
        self._new_outcomes: deque[str] = deque()
        # Recorded activities that have been asked for, and whose contexts have yet to be restored.
        self._to_restore: list[tuple[wire.Recorded, RunContext]] = []
        self._sent_context = b"{}"
        self.last_sequence = self._delivered = 0
        # When the last outcome was recorded, in microseconds since 1970.
        self.time = 0
        self._told: tuple[int, bool] | None = None
        self._stalled_since: float | None = None

    @property
    def is_replaying(self) -> bool:
        return self.last_sequence <= self.record.acted_on

    @property
    def only_waits(self) -> bool:
        """Whether code that is idle has used its record, and waits for the outcome of a new activity."""
        return self.record.is_used and bool(self._asked)

    def submit(
        self,
        request: wire.Schedule,
        on_outcome: Callable[[wire.Outcome], None],
        seconds: float = _GRACE_SECONDS,
    ) -> None:
        """`seconds` is a timer's length."""
        if self.stopped:
            raise asyncio.CancelledError
        scope = scopes.current()
        request.after, request.in_workflow = self.last_sequence, scope.in_workflow
        _note_tracing(request.trace)
        asked = self._asked[request.path] = _Asked(
            request, on_outcome, scope.context or self._context, time.monotonic() + seconds
        )
        self._fresh.append(request)
        self.record.unasked.pop(request.path, None)
        if (entry := self.record.entries.get(request.path)) and entry.HasField("after"):
            self._to_restore.append((entry, asked.context))

    async def run(
        self, request: wire.Schedule, on_outcome: Callable[[wire.Outcome], None] | None = None
    ) -> wire.Outcome:
        """Wait for an activity's outcome. `on_outcome` is called with it even if the wait is cancelled."""
        outcome: asyncio.Future[wire.Outcome] = self.loop.create_future()

        def deliver(arrived: wire.Outcome) -> None:
            if on_outcome:
                on_outcome(arrived)
            if not outcome.done():
                outcome.set_result(arrived)

        self.submit(request, deliver)
        try:
            return await outcome
        except asyncio.CancelledError:
            self.withdraw(request)
            raise

    def withdraw(self, request: wire.Schedule) -> None:
        """The code no longer waits for it. If it has an outcome all the same, that is still delivered."""
        path = request.path
        if path in self._due_paths or path not in self._asked:
            return
        if is_unsent := any(each is request for each in (*self._fresh, *self._held)):
            self._fresh = [each for each in self._fresh if each is not request]
            self._held = [each for each in self._held if each is not request]
            del self._asked[path]
        # An earlier attempt may have left it open.
        if not is_unsent or path in self.record.entries:
            self._once_record_is_used(path, wire.Command(cancel=path))

    def mark(self, mark: wire.Mark) -> None:
        _note_tracing(mark.trace)
        if mark.HasField("run"):
            self._once_record_is_used(mark.path, wire.Command(mark=mark))
        else:
            self._commands.append(wire.Command(mark=mark))

    def _once_record_is_used(self, path: str, command: wire.Command) -> None:
        self._deferred[path] = command
        if self.record.is_used:
            self._take_deferred()

    def _take_deferred(self) -> None:
        self._commands += self._deferred.values()
        self._deferred.clear()

    def receive(self, outcome: wire.Outcome) -> None:
        self._arrived[outcome.path] = outcome
        if outcome.path not in self._due_paths:
            self._new_outcomes.append(outcome.path)

    def claim_timer(self, name: str, seconds: float, fire: Callable[[], None]) -> TimerClaim:
        """A timer's firing is an activity, so on replay it comes in its place, and without the wait."""
        scope = scopes.current()
        request = wire.Schedule(path=scope.next_path(f"timer:{name}"), kind="timer", scope=scope.path)
        known = self.record.entries.get(request.path) or self.record.withdrawn.get(request.path)

        def when_due() -> None:
            if not self.stopped:
                self.submit(request, lambda _: fire(), seconds)

        def on_cancel() -> None:
            self._long_timers.discard(request.path)
            self.withdraw(request)

        if known.kind == "sleep" if known else scope.in_workflow and _GRACE_SECONDS < seconds < _FOR_EVER:
            request.kind, request.name = "sleep", "" if name == "_set_result_unless_cancelled" else "timeout"
            request.input = msgspec.json.encode(WaitSpec(min(seconds, _FOR_EVER)))
            self._long_timers.add(request.path)
            when_due()
            return TimerClaim(on_cancel=on_cancel)
        if known:
            when_due()
            return TimerClaim()
        return TimerClaim(when_due)

    def before_wait(self) -> float | None:
        if self.stopped:
            return None
        try:
            return self._advance()
        except TurnError as error:
            self.fail(error)
        except asyncio.CancelledError:
            pass  # an outcome's callback has stopped the attempt
        return 0

    def _advance(self) -> float | None:
        self._take_fresh()
        if self.record.is_used:
            self._take_deferred()
            self._commands += map(self._as_command, self._held)
            self._held = []
        due = self.record.due
        head = due[0].path if due else self._new_outcomes[0] if self._new_outcomes else ""
        held_for = self._held_by_jobs(head) if head in self._arrived else None
        can_deliver = held_for == 0
        is_stalled = not self.loop.jobs and not self.record.is_used and not (due and head in self._asked)
        is_busy = self.loop.jobs or can_deliver or is_stalled or self.loop.has_timer_within(_GRACE_SECONDS)
        # The timer may be the timeout of a connection, whose data a suspended turn would never get.
        is_reading = bool(self._long_timers) and self.loop.has_sockets
        self._send_batch(idle=not (is_busy or is_reading))
        if can_deliver:
            self._deliver(head)
            return 0
        return self._resolve_stall() if is_stalled else held_for

    def _held_by_jobs(self, head: str) -> float | None:
        """For how long work in threads holds back the next outcome. None if that is until the work ends.

        Such work is not idleness. But a timeout around it must fire, after all that came before it.
        """
        jobs, due = self.loop.jobs, self.record.due
        if not jobs:
            return 0
        waiting = [self._asked[path] for path in ([head] if due else self._new_outcomes)]
        timers = [each for each in waiting if each.request.kind in ("timer", "sleep")]
        # An earlier attempt's timer may have fired long after the work ended, so it runs its length again.
        limits = [
            max(0, each.due_at - time.monotonic()) if each.request.path in self.record.entries else 0
            for each in timers
        ]
        return min(
            (each for each in (*limits, jobs.seconds_until_ignored()) if each is not None), default=None
        )

    def _take_fresh(self) -> None:
        """Restore or record the context for what the code has scheduled, and send what is a replay."""
        due = self.record.due
        # A recorded value is asked for before its callback would have run, and so before its context held.
        reached = due[0].sequence if due else math.inf
        ready = [each for each in self._to_restore if each[0].after < reached]
        if ready:
            self._to_restore = [each for each in self._to_restore if each[0].after >= reached]
            # Runs side by side may each have a context of their own.
            ready.sort(key=lambda each: each[0].after)
            for entry, context in {id(each[1].value): each for each in ready}.values():
                if entry.after >= self.last_sequence:
                    context.restore(self.record.context_of(entry))
        snapshots: dict[int, bytes] = {}
        for request in self._fresh:
            if request.path in self._due_paths:
                if (entry := self.record.entries[request.path]).HasField("outcome"):
                    request.has_outcome = True
                    self.receive(entry.outcome)
                self._commands.append(wire.Command(schedule=request))
                continue
            context = self._asked[request.path].context
            request.context = snapshots[id(context)] = snapshots.get(id(context)) or context.snapshot()
            self._held.append(request)
        self._fresh = []

    def _as_command(self, request: wire.Schedule) -> wire.Command:
        if request.context == self._sent_context:
            request.context = b""
        else:
            self._sent_context = request.context
        return wire.Command(schedule=request)

    def _send_batch(self, *, idle: bool) -> None:
        state = self._delivered, idle
        # The engine does not count the code as idle once it has sent another outcome, so that needs no word.
        seems_idle = self._told == (self._delivered, True) and not self._arrived
        if self._commands or (state != self._told and (idle or seems_idle)):
            self._send(
                wire.FromRuntime(
                    batch=wire.Batch(commands=self._commands, delivered=self._delivered, idle=idle)
                )
            )
            self._commands, self._told = [], state

    def _deliver(self, path: str) -> None:
        if self.record.due:
            self._due_paths.remove(self.record.due.popleft().path)
        else:
            self._new_outcomes.popleft()
        outcome = self._arrived.pop(path)
        self._delivered += 1
        self.last_sequence, self._stalled_since = max(self.last_sequence, outcome.sequence), None
        self.time = max(self.time, outcome.time)
        self._long_timers.discard(path)
        self._asked.pop(path).on_outcome(outcome)

    def _resolve_stall(self) -> float:
        """The code is idle, and has not asked for what the record has next. Gives how long to wait."""
        if unrecorded := next(filter(is_effect_free, self._held), None):
            # It may be from a callback or a sleep that a deploy has added, so it passes without a record.
            self._held.remove(unrecorded)
            entry = self.record.entries.get(unrecorded.path)
            if entry is None or entry.kind == "timer":
                self._asked.pop(unrecorded.path).on_outcome(wire.Outcome(output=unrecorded.input))
                return 0
            self._held.append(unrecorded)
        self._stalled_since = self._stalled_since or time.monotonic()
        remaining = self._stalled_since + _GRACE_SECONDS - time.monotonic()
        if remaining > 0 and (self.loop.has_sockets or self.loop.has_timer_within(remaining)):
            return remaining
        if self.record.due and is_effect_free(self.record.due[0]):
            self._due_paths.remove(self.record.due.popleft().path)
            return 0
        raise self.divergence()

    def divergence(self, instead: str = "") -> TurnError:
        """`instead` says what the code does, if that is not to ask for something else."""
        return divergence.explain(self.record, [*self._held, *self._fresh], instead)

    def fail(self, error: TurnError) -> None:
        message, reason = (text.encode(errors="replace").decode() for text in (str(error), error.reason))
        failure = Failure(code=error.code, message=message, reason=reason)
        self.end(wire.FromRuntime(failure=failure))

    def end(self, last: wire.FromRuntime | None = None) -> None:
        """End the attempt, with this as its last message. Whatever the code does next starts nothing."""
        if self.stopped:
            return
        self.stopped = True
        if last:
            if not self.record.unasked:
                self._take_deferred()
            self._send_batch(idle=False)
            self._send(last)
        # The callback refers to the attempt, which would stay in memory until Python collects cycles.
        self._send = lambda message: None
        self.loop.stop()
