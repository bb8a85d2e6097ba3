"""Makes a PostgreSQL store writable again when the disk of its data files is full.

A delete needs no room there, but only a vacuum makes its space usable, and the first vacuum of a table needs
a few pages for its maps. So do the rows that a delete leaves as a record. The table `reserve` holds those
pages. The server does not say how much disk is free, so growing that table is also how we find out.
"""

import asyncio
import contextlib
import time

import asyncpg

from engine_svc.store.database import StoreUnavailable
from engine_svc.store.postgres_connections import Connections

# A page has 8 kB.
_RESERVE_PAGES = 512
# A full disk counts as full until it has this many free beyond the reserve.
_MIN_FREE_PAGES = 128
_PROBE_INTERVAL_SECONDS = 1.0
_ANSWER_SECONDS = 10.0
_VACUUM_SECONDS = 3600.0
# How long writes wait for a vacuum that has just begun. A longer one goes on while they are refused.
_VACUUM_WAIT_SECONDS = 2.0

_TABLES = (
    "SELECT relid::regclass::text, n_tup_del, autovacuum_count FROM pg_stat_user_tables "
    "WHERE schemaname = current_schema() AND relname NOT IN ('reserve', 'engines', 'commits')"
)


class DiskSpace:
    def __init__(self, writer: Connections, readers: Connections) -> None:
        self._writer, self._readers = writer, readers
        self._is_released = False
        # The server's counts of deletes and of vacuums, by table, as they were when we last vacuumed.
        self._seen_counts: set[tuple[str, int, int]] = set()
        self._vacuum: asyncio.Task[None] | None = None
        self._next_probe = 0.0

    async def take_reserve(self) -> None:
        """An engine starts even if there is no room for it."""
        await self._resize(_RESERVE_PAGES)

    async def release_reserve(self) -> None:
        self._is_released = True
        await self._resize(0)

    async def find_room(self) -> bool:
        """True once after each vacuum, since only a write can show whether that freed enough."""
        if self._vacuum is None:
            tables = await self._writer.fetch(_TABLES, (), _ANSWER_SECONDS)
            # These show what other engines have deleted. They lag, so our own deletes do not wait for them.
            counts = {(name, deletes, vacuums) for name, deletes, vacuums in tables if deletes}
            if self._is_released or counts != self._seen_counts:
                self._is_released, self._seen_counts = False, counts
                self._vacuum = vacuum = asyncio.create_task(self._reclaim([name for name, _, _ in tables]))
                await asyncio.wait([vacuum], timeout=_VACUUM_WAIT_SECONDS)
        if self._vacuum is None:
            return await self._has_free_disk()
        if not self._vacuum.done():
            return False
        self._vacuum = None
        return True

    async def _reclaim(self, tables: list[str]) -> None:
        await self._resize(0)
        with contextlib.suppress(StoreUnavailable, asyncpg.PostgresError):
            vacuum = f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) {', '.join(tables)}"
            await self._readers.fetch(vacuum, None, _VACUUM_SECONDS)
        # A table's space serves only that table, so the other half is left for those that have to grow.
        await self._resize(_RESERVE_PAGES // 2)

    async def _has_free_disk(self) -> bool:
        if time.monotonic() < self._next_probe:
            return False
        if await self._resize(_RESERVE_PAGES + _MIN_FREE_PAGES):
            return await self._resize(_RESERVE_PAGES)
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
        with contextlib.suppress(StoreUnavailable, asyncpg.PostgresError):
            await self._writer.fetch("VACUUM (SKIP_LOCKED) reserve", None, _ANSWER_SECONDS)
        return resized

    async def aclose(self) -> None:
        if self._vacuum:
            self._vacuum.cancel()
            await asyncio.wait([self._vacuum])
