"""Exponential backoff with jitter, for retry loops."""

import asyncio
import random


class Backoff:
    """Sleeps between tries. The delay starts at `first` seconds, and doubles up to `longest`.

    Each sleep is a random 50% to 100% of the delay, so that callers do not all retry at the same moment.
    """

    def __init__(self, first: float, longest: float) -> None:
        self._seconds, self._longest = min(first, longest), longest

    async def pause(self) -> None:
        await asyncio.sleep(self._seconds * random.uniform(0.5, 1))
        self._seconds = min(2 * self._seconds, self._longest)
