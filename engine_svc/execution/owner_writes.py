"""Orders and fences the writes of an execution's owner.

Every write is fenced by the epoch. A counted write also raises `execution.writes`, and is fenced by the
counted write before it, so the store never has a later write without an earlier one.
"""

import asyncio
from typing import NamedTuple

from agentengine._internal import optimizations
from engine_svc.store import changes
from engine_svc.store.database import Conflict, Database, Statement
from engine_svc.store.records import Execution


class OwnershipLost(Exception):
    """The execution was cancelled or has another owner, so this engine can record nothing more for it."""


class Write(NamedTuple):
    """A write that has begun. It goes ahead even if nobody waits for it."""

    fence: Statement
    done: asyncio.Future[None]

    async def until_durable(self) -> None:
        """Wait for the commit.

        Raises `OwnershipLost` if the fence failed, and `Conflict` if another statement did.
        """
        try:
            await asyncio.shield(self.done)
        except Conflict as conflict:
            if conflict.unmet is self.fence:
                raise OwnershipLost from conflict
            raise


class OwnerWrites:
    """Begins one execution's writes in order, and holds the statements that wait for the next write."""

    def __init__(self, db: Database, execution: Execution) -> None:
        self._db, self._execution = db, execution
        # Both lists go into the next write. A deferred statement is a reason to begin one, and an attached
        # statement is not.
        self._deferred: list[Statement] = []
        self._attached: list[Statement] = []
        # The last counted write, and the last write of any kind.
        self._last_counted: Write | None = None
        self._last: Write | None = None

    @property
    def count(self) -> int:
        """The value that `execution.writes` will have once every begun or deferred write is durable."""
        return self._execution.writes + bool(self._deferred)

    def begin(self, *statements: Statement) -> Write:
        """Begin a counted write. If it fails, so does every counted write after it."""
        statements = (*self._attached, *self._deferred, *statements)
        self._attached, self._deferred = [], []
        self._execution.writes += 1
        fence = changes.record_progress(self._execution)
        self._last = self._last_counted = Write(fence, self._db.write(fence, *statements))
        return self._last

    def begin_uncounted(self, statement: Statement) -> Write:
        """Begin a write that may lose a race with another writer. Later writes do not depend on it."""
        self.begin_deferred()
        fence = changes.change_execution(self._execution)
        self._last = Write(fence, self._db.write(fence, statement))
        return self._last

    def attach(self, statement: Statement) -> None:
        """Add a statement to the next counted write, whenever there is one."""
        self._attached.append(statement)

    def defer(self, *statements: Statement) -> None:
        """Hold statements until the next write, or until `begin_deferred` is called."""
        self._deferred += statements
        if not optimizations.ARE_ON:
            self.begin_deferred()

    def begin_deferred(self) -> None:
        """Begin a write of the deferred statements, if there are any, without waiting for it."""
        if self._deferred:
            self.begin().done.add_done_callback(asyncio.Future.exception)

    async def confirm(self) -> None:
        """Wait for the counted writes that were begun or deferred so far. Raises as `until_durable` does.

        Once one of them has failed, every claim is rejected, so it is useless to offer a call again.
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
