"""The writes that make up a removal: their size, their races, and being cut off between two of them."""

import asyncio
import contextlib
import itertools
import json

import asyncpg
import msgspec
import pytest

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.memory_requests import Body, Save
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import PERMISSIONS, Caller
from engine_svc.operations.conversations.sessions import Sessions
from engine_svc.store import (
    answer_log,
    changes,
    listing,
    memories,
    memory_receipts,
    open_database,
    reads,
    removal,
    retention,
)
from engine_svc.store.mapping import find, select
from engine_svc.store.postgres import encoding
from engine_svc.store.records import (
    Activity,
    CommittedTurn,
    Detail,
    Event,
    Execution,
    IdempotencyKey,
    Session,
    Signal,
    WholeExecution,
    now,
)
from engine_svc.store.removal import BATCH_BYTES, ROW_BYTES
from tests.retention.parts import ANY_AGE, OF_EXECUTIONS, OF_SESSIONS, TOMBSTONES, sweep
from tests.store.parts import count, eventually, sql
from tests.store.test_lists import fill

SESSION = Session("s", "shop", "ann", 1, "e0")
TABLES = (*OF_EXECUTIONS, *OF_SESSIONS, *TOMBSTONES)


def ended(key, status="completed"):
    return WholeExecution(key, "s", "shop", "ann", status, "", 1, 1, 1, ended_at=1)


def text(name, size):
    return name.encode().ljust(size, b".")


def execution_rows(key, activities=1, size=3000):
    yield ended(key)
    for number in range(activities):
        output = text(f"{key} {number}", size)
        yield Activity(key, f"call:{number}", number, "", "tool", "pay", "desk", output=output)
        yield Event(key, number, "tool_call", "call")
        yield Signal(key, "paid", number, "", 0, b"{}")
        yield memory_receipts.Receipt(key, str(number))
        yield IdempotencyKey("shop", "ann", f"{key} {number}", "", "s", key, 0)


def turn(number, size=3000):
    return CommittedTurn(
        "s", number, f"e{number}", "desk", 0, 0, "", msgspec.json.encode([f"{number:0{size}}"])
    )


async def store(db, *records):
    await db.write(*(each.insert() for each in records))


async def contents(db):
    """How many rows the store has, and how many bytes its blobs."""
    counts = " + ".join(f"(SELECT COUNT(*) FROM {table})" for table in TABLES)
    return (await db.read(f"SELECT {counts}, COALESCE(SUM(LENGTH(body)), 0) FROM session_blobs"))[0]


def after_each_commit(db, monkeypatch, look):
    commit = db._commit

    async def committing(writes):
        errors = await commit(writes)
        await look()
        return errors

    monkeypatch.setattr(db, "_commit", committing)


@pytest.mark.parametrize("ages", [["sessions"], ["executions", "sessions"]], ids=" then ".join)
async def test_each_commit_removes_little_and_no_reader_sees_a_part(db, monkeypatch, ages):
    async def look():
        sizes.append(await contents(db))
        listed = await listing.newest(db, Execution, {}, None, 99)
        seen = (
            len(await reads.activities(db, "e0")),
            len(await select(db, Event, "WHERE execution_id = 'e0'")),
        )
        assert seen in ((300, 300), (0, 0)) and (seen == (300, 300) or "e0" not in [e.id for e in listed])
        if await find(db, Session, id="s"):
            assert len(await reads.turns(db, "s", range(300))) == 300
        else:
            assert [listed, await select(db, CommittedTurn, ""), await select(db, IdempotencyKey, "")] == [
                []
            ] * 3

    many_large = (row for number in range(1, 25) for row in execution_rows(f"e{number}", 2, 200_000))
    await store(db, SESSION, *execution_rows("e0", 300), *many_large, *map(turn, range(300)))
    sizes = [await contents(db)]
    after_each_commit(db, monkeypatch, look)
    for kind in ages:
        await sweep(db, **{kind: 1})

    steps = [
        (rows - later_rows, size - later) for (rows, size), (later_rows, later) in itertools.pairwise(sizes)
    ]
    assert sizes[-1] == (0, 0)
    # A last batch also takes its tombstone.
    assert max(rows for rows, _ in steps) <= BATCH_BYTES / ROW_BYTES + 16
    assert max(size for _, size in steps) <= BATCH_BYTES < sizes[0][1] / 10


async def test_wherever_an_engine_dies_another_ends_the_removal(db, store_url, monkeypatch):
    async def die():
        raise SystemError("died")

    await store(db, SESSION, *execution_rows("e0", 60), *execution_rows("e1"), turn(0))
    await db.write(*removal.delete_session(SESSION))
    after_each_commit(db, monkeypatch, die)
    deaths = 0
    while await contents(db) != (0, 0):
        with pytest.raises(SystemError):
            await sweep(db)
        deaths += 1
    assert deaths >= 3


async def test_an_engine_that_wakes_with_an_old_batch_spares_the_next_session_of_that_id(db):
    await store(db, SESSION, turn(0))
    await db.write(*removal.delete_session(SESSION))
    again = Session("s", "shop", "bob", 2)
    assert not await db.try_write(again.insert())
    (tombstone,) = await removal.tombstones(db, 9)
    stale, _ = await removal.next_batch(db, tombstone)
    await sweep(db)
    await store(db, again, ended("e1"), turn(0))

    assert not await db.try_write(*stale.statements)
    assert (await removal.executions_of(db, tombstone, 9), await select(db, CommittedTurn, "")) == (
        [],
        [turn(0)],
    )


@pytest.mark.parametrize("kind", ["execution", "session"])
@pytest.mark.parametrize("fate", ["open", "failed again", "too late"])
async def test_a_retry_and_a_removal_never_both_succeed(db, kind, fate):
    await store(db, SESSION, failed := ended("e0", "error"))
    (old,) = await retention.old_executions(db, 2, 9)
    first = retention.expire_execution(old) if kind == "execution" else retention.expire_session(SESSION, 2)
    retry = [changes.occupy_session(SESSION, "e0"), *changes.transition(failed, "running", "one")]
    if fate == "failed again":
        retry += changes.transition(changes.updated_execution(failed, retry[1]), "error")
    writes = (first.statements, retry) if fate == "too late" else (retry, first.statements)

    assert [await db.try_write(*each) for each in writes] == [True, False]
    assert bool(await find(db, Execution, id="e0")) == (fate != "too late")


async def test_a_text_that_a_new_turn_stores_again_is_spared_by_a_batch_that_was_on_its_way(db):
    await store(db, SESSION, *execution_rows("e0"))
    (old,) = await retention.old_executions(db, 2, 9)
    await db.write(*retention.expire_execution(old).statements)
    batch, _ = await removal.next_batch(db, *await removal.tombstones(db, 9))
    same = Activity("e1", "call", 0, "", "tool", "pay", "desk", output=text("e0 0", 3000))
    await store(db, ended("e1", "running"), same)
    await db.write(*batch.statements)

    assert await select(db, Activity, "") == [same]


async def test_a_tool_writes_nothing_once_a_removal_has_begun(db):
    key = {"execution_id": "e0", "path": "call:0", "tries": 1, "claimant": "pod"}
    await store(db, SESSION, *execution_rows("e0"))
    await db.write(changes.claim_call(key, 1, True), *removal.delete_sessions_of("ann", 1))
    with pytest.raises(memory_receipts.ExecutionDeleted):
        await memory_receipts.write_once(db, memory_receipts.Receipt("e0", "late"))
    (old,) = await retention.old_executions(db, 2, 9)
    await db.write(*removal.remove_execution(old).statements)

    assert not await db.try_write(
        changes.record_outcome(key, {"status": "completed", "output": text("x", 3000)})
    )


async def test_retention_removes_no_memory(db):
    memory = Save("m", "semantic", "private", Body("tea", {}, {}), "drink", session_id="s")
    await store(db, SESSION, *execution_rows("e0"))
    await db.write(*memories.put(db, "ann", memory))
    await sweep(db, executions=ANY_AGE, sessions=ANY_AGE)

    assert (await contents(db), await db.read("SELECT words FROM memories")) == ((0, 0), [("tea",)])


async def test_the_record_of_an_answer_hides_redacted_fields_and_keeps_a_question(db):
    hiding = msgspec.json.encode(Detail(redact_fields=["iban", "absent"]))
    waits = [
        Activity(
            "e0", "a", 0, "", "approval", "pay", "desk", detail=hiding, input=b'{"iban":"DE1","sum":1.10}'
        ),
        Activity("e0", "q", 1, "", "question", "", "", input=b'{"prompt":"Why?"}'),
    ]
    answered = (msgspec.structs.replace(each, status="completed", ended_at=5, output=b"{}") for each in waits)
    await db.write(*(answer_log.add(ended("e0"), each) for each in answered))

    assert await db.read("SELECT decision, request FROM answers ORDER BY path") == [
        ("approved", '{"iban":"[REDACTED]","sum":1.10}'),
        ("answered", '{"prompt":"Why?"}'),
    ]


@pytest.fixture
async def engines(postgres):
    """Two engines' stores, a connection of another program, and a count of those waiting for a lock."""
    url = postgres.create_database()
    waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    async with contextlib.AsyncExitStack() as stack:
        one = await stack.enter_async_context(contextlib.aclosing(await open_database(url)))
        two = await stack.enter_async_context(contextlib.aclosing(await open_database(url)))
        outsider = await asyncpg.connect(url)
        stack.push_async_callback(outsider.close)
        await store(one, SESSION, *execution_rows("e0"), turn(0))
        yield one, two, outsider, lambda: len(sql(url, waiting))


@pytest.mark.parametrize("held_at", ["sessions", "executions", "activities", "turns"])
async def test_another_session_is_written_while_a_delete_is_held_up(engines, held_at):
    one, two, outsider, waiting = engines
    request, caller = api.DeleteSessionRequest(session_id="s"), Caller("", frozenset(PERMISSIONS))
    async with outsider.transaction(), asyncio.timeout(30):
        await outsider.execute(f"SELECT FROM {held_at} FOR UPDATE")
        deleting = asyncio.create_task(Sessions(one, EngineSettings()).delete(request, caller))
        await eventually(waiting)
        assert await two.try_write(Session("other", "shop", "bob", 1).insert())
        assert not deleting.done()
    await deleting

    assert await contents(two) == (1, 0)


@pytest.mark.parametrize("order", [1, -1], ids=["the delete first", "the use first"])
async def test_a_text_that_is_stored_again_while_its_last_user_is_removed_stays(engines, order):
    one, two, outsider, waiting = engines
    (old,) = await retention.old_executions(one, 2, 9)
    await one.write(*retention.expire_execution(old).statements, ended("e1", "running").insert(), count())
    batch, _ = await removal.next_batch(one, *await removal.tombstones(one, 9))
    same = Activity("e1", "call", 0, "", "tool", "pay", "desk", output=text("e0 0", 3000))
    first, second = [batch.statements, [same.insert()]][::order]
    async with outsider.transaction():
        await outsider.execute("SELECT FROM engines FOR UPDATE")
        writes = [one.write(*first, count())]
        await eventually(waiting)
        writes.append(two.write(*second))
        await eventually(lambda: waiting() > 1 or writes[1].done())
    await asyncio.gather(*writes)

    assert await select(one, Activity, "") == [same]


async def test_the_work_of_a_sweep_does_not_grow_with_the_store(db, store_url, monkeypatch):
    """One of the two old executions has failed, and their session has 2,500 young ones."""
    for example in (ended(""), Session("", "", "", 0)):
        fill(store_url, example)
    young = now()
    sql(store_url, f"UPDATE executions SET id = 'e' || id, ended_at = {young}, updated_at = {young}")
    sql(
        store_url,
        f"UPDATE sessions SET used_at = {young}, id = CASE WHEN created_at = 1 THEN 's0' ELSE id END",
    )
    old = [
        msgspec.structs.replace(ended(f"e{n}", status), session_id="s0")
        for n, status in enumerate(["error", "completed"])
    ]
    await store(db, SESSION, *execution_rows("e2"), *old)
    work = []
    if store_url.startswith("sqlite"):
        for connection in (db._reader, db._writer):
            connection.set_progress_handler(lambda: work.append(1), 10)
        await sweep(db, executions=1, sessions=1)
    else:
        sql(store_url, "ANALYZE")
        async with explaining(db, store_url, monkeypatch, work):
            await sweep(db, executions=1, sessions=1)

    assert await db.read("SELECT id FROM executions WHERE id < 'ex'") == []
    assert 0 < sum(work) < 1500


@contextlib.asynccontextmanager
async def explaining(db, url, monkeypatch, work):
    """Adds to `work` the rows that PostgreSQL looks at for each read and write, under either kind of plan."""

    def add(node):
        work.append(
            (node.get("Actual Rows", 0) + node.get("Rows Removed by Filter", 0)) * node.get("Actual Loops", 0)
        )

    async def explain(statement, parameters):
        statement, values = encoding.query(statement, parameters)
        given = f"({', '.join(map(repr, values))})" if values else ""
        async with alone:
            await connection.execute(f"DEALLOCATE ALL; PREPARE each AS {statement}")
            for mode in ("force_custom_plan", "force_generic_plan"):
                await connection.execute(f"BEGIN; SET LOCAL plan_cache_mode = {mode}")
                plan = await connection.fetchval(f"EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE each {given}")
                json.loads(plan, object_hook=add)
                await connection.execute("ROLLBACK")

    async def reading(statement, **parameters):
        await explain(statement, parameters)
        return await read(statement, **parameters)

    async def committing(writes):
        for each in (each for write in writes for each in write):
            await explain(each.sql, each.parameters)
        return await commit(writes)

    read, commit, alone = db.read, db._commit, asyncio.Lock()
    connection = await asyncpg.connect(url, statement_cache_size=0)
    with monkeypatch.context() as patch:
        patch.setattr(db, "read", reading)
        patch.setattr(db, "_commit", committing)
        yield
    await connection.close()
