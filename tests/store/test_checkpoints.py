"""No checkpoint of a SQLite store can overlap a commit, since that can corrupt the file."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest

from engine_svc.store.database import StoreUnavailable, statement
from engine_svc.store.records import Blob
from engine_svc.store.sqlite import database

pytestmark = pytest.mark.sqlite_only

SECRET = b"a secret that was deleted"
MEGABYTE = bytes(1024 * 1024)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "engine.db"


@pytest.fixture
def connect(file):
    """Connects to the store as another program would."""
    plain = sqlite3.connect
    return lambda: contextlib.closing(plain(file, timeout=0, isolation_level=None))


@pytest.fixture
def checkpoints(connect, monkeypatch):
    """For each checkpoint that a store begins, whether other writers were locked out already."""
    locked, plain = [], sqlite3.connect

    def trace(sql):
        if "wal_checkpoint" in sql:
            with connect() as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError:
                    locked.append(True)
                else:
                    locked.append(False)

    def traced(*arguments, **options):
        connection = plain(*arguments, **options)
        connection.set_trace_callback(trace)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    return locked


async def delete_a_secret(db):
    await db.write(Blob("secret", SECRET * 1000).insert())
    await db.write(statement("DELETE FROM blobs WHERE digest = 'secret'"))


def files_with_the_secret(file):
    return [each.name for each in file.parent.iterdir() if SECRET in each.read_bytes()]


@pytest.mark.parametrize("erase", ["scrub", "rewrite"])
async def test_a_delete_checkpoints_under_the_write_lock_and_leaves_no_trace(checkpoints, db, file, erase):
    await delete_a_secret(db)
    await getattr(db, erase)()

    assert set(checkpoints) == {True}
    assert files_with_the_secret(file) == []


async def test_a_delete_waits_for_a_report_that_still_reads_the_log(db, file, monkeypatch):
    reading, may_end, plain = threading.Event(), threading.Event(), sqlite3.connect

    def pausing(*arguments, **options):
        connection = plain(*arguments, **options)
        connection.create_function("pause", 0, lambda: reading.set() or may_end.wait(30))
        return connection

    monkeypatch.setattr(sqlite3, "connect", pausing)
    monkeypatch.setattr(database, "_READER_WAIT_SECONDS", 0)
    await db.write(Blob("secret", SECRET * 1000).insert())
    report = asyncio.create_task(db.scan("SELECT pause() FROM blobs"))
    await asyncio.to_thread(reading.wait, 30)
    await db.write(statement("DELETE FROM blobs WHERE digest = 'secret'"))
    scrubbing = asyncio.create_task(db.scrub())
    for number in range(3):
        await db.write(Blob(str(number), b"other").insert())
    may_end.set()
    await asyncio.gather(report, scrubbing)

    assert files_with_the_secret(file) == []


async def test_a_delete_does_not_checkpoint_while_another_program_writes(db, file, connect, monkeypatch):
    monkeypatch.setattr(database, "_LOCK_WAIT_SECONDS", 0.05)
    await delete_a_secret(db)
    size = file.stat().st_size
    with connect() as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailable, match="locked"):
            await db.scrub()
        assert file.stat().st_size == size

    await db.scrub()
    assert file.stat().st_size > size


async def test_the_log_of_two_engines_stays_short_with_no_automatic_checkpoint(
    checkpoints, opened, store_url, file
):
    engines = [await opened(store_url), await opened(store_url)]
    for number in range(20):
        size, before = file.stat().st_size, len(checkpoints)
        await engines[number % 2].write(Blob(str(number), MEGABYTE).insert())
        assert (file.stat().st_size > size) == (len(checkpoints) > before)
        assert file.with_name("engine.db-wal").stat().st_size < 6 * len(MEGABYTE)

    assert set(checkpoints) == {True}


async def test_a_backup_holds_up_neither_a_delete_nor_the_writes_beside_it(db, file, connect):
    with connect() as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT * FROM blobs")
        await delete_a_secret(db)
        await asyncio.gather(db.scrub(), *(db.write(Blob(str(n), MEGABYTE).insert()) for n in range(6)))
        await db.write(Blob("last", b"").insert())

    await db.scrub()
    assert await db.read("SELECT COUNT(*) FROM blobs") == [(7,)]
    assert files_with_the_secret(file) == []


async def test_a_write_follows_a_checkpoint_whose_caller_has_left(checkpoints, db):
    await delete_a_secret(db)
    scrubbing = asyncio.create_task(db.scrub())
    while not checkpoints:
        await asyncio.sleep(0)
    scrubbing.cancel()
    await db.write(Blob("next", b"").insert())

    assert await db.read("SELECT digest FROM blobs") == [("next",)]
