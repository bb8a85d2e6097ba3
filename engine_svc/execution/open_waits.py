"""Tracks the waits that are open while a turn runs: workflow code's timers, signals, questions and approvals.

Any engine can store an answer or a signal. It then raises the execution's `received` count, which tells the
owner to read the store.
"""

import asyncio
import contextlib
import functools
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from agentengine._internal.executions import DURABLE_WAITS, INTERRUPT_KINDS
from agentengine._internal.specs import RaisedError, ResultDetails
from engine_svc.execution.context import Advance, ExecutionContext
from engine_svc.policies import reviews
from engine_svc.store import reads
from engine_svc.store.records import Activity, now
from engine_svc.store.statuses import ActivityStatus

# Called with the path of an activity that can go on, and `_EndedWait.advance`.
OnReady = Callable[[str, Advance | None], None]

_TIMED_OUT = {
    "status": ActivityStatus.FAILED,
    "error": "It timed out.",
    "result": msgspec.json.encode(ResultDetails(raised=RaisedError("TimeoutError"))),
}


class _EndedWait(NamedTuple):
    """A wait that has ended, so that the activity at `path` can go on."""

    # When the wait ended, by the execution's clock.
    time: int
    path: str
    # The function that records the wait's end. It is None if that is stored already, as an answer is.
    advance: Advance | None


class OpenWaits:
    """Holds one attempt's open waits. A single task stores them, and finds those that have ended."""

    def __init__(self, context: ExecutionContext) -> None:
        self._journal = context.journal
        self._execution, self._received_counter = context.journal.execution, context.received_counter
        # Each wait, by the path of the activity that it blocks.
        self._waits: dict[str, Activity] = {}
        # The paths of the waits to cancel, and of those that have begun to end and cannot be cancelled.
        self._withdrawn: list[str] = []
        self._ended: set[str] = set()
        # The execution's `received` count, as far as the answers and signals have been read.
        self.received_seen = 0
        # By signal name, the number and the time of each signal that no wait has taken.
        self._signals: dict[str, deque[tuple[int, int]]] = defaultdict(deque)
        self._changed = asyncio.Event()
        self._is_updating = False

    @property
    def is_up_to_date(self) -> bool:
        """Whether the update loop has handled every change so far."""
        return not (self._changed.is_set() or self._is_updating)

    def add(self, path: str, wait: Activity) -> None:
        self._waits[path] = wait
        self._changed.set()

    def withdraw(self, path: str) -> None:
        """Cancel the wait at `path`, or its review. An earlier attempt may have opened it."""
        self._waits.pop(path, None)
        activities = self._journal.activities
        for wait in filter(None, [activities.get(path), activities.get(path + reviews.SUFFIX)]):
            if wait.kind in (*INTERRUPT_KINDS, *DURABLE_WAITS) and wait.details.in_workflow:
                self._withdrawn.append(wait.path)
                self._changed.set()

    async def run_update_loop(self, on_ready: OnReady, on_updated: Callable[[], None]) -> None:
        """Update the waits whenever one is added, cancelled or due, or a signal or an answer arrives.

        `on_ready` is called for each activity that can go on, in the order in which their waits ended.
        `on_updated` is called after each update.
        """
        self._received_counter.on_increase = self._changed.set
        while True:
            soonest = min(filter(None, (each.details.until for each in self._waits.values())), default=None)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(soonest and (soonest - self._execution.clock()) / 1e6):
                    await self._changed.wait()
            self._changed.clear()
            self._is_updating = True
            await self._update(on_ready)
            self._is_updating = False
            on_updated()

    async def _update(self, on_ready: OnReady) -> None:
        waits = dict(self._waits)
        while self._withdrawn:
            wait = self._journal.activities[self._withdrawn.pop()]
            if wait.status == ActivityStatus.PENDING and wait.path not in self._ended:
                await self._journal.try_change(wait, {"status": ActivityStatus.CANCELLED, "ended_at": now()})
        await self._store_open_waits(waits)
        time = self._execution.clock()
        if any(each.kind == "signal" and _is_due(each, time) for each in waits.values()):
            # Ask the store before a wait times out. Another engine may have stored a signal since the last
            # sweep.
            self._received_counter.update(await reads.received_count(self._journal.db, self._execution.id))
        if waits and self.received_seen < self._received_counter.count:
            await self._read_answers_and_signals()
        # A wait that the code has cancelled meanwhile takes no signal.
        ended = [
            await self._check_ended(path, wait, time) for path, wait in waits.items() if path in self._waits
        ]
        for ready in sorted(filter(None, ended), key=lambda each: each.time):
            self._waits.pop(ready.path, None)
            self._ended.add(waits[ready.path].path)
            on_ready(ready.path, ready.advance)

    async def _store_open_waits(self, waits: dict[str, Activity]) -> None:
        """Store the waits that are new, and reopen those that were cancelled."""
        activities = self._journal.activities
        new = [each for each in waits.values() if each.path not in activities]
        # The code cancelled these earlier, and waits for them again.
        reopened = [
            (known, {"status": ActivityStatus.PENDING, "ended_at": None})
            for each in waits.values()
            if (known := activities.get(each.path)) and known.status == ActivityStatus.CANCELLED
        ]
        for wait in new:
            wait.started_at = now()
        if new or reopened:
            self._execution.has_waits = 1
            await self._journal.record(new=new, changed=reopened)
        for path in waits.keys() - self._waits.keys():
            self.withdraw(path)

    async def _read_answers_and_signals(self) -> None:
        """Reload the waits that have been answered, and queue the signals that are new."""
        journal, count = self._journal, self._received_counter.count
        answerable = {
            each.path
            for each in journal.activities.values()
            if each.kind in INTERRUPT_KINDS and each.status == ActivityStatus.PENDING
        }
        if answerable:
            still_open = {each.path for each in await reads.open_waits(journal.db, self._execution.id)}
            for path in answerable - still_open:
                await journal.reload(journal.activities[path])
        taken = {each.details.signal for each in journal.activities.values() if each.kind == "signal"}
        for name, number, sent_at in await reads.signals(
            journal.db, self._execution.id, self.received_seen, count
        ):
            if number not in taken:
                self._signals[name].append((number, sent_at))
        self.received_seen = count

    async def _check_ended(self, path: str, wait: Activity, time: int) -> _EndedWait | None:
        """Return how the wait has ended by `time`, or None if it is still open."""
        wait = self._journal.activities[wait.path]
        until = wait.details.until
        signals = self._signals.get(wait.name) if wait.kind == "signal" else None
        if wait.status == ActivityStatus.PENDING and signals and (until is None or signals[0][1] <= until):
            number, sent_at = signals.popleft()
            data = await reads.signal_data(self._journal.db, self._execution.id, wait.name, number)
            taken = {
                "status": ActivityStatus.COMPLETED,
                "output": data,
                "detail": wait.detail_with(signal=number),
            }
            return _EndedWait(sent_at, path, functools.partial(self._record_end, wait, taken))
        if wait.status == ActivityStatus.PENDING and until is not None and _is_due(wait, time):
            if wait.kind != "question":
                values = {"status": ActivityStatus.COMPLETED} if wait.kind == "sleep" else _TIMED_OUT
                return _EndedWait(until, path, functools.partial(self._record_end, wait, values))
            # Another engine may be storing its answer at this moment.
            wait = await self._journal.try_change(wait, _TIMED_OUT | {"ended_at": now()})
        if wait.status == ActivityStatus.PENDING:
            return None
        return _EndedWait(min(until or time, (wait.ended_at or 0) + self._execution.skipped), path, None)

    async def _record_end(self, wait: Activity, values: Mapping[str, object]) -> Activity:
        """Record a wait's end, if the attempt still awaits it.

        The same write gives it its sequence, so that no signal is taken and then never delivered.
        """
        if wait.path in self._journal.awaited:
            await self._journal.record(changed=[(wait, {**values, "ended_at": now()})], ended=wait)
        return wait


def _is_due(wait: Activity, time: int) -> bool:
    return wait.details.until is not None and wait.details.until <= time
