"""The pauses between tries of something that keeps failing."""

import asyncio
import random


class Backoff:
    """Each pause is up to twice the last, and at most `longest`. Jitter keeps callers from trying in step."""

    def __init__(self, first: float, longest: float) -> None:
        self._seconds, self._longest = min(first, longest), longest

    async def pause(self) -> None:
        await asyncio.sleep(self._seconds * random.uniform(0.5, 1))
        self._seconds = min(2 * self._seconds, self._longest)
