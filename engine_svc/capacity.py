"""How much this engine takes on. A turn that cannot run yet waits, durably, and users take turns."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterator

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.service.fair_share import FairShare
from agentengine._internal.service.lag import Lag

# What a watcher may hold unsent without being counted: no more than its connection's buffers.
_ALWAYS_SENT = 32 * 1024
# How many queued turns start together. The lag then shows whether there is room for more.
_STARTS_AT_ONCE = 50


def _overloaded(what: str, limit: int, flag: str, who: str = "This engine") -> RequestError:
    return RequestError(
        RequestCode.OVERLOADED,
        f"{who} is at its limit of {limit:,} {what}. Try again shortly, add replicas, or raise {flag}.",
    )


class RunQueue:
    """The turns that run, and those that wait for a place or for the engine to catch up."""

    def __init__(self, places: int) -> None:
        self.running = FairShare(places)
        self._lag = Lag()
        # By user. The one who was served longest ago comes first.
        self.waiting: dict[str, deque[asyncio.Future[None]]] = {}

    def has_place(self, user: str = "") -> bool:
        return self.running.fits(user) and not (self.running.total and self._lag.is_behind)

    def starts_at_once(self, user: str) -> bool:
        return user not in self.waiting and self.has_place(user)

    async def keep_starting(self) -> None:
        await self._lag.keep_measuring(self._start_waiting)

    @contextlib.asynccontextmanager
    async def place_for(self, user: str) -> AsyncIterator[None]:
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self.starts_at_once(user):
            self._start(user, started)
        else:
            self.waiting.setdefault(user, deque()).append(started)
        try:
            # Shielded, so that `started` is done only if the turn was given a place.
            await asyncio.shield(started)
            yield
        finally:
            if started.done():
                self.running.add(user, -1)
            else:
                self.waiting[user].remove(started)
                if not self.waiting[user]:
                    del self.waiting[user]
            self._start_waiting()

    def _start(self, user: str, started: asyncio.Future[None]) -> None:
        self.running.add(user, 1)
        started.set_result(None)

    def _start_waiting(self) -> None:
        for _ in range(_STARTS_AT_ONCE):
            user = next(filter(self.has_place, self.waiting), None) if self.has_place() else None
            if user is None:
                return
            queue = self.waiting.pop(user)
            self._start(user, queue.popleft())
            if queue:
                self.waiting[user] = queue


class Capacity:
    """Counts the turns, bytes and watchers in hand, and refuses those that are past a limit."""

    def __init__(self, settings: EngineSettings) -> None:
        self.settings = settings
        self.queue = RunQueue(settings.max_running_turns)
        # The running and the queued, by user.
        self.turns = FairShare(settings.max_running_turns + settings.max_queued_turns)
        self.bytes = FairShare(settings.max_held_bytes)
        self.watchers = 0
        # Apart from the turns' bytes, so that slow readers keep no turn out.
        self._unsent_bytes = 0

    @property
    def held_bytes(self) -> int:
        return self.bytes.total

    @property
    def counted_bytes(self) -> int:
        """The bytes in hand as they count against a request whose user is not known yet."""
        is_over_half = 2 * self.held_bytes > self.bytes.limit
        return self.held_bytes - (self._excess_beside("") if is_over_half else 0)

    @property
    def is_half_full(self) -> bool:
        return (
            2 * self.turns.total >= self.settings.max_running_turns or 2 * self.held_bytes >= self.bytes.limit
        )

    def check_bytes(self, size: int, held: int, what: str = "requests and conversations") -> None:
        """The first to come is let in whatever its size, which has limits of its own."""
        if held and held + size > self.bytes.limit:
            raise _overloaded(f"bytes of {what}", self.bytes.limit, "--max-held-bytes")

    def check_user(self, user: str) -> None:
        """For a new turn only, so that this limit never keeps one that has begun from going on."""
        if user and 0 < (limit := self.settings.max_turns_per_user) <= self.turns.held_by(user):
            raise _overloaded("turns at once", limit, "--max-turns-per-user", "This user_id")

    def admit(self, size: int, user: str = "") -> "Permit":
        self._check_fits(self.turns, user, 1, "running and queued turns", "--max-queued-turns")
        if not self.bytes.fits(user, size):
            what = "bytes of requests and conversations"
            self._check_fits(self.bytes, user, size - self._excess_beside(user), what, "--max-held-bytes")
        return Permit(self, size, user)

    def _excess_beside(self, user: str) -> int:
        """Turns grow once they are in. So that no user keeps all others out that way, one counts for half."""
        return max(0, self.bytes.largest_beside(user) - self.bytes.limit // 2)

    def _check_fits(self, shares: FairShare, user: str, amount: int, what: str, flag: str) -> None:
        if not shares.fits(user, amount):
            rest = ", but for those that it keeps for other users" if shares.fits("", amount) else ""
            raise _overloaded(what + rest, shares.limit, flag)

    def check_watchers(self) -> None:
        if self.watchers >= self.settings.max_watchers:
            raise _overloaded("watchers", self.settings.max_watchers, "--max-watchers")

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self.watchers += 1
        try:
            yield
        finally:
            self.watchers -= 1

    def hold_unsent(self, size: int, *, in_place_of: int) -> int:
        """Count the events that a watcher holds now. Gives what they count as, to pass in the next time."""
        if counted := size if size > _ALWAYS_SENT else 0:
            self.check_bytes(
                counted, self._unsent_bytes - in_place_of, "events that clients have yet to read"
            )
        self._unsent_bytes += counted - in_place_of
        return counted


class Permit:
    """One turn's share. What it records adds to it, which keeps new turns out but never stops this one."""

    def __init__(self, capacity: Capacity, size: int, user: str) -> None:
        self._capacity, self._user, self._is_held = capacity, user, True
        # Its bytes count as its user's, or as its own if it has none.
        self._holder = user or f"\0{id(self)}"
        self.size = 0
        capacity.turns.add(user, 1)
        self.grow(size)

    def running(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._capacity.queue.place_for(self._user)

    def grow(self, size: int) -> None:
        if self._is_held:
            self.size += size
            self._capacity.bytes.add(self._holder, size)

    def release(self) -> None:
        self._capacity.turns.add(self._user, -1)
        self.grow(-self.size)
        self._is_held = False
