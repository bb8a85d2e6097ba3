"""The narrow interface to a database: reads, and writes that are lists of conditional statements."""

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
# What a write does on a full disk. With `try`, it goes ahead if it fits, and otherwise waits.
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
    # Whether the whole write is undone unless this changes a row.
    required: bool = False
    # Whether it may run for longer than the event loop can wait.
    slow: bool = False
    # The ids of all that it reads or changes. None stands for the whole store, which is always safe.
    touches: tuple[str, ...] | None = None
    # What goes into any write that this is in, right after it.
    followed_by: tuple["Statement", ...] = ()

    @property
    def deletes(self) -> bool:
        return self.sql.lstrip().startswith("DELETE")

    def touching(self, *ids: str) -> "Statement":
        """Lets other engines write at the same time, to anything else."""
        return Statement(self.sql, self.parameters, self.required, self.slow, ids, self.followed_by)


def statement(sql: str, **parameters: object) -> Statement:
    return Statement(sql, parameters)


def required(sql: str, **parameters: object) -> Statement:
    return Statement(sql, parameters, required=True)


class Conflict(Exception):
    """A required statement changed no row, so nothing of its write was kept."""

    def __init__(self, unmet: Statement) -> None:
        super().__init__(unmet.sql)
        self.unmet = unmet


class StoreUnavailable(Exception):
    """The database stayed away for too long. A write that was on its way when it went may have been kept."""


class StoreFull(StoreUnavailable):
    """The disk had no room for a write, so nothing of it was kept."""

    def __init__(self) -> None:
        super().__init__("its disk is full. Delete sessions, or give the disk more space")


@dataclass(slots=True)
class _Write:
    """A write in the queue."""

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
    try:
        await written
    except Conflict:
        return False
    return True


class TextIndex(ABC):
    """Indexes `memories.words`. The statements join the write that changes the rows."""

    @abstractmethod
    def remove(self, slot: str, shelves: Sequence[int]) -> list[Statement]:
        """Before the memory in this slot, if there is one, is overwritten. It is on one of these shelves."""

    @abstractmethod
    def add(self, slot: str, shelves: Sequence[int]) -> list[Statement]:
        """After the memory in this slot is written."""

    @abstractmethod
    def purge(self, shelves: Sequence[int]) -> list[Statement]:
        """After memories on these shelves are deleted: leaves no word of theirs, or of what they replaced."""

    @abstractmethod
    def matches(self, shelf: int, words: Sequence[str], condition: str) -> tuple[str, Mapping[str, object]]:
        """A query for (index in `words`, memory's id, its `size`), on the shelf's rows that qualify.

        Its cost must not grow with what other shelves hold.
        """


class Database(ABC):
    """Writes that arrive together share one commit, and end in the order in which they arrived.

    Each acts as if it were alone in the store. Reads and writes wait through an outage of `wait_seconds`.

    Even a delete needs some disk, so each database keeps space in reserve. When the disk is full, the writes
    that delete go ahead of the others and use that space. Reads go on as usual.
    """

    text_index: TextIndex

    def __init__(self, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        # Since when each has failed, for another reason than a full disk.
        self._away: dict[str, float] = {}
        # True from when a write finds no room until there is room again.
        self.is_full = False
        self._queued: list[_Write] = []
        self._arrived = asyncio.Event()
        self._committer: asyncio.Task[None] | None = None

    @property
    def has_outage(self) -> bool:
        """True from when reads or writes are seen to fail until one of that kind succeeds."""
        return bool(self._away)

    @property
    def available(self) -> bool:
        """Whether turns can run: there is no outage, and the disk is not full."""
        return not (self._away or self.is_full)

    async def read(self, sql: str, **parameters: object) -> list[Row]:
        return await self._patiently("read", lambda tries: self._read(sql, parameters, tries))

    async def scan(self, sql: str, **parameters: object) -> list[Row]:
        """A read that may take seconds. Scans run one at a time, and hold up no other read or write.

        It does not wait through an outage, and its failure does not count as one.
        """
        return await self._read(sql, parameters, 0)

    def write(self, *statements: Statement, when_full: WhenFull = "wait") -> asyncio.Future[None]:
        """All of the statements or none, done once durable. It goes ahead even if nobody waits for it.

        The reserve is for deletes, and for the small writes that they depend on, such as a cancel.
        """
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        flat = [each for first in statements for each in (first, *first.followed_by)]
        self._queued.append(_Write(flat, done, when_full))
        self._arrived.set()
        if self._committer is None:
            # It works for every turn, so its log lines must not name the one that happened to start it.
            self._committer = asyncio.create_task(self._commit_queued(), context=contextvars.Context())
        return done

    async def try_write(self, *statements: Statement, when_full: WhenFull = "fail") -> bool:
        """Like `write`, for a caller that can take no for an answer, such as a client's request.

        It gives False in place of a `Conflict`, and raises `StoreFull` in place of waiting for room.
        """
        return await committed(self.write(*statements, when_full=when_full))

    async def _commit_queued(self) -> None:
        while self._queued:
            group, self._queued = self._queued, []
            self._arrived.clear()
            if not self.is_full:
                group = await self._commit_group(group)
            if group:
                await self._commit_on_full_disk(group)
        self._committer = None

    async def _commit_group(self, group: Sequence[_Write], in_reserve: bool = False) -> list[_Write]:
        """End each write with its outcome, except those that found no room, which are returned."""
        began = time.monotonic()
        commit = self._commit_in_reserve if in_reserve else self._commit
        try:
            errors = await commit([write.statements for write in group])
        except Exception as error:
            errors = [error] * len(group)
        _commit_time.record(time.monotonic() - began)
        without_room = []
        for write, fault in zip(group, errors, strict=True):
            if isinstance(fault, StoreFull):
                without_room.append(write)
            else:
                write.end(fault)
        return without_room

    async def _commit_on_full_disk(self, group: list[_Write]) -> None:
        """Commit what can be, refuse the writes that cannot wait, and put the rest back in the queue."""
        if await self._has_room() and not (group := await self._commit_group(group)):
            if self.is_full:
                log.info("The store's disk has room again")
            self.is_full = False
            return
        if not self.is_full:
            log.warning("The store cannot be written: %s. Turns wait for it.", StoreFull())
        self.is_full = True
        self._away.pop("written", None)  # Deletes have to get in.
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
        """A fault here must not stop the task that commits every write."""
        try:
            return await self._find_room()
        except Exception as error:
            if not isinstance(error, StoreUnavailable):
                log.warning("Cannot make room in the store: %s", error)
            return False

    async def _patiently(self, kind: Literal["read", "written"], attempt: Callable[[int], Awaitable[T]]) -> T:
        """`attempt` is told how many tries came before it."""
        since = None
        tries = itertools.count()
        while True:
            try:
                result = await attempt(earlier := next(tries))
            except StoreFull:
                raise
            except StoreUnavailable as error:
                # One connection that has gone stale is no outage.
                if not earlier and kind not in self._away:
                    continue
                if kind not in self._away:
                    log.warning("The store cannot be %s: %s. Turns wait for it.", kind, error)
                began = self._away.setdefault(kind, time.monotonic())
                since = since or began
                if time.monotonic() - since >= self._wait_seconds:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                if self._away.pop(kind, None):
                    log.info("The store can be %s again", kind)
                return result

    async def aclose(self) -> None:
        self._wait_seconds = 0
        if self._committer:
            await self._committer

    async def _find_room(self) -> bool:
        """Make the space of deleted rows usable, take the reserve back, and say if writes may fit now."""
        return True

    async def _commit_in_reserve(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        """Like `_commit`, with the reserved space given up for these writes."""
        return await self._commit(writes)

    async def distances(
        self, vector: bytes, condition: str, parameters: Mapping[str, object]
    ) -> list[Row] | None:
        """(id, distance from `vector`) of the memories that qualify, if this database can work it out."""
        return None

    @abstractmethod
    async def _read(self, sql: str, parameters: Mapping[str, object], tries: int) -> list[Row]: ...

    @abstractmethod
    async def scrub(self) -> None:
        """Overwrite the traces of deleted rows, as far as this database can."""

    @abstractmethod
    async def rewrite(self) -> None:
        """Like `scrub`, and also the stray copies that it misses. As slow as copying the store."""

    @abstractmethod
    async def _commit(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        """Apply the writes in one transaction, leaving out each one that conflicts or has a bad value."""
