"""The narrow interface to a database: reads, and writes that are lists of conditional statements."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from engine_svc.store.text_index import TextIndex

Row = Sequence[Any]


@dataclass(frozen=True, slots=True)
class Statement:
    """SQL with `:name` parameters, in the dialect that SQLite and PostgreSQL share."""

    sql: str
    parameters: Mapping[str, object]
    # Whether the whole write is undone unless this changes a row.
    required: bool = False
    # Whether it may run for longer than the event loop can wait.
    slow: bool = False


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
    """The database could not be read or written. Nothing was acknowledged."""


async def was_kept(written: asyncio.Future[None]) -> bool:
    try:
        await written
    except Conflict:
        return False
    return True


class Database(ABC):
    """Writes that arrive together share one commit, and end in the order in which they arrived."""

    text_index: TextIndex

    def __init__(self) -> None:
        self._queued: list[tuple[Sequence[Statement], asyncio.Future[None]]] = []
        self._committer: asyncio.Task[None] | None = None

    def write(self, *statements: Statement) -> asyncio.Future[None]:
        """All of the statements or none, done once durable. It goes ahead even if nobody waits for it."""
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queued.append((statements, done))
        if self._committer is None:
            self._committer = asyncio.create_task(self._commit_queued())
        return done

    async def try_write(self, *statements: Statement) -> bool:
        """Like `write`, but False in place of a `Conflict`."""
        return await was_kept(self.write(*statements))

    async def _commit_queued(self) -> None:
        while self._queued:
            group, self._queued = self._queued, []
            try:
                errors = await self._commit([statements for statements, _ in group])
            except Exception as error:
                errors = [error] * len(group)
            for (_, done), fault in zip(group, errors, strict=True):
                if done.cancelled():
                    continue
                if fault:
                    done.set_exception(fault)
                else:
                    done.set_result(None)
        self._committer = None

    async def aclose(self) -> None:
        if self._committer:
            await self._committer

    @abstractmethod
    async def read(self, sql: str, **parameters: object) -> list[Row]: ...

    @abstractmethod
    async def scrub(self) -> None:
        """Overwrite the traces of deleted rows, as far as this database can."""

    @abstractmethod
    async def rewrite(self) -> None:
        """Like `scrub`, and also the stray copies that it misses. As slow as copying the store."""

    @abstractmethod
    async def _commit(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        """Apply the writes in one transaction, leaving out each one that conflicts."""
