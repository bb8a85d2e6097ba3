"""Exponential backoff with jitter, for retry loops."""

import asyncio
import random


def exponential_delay(first: float, longest: float, retries: int) -> float:
    """Return the seconds to wait after this many retries: `first`, doubled for each, up to `longest`."""
    # The exponent is limited, because a float would overflow after about a thousand retries.
    return min(first * 2.0 ** min(retries, 64), longest)


class Backoff:
    """Sleeps between tries. The delay starts at `first` seconds, and doubles up to `longest`.

    Each sleep is a random 50% to 100% of the delay, so that callers do not all retry at the same moment.
    """

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest, self._retries = first, longest, 0

    async def pause(self) -> None:
        delay = exponential_delay(self._first, self._longest, self._retries)
        await asyncio.sleep(delay * random.uniform(0.5, 1))
        self._retries += 1
