"""A store that is unavailable, is silent or cannot be written."""

import asyncio
import contextlib
import os
import resource
import subprocess

import pytest

from engine_svc.store.database import Conflict, StoreUnavailable
from engine_svc.store.mapping import find
from engine_svc.store.records import Blob
from tests.store.parts import count, counted, eventually, sql
from tests.support.postgres import unprivileged
from tests.support.programs import require_program

MIB = 1024 * 1024


@pytest.fixture
async def db(proxy, opened):
    db = await opened(proxy.url)
    await db.write(count(), Blob("taken", b"").insert())
    return db


async def test_a_group_of_writes_is_one_round_trip_and_so_is_a_read(db, proxy):
    await counted(db)
    before = proxy.round_trips
    writes = [db.try_write(count(), Blob(name, b"").insert()) for name in ("a", "taken", "b")]

    assert await asyncio.gather(*writes) == [True, False, True]
    assert await counted(db) == 3
    assert proxy.round_trips - before == 2


@pytest.mark.parametrize("outage", [False, True])
async def test_a_commit_whose_answer_is_lost_is_applied_once_and_reported_as_it_went(db, proxy, outage):
    proxy.lose_commit_answer(and_refuse=outage)
    clash = Blob("taken", b"").insert()
    writes = [db.write(count(), Blob("new", b"").insert()), db.write(count(), clash)]
    if outage:
        await eventually(lambda: not db.available)
        assert sql(proxy.direct_url, "SELECT heartbeats FROM engines") == [(1,)]
        proxy.heal()
    kept, refused = await asyncio.gather(*writes, return_exceptions=True)

    assert (proxy.lost_answers, kept, type(refused), refused.unmet) == (1, None, Conflict, clash)
    assert (await counted(db), db.available) == (2, True)


async def test_a_commit_whose_answer_is_lost_is_not_made_again_after_its_repeat_finds_no_room(db, proxy):
    proxy.lose_commit_answer(and_refuse=True)
    written = db.write(count())
    await eventually(lambda: not db.available)
    sql(proxy.direct_url, "CREATE SEQUENCE tries")
    full_once = "BEGIN IF nextval('tries') = 1 THEN RAISE disk_full; END IF; RETURN NEW; END"
    sql(proxy.direct_url, f"CREATE FUNCTION full_once() RETURNS trigger LANGUAGE plpgsql AS $${full_once}$$")
    sql(proxy.direct_url, "CREATE TRIGGER full_once BEFORE INSERT ON commits EXECUTE FUNCTION full_once()")
    proxy.heal()

    with pytest.raises(StoreUnavailable, match="disk is full"):
        await written
    assert await counted(db) == 2


async def test_a_silent_connection_is_replaced_and_what_it_delivers_late_is_ignored(db, proxy):
    await counted(db)
    proxy.black_hole(new_ones_too=False)
    await asyncio.gather(db.write(count()), counted(db))
    await db.write(count())
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename = 'engine'"
    ((before,),) = sql(proxy.direct_url, others)
    proxy.heal()
    await eventually(lambda: sql(proxy.direct_url, others)[0][0] <= before - 2)

    assert (await counted(db), db.available) == (3, True)


async def test_a_cut_connection_is_no_outage(db, proxy, caplog):
    await counted(db)
    proxy.cut()
    await db.write(count())

    assert (await counted(db), caplog.messages) == (2, [])


async def test_an_outage_past_the_bound_fails_everyone_and_the_store_then_recovers(proxy, opened):
    db = await opened(proxy.url, wait_seconds=0.3)
    proxy.cut(and_refuse=True)
    results = await asyncio.gather(
        db.write(count()), *(counted(db) for _ in range(500)), return_exceptions=True
    )
    assert ({type(each) for each in results}, db.available) == ({StoreUnavailable}, False)

    proxy.heal()
    async with asyncio.timeout(60):
        while not db.available:
            await asyncio.gather(
                db.write(count("other")), counted(db), asyncio.sleep(0.05), return_exceptions=True
            )
    assert await counted(db) == 0


async def test_what_was_acknowledged_survives_a_crash_whatever_the_servers_default(own_postgres, opened):
    own_postgres.settings |= {"synchronous_commit": "off", "wal_writer_delay": "10s"}
    own_postgres.restart()
    db = await opened(own_postgres.create_database())
    for _ in range(20):
        await db.write(count())
    own_postgres.stop(crash=True)
    waiting = db.write(count())
    await eventually(lambda: not db.available)
    own_postgres.start()
    await waiting

    assert await counted(db) == 21


async def test_a_standby_counts_as_unavailable_until_it_is_promoted(own_postgres, opened, caplog):
    db = await opened(own_postgres.create_database())
    own_postgres.stop()
    (own_postgres.data / "standby.signal").touch()
    own_postgres.start()
    waiting = asyncio.gather(db.write(count()), counted(db, "other"))
    await eventually(lambda: not db.available)
    assert "read-only" in caplog.text
    sql(own_postgres.url, "SELECT pg_promote()")
    await waiting

    assert (await counted(db), db.available) == (1, True)


async def fills_and_recovers(db, full_disk):
    body = os.urandom(12 * MIB)
    with full_disk:
        waiting = db.write(count(), Blob("large", body).insert())
        await eventually(lambda: not db.available)
        assert (await counted(db), waiting.done(), db.available) == (0, False, False)
    await waiting
    assert (await counted(db), (await find(db, Blob, digest="large")).body, db.available) == (1, body, True)


async def test_a_limit_on_file_size_under_sqlite_acknowledges_nothing_until_it_is_lifted(tmp_path, opened):
    @contextlib.contextmanager
    def full_disk():
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 * MIB, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    await fills_and_recovers(await opened(f"sqlite:///{tmp_path}/engine.db"), full_disk())


async def test_a_limit_on_file_size_under_postgres_acknowledges_nothing_until_it_is_lifted(
    own_postgres, opened
):
    prlimit = require_program("prlimit", "It is in util-linux.")

    def limit(size):
        """For the connections that are made from now on."""
        command = [prlimit, f"--pid={own_postgres.process.pid}", f"--fsize={size}:"]
        subprocess.run(command, check=True, **unprivileged())

    @contextlib.contextmanager
    def full_disk():
        limit(8 * MIB)
        try:
            yield
        finally:
            limit("unlimited")

    await fills_and_recovers(await opened(own_postgres.create_database()), full_disk())
    assert "could not extend file" in own_postgres.log
