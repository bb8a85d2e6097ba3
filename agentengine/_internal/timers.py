"""A timer that repeats."""

import asyncio
from collections.abc import Callable

# Timers fire on multiples of this part of their period, so that what they send travels together.
_TICKS = 16


class PeriodicTimer:
    """Calls the action every so many seconds, for as long as its `with` block lasts."""

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self._seconds, self._action = seconds, action

    def __enter__(self) -> None:
        loop, tick = asyncio.get_running_loop(), self._seconds / _TICKS
        self._timer = loop.call_at(round(loop.time() / tick + _TICKS) * tick, self._fire)

    def __exit__(self, *exception: object) -> None:
        self._timer.cancel()

    def _fire(self) -> None:
        self.__enter__()
        self._action()
