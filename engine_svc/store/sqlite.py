"""The store as one SQLite file."""

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from agentengine._internal.errors import SetupError
from engine_svc.store.database import Conflict, Database, Row, Statement, StoreUnavailable
from engine_svc.store.schema import MIGRATIONS, MIGRATIONS_TABLE, VERSIONS, check_compatible
from engine_svc.store.sqlite_text_index import TABLES, SqliteTextIndex

T = TypeVar("T")

_LOCK_WAIT_SECONDS = 10.0
_LOCK_POLL_SECONDS = 0.002
# How long a scrub waits for readers that still need the write-ahead log, such as a backup.
_READER_WAIT_SECONDS = 0.25
# A longer log is checkpointed, and SQLite cuts it back to this size when it next resets it.
_MAX_LOG_BYTES = 4 * 1024 * 1024


class SqliteDatabase(Database):
    """Statements take microseconds and run on the event loop; only the wait for the disk is in a thread.

    A thread that ran them all would queue for the interpreter's lock after each one.
    """

    text_index = SqliteTextIndex()

    def __init__(self, path: Path, wait_seconds: float) -> None:
        super().__init__(wait_seconds)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
            self._writer = sqlite3.connect(
                path, _LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            _version(self._writer, path)
            for pragma in (
                "journal_mode = WAL",
                "synchronous = FULL",
                "secure_delete = ON",
                "temp_store = MEMORY",
                "wal_autocheckpoint = 0",  # `_checkpoint` says why.
                f"journal_size_limit = {_MAX_LOG_BYTES}",
            ):
                self._writer.execute(f"PRAGMA {pragma}")
            _migrate(self._writer, path)
            self._writer.execute("PRAGMA busy_timeout = 0")
            self._reader = sqlite3.connect(path, isolation_level=None)
            self._checkpointer = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._checkpointer.execute("PRAGMA synchronous = FULL")
            self._page_bytes: int = self._writer.execute("PRAGMA page_size").fetchall()[0][0]
            # Only its size is read. SQLite keeps no lock on this file, so closing it releases none.
            self._log = Path(f"{path.resolve()}-wal").open("rb")  # noqa: SIM115
        except (OSError, sqlite3.Error) as error:
            raise SetupError(
                f"Cannot open the store {path}: {error}. Give --store a file it can write."
            ) from None
        self._disk = ThreadPoolExecutor(1)
        self._writing = asyncio.Lock()

    async def _read(self, sql: str, parameters: Mapping[str, object], tries: int) -> list[Row]:
        with _as_unavailable():
            return self._reader.execute(sql, parameters).fetchall()

    async def scrub(self) -> None:
        # Shielded, because the thread goes on using the connection when the caller leaves.
        await asyncio.shield(self._scrub(_READER_WAIT_SECONDS))

    async def _scrub(self, wait_seconds: float) -> None:
        """Empty the write-ahead log, which still holds deleted content that the main file has zeroed."""
        deadline = time.monotonic() + wait_seconds
        while True:
            async with self._writing:
                with _as_unavailable():
                    if await self._checkpoint() and await self._truncate_log():
                        return
            if time.monotonic() > deadline:
                return
            await asyncio.sleep(_LOCK_POLL_SECONDS)

    async def _checkpoint(self) -> bool:
        """Copy the log into the main file under the write lock. False if a reader held some of it back.

        Up to SQLite 3.51.2, a checkpoint that overlaps another connection's commit can corrupt the file
        (https://sqlite.org/wal.html#walresetbug). An automatic checkpoint takes no write lock, and a TRUNCATE
        one goes on without the lock if it is busy. So the writer holds the lock, which stops other processes
        too, while another connection does the work.
        """
        await self._begin()
        try:
            busy, frames, copied = await self._in_thread(
                lambda: self._checkpointer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            )
        finally:
            self._writer.rollback()
        return not busy and copied == frames

    async def _truncate_log(self) -> bool:
        """Cut a checkpointed log down to one page. False if a reader or another writer prevented that.

        The first commit after a complete checkpoint resets the log, and cuts it to `journal_size_limit`.
        This one writes only the main file's first page, which holds no user's data.
        """
        await self._begin()
        try:
            self._writer.execute("PRAGMA journal_size_limit = 0")
            self._writer.execute("PRAGMA user_version = 0")
            await self._in_thread(self._writer.commit)
        finally:
            self._writer.rollback()
            self._writer.execute(f"PRAGMA journal_size_limit = {_MAX_LOG_BYTES}")
        return self._log_bytes() < 2 * self._page_bytes

    def _log_bytes(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    async def rewrite(self) -> None:
        await asyncio.shield(self._rewrite())

    async def _rewrite(self) -> None:
        async with self._writing:
            with _as_unavailable():
                await self._in_thread(self._vacuum)
        await self._scrub(_LOCK_WAIT_SECONDS)

    def _vacuum(self) -> None:
        """A row that SQLite moves to another page leaves a copy in the first, which no delete zeroes."""
        run = self._writer.executescript
        run(f"PRAGMA temp_store = FILE; PRAGMA busy_timeout = {_LOCK_WAIT_SECONDS * 1000:.0f}")
        try:
            run("VACUUM")
        finally:
            run("PRAGMA temp_store = MEMORY; PRAGMA busy_timeout = 0")

    async def _commit(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        async with self._writing:
            if self._log_bytes() > _MAX_LOG_BYTES:
                # The commit may still succeed if this fails, and the next one tries the checkpoint again.
                with contextlib.suppress(sqlite3.OperationalError):
                    await self._checkpoint()
            return await self._patiently("written", lambda _: self._transact(writes))

    async def _transact(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        with _as_unavailable():
            await self._begin()
            try:
                errors = [
                    await self._in_thread(self._apply, statements)
                    if any(each.slow for each in statements)
                    else self._apply(statements)
                    for statements in writes
                ]
                await self._in_thread(self._writer.commit)
            except Exception:
                self._writer.rollback()
                raise
        return errors

    def _in_thread(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._disk, work, *arguments)

    async def _begin(self) -> None:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while not self._writer.in_transaction:
            try:
                self._writer.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_LOCK_POLL_SECONDS)

    def _apply(self, statements: Sequence[Statement]) -> Exception | None:
        execute = self._writer.execute
        fault = None
        execute("SAVEPOINT write")
        try:
            with _as_unavailable():
                for each in statements:
                    if not execute(each.sql, each.parameters).rowcount and each.required:
                        raise Conflict(each)
        except StoreUnavailable:
            raise
        except Exception as error:
            execute("ROLLBACK TO write")
            fault = error
        execute("RELEASE write")
        return fault

    async def aclose(self) -> None:
        await super().aclose()
        async with self._writing:
            self._disk.shutdown()
            # The last connection to close checkpoints too, but under a lock that excludes all others.
            for each in (self._log, self._reader, self._checkpointer, self._writer):
                each.close()


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname == "SQLITE_ERROR":  # a fault in the statement
            raise
        raise StoreUnavailable(str(error)) from error


def _version(connection: sqlite3.Connection, path: Path) -> int:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'migrations'").fetchall():
        return 0
    ((version, oldest),) = connection.execute(VERSIONS).fetchall()
    check_compatible(str(path), version, oldest)
    return int(version)


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        version = _version(connection, path)
        connection.execute(MIGRATIONS_TABLE)
        for number, migration in enumerate(MIGRATIONS[version:], start=version + 1):
            for sql in migration.sql.split(";"):
                connection.execute(sql)
            connection.execute("INSERT INTO migrations VALUES (?, ?)", [number, migration.oldest_compatible])
        for sql in TABLES:
            connection.execute(sql)
