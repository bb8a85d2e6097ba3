"""A disk that is really full: reads and deletes work, and a delete makes the store writable again."""

import asyncio
import base64
import contextlib
import os
from pathlib import Path

import httpx2
import pytest

from agentengine._internal.config.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call
from engine_svc.access.callers import PERMISSIONS, Caller
from engine_svc.execution.lease import Lease
from engine_svc.operations.conversations.sessions import Sessions
from engine_svc.store import changes, ownership
from engine_svc.store.answer_log import LoggedAnswer
from engine_svc.store.database import StoreFull, statement
from engine_svc.store.mapping import find
from engine_svc.store.postgres import disk_space
from engine_svc.store.records import Activity, Blob, Session, WholeExecution, new_id, now
from tests.retention.parts import sweep
from tests.store.parts import count, counted, eventually
from tests.support.disk import SmallDisk
from tests.support.postgres import Postgres, sql
from tests.support.stack import Stack, until

KIB = 1024
MIB = 1024 * KIB
ADMIN = Caller("", frozenset(PERMISSIONS))


@pytest.fixture
def disk():
    with SmallDisk(megabytes=32) as disk:
        yield disk


@pytest.fixture(scope="module")
def own_postgres():
    """Autovacuum is off, since at any moment it may leave a full server unable to take a connection."""
    with Postgres(autovacuum="off") as server:
        yield server


@pytest.fixture
def url(disk, request):
    if not Stack.server:
        yield disk.sqlite_url()
        return
    with disk.postgres_url(request.getfixturevalue("own_postgres")) as url:
        yield url


@pytest.fixture
async def db(url, opened):
    return await opened(url)


def row(name, size=100 * KIB):
    return Blob(name, os.urandom(size)).insert()


def delete(db, prefix):
    rows = statement("DELETE FROM blobs WHERE digest LIKE :names", names=f"{prefix}%")
    return db.write(rows, when_full="use reserve")


async def write_until_full(db, prefix):
    """Returns how many rows fitted."""
    fitted = 0
    with contextlib.suppress(StoreFull):
        while await db.try_write(row(f"{prefix}{fitted}")):
            fitted += 1
    return fitted


async def test_an_engine_that_the_server_cannot_let_in_says_why_and_starts_once_there_is_room(
    own_postgres, disk, opened, caplog
):
    with disk.postgres_url(own_postgres) as url:
        await (await opened(url)).aclose()
        # This removes a cache of the catalog, which the next connection has to write.
        sql(url, "ANALYZE pg_class")
        with disk.full():
            opening = asyncio.create_task(opened(url))
            await eventually(lambda: "Waiting for the store" in caplog.text)
            assert "could not write init file: No space left on device" in caplog.text

        assert await (await opening).try_write(row("new"))


async def test_a_store_that_fills_its_disk_is_writable_again_after_each_delete(db):
    fitted = []
    for prefix in "abcd":
        fitted.append(await write_until_full(db, prefix))
        assert (db.is_full, db.has_outage) == (True, False)
        assert await db.read("SELECT COUNT(*) FROM blobs") == [(fitted[-1],)]
        await delete(db, prefix)
        await db.scrub()

    assert min(fitted) > 0.8 * fitted[0] > 50


async def test_a_delete_passes_the_writes_that_wait_for_room_which_then_go_on_in_order(db, disk):
    for number in range(60):
        await db.write(row(f"old{number}"))
    disk.fill()
    await write_until_full(db, "old-")
    ended = []
    waiting = [db.write(count(), row(f"new{number}")) for number in range(3)]
    for number, write in enumerate(waiting):
        write.add_done_callback(lambda _, number=number: ended.append(number))
    with pytest.raises(StoreFull, match="disk is full"):
        await db.try_write(row("refused"))
    assert (ended, await counted(db)) == ([], 0)

    await delete(db, "old")
    await asyncio.gather(*waiting)

    assert (ended, await counted(db), db.available) == ([0, 1, 2], 3, True)
    assert await find(db, Blob, digest="refused") is None


async def test_deletes_keep_working_beside_a_program_that_takes_every_byte_that_comes_free(db, disk):
    for number in range(12):
        await db.write(row(f"{number}-", 200 * KIB))
    for number in range(12):
        disk.fill()
        await delete(db, f"{number}-")
        disk.fill()
        await db.scrub()

    assert await db.read("SELECT COUNT(*) FROM blobs") == [(0,)]
    assert await db.try_write(row("new"))


async def test_writes_go_on_when_another_program_gives_the_disk_back(db, disk):
    with disk.full():
        waiting = db.write(count(), row("large", 2 * MIB))
        await eventually(lambda: db.is_full)
    await waiting

    assert (await counted(db), db.available) == (1, True)


async def test_a_write_waits_for_room_no_longer_than_for_an_outage(url, opened, disk):
    db = await opened(url, wait_seconds=0.3)
    disk.fill()

    with pytest.raises(StoreFull):
        await db.write(row("large", 2 * MIB))


async def test_one_engines_delete_makes_room_for_another(own_postgres, disk, opened):
    with disk.postgres_url(own_postgres) as url:
        one, other = await opened(url), await opened(url)
        await write_until_full(one, "old")
        waiting = one.write(row("new", MIB))
        await delete(other, "old")
        await other.aclose()  # The server publishes a connection's counts when it ends, or 10 s later.

        await waiting


@pytest.mark.sqlite_only
async def test_a_rewrite_that_has_no_room_is_made_later_even_after_a_restart(url, db, opened, disk, caplog):
    file = Path(url.removeprefix("sqlite:///"))
    await db.write(Blob("secret", b"a secret " * 200_000).insert())
    await db.scrub()
    size = file.stat().st_size
    with disk.full():
        await delete(db, "secret")
        disk.fill()
        await db.rewrite()
        assert "no room to rewrite" in caplog.text
        assert not any(b"a secret" in each.read_bytes() for each in file.parent.iterdir())
        await db.aclose()
        disk.fill()
        db = await opened(url)
        assert file.stat().st_size == size
    await db.write(count())

    assert file.stat().st_size < size - MIB


async def fill(db, disk):
    disk.fill()
    await write_until_full(db, "fill")


async def test_retention_gets_past_old_sessions_that_are_still_in_use(db, disk):
    for number, ended in enumerate([now()] * 16 + [100] * 5):
        turn = WholeExecution(
            f"e{number}", f"s{number}", "a", "u", "completed", "", 1, 1, ended, ended_at=ended
        )
        await db.write(Session(f"s{number}", "a", "u", 1 + number, turn.id).insert(), turn.insert())
    await fill(db, disk)
    await sweep(db, executions=1, sessions=1)

    assert await db.read("SELECT COUNT(*) FROM sessions") == [(16,)]


async def test_a_session_with_more_answers_than_one_batch_is_deleted_whole(db, disk):
    answer = ("s", "a", "u", "approval", "", "pay", "approved", "t", None, "{}", '{"secret":1}')
    answers = (LoggedAnswer("e", f"p{number}", number + 1, 1, *answer).insert() for number in range(300))
    await db.write(Session("s", "a", "u", 1).insert(), *answers)
    await fill(db, disk)
    await Sessions(db, EngineSettings()).delete(api.DeleteSessionRequest(session_id="s"), ADMIN)

    assert await db.read("SELECT COUNT(*), COUNT(request) FROM answers") == [(300, 0)]


async def test_a_turns_write_that_forgets_an_activity_keeps_its_place(db, disk):
    turn = WholeExecution("e", "s", "a", "u", "running", "me", 1, 1, 1)
    given_up = Activity("e", "m", 0, "", "model", "m", "x", status="cancelled")
    await db.write(Session("s", "a", "u", 1, "e", busy=1).insert(), turn.insert(), given_up.insert())
    await fill(db, disk)
    writes = []
    for statements in ([row("large", 2 * MIB)], changes.forget_activity(given_up)):
        turn.writes += 1
        writes.append(db.write(changes.record_progress(turn), *statements))
    with pytest.raises(StoreFull):
        await db.try_write(row("refused"))
    disk.free()

    assert await asyncio.gather(*writes, return_exceptions=True) == [None, None]


async def test_an_engine_renews_its_lease_on_a_full_disk_and_lets_no_other_expire(db, disk):
    lease = Lease(db, EngineSettings(lease_seconds=1))
    await lease.register()
    disk.fill()
    waiting = db.write(row("large", 2 * MIB))
    await eventually(lambda: db.is_full)
    renewing = asyncio.create_task(lease.run_renewal_loop())
    async with asyncio.timeout(30):
        while (await ownership.engines(db))[0].heartbeats < 3:
            await asyncio.sleep(0.05)

    assert (waiting.done(), lease.steady_seconds()) == (False, 0)
    renewing.cancel()
    disk.free()
    await waiting


async def test_one_write_that_is_too_large_does_not_keep_smaller_ones_out(
    own_postgres, disk, opened, monkeypatch
):
    monkeypatch.setattr(disk_space, "_VACUUM_AGAIN_SECONDS", 1)
    with disk.postgres_url(own_postgres) as url:
        earlier = await opened(url)
        fitted = await write_until_full(earlier, "old")
        # The last rows stay, so that the table keeps its size and has its room inside.
        keep = {"one": f"old{fitted - 1}", "two": f"old{fitted - 2}"}
        rows = statement("DELETE FROM blobs WHERE digest NOT IN (:one, :two)", **keep)
        await earlier.write(rows, when_full="use reserve")
        await earlier.aclose()
        db = await opened(url)
        disk.fill()
        with pytest.raises(StoreFull):
            await db.try_write(row("huge", 30 * MIB))

        await db.write(row("small"))


async def test_a_user_with_many_sessions_is_deleted_when_little_of_the_reserve_is_left(
    own_postgres, disk, opened
):
    with disk.postgres_url(own_postgres) as url:
        db = await opened(url)
        await db.write(*(Session(new_id("sess"), "a", "ann", 1).insert() for _ in range(2000)))
        await db.write(*(Session(f"s{number}", "a", "bob", 1).insert() for number in range(6)))
        await fill(db, disk)
        # Each delete gives up a part of the reserve, which another program takes.
        for number in range(6):
            with contextlib.suppress(StoreFull):
                await db.try_write(row("large", 5 * MIB))
            await Sessions(db, EngineSettings()).delete(
                api.DeleteSessionRequest(session_id=f"s{number}"), ADMIN
            )
            disk.fill()

        deleted = await Sessions(db, EngineSettings()).delete_user(api.DeleteUserRequest(user_id="ann"))
        assert (deleted.deleted_sessions, await db.read("SELECT id FROM sessions")) == (2000, [])


def test_clients_read_cancel_and_delete_on_a_full_disk_and_new_turns_are_refused(url, disk, tmp_path):
    def invoke(user):
        stack.script("Noted.")
        message = base64.b64encode(os.urandom(150 * KIB)).decode()
        return stack.http.post("/invoke", json={"message": message, "user_id": user})

    def fill():
        disk.fill()
        # A request that is larger than any room that is left inside the store's files.
        data = base64.b64encode(os.urandom(6 * MIB)).decode()
        content = [
            {"type": "input_file", "filename": "a.pdf", "file_data": f"data:application/pdf;base64,{data}"}
        ]
        refused = stack.http.post("/invoke", json={"content": content})
        assert (refused.status_code, refused.json()["code"]) == (503, "OVERLOADED")
        assert "disk is full" in refused.text

    with Stack(tmp_path, store=url) as stack:
        stack.script(Call("pay", {"amount": 5}))
        waiting = stack.invoke(user_id="ann")
        ann, bob = ([invoke(user).json() for _ in range(4)] for user in ("ann", "bob"))
        fill()
        ready = stack.http.get("/readyz")
        assert (ready.status_code, "disk is full" in ready.json()["reason"]) == (503, True)
        assert stack.http.get("/readyz?exclude=disk").status_code == 200
        assert stack.history(ann[0]["session_id"])[-1]["content"] == "Noted."

        stack.services.stop("engine")
        disk.fill()
        stack.services.start()
        until(lambda: answers(stack))
        assert len(stack.get("/api/v1/sessions")["sessions"]) == 9
        disk.fill()
        stack.cancel(waiting["execution_id"])
        assert stack.http.delete("/api/v1/users/ann").json()["deleted_sessions"] == 5
        fill()
        for turn in bob:
            assert stack.http.delete(f"/api/v1/sessions/{turn['session_id']}").status_code == 200

        stack.services.wait_ready(timeout=30)
        assert (turn := invoke("cy").json()).get("status") == "completed", turn


def answers(stack):
    with contextlib.suppress(httpx2.TransportError):
        return stack.http.get("/healthz").is_success
