"""Sees removals through, a little at a time. removal.py says how one works."""

import asyncio

import msgspec

from engine_svc.store import removal
from engine_svc.store.database import Database, committed
from engine_svc.store.removal import (
    BATCH_BYTES,
    Batch,
    EndedExecution,
    RemovedExecution,
    RemovedSession,
    Tombstone,
)

# How many sessions, and how many executions, are worked on side by side. Their writes share commits.
AT_ONCE = 16


class Remover:
    """Does one job's removals. Their writes together put at most one batch's bytes into any commit."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._executions = asyncio.Semaphore(AT_ONCE)
        self._queue = asyncio.Lock()
        self._last_write: asyncio.Future[None] | None = None
        # The size of the writes that have been sent since none was on its way.
        self._sent_bytes = 0

    async def write(self, batch: Batch) -> bool:
        """False if it lost a race."""
        statements = batch.statements
        if batch.size > BATCH_BYTES:
            statements = [msgspec.structs.replace(each, slow=True) for each in statements]
        async with self._queue:
            if self._last_write and self._sent_bytes + batch.size > BATCH_BYTES:
                await asyncio.wait([self._last_write])
            if self._last_write and self._last_write.done():
                self._sent_bytes = 0
            self._sent_bytes += batch.size
            written = self._last_write = self._db.write(*statements, when_full="use reserve")
        return await committed(written)

    async def finish(self, **only: str) -> bool:
        """End the removals that are under way, all or those with this `session_id` or `user_id`.

        False if there were none.
        """
        found_any = False
        while found := await removal.tombstones(self._db, AT_ONCE, **only):
            await asyncio.gather(*map(self.clear, found))
            found_any = True
        return found_any

    async def make_way(self, session_id: str, app: str, user_id: str, key: str) -> None:
        """End any removal that still holds a new request's session id or idempotency key."""
        of_key = key and await removal.session_of_key(self._db, app, user_id, key)
        for each in {session_id, of_key} - {""}:
            await self.finish(session_id=each)

    async def remove_execution(self, execution: EndedExecution, first: Batch) -> bool:
        """False if `first`, the write that makes its tombstone, lost a race."""
        async with self._executions:
            if not await self.write(first):
                return False
            await self.clear(RemovedExecution(execution.id, execution.user_id, execution.session_id))
            return True

    async def clear(self, tombstone: Tombstone) -> None:
        """Delete all that goes with a tombstone. Another engine may be doing the same."""
        if isinstance(tombstone, RemovedSession):
            while ended := await removal.executions_of(self._db, tombstone, AT_ONCE):
                await asyncio.gather(
                    *(self.remove_execution(each, removal.remove_execution(each)) for each in ended)
                )
        while True:
            batch, is_last = await removal.next_batch(self._db, tombstone)
            if not await self.write(batch) or is_last:
                return
