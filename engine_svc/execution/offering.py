"""How long, and how often, work is offered again to runtimes or pods that have not taken it."""

import time
from typing import Any

from agentengine._internal.backoff import Backoff
from engine_svc.carriers import Carriers
from engine_svc.streams import Busy, StreamLost, StreamTimeout

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 0.5


class RetryBudget:
    """A bound on offering again. A try counts for at most `longest_try`: any more was our own stall.

    A busy replica shows that the service is up, so it starts the bound anew. Silence counts as busy while
    the service answers other streams.
    """

    def __init__(self, seconds: float, longest_try: float, carriers: Carriers[Any, Any]) -> None:
        self._seconds = self._left = seconds
        self._longest_try, self._carriers = longest_try, carriers
        self._since = time.monotonic()
        self._backoff = Backoff(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)

    def has_run_out(self) -> bool:
        now = time.monotonic()
        self._left -= min(now - self._since, self._longest_try)
        self._since = now
        return self._left <= 0

    async def pause_after(self, lost: StreamLost) -> None:
        await self._backoff.pause()
        if isinstance(lost, Busy) or (
            isinstance(lost, StreamTimeout) and self._carriers.has_heard_within(self._longest_try)
        ):
            await self._carriers.pause_for_busy_replicas()
            self._left, self._since = self._seconds, time.monotonic()
