"""Decides when something that should keep changing has stopped."""

import time
from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class LapseWatch(Generic[Key]):
    """A lease lapses once its counter has been seen unchanged for a whole period.

    No two clocks are compared. Time in which we could not look, because the store or this process was
    stalled, counts for at most half a period, since the holder probably could not renew either.
    """

    def __init__(self, period: float) -> None:
        self._period = period
        self._unchanged: dict[Key, tuple[object, float]] = {}
        self._last_look = time.monotonic()

    def lapsed(self, counters: Mapping[Key, object]) -> list[Key]:
        now = time.monotonic()
        elapsed, self._last_look = min(now - self._last_look, self._period / 2), now
        before, self._unchanged = self._unchanged, {}
        for key, counter in counters.items():
            same = key in before and before[key][0] == counter
            self._unchanged[key] = (counter, before[key][1] + elapsed if same else 0.0)
        return [key for key, (_, age) in self._unchanged.items() if age >= self._period]
