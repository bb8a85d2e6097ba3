"""Decides when a lease has lapsed, leaving out time in which we ourselves stalled."""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class LeaseExpiry(Generic[Key]):
    """A lease lapses once its counter has been seen unchanged for a whole period.

    No two clocks are compared. While we could not write, the holder probably could not renew, so only the
    last `steady_seconds()` count: those in which our own writes have gone through.
    """

    def __init__(self, period: float, steady_seconds: Callable[[], float]) -> None:
        self._period, self._steady_seconds = period, steady_seconds
        self._first_seen: dict[Key, tuple[object, float]] = {}

    def lapsed(self, counters: Mapping[Key, object]) -> list[Key]:
        now, before = time.monotonic(), self._first_seen
        self._first_seen = {
            key: before[key] if key in before and before[key][0] == counter else (counter, now)
            for key, counter in counters.items()
        }
        if self._steady_seconds() < self._period:
            return []
        return [key for key, (_, since) in self._first_seen.items() if now - since >= self._period]
