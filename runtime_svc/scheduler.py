"""Sends the code's activities to the engine, and gives it their outcomes in an order that a replay repeats.

Outcomes arrive in their recorded order, one at a time, each once the code is idle. Nothing new starts until
the record has been used. The run context that an activity recorded overwrites what the code has written.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import Failure
from runtime_svc import scopes
from runtime_svc.attempt_loop import AttemptLoop
from runtime_svc.record import Record, is_effect_free

# How long a replay waits for code that a timer or a socket could still wake, before it gives up on it.
_GRACE_SECONDS = 10.0


class ContextStore(Protocol):
    def snapshot(self) -> bytes: ...

    def restore(self, recorded: bytes) -> None: ...


class _Asked(NamedTuple):
    request: wire.Schedule
    on_outcome: Callable[[wire.Outcome], None]


class Scheduler:
    """One attempt's side of the activity protocol. All of it runs on the attempt's own loop."""

    def __init__(
        self, record: Record, context: ContextStore, send: Callable[[wire.FromRuntime], None]
    ) -> None:
        self.record, self._context, self._send = record, context, send
        self.loop = AttemptLoop(self)
        self.stopped = False
        self._asked: dict[str, _Asked] = {}
        # What the code has scheduled since it last had to wait, and what waits for the record to be used.
        self._fresh: list[wire.Schedule] = []
        self._held: list[wire.Schedule] = []
        self._commands: list[wire.Command] = []
        self._arrived: dict[str, wire.Outcome] = {}
        self._due_paths = {each.path for each in record.due}
        self._new_outcomes: deque[str] = deque()
        # Recorded activities that have been asked for, and whose contexts have yet to be restored.
        self._to_restore: list[wire.Recorded] = []
        self._sent_context = b"{}"
        self.last_sequence = self._delivered = 0
        self._told: tuple[int, bool] | None = None
        self._stalled_since: float | None = None

    @property
    def is_replaying(self) -> bool:
        return self.last_sequence <= self.record.acted_on

    def submit(self, request: wire.Schedule, on_outcome: Callable[[wire.Outcome], None]) -> None:
        if self.stopped:
            raise asyncio.CancelledError
        request.after = self.last_sequence
        self._asked[request.path] = _Asked(request, on_outcome)
        self._fresh.append(request)
        self.record.unasked.pop(request.path, None)
        if (entry := self.record.entries.get(request.path)) and entry.HasField("after"):
            self._to_restore.append(entry)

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
            self._withdraw(request)
            raise

    def _withdraw(self, request: wire.Schedule) -> None:
        if request.path in self._due_paths or request.path not in self._asked:
            return
        if any(each is request for each in (*self._fresh, *self._held)):
            self._fresh = [each for each in self._fresh if each is not request]
            self._held = [each for each in self._held if each is not request]
            del self._asked[request.path]
        else:
            self._commands.append(wire.Command(cancel=request.path))

    def mark(self, mark: wire.Mark) -> None:
        self._commands.append(wire.Command(mark=mark))

    def receive(self, outcome: wire.Outcome) -> None:
        self._arrived[outcome.path] = outcome
        if outcome.path not in self._due_paths:
            self._new_outcomes.append(outcome.path)

    def claim_timer(self, name: str, fire: Callable[[], None]) -> Callable[[], None] | None:
        """A timer's firing is an activity, so on replay it comes in its place, and without the wait."""
        scope = scopes.current()
        request = wire.Schedule(path=scope.next_path(f"timer:{name}"), kind="timer", scope=scope.path)

        def when_due() -> None:
            if not self.stopped:
                self.submit(request, lambda _: fire())

        if request.path in self.record.entries:
            when_due()
            return None
        return when_due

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
            self._commands += map(self._as_command, self._held)
            self._held = []
        due = self.record.due
        head = due[0].path if due else self._new_outcomes[0] if self._new_outcomes else ""
        # Work in a thread is not idleness. But a timeout around it must fire, after all that came before it.
        waiting = [head] if due else self._new_outcomes
        may_go_on = not self.loop.jobs or any(
            path in self._arrived and self._asked[path].request.kind == "timer" for path in waiting
        )
        can_deliver = may_go_on and head in self._arrived
        is_stalled = not self.loop.jobs and not self.record.is_used and not (due and head in self._asked)
        is_busy = self.loop.jobs or can_deliver or is_stalled or self.loop.has_timer_within(_GRACE_SECONDS)
        self._send_batch(idle=not is_busy)
        if can_deliver:
            self._deliver(head)
            return 0
        return self._resolve_stall() if is_stalled else None

    def _take_fresh(self) -> None:
        """Restore or record the context for what the code has scheduled, and send what is a replay."""
        due = self.record.due
        # A recorded value is asked for before its callback would have run, and so before its context held.
        ready = [each for each in self._to_restore if not due or each.after < due[0].sequence]
        if ready:
            self._to_restore = [each for each in self._to_restore if due and each.after >= due[0].sequence]
            latest = max(reversed(ready), key=lambda each: each.after)
            if latest.after >= self.last_sequence:
                self._context.restore(self.record.context_of(latest))
        snapshot = b""
        for request in self._fresh:
            if request.path in self._due_paths:
                self._commands.append(wire.Command(schedule=request))
            else:
                request.context = snapshot = snapshot or self._context.snapshot()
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

    def divergence(self) -> TurnError:
        missing = next((each for each in self.record.due if each.path in self.record.unasked), None)
        missing = missing or next(iter(self.record.unasked.values()), None) or self.record.due[0]
        new = [each.path for each in self._held if each.path not in self.record.entries]
        instead = f", and asks for {new[0]} instead" if new else ""
        return TurnError(
            FailureCode.NONDETERMINISTIC,
            f"On replay, the code does not ask for activity {missing.path} ({missing.name!r}), which is in "
            f"its record{instead}. "
            "Restore any agent, tool or callback that has changed. Move what varies from one run to the "
            "next, such as the time or a random choice, into a @durable.step.",
        )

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
            self._send_batch(idle=False)
            self._send(last)
        self.loop.stop()
