"""Renews this engine's lease on its executions, and detects when another holder's lease has expired."""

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
    """Finds the leases whose counters have been seen unchanged for a whole period.

    No two clocks are compared. While this engine could not write, the holder probably could not renew either.
    So only the last `steady_seconds()` count, in which this engine's own writes have succeeded.
    """

    def __init__(self, period: float, steady_seconds: Callable[[], float]) -> None:
        self._period, self._steady_seconds = period, steady_seconds
        self._first_seen: dict[Key, tuple[object, float]] = {}

    def expired(self, counters: Mapping[Key, object]) -> list[Key]:
        """Note the present counters, and return the keys whose leases have expired."""
        now, before = time.monotonic(), self._first_seen
        self._first_seen = {
            key: before[key] if key in before and before[key][0] == counter else (counter, now)
            for key, counter in counters.items()
        }
        if self._steady_seconds() < self._period:
            return []
        return [key for key, (_, since) in self._first_seen.items() if now - since >= self._period]


class Lease:
    """This engine's row in the `engines` table, whose heartbeat tells the others that it is alive."""

    def __init__(self, db: Database, settings: EngineSettings) -> None:
        self.engine_id = new_id("engine")
        self._db, self._seconds = db, settings.lease_seconds
        self._address = _own_address(settings)
        self._expiry = LeaseExpiry[str](settings.lease_seconds, self.steady_seconds)
        self._lateness = LeaseExpiry[str](settings.lease_seconds / 3, self.steady_seconds)
        # `confirmed_at` is when the owner's last successful sweep began.
        self.confirmed_at = self._renewed_at = self._steady_since = time.monotonic()
        self._behind_at = -math.inf

    @property
    def is_confirmed(self) -> bool:
        """Whether no other engine can have taken our executions because the lease expired.

        It is False after a freeze or an outage, until a sweep has shown which executions are still ours.
        """
        return time.monotonic() - min(self.confirmed_at, self._renewed_at) < self._seconds

    def steady_seconds(self) -> float:
        """Return how long renewals have succeeded, with no stall of the store or of this process."""
        now = time.monotonic()
        # A renewal may fit on a full disk, where a pod's report does not.
        is_steady = now - self._renewed_at <= self._seconds / 2 and not self._db.is_full
        return now - self._steady_since if is_steady else 0

    def note_report_delay(self, waited_seconds: float) -> None:
        """Note how long a pod's report waited in this engine. A long wait means that the engine is behind.

        The threshold is a quarter of a lease, because a report's timeout begins at that, and no wait can be
        longer than the timeout.
        """
        if waited_seconds >= self._seconds / 4:
            self._behind_at = time.monotonic()

    def responsive_seconds(self) -> float:
        """Return how long this engine has been steady and has kept up with the pods' reports.

        Only in that time is a pod's silence the pod's own fault.
        """
        return min(self.steady_seconds(), time.monotonic() - self._behind_at)

    async def register(self) -> None:
        # This engine holds the address, so any earlier engine there is gone, and its lease need not expire.
        earlier = [each for each in await ownership.engines(self._db) if each.address == self._address]
        forgotten = [changes.delete_engine(engine.id) for engine in earlier]
        await self._db.write(
            *forgotten, changes.record_heartbeat(self.engine_id, self._address), when_full="use reserve"
        )

    async def run_renewal_loop(self) -> None:
        """Renew the lease eight times in each period. It reads nothing, so clients' reads cannot delay it."""
        while True:
            try:
                await self._db.write(changes.record_heartbeat(self.engine_id, self._address), when_full="try")
            except StoreUnavailable as error:
                log.warning("The store is unavailable: %s", error)
            else:
                if not self.steady_seconds():
                    self._steady_since = time.monotonic()
                self._renewed_at = time.monotonic()
            await asyncio.sleep(self._seconds / 8)

    async def live_engines(self) -> set[str]:
        """Remove the lost engines from the store, and return the ids of the others.

        An engine is lost once its lease expires, or once it is late and its port accepts no connection.
        """
        rows = await ownership.engines(self._db)
        engines = {each.id: each.heartbeats for each in rows}
        expired, late = set(self._expiry.expired(engines)), self._lateness.expired(engines)
        to_probe = [each for each in rows if each.id in late and each.id not in (*expired, self.engine_id)]
        probes = (asyncio.to_thread(_is_port_closed, each.address, self._seconds / 8) for each in to_probe)
        gone = {each.id for each in itertools.compress(to_probe, await asyncio.gather(*probes))}
        expired |= gone
        for each in expired - {self.engine_id}:
            log.warning(
                "%s is lost: %s", each, "its port is closed" if each in gone else "its lease has expired"
            )
        if expired:
            await self._db.write(*map(changes.delete_engine, expired), when_full="use reserve")
        return engines.keys() - expired | {self.engine_id}

    async def release(self, *also: Statement) -> None:
        """Delete the lease, in one write with `also`, so that other engines take over at once."""
        await self._db.write(*also, changes.delete_engine(self.engine_id), when_full="use reserve")


def _is_port_closed(address: str, seconds: float) -> bool:
    """Whether nothing accepts a connection at `address`, which shows that the process is gone.

    The kernel accepts connections for a process that is only busy or frozen. Call this in a thread, so that
    the timeout does not count the lag of our own event loop.
    """
    try:
        socket.create_connection(split_address(address, "--advertise"), seconds).close()
    except OSError as error:
        # Any other error, such as a lack of open files, is a problem of this process.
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
