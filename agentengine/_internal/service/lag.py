"""Keeps a service's event loop responsive under load, and measures how far behind the service is."""

import asyncio
import heapq
import itertools
import logging
import math
import time
import weakref
from collections.abc import Callable

from agentengine._internal.telemetry.metrics import Metric

log = logging.getLogger(__name__)

_SLICE_SECONDS = 0.005
# How many waiting tasks are woken for a slice. Those that get no time keep their places in the queue.
_WAKE_BATCH = 32
_MEASURE_EVERY_SECONDS = 0.1
# A service that lags more than this accepts no new work. It is well within the time between two heartbeats.
_BEHIND_SECONDS = 0.5
# A lag that lasts less than this is only a burst, and is not logged.
_WARN_AFTER_SECONDS = 10

_lag_metric = Metric("agentengine.lag", "s", "How long the service's work waits for its CPU.", read=lambda: 0)


class _TimeSlices:
    """Limits bulk work to one short time slice in each iteration of the loop, in order of arrival."""

    def __init__(self) -> None:
        # When the current slice ends, or None while there is no bulk work.
        self._open_until: float | None = None
        self._tickets = itertools.count()
        self._waiting: list[tuple[int, asyncio.Future[None]]] = []

    def has_time(self) -> bool:
        return time.monotonic() < (self._open_until or self._open())

    async def wait_for_next(self) -> None:
        ticket = next(self._tickets)
        self.has_time()
        while True:
            heapq.heappush(self._waiting, (ticket, woken := asyncio.get_running_loop().create_future()))
            await woken
            if self.has_time():
                return

    def _open(self) -> float:
        self._open_until = time.monotonic() + _SLICE_SECONDS
        asyncio.get_running_loop().call_soon(self._on_next_iteration)
        return self._open_until

    def _on_next_iteration(self) -> None:
        if not self._waiting:
            self._open_until = None
            return
        # The slice opens just before the woken tasks run, so that the first of them gets all of it.
        asyncio.get_running_loop().call_soon(self._open)
        for _ in range(min(len(self._waiting), _WAKE_BATCH)):
            if not (woken := heapq.heappop(self._waiting)[1]).done():
                woken.set_result(None)


_slices_by_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _TimeSlices] = (
    weakref.WeakKeyDictionary()
)


def _slices() -> _TimeSlices:
    loop = asyncio.get_running_loop()
    return _slices_by_loop.get(loop) or _slices_by_loop.setdefault(loop, _TimeSlices())


async def pace() -> None:
    """Wait for the next time slice if bulk work has used up this one, so that heartbeats are not delayed.

    Call this before each small piece of bulk work, such as an event of a provider's stream.
    """
    if not (slices := _slices()).has_time():
        await slices.wait_for_next()


class Lag:
    """Measures how late a timer fires on the loop. With `with_bulk_work`, the wait in `pace` counts too."""

    def __init__(self, *, with_bulk_work: bool = False) -> None:
        self._with_bulk_work = with_bulk_work
        self._last, self._due = 0.0, math.inf

    @property
    def seconds(self) -> float:
        return max(self._last, time.monotonic() - self._due)

    @property
    def is_behind(self) -> bool:
        return self.seconds > _BEHIND_SECONDS

    async def run_measure_loop(self, on_measured: Callable[[], None] = lambda: None) -> None:
        """Measure the lag until cancelled, and log a warning if the service stays behind."""
        _lag_metric.read = lambda: self.seconds
        warn_at = time.monotonic() + _WARN_AFTER_SECONDS
        while True:
            self._due = time.monotonic() + _MEASURE_EVERY_SECONDS
            await asyncio.sleep(_MEASURE_EVERY_SECONDS)
            if self._with_bulk_work:
                await _slices().wait_for_next()
            self._last = time.monotonic() - self._due
            if not self.is_behind:
                warn_at = time.monotonic() + _WARN_AFTER_SECONDS
            elif self._due > warn_at:
                log.warning("This service is %.1f s behind, so new work waits. Add replicas.", self._last)
                warn_at = math.inf
            on_measured()
