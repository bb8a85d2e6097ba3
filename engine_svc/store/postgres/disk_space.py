"""Makes a PostgreSQL store writable again when the disk of its data files is full.

A delete needs no room there, but only a vacuum makes its space usable, and the first vacuum of a table needs
a few pages for its maps. So do the rows that a delete leaves as a record. The table `reserve` holds those
pages. The server does not say how much disk is free, so growing that table is also how we find out.
"""

import asyncio
import contextlib
import time

import asyncpg

from engine_svc.store.database import StoreFull, StoreUnavailable
from engine_svc.store.postgres.connections import Connections

# A page has 8 kB.
_RESERVE_PAGES, _MIN_RESERVE_PAGES = 512, 16
# This much is never given to other writes, since a long delete needs it for its tombstones.
_KEPT_PAGES = 128
# A full disk counts as full until it has this many free beyond the reserve.
_MIN_FREE_PAGES = 128
_PROBE_INTERVAL_SECONDS = 1.0
_RELEASE_TRIES, _RELEASE_PAUSE_SECONDS = 5, 0.05
_ANSWER_SECONDS = 10.0
_VACUUM_SECONDS = 3600.0
_VACUUM_AGAIN_SECONDS = 15.0
# How long writes wait for a vacuum that has just begun. A longer one goes on while they are refused.
_VACUUM_WAIT_SECONDS = 2.0

_IS_RELEASED = "SELECT 1 WHERE pg_relation_size('reserve') <= current_setting('block_size')::int"
_TABLES = (
    "SELECT relid::regclass::text, n_tup_del, autovacuum_count FROM pg_stat_user_tables "
    "WHERE schemaname = current_schema() AND relname NOT IN ('reserve', 'engines', 'commits')"
)


class DiskSpace:
    def __init__(self, writer: Connections, readers: Connections) -> None:
        self._writer, self._readers = writer, readers
        # The size that the reserve goes back to. It is less than the whole while the disk is full.
        self._pages = _RESERVE_PAGES
        self._has_deleted = False
        # The server's counts of deletes and of vacuums, by table, as they were when we last vacuumed.
        self._seen_counts: set[tuple[str, int, int]] = set()
        self._vacuum: asyncio.Task[None] | None = None
        self._next_probe = self._next_vacuum = 0.0

    async def take_reserve(self) -> None:
        """Take as much of it as the disk has room for."""
        await self._vacuum_reserve()  # The first vacuum makes the table's maps.
        while not await self._resize(self._pages) and self._pages > _MIN_RESERVE_PAGES:
            self._pages //= 2

    async def release_reserve(self) -> None:
        """One page stays, and with it the table's maps, which a vacuum could not make on a full disk."""
        await self._resize(1)
        # A query that began before the rows were deleted keeps their pages until it ends.
        for _ in range(_RELEASE_TRIES):
            if await self._writer.fetch(_IS_RELEASED, (), _ANSWER_SECONDS):
                return
            await asyncio.sleep(_RELEASE_PAUSE_SECONDS)
            await self._vacuum_reserve()

    def note_delete(self) -> None:
        self._has_deleted = True

    async def find_room(self) -> bool:
        """True once after each vacuum, since only a write can show whether that freed enough."""
        if self._vacuum is None:
            tables = await self._writer.fetch(_TABLES, (), _ANSWER_SECONDS)
            # These show what other engines have deleted. They lag, so our own deletes do not wait for them.
            counts = {(name, deletes, vacuums) for name, deletes, vacuums in tables if deletes}
            names = [name for name, _, _ in tables]
            if self._has_deleted or counts != self._seen_counts:
                self._has_deleted, self._seen_counts = False, counts
                self._vacuum = asyncio.create_task(self._reclaim(names))
            elif counts and time.monotonic() > self._next_vacuum:
                # The write that failed may have been too large for room that others can use.
                self._vacuum = asyncio.create_task(self._vacuum_again(names))
            if self._vacuum:
                await asyncio.wait([self._vacuum], timeout=_VACUUM_WAIT_SECONDS)
        if self._vacuum is None:
            return await self._has_free_disk()
        if not self._vacuum.done():
            return False
        self._vacuum, self._next_vacuum = None, time.monotonic() + _VACUUM_AGAIN_SECONDS
        return True

    async def _vacuum_tables(self, tables: list[str]) -> bool:
        """Whether it had the room that it needed."""
        try:
            vacuum = f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) {', '.join(tables)}"
            await self._readers.fetch(vacuum, None, _VACUUM_SECONDS)
        except (StoreUnavailable, asyncpg.PostgresError) as error:
            return not isinstance(error, StoreFull)
        return True

    async def _vacuum_again(self, tables: list[str]) -> None:
        """The reserve is given up only if that is needed, since another program may take its space."""
        if not await self._vacuum_tables(tables):
            await self._reclaim(tables)

    async def _reclaim(self, tables: list[str]) -> None:
        with contextlib.suppress(StoreUnavailable, asyncpg.PostgresError):
            await self.release_reserve()
        await self._vacuum_tables(tables)
        self._next_probe = 0.0
        if not await self._has_free_disk():
            # A table's space serves only that table, so half of the reserve goes to those that have to grow.
            self._pages = max(self._pages // 2, _KEPT_PAGES)
            await self.take_reserve()

    async def _has_free_disk(self) -> bool:
        if time.monotonic() < self._next_probe:
            return False
        if await self._resize(_RESERVE_PAGES + _MIN_FREE_PAGES):
            self._pages = _RESERVE_PAGES
            return await self._resize(self._pages)
        self._next_probe = time.monotonic() + _PROBE_INTERVAL_SECONDS
        return False

    async def _resize(self, pages: int) -> bool:
        """Whether the reserve could be given this size. The vacuum returns its empty pages to the disk."""
        resize = (
            f"SET LOCAL lock_timeout = '1s'; LOCK reserve IN EXCLUSIVE MODE; "
            f"DELETE FROM reserve WHERE page > {pages}; "
            "INSERT INTO reserve SELECT page, repeat('.', 400) "
            f"FROM generate_series((SELECT count(*) + 1 FROM reserve), {pages}) AS page"
        )
        resized = False
        with contextlib.suppress(StoreUnavailable, asyncpg.PostgresError):
            await self._writer.fetch(resize, None, _ANSWER_SECONDS)
            resized = True
        await self._vacuum_reserve()
        return resized

    async def _vacuum_reserve(self) -> None:
        with contextlib.suppress(StoreUnavailable, asyncpg.PostgresError):
            await self._writer.fetch("VACUUM (SKIP_LOCKED) reserve", None, _ANSWER_SECONDS)

    async def aclose(self) -> None:
        if self._vacuum:
            self._vacuum.cancel()
            await asyncio.wait([self._vacuum])
