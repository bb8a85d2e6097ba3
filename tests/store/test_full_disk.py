"""A disk that is really full: reads and deletes work, and a delete makes the store writable again."""

import asyncio
import base64
import contextlib
import os
from pathlib import Path

import httpx2
import pytest

from agentengine_testing import Call
from engine_svc.store.database import StoreFull, statement
from engine_svc.store.records import Blob, find
from tests.store.parts import count, counted, eventually
from tests.support.disk import SmallDisk
from tests.support.stack import Stack, until

KIB = 1024
MIB = 1024 * KIB


@pytest.fixture
def disk():
    with SmallDisk(megabytes=32) as disk:
        yield disk


@pytest.fixture
def url(disk):
    if not Stack.server:
        yield disk.sqlite_url()
        return
    with disk.postgres_url(Stack.server) as url:
        yield url


@pytest.fixture
async def db(url, opened):
    return await opened(url)


def row(name, size=100 * KIB):
    return Blob(name, os.urandom(size)).insert()


def delete(prefix):
    return statement("DELETE FROM blobs WHERE digest LIKE :names", names=f"{prefix}%")


async def write_until_full(db, prefix):
    """Returns how many rows fitted."""
    fitted = 0
    with contextlib.suppress(StoreFull):
        while await db.try_write(row(f"{prefix}{fitted}")):
            fitted += 1
    return fitted


async def test_a_store_that_fills_its_disk_is_writable_again_after_each_delete(db):
    fitted = []
    for prefix in "abcd":
        fitted.append(await write_until_full(db, prefix))
        assert (db.is_full, db.has_outage) == (True, False)
        assert await db.read("SELECT COUNT(*) FROM blobs") == [(fitted[-1],)]
        await db.write(delete(prefix))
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

    await db.write(delete("old"))
    await asyncio.gather(*waiting)

    assert (ended, await counted(db), db.available) == ([0, 1, 2], 3, True)
    assert await find(db, Blob, digest="refused") is None


async def test_deletes_keep_working_beside_a_program_that_takes_every_byte_that_comes_free(db, disk):
    for number in range(12):
        await db.write(row(f"{number}-", 200 * KIB))
    for number in range(12):
        disk.fill()
        await db.write(delete(f"{number}-"))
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


async def test_one_engines_delete_makes_room_for_another(postgres, disk, opened):
    with disk.postgres_url(postgres) as url:
        one, other = await opened(url), await opened(url)
        await write_until_full(one, "old")
        waiting = one.write(row("new", MIB))
        await other.write(delete("old"))
        await other.aclose()  # The server publishes a connection's counts when it ends, or 10 s later.

        await waiting


@pytest.mark.sqlite_only
async def test_a_rewrite_that_has_no_room_is_made_later_even_after_a_restart(url, db, opened, disk, caplog):
    file = Path(url.removeprefix("sqlite:///"))
    await db.write(Blob("secret", b"a secret " * 200_000).insert())
    await db.scrub()
    size = file.stat().st_size
    with disk.full():
        await db.write(delete("secret"))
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
