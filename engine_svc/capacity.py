"""Limits how much work this engine takes on.

A turn that is admitted but cannot run yet is stored, and waits in a queue that serves users round robin.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterator

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.service.fair_share import FairShare
from agentengine._internal.service.lag import Lag

# How many unsent bytes a watcher may hold without being counted. Its connection's buffers hold as much.
_UNCOUNTED_UNSENT_BYTES = 32 * 1024
# How many queued turns start together. The event loop's lag then shows whether there is room for more.
_STARTS_AT_ONCE = 50


def _overloaded(what: str, limit: int, flag: str, who: str = "This engine") -> RequestError:
    return RequestError(
        RequestCode.OVERLOADED,
        f"{who} is at its limit of {limit:,} {what}. Try again shortly, add replicas, or raise {flag}.",
    )


class RunQueue:
    """Limits how many turns run at once. The others wait for room, or for the engine to catch up."""

    def __init__(self, max_running: int) -> None:
        self.running = FairShare(max_running)
        self._lag = Lag()
        # The waiting turns, by user. The user who was served longest ago comes first.
        self.waiting: dict[str, deque[asyncio.Future[None]]] = {}

    def has_room(self, user: str = "") -> bool:
        return self.running.fits(user) and not (self.running.total and self._lag.is_behind)

    def starts_at_once(self, user: str) -> bool:
        return user not in self.waiting and self.has_room(user)

    async def run_start_loop(self) -> None:
        """Measure the event loop's lag, and start waiting turns as it allows, until cancelled."""
        await self._lag.run_measure_loop(self._start_waiting)

    @contextlib.asynccontextmanager
    async def run_turn(self, user: str) -> AsyncIterator[None]:
        """Wait until a turn of this user may run, and count it as running inside the block."""
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self.starts_at_once(user):
            self._start(user, started)
        else:
            self.waiting.setdefault(user, deque()).append(started)
        try:
            # This is shielded, so that `started` is done only if the turn was counted as running.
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
            user = next(filter(self.has_room, self.waiting), None) if self.has_room() else None
            if user is None:
                return
            queue = self.waiting.pop(user)
            self._start(user, queue.popleft())
            if queue:
                self.waiting[user] = queue


class Capacity:
    """Counts this engine's turns, bytes and watchers, and rejects those that are past a limit."""

    def __init__(self, settings: EngineSettings) -> None:
        self.settings = settings
        self.queue = RunQueue(settings.max_running_turns)
        # The running and the queued turns, by user.
        self.turns = FairShare(settings.max_running_turns + settings.max_queued_turns)
        self.bytes = FairShare(settings.max_held_bytes)
        self.watchers = 0
        # These are counted apart from the turns' bytes, so that slow readers cannot keep turns out.
        self._unsent_bytes = 0

    @property
    def held_bytes(self) -> int:
        return self.bytes.total

    @property
    def counted_bytes(self) -> int:
        """The held bytes, as they count against a request whose user is not known yet."""
        is_over_half = 2 * self.held_bytes > self.bytes.limit
        return self.held_bytes - (self._excess_beside("") if is_over_half else 0)

    @property
    def is_half_full(self) -> bool:
        return (
            2 * self.turns.total >= self.settings.max_running_turns or 2 * self.held_bytes >= self.bytes.limit
        )

    def check_bytes(self, size: int, held: int, what: str = "requests and conversations") -> None:
        """Raise `RequestError` if `size` does not fit beside `held`.

        Any size fits when nothing is held, because a single request has limits of its own.
        """
        if held and held + size > self.bytes.limit:
            raise _overloaded(f"bytes of {what}", self.bytes.limit, "--max-held-bytes")

    def check_user(self, user: str) -> None:
        """Raise `RequestError` if the user has too many turns.

        Call it only for a new turn, so that this limit never blocks a turn that has begun.
        """
        if user and 0 < (limit := self.settings.max_turns_per_user) <= self.turns.held_by(user):
            raise _overloaded("turns at once", limit, "--max-turns-per-user", "This user_id")

    def admit(self, size: int, user: str = "") -> "Permit":
        """Return a permit for a turn of `size` bytes, or raise `RequestError` if there is no room."""
        self._check_fits(self.turns, user, 1, "running and queued turns", "--max-queued-turns")
        if not self.bytes.fits(user, size):
            what = "bytes of requests and conversations"
            self._check_fits(self.bytes, user, size - self._excess_beside(user), what, "--max-held-bytes")
        return Permit(self, size, user)

    def _excess_beside(self, user: str) -> int:
        """Return how far the largest other holder is above half of the byte limit.

        Turns grow after they are admitted. The excess is not counted, so that one user cannot keep all others
        out that way.
        """
        return max(0, self.bytes.largest_other(user) - self.bytes.limit // 2)

    def _check_fits(self, share: FairShare, user: str, amount: int, what: str, flag: str) -> None:
        if not share.fits(user, amount):
            rest = ", apart from those reserved for other users" if share.fits("", amount) else ""
            raise _overloaded(what + rest, share.limit, flag)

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
        """Count the bytes of the events that a watcher has yet to send. Raises `RequestError` past the limit.

        Returns the counted amount, which the caller passes as `in_place_of` the next time.
        """
        if counted := size if size > _UNCOUNTED_UNSENT_BYTES else 0:
            self.check_bytes(
                counted, self._unsent_bytes - in_place_of, "events that clients have yet to read"
            )
        self._unsent_bytes += counted - in_place_of
        return counted


class Permit:
    """One admitted turn's share of the capacity.

    It grows with what the turn records. That can keep new turns out, but it never blocks this one.
    """

    def __init__(self, capacity: Capacity, size: int, user: str) -> None:
        self._capacity, self._user, self._is_held = capacity, user, True
        # The bytes count as the user's, or as this permit's own if the turn has no user.
        self._holder = user or f"\0{id(self)}"
        self.size = 0
        capacity.turns.add(user, 1)
        self.grow(size)

    def running(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Return a context that waits in the run queue, and then counts the turn as running."""
        return self._capacity.queue.run_turn(self._user)

    def grow(self, size: int) -> None:
        if self._is_held:
            self.size += size
            self._capacity.bytes.add(self._holder, size)

    def release(self) -> None:
        self._capacity.turns.add(self._user, -1)
        self.grow(-self.size)
        self._is_held = False
