"""Makes a PostgreSQL store writable again when the disk of its data files is full.

A delete needs no room there, but only a vacuum makes its space usable, and the first vacuum of a table needs
a few pages for its maps. A removal's tombstones need a few pages too. The table `reserve` holds those pages.
The server does not say how much disk is free, so growing that table also tests for free space.
"""

import asyncio
import contextlib
import time

import asyncpg

from engine_svc.store.database import StoreFull, StoreUnavailable
from engine_svc.store.postgres.connections import ConnectionPool

# A page has 8 kB.
_RESERVE_PAGES, _MIN_RESERVE_PAGES = 512, 16
# This much of the reserve is never given to other writes, since a long delete needs it for its tombstones.
_TOMBSTONE_PAGES = 128
# A full disk counts as full until it has this many free beyond the reserve.
_MIN_FREE_PAGES = 128
_PROBE_INTERVAL_SECONDS = 1.0
_RELEASE_TRIES, _RELEASE_PAUSE_SECONDS = 5, 0.05
_TIMEOUT_SECONDS = 10.0
_VACUUM_SECONDS = 3600.0
_VACUUM_AGAIN_SECONDS = 15.0
# How long writes wait for a vacuum that has just begun. A longer one continues while the disk counts as full.
_VACUUM_WAIT_SECONDS = 2.0

_IS_RELEASED = "SELECT 1 WHERE pg_relation_size('reserve') <= current_setting('block_size')::int"
_TABLE_STATISTICS = (
    "SELECT relid::regclass::text, n_tup_del, autovacuum_count FROM pg_stat_user_tables "
    "WHERE schemaname = current_schema() AND relname NOT IN ('reserve', 'engines', 'commits')"
)


class DiskSpace:
    """Manages the table `reserve`, and vacuums the other tables after deletes on a full disk."""

    def __init__(self, writer: ConnectionPool, readers: ConnectionPool) -> None:
        self._writer, self._readers = writer, readers
        # The size to which the reserve is refilled. It is less than `_RESERVE_PAGES` while the disk is full.
        self._pages = _RESERVE_PAGES
        self._has_deleted = False
        # The server's counts of deletes and of vacuums, by table, as they were at this engine's last vacuum.
        self._seen_counts: set[tuple[str, int, int]] = set()
        self._vacuum: asyncio.Task[None] | None = None
        self._next_probe = self._next_vacuum = 0.0

    async def fill_reserve(self) -> None:
        """Grow the reserve to its target size, halving the target until the disk has room for it."""
        await self._vacuum_reserve()  # The first vacuum makes the table's maps.
        while not await self._resize_reserve(self._pages) and self._pages > _MIN_RESERVE_PAGES:
            self._pages //= 2

    async def release_reserve(self) -> None:
        """Shrink the reserve to one page, and return its space to the disk.

        That page preserves the table's maps, which a vacuum could not create on a full disk.
        """
        await self._resize_reserve(1)
        # A query that began before the rows were deleted keeps their pages until it ends.
        for _ in range(_RELEASE_TRIES):
            if await self._writer.fetch(_IS_RELEASED, (), _TIMEOUT_SECONDS):
                return
            await asyncio.sleep(_RELEASE_PAUSE_SECONDS)
            await self._vacuum_reserve()

    def record_delete(self) -> None:
        self._has_deleted = True

    async def reclaim_space(self) -> bool:
        """Start a vacuum if rows have been deleted, and return whether writes may fit.

        The result is True if the disk has free space. It is also True once after each vacuum, since only a
        write can show whether that freed enough.
        """
        if self._vacuum is None:
            tables = await self._writer.fetch(_TABLE_STATISTICS, (), _TIMEOUT_SECONDS)
            # These counts show what other engines have deleted. They lag, so this engine's deletes use
            # `_has_deleted`.
            counts = {(name, deletes, vacuums) for name, deletes, vacuums in tables if deletes}
            names = [name for name, _, _ in tables]
            if self._has_deleted or counts != self._seen_counts:
                self._has_deleted, self._seen_counts = False, counts
                self._vacuum = asyncio.create_task(self._vacuum_using_reserve(names))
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
        """Vacuum the tables. Return False only if the disk had no room for that."""
        try:
            vacuum = f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) {', '.join(tables)}"
            await self._readers.fetch(vacuum, None, _VACUUM_SECONDS)
        except (StoreUnavailable, asyncpg.PostgresError) as error:
            return not isinstance(error, StoreFull)
        return True

    async def _vacuum_again(self, tables: list[str]) -> None:
        """Vacuum the tables. Release the reserve only if needed, as another program may take its space."""
        if not await self._vacuum_tables(tables):
            await self._vacuum_using_reserve(tables)

    async def _vacuum_using_reserve(self, tables: list[str]) -> None:
        """Release the reserve, vacuum the tables, and refill the reserve as far as the disk allows."""
        with contextlib.suppress(StoreUnavailable, asyncpg.PostgresError):
            await self.release_reserve()
        await self._vacuum_tables(tables)
        self._next_probe = 0.0
        if not await self._has_free_disk():
            # A table's space serves only that table, so half of the reserve goes to those that have to grow.
            self._pages = max(self._pages // 2, _TOMBSTONE_PAGES)
            await self.fill_reserve()

    async def _has_free_disk(self) -> bool:
        """Test for free space by growing the reserve beyond its full size.

        A failed test is not soon repeated.
        """
        if time.monotonic() < self._next_probe:
            return False
        if await self._resize_reserve(_RESERVE_PAGES + _MIN_FREE_PAGES):
            self._pages = _RESERVE_PAGES
            return await self._resize_reserve(self._pages)
        self._next_probe = time.monotonic() + _PROBE_INTERVAL_SECONDS
        return False

    async def _resize_reserve(self, pages: int) -> bool:
        """Give the reserve this size, and return whether that worked. A vacuum then frees its empty pages."""
        resize = (
            f"SET LOCAL lock_timeout = '1s'; LOCK reserve IN EXCLUSIVE MODE; "
            f"DELETE FROM reserve WHERE page > {pages}; "
            "INSERT INTO reserve SELECT page, repeat('.', 400) "
            f"FROM generate_series((SELECT count(*) + 1 FROM reserve), {pages}) AS page"
        )
        resized = False
        with contextlib.suppress(StoreUnavailable, asyncpg.PostgresError):
            await self._writer.fetch(resize, None, _TIMEOUT_SECONDS)
            resized = True
        await self._vacuum_reserve()
        return resized

    async def _vacuum_reserve(self) -> None:
        with contextlib.suppress(StoreUnavailable, asyncpg.PostgresError):
            await self._writer.fetch("VACUUM (SKIP_LOCKED) reserve", None, _TIMEOUT_SECONDS)

    async def aclose(self) -> None:
        if self._vacuum:
            self._vacuum.cancel()
            await asyncio.wait([self._vacuum])
