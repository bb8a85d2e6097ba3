"""PostgreSQL keeps the plans of small writes, and that changes nothing of what they do."""

import asyncio

import pytest

from agentengine._internal import optimizations
from engine_svc.store.database import Conflict, required
from engine_svc.store.mapping import select
from engine_svc.store.postgres import prepared as postgres_prepared
from engine_svc.store.records import Activity, Event
from tests.store.parts import count, counted, sql


@pytest.fixture(autouse=True)
def _with_optimizations(monkeypatch):
    monkeypatch.setattr(optimizations, "ARE_ON", True)


@pytest.fixture
def url(postgres):
    return postgres.create_database()


async def prepared(db):
    rows = await db._writer.fetch("SELECT name FROM pg_prepared_statements WHERE from_sql", (), 30)
    return [name for (name,) in rows]


@pytest.mark.parametrize(
    "text", ["", "'); DROP TABLE events; --", '"\\', "\0\1", "\\u0000", "😀\n", "null", "x" * 9000]
)
async def test_any_text_in_a_prepared_write_is_stored_as_it_is(url, opened, text):
    db = await opened(url)
    row = Activity(
        text[:99], "path", -(2**63), text, "timer", text, "", ended_at=2**63 - 1, detail=text.encode()
    )
    await db.write(row.insert())

    assert await select(db, Activity, "") == [row]


async def test_a_write_takes_effect_once_although_its_statements_are_prepared_on_the_way(url, opened):
    db, event = await opened(url), Event("e", 0, "text", "path")
    for forgets in range(2):
        unmet = required(f"UPDATE events SET kind = 'item' WHERE number = {7 + forgets}").touching("e")
        writes = [db.write(count(), event.insert(required=False), count()), db.write(count(), unmet)]
        results = await asyncio.gather(*writes, return_exceptions=True)

        assert [type(each) for each in results] == [type(None), Conflict]
        assert (await counted(db), len(await prepared(db))) == (2 + 2 * forgets, 3)
        await db._writer.fetch("; ".join(f"DEALLOCATE {name}" for name in await prepared(db)), None, 30)


async def test_a_statement_that_cannot_be_prepared_fails_only_its_own_write(url, opened):
    db = await opened(url)
    writes = [db.write(count(), required("UPDATE nowhere SET a = 1").touching("e")), db.write(count())]
    bad, good = await asyncio.gather(*writes, return_exceptions=True)

    assert ("nowhere" in str(bad), good, await counted(db)) == (True, None, 1)


async def test_a_plan_for_a_small_table_is_dropped_as_the_table_grows(url, opened):
    db = await opened(url)
    sql(url, "ALTER TABLE events SET (autovacuum_enabled = false)")
    await db.write(Event("e", 0, "text", "path").insert())
    sql(url, "ANALYZE events")
    change = required("UPDATE events SET kind = 'item' WHERE execution_id = :id AND number = 0", id="e")

    async def plan_after(writes):
        for _ in range(writes):
            await db.write(change.touching("e"))
        name = postgres_prepared.as_prepared(change.touching("e"))[0].split()[1]
        return str(await db._writer.fetch(f"""EXPLAIN EXECUTE {name}('["e"]') -- {writes}""", (), 30))

    assert "Seq Scan" in await plan_after(10)
    sql(url, "INSERT INTO events SELECT 'e' || n, 0, 'text', '' FROM generate_series(1, 20000) AS n")
    assert "Seq Scan" in await plan_after(11)
    assert "Seq Scan" not in await plan_after(postgres_prepared.REPLAN_EVERY)
