"""The interface that each database implements, and the group commit that they share.

A read is one query. A write is a list of conditional statements that take effect together or not at all.
"""

import asyncio
import contextlib
import contextvars
import itertools
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from msgspec import Struct

from agentengine._internal.telemetry.metrics import Metric

log = logging.getLogger(__name__)

Row = Sequence[Any]
T = TypeVar("T")
# What a write does when the disk is full. With `wait` it waits for room, and with `fail` it raises
# `StoreFull`. With `try` it is committed if it fits, and otherwise waits. With `use reserve` it may use the
# reserved space.
WhenFull = Literal["wait", "fail", "try", "use reserve"]

_RETRY_SECONDS = 0.25
_commit_time = Metric(
    "agentengine.store.commit.duration", "s", "Commits.", bounds=[0.00025 * 2**power for power in range(16)]
)


class Statement(Struct, frozen=True):
    """An INSERT, UPDATE or DELETE with `:name` parameters, in the dialect that SQLite and PostgreSQL share.

    A value is None, an integer, a float, text or a buffer of bytes. A NaN is stored as NULL. A float needs a
    REAL column, since PostgreSQL rounds it for an integer one.
    """

    sql: str
    parameters: Mapping[str, object]
    # If true, the whole write fails with `Conflict` unless this statement changes a row.
    required: bool = False
    # Whether the statement may run for too long to be run on the event loop.
    slow: bool = False
    # The ids of everything that the statement reads or changes, which PostgreSQL locks. None locks the whole
    # store, which is always safe.
    touches: tuple[str, ...] | None = None
    # Statements that `Database.write` adds directly after this one.
    followed_by: tuple["Statement", ...] = ()

    @property
    def deletes(self) -> bool:
        return self.sql.lstrip().startswith("DELETE")

    def touching(self, *ids: str) -> "Statement":
        """Return a copy that locks only these ids, so that other engines can write to others meanwhile."""
        return Statement(self.sql, self.parameters, self.required, self.slow, ids, self.followed_by)


def statement(sql: str, **parameters: object) -> Statement:
    """Build a statement whose write succeeds even if the statement changes no row."""
    return Statement(sql, parameters)


def required(sql: str, **parameters: object) -> Statement:
    """Build a statement that must change a row, or else its whole write fails with `Conflict`."""
    return Statement(sql, parameters, required=True)


class Conflict(Exception):
    """The required statement `unmet` changed no row, so nothing of its write was committed."""

    def __init__(self, unmet: Statement) -> None:
        super().__init__(unmet.sql)
        self.unmet = unmet


class StoreUnavailable(Exception):
    """The database is unavailable. A write that was in flight when the outage began may have committed."""


class StoreFull(StoreUnavailable):
    """The disk had no room for a write, so nothing of it was committed."""

    def __init__(self) -> None:
        super().__init__("its disk is full. Delete sessions, or give the disk more space")


@dataclass(slots=True)
class _QueuedWrite:
    """A write that waits for its commit, and the future that reports the result."""

    statements: list[Statement]
    done: asyncio.Future[None]
    when_full: WhenFull
    queued_at: float = field(default_factory=time.monotonic)

    def end(self, error: Exception | None) -> None:
        if self.done.cancelled():
            return
        if error:
            self.done.set_exception(error)
        else:
            self.done.set_result(None)


async def committed(written: asyncio.Future[None]) -> bool:
    """Wait for a write. Return True if it was committed, and False if it had a `Conflict`."""
    try:
        await written
    except Conflict:
        return False
    return True


class TextIndex(ABC):
    """A full-text index over `memories.words`, which finds a word in any of its forms.

    Each database has its own. The statements that it returns go into the write that changes the memories.
    memories.py explains partitions and upsert keys.
    """

    @abstractmethod
    def remove(self, upsert_key: str, partitions: Sequence[int]) -> list[Statement]:
        """Return the statements to run before the memory with this key, if any, is overwritten.

        That memory is in one of `partitions`.
        """

    @abstractmethod
    def add(self, upsert_key: str, partitions: Sequence[int]) -> list[Statement]:
        """Return the statements that index the memory with this key, to run after it is written."""

    @abstractmethod
    def purge(self, partitions: Sequence[int]) -> list[Statement]:
        """Return the statements to run after memories in these partitions are deleted.

        They must leave no word of those memories in the index, nor of any that those had replaced.
        """

    @abstractmethod
    def matches(
        self, partition: int, words: Sequence[str], condition: str
    ) -> tuple[str, Mapping[str, object]]:
        """Return the SQL and parameters of a search for `words` in the memories that meet `condition`.

        Each row is (index in `words`, memory's id, its `size`). The query searches one partition, and its
        cost must not grow with what other partitions hold.
        """


class Database(ABC):
    """The base class of both databases. It queues writes, commits them in groups, and retries in an outage.

    Writes that arrive together share one commit, and finish in the order in which they arrived. Each behaves
    as if it were alone in the store. Reads and writes wait through an outage for up to `wait_seconds`.

    Even a delete needs some disk space, so each database holds space in reserve. When the disk is full, the
    writes that delete go ahead of the others and use that space. Reads continue as usual.
    """

    text_index: TextIndex

    def __init__(self, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        # For "read" and for "written": when that kind of operation began to fail, other than for a full disk.
        self._outage_since: dict[str, float] = {}
        # True from when a write finds no room until there is room again.
        self.is_full = False
        self._queued: list[_QueuedWrite] = []
        self._arrived = asyncio.Event()
        self._committer: asyncio.Task[None] | None = None

    @property
    def has_outage(self) -> bool:
        """True from when reads or writes are seen to fail until one of that kind succeeds."""
        return bool(self._outage_since)

    @property
    def available(self) -> bool:
        """Whether turns can run: there is no outage, and the disk is not full."""
        return not (self._outage_since or self.is_full)

    async def read(self, sql: str, **parameters: object) -> list[Row]:
        """Run a query with `:name` parameters, and return its rows."""
        return await self._with_retries("read", lambda tries: self._read(sql, parameters, tries))

    async def scan(self, sql: str, **parameters: object) -> list[Row]:
        """Run a query that may take seconds. Scans run one at a time, and delay no other read or write.

        A scan does not wait through an outage, and its failure does not count as one.
        """
        return await self._read(sql, parameters, 0)

    def write(self, *statements: Statement, when_full: WhenFull = "wait") -> asyncio.Future[None]:
        """Queue the statements as one atomic write, and return a future that is done once it is durable.

        The write goes ahead even if nobody awaits the future. Pass `when_full="use reserve"` only for
        deletes, and for the small writes that they depend on, such as a cancel.
        """
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        flat = [each for first in statements for each in (first, *first.followed_by)]
        self._queued.append(_QueuedWrite(flat, done, when_full))
        self._arrived.set()
        if self._committer is None:
            # The task commits for every turn. It gets an empty context, so that its log lines do not name the
            # turn that happened to start it.
            self._committer = asyncio.create_task(self._commit_queued(), context=contextvars.Context())
        return done

    async def try_write(self, *statements: Statement, when_full: WhenFull = "fail") -> bool:
        """Like `write`, for a caller that can handle a refusal, such as a client's request.

        This returns False instead of raising `Conflict`, and by default raises `StoreFull` instead of waiting
        for room.
        """
        return await committed(self.write(*statements, when_full=when_full))

    async def _commit_queued(self) -> None:
        """Commit groups until the queue is empty. Writes that arrive during a commit form the next group."""
        while self._queued:
            group, self._queued = self._queued, []
            self._arrived.clear()
            if not self.is_full:
                group = await self._commit_group(group)
            if group:
                await self._commit_on_full_disk(group)
        self._committer = None

    async def _commit_group(
        self, group: Sequence[_QueuedWrite], in_reserve: bool = False
    ) -> list[_QueuedWrite]:
        """Commit a group and give each write its result. Return the writes for which the disk had no room."""
        began = time.monotonic()
        commit = self._commit_in_reserve if in_reserve else self._commit
        try:
            errors = await commit([write.statements for write in group])
        except Exception as error:
            errors = [error] * len(group)
        _commit_time.record(time.monotonic() - began)
        without_room = []
        for write, write_error in zip(group, errors, strict=True):
            if isinstance(write_error, StoreFull):
                without_room.append(write)
            else:
                write.end(write_error)
        return without_room

    async def _commit_on_full_disk(self, group: list[_QueuedWrite]) -> None:
        """Commit what fits, fail the writes that cannot wait, and put the rest back in the queue."""
        if await self._has_room() and not (group := await self._commit_group(group)):
            if self.is_full:
                log.info("The store's disk has room again")
            self.is_full = False
            return
        if not self.is_full:
            log.warning("The store cannot be written: %s. Turns wait for it.", StoreFull())
        self.is_full = True
        self._outage_since.pop("written", None)  # An outage would reject the requests that delete.
        waiting = []
        for write in group:
            if write.when_full == "use reserve":
                if await self._commit_group([write], in_reserve=True):
                    write.end(StoreFull())
                self._arrived.set()
            elif write.when_full == "try" and not await self._commit_group([write]):
                continue
            elif write.when_full != "fail" and time.monotonic() - write.queued_at < self._wait_seconds:
                waiting.append(write)
            else:
                write.end(StoreFull())
        self._queued[:0] = waiting
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._arrived.wait(), _RETRY_SECONDS)

    async def _has_room(self) -> bool:
        """Call `_reclaim_space`, and treat any error as no room, so that the task that commits goes on."""
        try:
            return await self._reclaim_space()
        except Exception as error:
            if not isinstance(error, StoreUnavailable):
                log.warning("Cannot make room in the store: %s", error)
            return False

    async def _with_retries(
        self, kind: Literal["read", "written"], operation: Callable[[int], Awaitable[T]]
    ) -> T:
        """Call `operation` until the store is available, for up to `wait_seconds`, and track the outage.

        `operation` is given the number of earlier tries.
        """
        since = None
        tries = itertools.count()
        while True:
            try:
                result = await operation(earlier := next(tries))
            except StoreFull:
                raise
            except StoreUnavailable as error:
                # The first failure is retried at once, because one stale connection is not an outage.
                if not earlier and kind not in self._outage_since:
                    continue
                if kind not in self._outage_since:
                    log.warning("The store cannot be %s: %s. Turns wait for it.", kind, error)
                began = self._outage_since.setdefault(kind, time.monotonic())
                since = since or began
                if time.monotonic() - since >= self._wait_seconds:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                if self._outage_since.pop(kind, None):
                    log.info("The store can be %s again", kind)
                return result

    async def aclose(self) -> None:
        """Finish the queued writes, without waiting through an outage or for room."""
        self._wait_seconds = 0
        if self._committer:
            await self._committer

    async def _reclaim_space(self) -> bool:
        """Make the space of deleted rows usable, and refill the reserve. Return whether writes may fit."""
        return True

    async def _commit_in_reserve(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        """Like `_commit`, but release the reserved space for these writes."""
        return await self._commit(writes)

    async def distances(
        self, vector: bytes, condition: str, parameters: Mapping[str, object]
    ) -> list[Row] | None:
        """Return (id, distance from `vector`) for each memory that meets the SQL `condition`.

        The result is None if this database cannot compare vectors.
        """
        return None

    @abstractmethod
    async def _read(self, sql: str, parameters: Mapping[str, object], tries: int) -> list[Row]: ...

    @abstractmethod
    async def scrub(self) -> None:
        """Overwrite the traces of deleted rows, as far as this database can."""

    @abstractmethod
    async def rewrite(self) -> None:
        """Like `scrub`, but also erase the stray copies that it misses.

        This is as slow as copying the store.
        """

    @abstractmethod
    async def _commit(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        """Apply the writes in one transaction, and return an error or None for each.

        A write that conflicts or has a bad value is left out, and does not fail the others.
        """
