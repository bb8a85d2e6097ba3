"""How much this engine takes on. A turn past the running limit waits, durably, as `pending`."""

import asyncio
import contextlib
from collections.abc import Iterator

from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.settings import EngineSettings

# What a watcher may hold unsent without being counted: no more than its connection's buffers.
_ALWAYS_SENT = 32 * 1024


def _overloaded(what: str, limit: int, flag: str) -> RequestError:
    return RequestError(
        RequestCode.OVERLOADED,
        f"This engine is at its limit of {limit:,} {what}. Try again shortly, add replicas, or raise {flag}.",
    )


class Capacity:
    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self.running = asyncio.Semaphore(settings.max_running_turns)
        self.turns = self.held_bytes = self.watchers = 0
        # Apart from the turns' bytes, so that slow readers keep no turn out.
        self._unsent_bytes = 0

    @property
    def would_queue(self) -> bool:
        return self.turns >= self._settings.max_running_turns

    @property
    def is_half_full(self) -> bool:
        limits = self._settings
        return 2 * self.turns >= limits.max_running_turns or 2 * self.held_bytes >= limits.max_held_bytes

    def check_bytes(self, size: int, held: int, what: str = "requests and conversations") -> None:
        """The first to come is let in whatever its size, which has limits of its own."""
        limit = self._settings.max_held_bytes
        if held and held + size > limit:
            raise _overloaded(f"bytes of {what}", limit, "--max-held-bytes")

    def admit(self, size: int) -> "Place":
        limit = self._settings.max_running_turns + self._settings.max_queued_turns
        if self.turns >= limit:
            raise _overloaded("running and queued turns", limit, "--max-queued-turns")
        self.check_bytes(size, self.held_bytes)
        return Place(self, size)

    def check_watchers(self) -> None:
        if self.watchers >= self._settings.max_watchers:
            raise _overloaded("watchers", self._settings.max_watchers, "--max-watchers")

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self.watchers += 1
        try:
            yield
        finally:
            self.watchers -= 1

    @contextlib.contextmanager
    def sending(self, size: int) -> Iterator[None]:
        """Lasts for as long as a watcher holds events of this size."""
        counted = size if size > _ALWAYS_SENT else 0
        if counted:
            self.check_bytes(counted, self._unsent_bytes, "events that clients have yet to read")
        self._unsent_bytes += counted
        try:
            yield
        finally:
            self._unsent_bytes -= counted


class Place:
    """One turn's share. What it records adds to it, which keeps new turns out but never stops this one."""

    def __init__(self, capacity: Capacity, size: int) -> None:
        self._capacity, self._size, self._held = capacity, 0, True
        self.running = capacity.running
        capacity.turns += 1
        self.grow(size)

    def grow(self, size: int) -> None:
        if self._held:
            self._size += size
            self._capacity.held_bytes += size

    def release(self) -> None:
        self._capacity.turns -= 1
        self.grow(-self._size)
        self._held = False
