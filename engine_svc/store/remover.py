"""Runs removals to completion, in small batches. removal.py explains how a removal works."""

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

# How many sessions, and how many executions, are removed concurrently. Their writes share commits.
CONCURRENCY = 16


class Remover:
    """Runs the removals of one request or of retention.

    It paces its writes so that together they put at most `BATCH_BYTES` into any commit.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self._execution_limit = asyncio.Semaphore(CONCURRENCY)
        self._send_lock = asyncio.Lock()
        self._last_write: asyncio.Future[None] | None = None
        # The size of the writes that have been sent since the last time that none was in flight.
        self._sent_bytes = 0

    async def write(self, batch: Batch) -> bool:
        """Commit a batch, once earlier ones leave room for it. Return False if it had a conflict."""
        statements = batch.statements
        if batch.size > BATCH_BYTES:
            statements = [msgspec.structs.replace(each, slow=True) for each in statements]
        async with self._send_lock:
            if self._last_write and self._sent_bytes + batch.size > BATCH_BYTES:
                await asyncio.wait([self._last_write])
            if self._last_write and self._last_write.done():
                self._sent_bytes = 0
            self._sent_bytes += batch.size
            written = self._last_write = self._db.write(*statements, when_full="use reserve")
        return await committed(written)

    async def finish(self, **only: str) -> bool:
        """Complete all removals in progress, or those of the `session_id` or `user_id` in `only`.

        Return whether there were any.
        """
        found_any = False
        while found := await removal.tombstones(self._db, CONCURRENCY, **only):
            await asyncio.gather(*map(self.purge, found))
            found_any = True
        return found_any

    async def finish_conflicting(self, session_id: str, app: str, user_id: str, key: str) -> None:
        """Complete any removal that still holds a new request's session id or idempotency key."""
        of_key = key and await removal.session_of_key(self._db, app, user_id, key)
        for each in {session_id, of_key} - {""}:
            await self.finish(session_id=each)

    async def remove_execution(self, execution: EndedExecution, first: Batch) -> bool:
        """Commit `first`, which makes the execution's tombstone, and then delete the execution's other rows.

        Return False if `first` had a conflict.
        """
        async with self._execution_limit:
            if not await self.write(first):
                return False
            await self.purge(RemovedExecution(execution.id, execution.user_id, execution.session_id))
            return True

    async def purge(self, tombstone: Tombstone) -> None:
        """Delete a tombstone's rows and then the tombstone. Another engine may be doing the same."""
        if isinstance(tombstone, RemovedSession):
            while ended := await removal.executions_of(self._db, tombstone, CONCURRENCY):
                await asyncio.gather(
                    *(self.remove_execution(each, removal.remove_execution(each)) for each in ended)
                )
        while True:
            batch, is_last = await removal.next_batch(self._db, tombstone)
            if not await self.write(batch) or is_last:
                return
