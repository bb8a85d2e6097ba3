"""The narrow interface to a database: reads, and writes that are lists of conditional statements."""

import asyncio
import contextvars
import itertools
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from agentengine._internal.telemetry.metrics import Metric
from engine_svc.store.text_index import TextIndex

log = logging.getLogger(__name__)

Row = Sequence[Any]
T = TypeVar("T")

_RETRY_SECONDS = 0.25
_commit_time = Metric(
    "agentengine.store.commit.duration", "s", "Commits.", bounds=[0.00025 * 2**power for power in range(16)]
)


@dataclass(frozen=True, slots=True)
class Statement:
    """An INSERT, UPDATE or DELETE with `:name` parameters, in the dialect that SQLite and PostgreSQL share.

    PostgreSQL keeps each distinct text for good, so whatever varies must be a parameter. A value is
    None, an integer, a float, text or a buffer of bytes. A NaN is stored as NULL. A float needs a REAL
    column, since PostgreSQL rounds it for an integer one.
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


async def was_kept(written: asyncio.Future[None]) -> bool:
    try:
        await written
    except Conflict:
        return False
    return True


class Database(ABC):
    """Writes that arrive together share one commit, and end in the order in which they arrived.

    Each acts as if it were alone in the store. Reads and writes wait through an outage of `wait_seconds`.
    """

    text_index: TextIndex

    def __init__(self, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        # Since when each has failed. A full disk stops only writes.
        self._away: dict[str, float] = {}
        self._queued: list[tuple[Sequence[Statement], asyncio.Future[None]]] = []
        self._committer: asyncio.Task[None] | None = None

    @property
    def available(self) -> bool:
        """False from when reads or writes are seen to fail until one of that kind succeeds."""
        return not self._away

    async def read(self, sql: str, **parameters: object) -> list[Row]:
        return await self._patiently("read", lambda tries: self._read(sql, parameters, tries))

    def write(self, *statements: Statement) -> asyncio.Future[None]:
        """All of the statements or none, done once durable. It goes ahead even if nobody waits for it."""
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queued.append(([each for first in statements for each in (first, *first.followed_by)], done))
        if self._committer is None:
            # It works for every turn, so its log lines must not name the one that happened to start it.
            self._committer = asyncio.create_task(self._commit_queued(), context=contextvars.Context())
        return done

    async def try_write(self, *statements: Statement) -> bool:
        """Like `write`, but False in place of a `Conflict`."""
        return await was_kept(self.write(*statements))

    async def _commit_queued(self) -> None:
        while self._queued:
            group, self._queued = self._queued, []
            began = time.monotonic()
            try:
                errors = await self._commit([statements for statements, _ in group])
            except Exception as error:
                errors = [error] * len(group)
            _commit_time.record(time.monotonic() - began)
            for (_, done), fault in zip(group, errors, strict=True):
                if done.cancelled():
                    continue
                if fault:
                    done.set_exception(fault)
                else:
                    done.set_result(None)
        self._committer = None

    async def _patiently(self, kind: Literal["read", "written"], attempt: Callable[[int], Awaitable[T]]) -> T:
        """`attempt` is told how many tries came before it."""
        since = None
        tries = itertools.count()
        while True:
            try:
                result = await attempt(earlier := next(tries))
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
