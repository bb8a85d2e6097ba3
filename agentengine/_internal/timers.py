"""A timer that repeats on the event loop."""

import asyncio
from collections.abc import Callable

# A period has this many ticks, and timers fire only on a tick. So many fire together, and the messages that
# they send share a write.
_TICKS_PER_PERIOD = 16


class PeriodicTimer:
    """Calls `action` every `seconds`, for as long as its `with` block lasts."""

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self._seconds, self._action = seconds, action

    def __enter__(self) -> None:
        loop, tick = asyncio.get_running_loop(), self._seconds / _TICKS_PER_PERIOD
        self._timer = loop.call_at(round(loop.time() / tick + _TICKS_PER_PERIOD) * tick, self._fire)

    def __exit__(self, *exception: object) -> None:
        self._timer.cancel()

    def _fire(self) -> None:
        self.__enter__()
        self._action()
