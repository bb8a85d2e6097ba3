"""The writes of an execution's owner. Each is fenced by the epoch, and most also by the one before."""

import asyncio
from typing import NamedTuple

from agentengine._internal import optimizations
from engine_svc.store import changes
from engine_svc.store.database import Conflict, Database, Statement
from engine_svc.store.records import Execution


class OwnershipLost(Exception):
    """The execution was cancelled or has another owner, so this one can record nothing more."""


class Write(NamedTuple):
    """A write that has begun. It goes ahead even if nobody waits for it."""

    fence: Statement
    done: asyncio.Future[None]

    async def until_durable(self) -> None:
        """Raises `OwnershipLost` if the fence has stopped it, and `Conflict` if another statement has."""
        try:
            await asyncio.shield(self.done)
        except Conflict as conflict:
            if conflict.unmet is self.fence:
                raise OwnershipLost from conflict
            raise


class OwnerWrites:
    """Begins the writes in order, and holds the statements that are put off until the next one."""

    def __init__(self, db: Database, execution: Execution) -> None:
        self._db, self._execution = db, execution
        # Both go into the next write, but only what is deferred is a reason to begin one.
        self._deferred: list[Statement] = []
        self._attached: list[Statement] = []
        # The last write that `execution.writes` counts, and the last of all.
        self._last_counted: Write | None = None
        self._last: Write | None = None

    @property
    def count(self) -> int:
        """What `execution.writes` will be in the store once all that was begun or deferred is durable."""
        return self._execution.writes + bool(self._deferred)

    def begin(self, *statements: Statement) -> Write:
        """Begin a counted write. If it fails, so does every counted write after it."""
        statements = (*self._attached, *self._deferred, *statements)
        self._attached, self._deferred = [], []
        self._execution.writes += 1
        fence = changes.progress(self._execution)
        self._last = self._last_counted = Write(fence, self._db.write(fence, *statements))
        return self._last

    def begin_uncounted(self, statement: Statement) -> Write:
        """Begin a write that may lose to another writer's. The later ones do not depend on it."""
        self.begin_deferred()
        fence = changes.change_execution(self._execution)
        self._last = Write(fence, self._db.write(fence, statement))
        return self._last

    def attach(self, statement: Statement) -> None:
        self._attached.append(statement)

    def defer(self, *statements: Statement) -> None:
        self._deferred += statements
        if not optimizations.ARE_ON:
            self.begin_deferred()

    def begin_deferred(self) -> None:
        """Nothing waits for this write."""
        if self._deferred:
            self.begin().done.add_done_callback(asyncio.Future.exception)

    async def confirm(self) -> None:
        """Wait for the writes that were begun or deferred, and no later ones. Raises as `until_durable` does.

        Once one has failed, every claim is refused, so offering a call again would be in vain.
        """
        self.begin_deferred()
        if self._last_counted:
            await self._last_counted.until_durable()

    async def flush(self) -> None:
        """Wait until no write is under way, and the callbacks of all have run."""
        self.begin_deferred()
        while self._last and not self._last.done.done():
            await asyncio.wait([self._last.done])
        await asyncio.sleep(0)
