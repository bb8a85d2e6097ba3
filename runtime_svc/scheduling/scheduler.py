"""Sends the code's activities to the engine, and gives it their outcomes in an order that a replay repeats.

An activity goes through these steps:

1. `Scheduler.run` submits it, and the calling code waits.
2. When no code is ready to run, `event_loop` calls `before_wait`, which sends all commands as one batch.
3. The engine's outcome comes back through `Attempt` to `receive`.
4. A later `before_wait` delivers the outcome, and the calling code continues.

Outcomes are delivered in their recorded order, one at a time, each once the code is idle. No new activity
starts until the journal has been consumed. On replay, the run context that an activity recorded overwrites
what the code has written.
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
from agentengine._internal.text import valid_text
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import Failure
from agentengine_adapter import tracing
from runtime_svc.scheduling import scopes
from runtime_svc.scheduling.event_loop import AttemptLoop, TimerHooks
from runtime_svc.scheduling.journal import Journal, divergence_error, is_effect_free
from runtime_svc.scheduling.run_context_holder import RunContextHolder

# How long a replay waits for code that a timer or a socket could still wake, before it decides that the code
# has diverged. Under workflow code, an asyncio timer that is longer than this becomes a durable sleep, unless
# it is so long that it only means "never".
_GRACE_SECONDS = 10.0
_FOREVER_SECONDS = 1e8


class _PendingActivity(NamedTuple):
    """An activity that the code has submitted, and whose outcome has not been delivered."""

    request: wire.Schedule
    on_outcome: Callable[[wire.Outcome], None]
    # The run context that the activity records.
    context: RunContextHolder
    # For a timer: when it is due, by `time.monotonic`, if it has to run its full length again.
    due_at: float


def _fill_trace_options(options: wire.TraceOptions) -> None:
    """Tell the engine which of the app's spans the running code is in, and whether to hide content."""
    if (sink := tracing.span_sink.get()) and sink.is_recording:
        options.parent = tracing.enclosing_span.get()
        options.disabled = tracing.is_disabled_here() or tracing.is_switched_off()
        options.hides_content = not sink.takes_content()


class Scheduler:
    """One attempt's side of the activity protocol. All of its methods run on the attempt's own loop."""

    def __init__(
        self, journal: Journal, context: RunContextHolder, send: Callable[[wire.FromRuntime], None]
    ) -> None:
        self.journal, self._context, self._send = journal, context, send
        self.loop = AttemptLoop(self)
        self.has_ended = False
        self._pending: dict[str, _PendingActivity] = {}
        # `_submitted` has the requests since the code last had to wait. `_held` has the new ones among them,
        # which are not sent until the journal has been consumed.
        self._submitted: list[wire.Schedule] = []
        self._held: list[wire.Schedule] = []
        self._commands: list[wire.Command] = []
        # By path: cancels, and the last mark of each run. These also wait for the journal to be consumed.
        self._deferred: dict[str, wire.Command] = {}
        # The paths of the asyncio timers that have become durable sleeps.
        self._long_timers: set[str] = set()
        # By path: the outcomes that have arrived and have not been delivered.
        self._arrived: dict[str, wire.Outcome] = {}
        self._undelivered_paths = {each.path for each in journal.undelivered}
        # The paths of the arrived outcomes that no earlier attempt was given, in the order of arrival.
        self._new_outcomes: deque[str] = deque()
        # The recorded activities that the code has requested, and whose run contexts are not yet restored.
        self._to_restore: list[tuple[wire.Recorded, RunContextHolder]] = []
        self._sent_context = b"{}"
        # The highest sequence among the delivered outcomes, and their count.
        self.last_sequence = self._delivered = 0
        # When the last outcome was recorded, in microseconds since 1970.
        self.time = 0
        # The count of delivered outcomes and the idle flag, as in the last batch.
        self._last_reported: tuple[int, bool] | None = None
        self._stalled_since: float | None = None

    @property
    def is_replaying(self) -> bool:
        """Whether the running code is repeating what an earlier attempt has already done."""
        return self.last_sequence <= self.journal.last_acted_on

    @property
    def is_caught_up(self) -> bool:
        """Whether the journal is consumed, and the code waits for the outcome of a new activity."""
        return self.journal.is_consumed and bool(self._pending)

    def submit(
        self,
        request: wire.Schedule,
        on_outcome: Callable[[wire.Outcome], None],
        seconds: float = _GRACE_SECONDS,
    ) -> None:
        """Queue an activity for the next batch. `on_outcome` is called when its outcome is delivered.

        If the activity is a timer, `seconds` is its length.
        """
        if self.has_ended:
            raise asyncio.CancelledError
        scope = scopes.current()
        request.after, request.in_workflow = self.last_sequence, scope.in_workflow
        _fill_trace_options(request.trace)
        pending = self._pending[request.path] = _PendingActivity(
            request, on_outcome, scope.context or self._context, time.monotonic() + seconds
        )
        self._submitted.append(request)
        self.journal.unrequested.pop(request.path, None)
        if (entry := self.journal.entries.get(request.path)) and entry.HasField("after"):
            self._to_restore.append((entry, pending.context))

    async def run(
        self, request: wire.Schedule, on_outcome: Callable[[wire.Outcome], None] | None = None
    ) -> wire.Outcome:
        """Submit an activity, and wait for its outcome.

        `on_outcome` is called with the outcome even if the caller has been cancelled by then.
        """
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
        """Cancel an activity that the code no longer waits for.

        If it gets an outcome anyway, that outcome is still delivered.
        """
        path = request.path
        if path in self._undelivered_paths or path not in self._pending:
            return
        if is_unsent := any(each is request for each in (*self._submitted, *self._held)):
            self._submitted = [each for each in self._submitted if each is not request]
            self._held = [each for each in self._held if each is not request]
            del self._pending[path]
        # The engine needs a cancel if this attempt has sent the request, or an earlier one left it open.
        if not is_unsent or path in self.journal.entries:
            self._defer_until_consumed(path, wire.Command(cancel=path))

    def mark(self, mark: wire.Mark) -> None:
        """Queue a mark, which tells the stream and the timeline what the code has done."""
        _fill_trace_options(mark.trace)
        if mark.HasField("run"):
            self._defer_until_consumed(mark.path, wire.Command(mark=mark))
        else:
            self._commands.append(wire.Command(mark=mark))

    def _defer_until_consumed(self, path: str, command: wire.Command) -> None:
        self._deferred[path] = command
        if self.journal.is_consumed:
            self._flush_deferred()

    def _flush_deferred(self) -> None:
        self._commands += self._deferred.values()
        self._deferred.clear()

    def receive(self, outcome: wire.Outcome) -> None:
        """Store an outcome from the engine, for `before_wait` to deliver in order."""
        self._arrived[outcome.path] = outcome
        if outcome.path not in self._undelivered_paths:
            self._new_outcomes.append(outcome.path)

    def intercept_timer(self, name: str, seconds: float, fire: Callable[[], None]) -> TimerHooks:
        """Make an asyncio timer's firing an activity.

        On replay the timer then fires at its recorded place among the outcomes, without the wait.
        """
        scope = scopes.current()
        request = wire.Schedule(path=scope.next_path(f"timer:{name}"), kind="timer", scope=scope.path)
        known = self.journal.entries.get(request.path) or self.journal.withdrawn.get(request.path)

        def when_due() -> None:
            if not self.has_ended:
                self.submit(request, lambda _: fire(), seconds)

        def on_cancel() -> None:
            self._long_timers.discard(request.path)
            self.withdraw(request)

        is_long = scope.in_workflow and _GRACE_SECONDS < seconds < _FOREVER_SECONDS
        # A recorded timer stays the kind that it was. `asyncio.sleep` is known by the name of its callback.
        if known.kind == "sleep" if known else is_long:
            request.kind, request.name = "sleep", "" if name == "_set_result_unless_cancelled" else "timeout"
            request.input = msgspec.json.encode(WaitSpec(min(seconds, _FOREVER_SECONDS)))
            self._long_timers.add(request.path)
            when_due()
            return TimerHooks(on_cancel=on_cancel)
        if known:
            when_due()
            return TimerHooks()
        return TimerHooks(when_due)

    def before_wait(self) -> float | None:
        """Send commands and deliver an outcome, now that no code is ready to run.

        Return how long the loop may wait, or None for no limit.
        """
        if self.has_ended:
            return None
        try:
            return self._advance()
        except TurnError as error:
            self.fail(error)
        except asyncio.CancelledError:
            pass  # An outcome's callback has aborted the attempt.
        return 0

    def _advance(self) -> float | None:
        """Send what can be sent, and deliver at most one outcome. Return how long the loop may wait."""
        self._process_submitted()
        if self.journal.is_consumed:
            self._flush_deferred()
            self._commands += map(self._as_command, self._held)
            self._held = []
        undelivered = self.journal.undelivered
        head = undelivered[0].path if undelivered else self._new_outcomes[0] if self._new_outcomes else ""
        delay = self._delivery_delay(head) if head in self._arrived else None
        can_deliver = delay == 0
        is_stalled = (
            not self.loop.jobs
            and not self.journal.is_consumed
            and not (undelivered and head in self._pending)
        )
        is_busy = self.loop.jobs or can_deliver or is_stalled or self.loop.has_timer_within(_GRACE_SECONDS)
        # Code with a durable timer and an open socket is not idle. The timer may be that connection's
        # timeout, and a suspended turn would never get the connection's data.
        is_reading = bool(self._long_timers) and self.loop.has_sockets
        self._send_batch(idle=not (is_busy or is_reading))
        if can_deliver:
            self._deliver(head)
            return 0
        return self._resolve_stall() if is_stalled else delay

    def _delivery_delay(self, head: str) -> float | None:
        """Return how long work in threads delays the next outcome. None means until that work ends.

        Code that has work in a thread is not idle. But a timeout around that work must still fire, after
        every outcome that came before it.
        """
        jobs, undelivered = self.loop.jobs, self.journal.undelivered
        if not jobs:
            return 0
        waiting = [self._pending[path] for path in ([head] if undelivered else self._new_outcomes)]
        timers = [each for each in waiting if each.request.kind in ("timer", "sleep")]
        # A recorded timer runs its full length again, because in the earlier attempt it may have fired long
        # after the work had ended.
        limits = [
            max(0, each.due_at - time.monotonic()) if each.request.path in self.journal.entries else 0
            for each in timers
        ]
        return min(
            (each for each in (*limits, jobs.seconds_to_hold_outcome()) if each is not None), default=None
        )

    def _process_submitted(self) -> None:
        """Queue the submitted requests that have a recorded outcome, and hold the others.

        A recorded activity restores the run context that it recorded. A held one takes a snapshot of it.
        """
        undelivered = self.journal.undelivered
        # A context is restored only once the replay has reached the outcome that it was recorded after. A
        # recorded value is requested earlier than that, at the point where its callback began.
        reached = undelivered[0].sequence if undelivered else math.inf
        ready = [each for each in self._to_restore if each[0].after < reached]
        if ready:
            self._to_restore = [each for each in self._to_restore if each[0].after >= reached]
            # Parallel runs may each have their own context. The latest entry for each is restored.
            ready.sort(key=lambda each: each[0].after)
            for entry, context in {id(each[1].value): each for each in ready}.values():
                if entry.after >= self.last_sequence:
                    context.restore(self.journal.context_of(entry))
        snapshots: dict[int, bytes] = {}
        for request in self._submitted:
            if request.path in self._undelivered_paths:
                if (entry := self.journal.entries[request.path]).HasField("outcome"):
                    request.has_outcome = True
                    self.receive(entry.outcome)
                self._commands.append(wire.Command(schedule=request))
                continue
            context = self._pending[request.path].context
            request.context = snapshots[id(context)] = snapshots.get(id(context)) or context.snapshot()
            self._held.append(request)
        self._submitted = []

    def _as_command(self, request: wire.Schedule) -> wire.Command:
        """Wrap a request in a command. Its run context is left out if it equals the last one sent."""
        if request.context == self._sent_context:
            request.context = b""
        else:
            self._sent_context = request.context
        return wire.Command(schedule=request)

    def _send_batch(self, *, idle: bool) -> None:
        """Send the queued commands, and tell the engine if the code has become idle or busy."""
        state = self._delivered, idle
        # The engine stops counting the code as idle when it sends an outcome, so it need not be told that.
        seems_idle = self._last_reported == (self._delivered, True) and not self._arrived
        if self._commands or (state != self._last_reported and (idle or seems_idle)):
            self._send(
                wire.FromRuntime(
                    batch=wire.Batch(commands=self._commands, delivered=self._delivered, idle=idle)
                )
            )
            self._commands, self._last_reported = [], state

    def _deliver(self, path: str) -> None:
        """Give the next outcome to the code that waits for it."""
        if self.journal.undelivered:
            self._undelivered_paths.remove(self.journal.undelivered.popleft().path)
        else:
            self._new_outcomes.popleft()
        outcome = self._arrived.pop(path)
        self._delivered += 1
        self.last_sequence, self._stalled_since = max(self.last_sequence, outcome.sequence), None
        self.time = max(self.time, outcome.time)
        self._long_timers.discard(path)
        self._pending.pop(path).on_outcome(outcome)

    def _resolve_stall(self) -> float:
        """Handle code that is idle, and has not requested the journal's next activity.

        Effect-free activities that the code has added or dropped are skipped, and a timer or a socket gets
        some time to wake the code. Return how long to wait, or raise `TurnError` if the code has diverged.
        """
        if skippable := next(filter(is_effect_free, self._held), None):
            # A deploy may have added this callback or sleep, so it completes without being recorded.
            self._held.remove(skippable)
            entry = self.journal.entries.get(skippable.path)
            if entry is None or entry.kind == "timer":
                self._pending.pop(skippable.path).on_outcome(wire.Outcome(output=skippable.input))
                return 0
            self._held.append(skippable)
        self._stalled_since = self._stalled_since or time.monotonic()
        remaining = self._stalled_since + _GRACE_SECONDS - time.monotonic()
        if remaining > 0 and (self.loop.has_sockets or self.loop.has_timer_within(remaining)):
            return remaining
        if self.journal.undelivered and is_effect_free(self.journal.undelivered[0]):
            self._undelivered_paths.remove(self.journal.undelivered.popleft().path)
            return 0
        raise self.divergence_error()

    def divergence_error(self, instead: str = "") -> TurnError:
        """Return the error for code that no longer follows its journal.

        `instead` says what the code does, if that is something other than requesting another activity.
        """
        return divergence_error(self.journal, [*self._held, *self._submitted], instead)

    def fail(self, error: TurnError) -> None:
        """End the attempt, and tell the engine that the turn has failed."""
        message, reason = valid_text(str(error)), valid_text(error.reason)
        failure = Failure(code=error.code, message=message, reason=reason)
        self.end(wire.FromRuntime(failure=failure))

    def end(self, last: wire.FromRuntime | None = None) -> None:
        """End the attempt, with `last` as its last message. The code can start no activity after this."""
        if self.has_ended:
            return
        self.has_ended = True
        if last:
            if not self.journal.unrequested:
                self._flush_deferred()
            self._send_batch(idle=False)
            self._send(last)
        # Drop the callback. It refers to the attempt, and that cycle would hold the attempt in memory until
        # the next garbage collection.
        self._send = lambda message: None
        self.loop.stop()
