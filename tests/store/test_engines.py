"""Several engines on one PostgreSQL database. In each race, one side's commit is held half done."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import pytest

from agentengine._internal.memory_requests import Body, Save
from engine_svc.store import changes, memories, open_database, removal
from engine_svc.store.database import required
from engine_svc.store.records import Activity, Blob, CommittedTurn, Session, WholeExecution, new_id
from tests.store.parts import count, counted, eventually, sql

EXECUTION = WholeExecution("e", "s", "shop", "ann", "running", "one", 1, 0, 0)
SESSION = Session("s", "shop", "ann", 1, turns=1)
TRY = {"execution_id": "e", "path": "call", "tries": 1, "claimant": "pod"}


@pytest.fixture
def url(postgres):
    return postgres.create_database()


@pytest.fixture
async def engines(url, opened):
    one, two = await opened(url), await opened(url)
    await one.write(
        SESSION.insert(),
        CommittedTurn("s", 0, "e", "desk", 0, 0, "", b"[]").insert(),
        EXECUTION.insert(),
        Activity("e", "call", 1, "", "tool", "pay", "desk").insert(),
        count("gate"),
    )
    return one, two


@pytest.fixture
async def outsider(url):
    connection = await asyncpg.connect(url)
    yield connection
    await connection.close()


def waiting(url):
    return sql(
        url,
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE datname = current_database() AND wait_event_type = 'Lock'",
    )[0][0]


@pytest.fixture
def held(url, engines, outsider):
    """The first engine makes this write, but commits it only when the block ends."""

    @contextlib.asynccontextmanager
    async def hold(*statements):
        async with outsider.transaction():
            await outsider.execute("SELECT FROM engines WHERE id = 'gate' FOR UPDATE")
            written = engines[0].write(*statements, count("gate"))
            await eventually(lambda: waiting(url))
            yield
        await written

    return hold


@pytest.fixture
def follows(url, engines, held):
    """Whether the second engine's write is kept, when it comes during the first's."""

    async def race(first, second):
        async with held(*first):
            kept = asyncio.ensure_future(engines[1].try_write(*second))
            await eventually(lambda: kept.done() or waiting(url) > 1)
        return await kept

    return race


def saving(db, replace):
    return memories.put(
        db, "ann", Save(new_id("mem"), "semantic", "private", Body("tea", {}, {}), "drink", replace=replace)
    )


@pytest.mark.parametrize("status", ["cancelled", "running"], ids=["cancel", "takeover"])
async def test_a_claim_does_not_slip_past_a_change_of_epoch(follows, status):
    assert not await follows(
        changes.transition(EXECUTION, status, "two"), [changes.claim_call(TRY, 1, False)]
    )


async def test_a_renewal_does_not_slip_past_a_cancel(engines, follows):
    await engines[0].write(changes.claim_call(TRY, 1, False))

    assert not await follows(changes.transition(EXECUTION, "cancelled"), [changes.renew_claim(TRY)])


async def test_a_session_that_is_being_deleted_is_not_branched(follows):
    branch = Session("branch", "shop", "ann", 2, turns=1)

    assert not await follows(
        removal.delete_session(SESSION), [branch.insert(), *changes.copy_turns(SESSION, branch, [])]
    )


async def test_a_user_is_not_erased_around_a_branch_that_is_being_made(follows):
    branch = Session("branch", "shop", "ann", 2, turns=1)
    erasing = removal.delete_sessions_of("ann", 1)

    assert not await follows([branch.insert(), *changes.copy_turns(SESSION, branch, [])], erasing)


async def test_erasing_takes_a_memory_that_was_being_saved(url, engines, follows):
    assert await follows(saving(engines[0], True), memories.erase_owned(engines[1], "ann"))
    assert sql(url, "SELECT id FROM memories UNION ALL SELECT memory_id FROM memory_words") == []


@pytest.mark.parametrize(("replace", "left"), [(True, 1), (False, 2)])
async def test_two_saves_of_one_name_act_as_one_after_the_other(url, engines, follows, replace, left):
    assert await follows(saving(engines[0], replace), saving(engines[1], replace))
    assert len(sql(url, "SELECT FROM memories JOIN memory_words ON id = memory_id")) == left


async def test_another_session_is_written_meanwhile(engines, held):
    async with held(*changes.transition(EXECUTION, "cancelled")), asyncio.timeout(30):
        assert await engines[1].try_write(Session("other", "shop", "bob", 1).insert())


async def test_erasing_one_users_memories_does_not_hold_up_other_writes(engines, held):
    async with held(*memories.erase_owned(engines[0], "bob")), asyncio.timeout(30):
        assert await engines[1].try_write(*saving(engines[1], True), Session("new", "shop", "cy", 1).insert())


async def test_a_group_of_many_turns_does_not_wait_for_a_write_to_another_session(engines, held):
    async with held(*changes.transition(EXECUTION, "cancelled")), asyncio.timeout(30):
        await asyncio.gather(*(engines[1].write(count(str(number))) for number in range(600)))


async def test_groups_that_cross_lose_nothing(engines):
    async def rounds(db, names):
        for _ in range(50):
            await asyncio.gather(
                *(db.write(count(name), Blob(name, b"").insert(required=False)) for name in names)
            )

    await asyncio.gather(rounds(engines[0], "abcdef"), rounds(engines[1], "fedcba"))

    assert [await counted(engines[0], name) for name in "abcdef"] == [100] * 6


async def test_a_deadlock_is_retried_unseen(url, engines, outsider):
    db = engines[0]
    await db.write(count())
    async with outsider.transaction():
        await outsider.execute(
            "SET LOCAL deadlock_timeout = '1h'; SELECT FROM engines WHERE id = 'gate' FOR UPDATE"
        )
        written = db.write(count(), required("UPDATE engines SET address = 'x' WHERE id = 'gate'"))
        await eventually(lambda: waiting(url))
        await outsider.execute("SELECT FROM engines WHERE id = 'counter' FOR UPDATE")
    await written

    assert await counted(db) == 2


async def test_wherever_an_engine_freezes_in_a_write_it_holds_up_no_other(url, engines):
    async def another_engine_writes():
        async with asyncio.timeout(30), contextlib.aclosing(await open_database(url)) as db:
            await db.write(count(), changes.set_policies("other"))

    # Both writes lock the whole store.
    written, freezes = engines[0].write(count(), changes.set_policies_from_file("frozen", "file")), 0
    with ThreadPoolExecutor(1) as thread:
        while not written.done():
            await asyncio.sleep(0)
            thread.submit(asyncio.run, another_engine_writes()).result()  # while this event loop stands still
            freezes += 1
    await written

    assert await counted(engines[0]) == freezes + 1 > 3


async def test_a_read_that_outlasts_its_store_leaves_no_connection_open(url, opened, outsider):
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    db = await opened(url)
    async with outsider.transaction():
        await outsider.execute("LOCK engines")
        reading = asyncio.create_task(counted(db))
        await eventually(lambda: waiting(url))
        await db.aclose()

    assert await reading == 0
    # The two that are left are the outsider's and the one that asks.
    await eventually(lambda: sql(url, f"{others} AND backend_type = 'client backend'") == [(2,)])
