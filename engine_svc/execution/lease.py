"""This engine's lease on its executions, and its watch on the other engines' leases."""

import asyncio
import errno
import itertools
import logging
import math
import socket
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import SetupError
from agentengine._internal.rpc.server import split_address
from engine_svc.store import changes, ownership
from engine_svc.store.database import Database, Statement, StoreUnavailable
from engine_svc.store.records import new_id

log = logging.getLogger(__name__)
Key = TypeVar("Key", bound=Hashable)


class LeaseExpiry(Generic[Key]):
    """A lease lapses once its counter has been seen unchanged for a whole period.

    No two clocks are compared. While we could not write, the holder probably could not renew, so only the
    last `steady_seconds()` count: those in which our own writes have gone through.
    """

    def __init__(self, period: float, steady_seconds: Callable[[], float]) -> None:
        self._period, self._steady_seconds = period, steady_seconds
        self._first_seen: dict[Key, tuple[object, float]] = {}

    def lapsed(self, counters: Mapping[Key, object]) -> list[Key]:
        now, before = time.monotonic(), self._first_seen
        self._first_seen = {
            key: before[key] if key in before and before[key][0] == counter else (counter, now)
            for key, counter in counters.items()
        }
        if self._steady_seconds() < self._period:
            return []
        return [key for key, (_, since) in self._first_seen.items() if now - since >= self._period]


class Lease:
    def __init__(self, db: Database, settings: EngineSettings) -> None:
        self.engine_id = new_id("engine")
        self._db, self._seconds = db, settings.lease_seconds
        self._address = _own_address(settings)
        self._others = LeaseExpiry[str](settings.lease_seconds, self.steady_seconds)
        self._late = LeaseExpiry[str](settings.lease_seconds / 3, self.steady_seconds)
        self.confirmed_at = self._renewed_at = self._steady_since = time.monotonic()
        self._behind_at = -math.inf

    @property
    def is_sure(self) -> bool:
        """False after a freeze or an outage, until we have seen which executions are still ours."""
        return time.monotonic() - min(self.confirmed_at, self._renewed_at) < self._seconds

    def steady_seconds(self) -> float:
        """For how long our renewals have gone through, with no stall of the store or of this process."""
        now = time.monotonic()
        # A renewal may fit on a full disk, where a pod's report does not.
        is_steady = now - self._renewed_at <= self._seconds / 2 and not self._db.is_full
        return now - self._steady_since if is_steady else 0

    def note_report(self, waited_seconds: float) -> None:
        """No wait can be longer than the report's timeout, which begins at a quarter of a lease."""
        if waited_seconds >= self._seconds / 4:
            self._behind_at = time.monotonic()

    def hearing_seconds(self) -> float:
        """For how long we have been steady and kept up with reports, so that a pod's silence is its own."""
        return min(self.steady_seconds(), time.monotonic() - self._behind_at)

    async def register(self) -> None:
        # We hold this address now, so whoever had it is gone, and its lease need not run out.
        earlier = [each for each in await ownership.engines(self._db) if each.address == self._address]
        forgotten = [changes.forget_engine(engine.id) for engine in earlier]
        await self._db.write(
            *forgotten, changes.heartbeat(self.engine_id, self._address), when_full="use reserve"
        )

    async def keep_renewed(self) -> None:
        """It reads nothing, so that clients' reads cannot hold it up."""
        while True:
            try:
                await self._db.write(changes.heartbeat(self.engine_id, self._address), when_full="try")
            except StoreUnavailable as error:
                log.warning("The store is unavailable: %s", error)
            else:
                if not self.steady_seconds():
                    self._steady_since = time.monotonic()
                self._renewed_at = time.monotonic()
            await asyncio.sleep(self._seconds / 8)

    async def living_engines(self) -> set[str]:
        """An engine is lost once its lease lapses, or once it is late and its port takes no connection."""
        rows = await ownership.engines(self._db)
        engines = {each.id: each.heartbeats for each in rows}
        lapsed, late = set(self._others.lapsed(engines)), self._late.lapsed(engines)
        doubtful = [each for each in rows if each.id in late and each.id not in (*lapsed, self.engine_id)]
        probes = (asyncio.to_thread(_is_closed, each.address, self._seconds / 8) for each in doubtful)
        gone = {each.id for each in itertools.compress(doubtful, await asyncio.gather(*probes))}
        lapsed |= gone
        for each in lapsed - {self.engine_id}:
            log.warning(
                "%s is lost: %s", each, "its port is closed" if each in gone else "its lease has lapsed"
            )
        if lapsed:
            await self._db.write(*map(changes.forget_engine, lapsed), when_full="use reserve")
        return engines.keys() - lapsed | {self.engine_id}

    async def give_up(self, *also: Statement) -> None:
        """So that another engine takes over without waiting for it to run out."""
        await self._db.write(*also, changes.forget_engine(self.engine_id), when_full="use reserve")


def _is_closed(address: str, seconds: float) -> bool:
    """The kernel takes a connection for a process that is busy or frozen, and not for one that is gone.

    Call it in a thread, where the wait does not count our own loop's lag.
    """
    try:
        socket.create_connection(split_address(address, "--advertise"), seconds).close()
    except OSError as error:
        # Any other error, such as a lack of open files, is our own trouble.
        return isinstance(error, TimeoutError) or error.errno in (errno.ECONNREFUSED, errno.EHOSTUNREACH)
    return False


def _own_address(settings: EngineSettings) -> str:
    address = settings.advertise or settings.internal_listen
    host, port = split_address(address, "--advertise" if settings.advertise else "--internal-listen")
    if host in ("0.0.0.0", "::"):
        raise SetupError(
            f"Other engines cannot reach this one at {address}. Give its own host:port with --advertise."
        )
    # A pod's IPv6 address comes with no brackets.
    return f"[{host}]:{port}" if ":" in host else address
