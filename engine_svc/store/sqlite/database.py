"""The store as one SQLite file."""

import asyncio
import contextlib
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from agentengine._internal import optimizations
from agentengine._internal.errors import SetupError
from engine_svc.store.database import Conflict, Database, Row, Statement, StoreFull, StoreUnavailable
from engine_svc.store.schema import MIGRATIONS, MIGRATIONS_TABLE, VERSIONS, check_compatible, log_migration
from engine_svc.store.sqlite.disk_space import MAX_LOG_BYTES, MIB, DiskSpace
from engine_svc.store.sqlite.text_index import TABLES, SqliteTextIndex

log = logging.getLogger(__name__)

T = TypeVar("T")

_LOCK_WAIT_SECONDS = 10.0
_LOCK_POLL_SECONDS = 0.002
# How long a scrub waits for readers that still need the write-ahead log, such as a backup.
_READER_WAIT_SECONDS = 0.25
# With this much free disk, the main file's growth needs no limit, and not every commit looks at the disk.
_PLENTY_BYTES = 1024 * MIB
_ROOM_CHECK_SECONDS = 1.0
# How often a scan checks whether its caller was cancelled. Each check has to wait for the interpreter's lock.
_STEPS_BETWEEN_CHECKS = 5_000_000
_FAST_COMMIT_SECONDS = 0.001
_MAX_INLINE_WRITES = 32
_MAX_PAGES = 2**32 - 2
# A full disk counts as full until it has this much room for rows and for the log. That is a few turns.
_MIN_ROOM_BYTES = 128 * 1024
# The errors for a disk with no room for the main file or the log, and for the log's index.
_DISK_FULL_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


class SqliteDatabase(Database):
    """The store in one SQLite file, in WAL mode.

    Statements take microseconds, so they run on the event loop. Only slow statements and the wait for a slow
    disk use a thread. A thread that ran them all would queue for the interpreter's lock after each one.
    """

    text_index = SqliteTextIndex()

    def __init__(self, path: Path, wait_seconds: float) -> None:
        super().__init__(wait_seconds)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
            self._space = DiskSpace(path.resolve())
            if self._space.free_bytes < MIB:
                self._space.release_reserve()  # Even reading needs room for the log's index.
            self._writer = sqlite3.connect(
                path, _LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            _checked_version(self._writer, path)
            for pragma in (
                "journal_mode = WAL",
                "synchronous = FULL",
                "secure_delete = ON",
                "temp_store = MEMORY",
                "wal_autocheckpoint = 0",  # `_checkpoint` says why.
                f"journal_size_limit = {MAX_LOG_BYTES}",
            ):
                self._writer.execute(f"PRAGMA {pragma}")
            _migrate(self._writer, path)
            self._writer.execute("PRAGMA busy_timeout = 0")
            self._reader = sqlite3.connect(path, isolation_level=None)
            self._checkpointer = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._checkpointer.execute("PRAGMA synchronous = FULL")
            self._page_bytes = self._pragma("page_size")
            # Whether a rewrite was postponed for lack of room. The file's `user_version` stores this across
            # restarts.
            self._rewrite_is_due = bool(self._pragma("user_version"))
        except (OSError, sqlite3.Error) as error:
            raise SetupError(
                f"Cannot open the store {path}: {error}. Give --store a file it can write."
            ) from None
        self._disk_thread = ThreadPoolExecutor(1)
        self._write_lock = asyncio.Lock()
        self._path, self._scan_lock = path, asyncio.Lock()
        self._next_room_check = 0.0
        self._disk_is_fast = False

    def _pragma(self, name: str) -> int:
        return int(self._writer.execute(f"PRAGMA {name}").fetchall()[0][0])

    async def _read(self, sql: str, parameters: Mapping[str, object], tries: int) -> list[Row]:
        with _translate_errors():
            return self._reader.execute(sql, parameters).fetchall()

    async def scan(self, sql: str, **parameters: object) -> list[Row]:
        """Run the query in a thread, on its own connection.

        SQLite releases the interpreter's lock meanwhile.
        """
        abandoned = threading.Event()

        def run() -> list[Row]:
            with _translate_errors(), contextlib.closing(sqlite3.connect(self._path)) as connection:
                connection.execute("PRAGMA temp_store = MEMORY")
                connection.set_progress_handler(abandoned.is_set, _STEPS_BETWEEN_CHECKS)
                return connection.execute(sql, parameters).fetchall()

        async with self._scan_lock:
            try:
                return await asyncio.to_thread(run)
            finally:
                abandoned.set()

    async def scrub(self) -> None:
        # This is shielded, because the thread goes on using the connection if the caller is cancelled.
        await asyncio.shield(self._scrub(_READER_WAIT_SECONDS))

    async def _scrub(self, wait_seconds: float) -> None:
        """Empty the write-ahead log, which still holds deleted content that the main file has zeroed."""
        # A scan keeps the log in use, for longer than this would wait for it.
        async with self._scan_lock:
            deadline = time.monotonic() + wait_seconds
            while True:
                async with self._write_lock:
                    if await self._empty_log():
                        return
                if time.monotonic() > deadline:
                    return
                await asyncio.sleep(_LOCK_POLL_SECONDS)

    async def _empty_log(self) -> bool:
        """Checkpoint and truncate the log. Return False if a reader or another writer prevented that.

        On a full disk this borrows the reserve.
        """
        with _translate_errors():
            try:
                with _translate_errors():
                    return await self._checkpoint() and await self._truncate_log()
            except StoreFull:
                self._space.release_reserve()
                return await self._checkpoint() and await self._truncate_log()
            finally:
                # Refill the reserve at once, before another program takes the space.
                await self._reserve_space()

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
            self._writer.execute(f"PRAGMA user_version = {self._pragma('user_version')}")
            await self._in_thread(self._writer.commit)
        finally:
            self._writer.rollback()
            self._writer.execute(f"PRAGMA journal_size_limit = {MAX_LOG_BYTES}")
        return self._space.log_bytes < 2 * self._page_bytes

    async def _reserve_space(self) -> None:
        """Reserve the space for the log and for deletes, and limit the main file to the rest of the disk."""
        size = self._pragma("page_count") * self._page_bytes
        if self._space.needs_reserving(size):
            await self._begin()
            try:
                await self._in_thread(self._space.reserve_space, size)
            finally:
                self._writer.rollback()
        is_scarce = self._space.free_bytes < _PLENTY_BYTES
        limit = self._space.max_store_bytes() // self._page_bytes if is_scarce else _MAX_PAGES
        self._pragma(f"max_page_count = {limit}")
        self._next_room_check = 0.0 if is_scarce else time.monotonic() + _ROOM_CHECK_SECONDS

    async def _reclaim_space(self) -> bool:
        async with self._write_lock:
            with _translate_errors():
                # A write that did not fit may have left the log long.
                await (self._empty_log() if self._space.log_bytes > MAX_LOG_BYTES else self._checkpoint())
                await self._reserve_space()
                new_pages = self._pragma("max_page_count") - self._pragma("page_count")
                for_rows = (self._pragma("freelist_count") + new_pages) * self._page_bytes
            return min(for_rows, self._space.log_bytes + self._space.free_bytes) >= _MIN_ROOM_BYTES

    async def rewrite(self) -> None:
        await asyncio.shield(self._rewrite())

    async def _rewrite(self) -> None:
        if not await self._rewrite_if_room():
            log.warning(
                "The store's disk has no room to rewrite its file after a delete. The rows are gone, and the "
                "file is rewritten once the disk has twice its size free."
            )
            await self.write(Statement("PRAGMA user_version = 1", {}), when_full="use reserve")
            self._rewrite_is_due = True
        await self._scrub(_LOCK_WAIT_SECONDS)

    async def _rewrite_if_room(self) -> bool:
        """Run VACUUM if the disk has room for it, and return whether it ran.

        VACUUM builds a copy in a temporary file, and then passes all of it through the log, so it needs twice
        the store's size.
        """
        async with self._write_lock:
            with contextlib.suppress(StoreFull), _translate_errors():
                used_pages = self._pragma("page_count") - self._pragma("freelist_count")
                if self._space.free_bytes >= 2 * used_pages * self._page_bytes:
                    # If this fails, the next try is at the next start, since each one holds up all writes.
                    self._rewrite_is_due = False
                    await self._in_thread(self._vacuum)
                    return True
        return False

    def _vacuum(self) -> None:
        """Rebuild the file. A row that SQLite moved to another page left a copy that no delete zeroes."""
        run = self._writer.executescript
        run(f"PRAGMA temp_store = FILE; PRAGMA busy_timeout = {_LOCK_WAIT_SECONDS * 1000:.0f}")
        try:
            run("VACUUM; PRAGMA user_version = 0")
        finally:
            run("PRAGMA temp_store = MEMORY; PRAGMA busy_timeout = 0")

    async def _commit(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        if self._rewrite_is_due and await self._rewrite_if_room():
            await self._scrub(_READER_WAIT_SECONDS)
        async with self._write_lock:
            # The commit may still succeed if this fails, and the next one tries again.
            with contextlib.suppress(sqlite3.OperationalError, OSError):
                if self._space.log_bytes > MAX_LOG_BYTES:
                    await self._checkpoint()
                if time.monotonic() >= self._next_room_check:
                    await self._reserve_space()
            return await self._with_retries("written", lambda _: self._transact(writes))

    async def _commit_in_reserve(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        async with self._write_lock:
            self._space.release_reserve()
            try:
                with contextlib.suppress(sqlite3.OperationalError):
                    self._pragma(f"max_page_count = {_MAX_PAGES}")
                    await self._checkpoint()
                return await self._with_retries("written", lambda _: self._transact(writes))
            finally:
                with contextlib.suppress(StoreUnavailable):
                    await self._empty_log()

    async def _transact(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        with _translate_errors():
            await self._begin()
            try:
                errors = [
                    await self._in_thread(self._apply, statements)
                    if any(each.slow for each in statements)
                    else self._apply(statements)
                    for statements in writes
                ]
                await self._make_durable(
                    is_small=len(writes) <= _MAX_INLINE_WRITES
                    and not any(each.slow or each.followed_by for statements in writes for each in statements)
                )
            except Exception:
                self._writer.rollback()
                raise
        return errors

    async def _make_durable(self, *, is_small: bool) -> None:
        """Commit the transaction, in a thread unless it is small and the disk is fast.

        A fast disk commits in less time than it takes to switch to a thread and back.
        """

        def commit() -> None:
            began = time.monotonic()
            self._writer.commit()
            self._disk_is_fast = time.monotonic() - began < _FAST_COMMIT_SECONDS

        if optimizations.ARE_ON and is_small and self._disk_is_fast:
            commit()
        else:
            await self._in_thread(commit)

    def _in_thread(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._disk_thread, work, *arguments)

    async def _begin(self) -> None:
        """Begin a write transaction.

        This polls for SQLite's write lock, so as not to block the event loop.
        """
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while not self._writer.in_transaction:
            try:
                self._writer.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_LOCK_POLL_SECONDS)

    def _apply(self, statements: Sequence[Statement]) -> Exception | None:
        """Run one write inside a savepoint. If it fails, roll back only that write and return its error."""
        execute = self._writer.execute
        write_error = None
        execute("SAVEPOINT write")
        try:
            with _translate_errors():
                for each in statements:
                    if not execute(each.sql, each.parameters).rowcount and each.required:
                        raise Conflict(each)
        except StoreUnavailable:
            raise
        except Exception as error:
            execute("ROLLBACK TO write")
            write_error = error
        execute("RELEASE write")
        return write_error

    async def aclose(self) -> None:
        await super().aclose()
        async with self._write_lock:
            self._disk_thread.shutdown()
            # The last connection to close checkpoints too, but under a lock that excludes all others.
            for each in (self._reader, self._checkpointer, self._writer):
                each.close()


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise SQLite's operational errors as `StoreFull` or `StoreUnavailable`."""
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname == "SQLITE_ERROR":  # The statement itself is wrong.
            raise
        if error.sqlite_errorname in _DISK_FULL_ERRORS:
            raise StoreFull from error
        raise StoreUnavailable(str(error)) from error


def _checked_version(connection: sqlite3.Connection, path: Path) -> int:
    """Return the store's schema version. Raises `SetupError` if it is too new for this release."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'migrations'").fetchall():
        return 0
    ((version, oldest),) = connection.execute(VERSIONS).fetchall()
    check_compatible(str(path), version, oldest)
    return int(version)


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        version = _checked_version(connection, path)
        log_migration(str(path), version)
        connection.execute(MIGRATIONS_TABLE)
        for number, migration in enumerate(MIGRATIONS[version:], start=version + 1):
            for sql in migration.sql.split(";"):
                connection.execute(sql)
            connection.execute("INSERT INTO migrations VALUES (?, ?)", [number, migration.oldest_compatible])
        for sql in TABLES:
            connection.execute(sql)
