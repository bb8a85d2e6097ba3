"""Retention on what was stored before schema version 5."""

import asyncio
import contextlib
import json

import msgspec
import pytest

from agentengine._internal.config.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.operations.conversations.sessions import Sessions
from engine_svc.store import open_database, reads, schema
from engine_svc.store.database import statement
from engine_svc.store.records import Activity, CommittedTurn, Session, WholeExecution, now
from tests.promises.stores import copy_of
from tests.retention.parts import ANY_AGE, DAY, on_store, sweep
from tests.store.parts import sql

TOTALS = "SELECT SUM(calls), SUM(input_tokens), SUM(output_tokens) FROM usage_totals"


@pytest.fixture(params=["sqlite", "postgres"])
def first_release(request, tmp_path):
    return copy_of(f"0.1.0/stores/app/{request.param}", request, tmp_path)


def test_the_first_releases_calls_and_answers_are_added_once_before_they_are_removed(first_release):
    async def two_engines(db):
        async with contextlib.aclosing(await open_database(url)) as other:
            await asyncio.gather(*(sweep(each, executions=ANY_AGE) for each in (db, other)))

    url, open_turns = first_release, "SELECT id FROM executions WHERE status = 'suspended' ORDER BY id"
    as_bytes = "BLOB" if url.startswith("sqlite") else "BYTEA"
    sql(
        url,
        f"""UPDATE activities SET detail = CAST('{{"answered_by":"eve"}}' AS {as_bytes}), ended_at = 5,
        status = 'completed', output = CAST('{{"confirmed":true}}' AS {as_bytes})
        WHERE path LIKE 'model:%/approval'""",
    )
    details = [json.loads(each) for (each,) in sql(url, "SELECT detail FROM activities")]
    spent = sql(url, "SELECT SUM(input_tokens), SUM(output_tokens) FROM executions")
    waiting, turns = sql(url, open_turns), sql(url, "SELECT items FROM turns")
    on_store(url, two_engines)

    assert sql(url, TOTALS) == [(sum("usage" in each for each in details), *spent[0])]
    assert sql(url, "SELECT session_id, tool, answered_by FROM answers") == [("approval", "refund", "eve")]
    # A tool ran in the failed turn.
    assert sql(url, "SELECT session_id FROM executions WHERE status <> 'suspended'") == [("failed",)]
    assert (sql(url, open_turns), sql(url, "SELECT items FROM turns")) == (waiting, turns)
    on_store(url, lambda db: sweep(db, sessions=ANY_AGE))
    assert sql(url, "SELECT last_execution FROM sessions ORDER BY 1") == waiting


def test_a_user_who_is_deleted_right_after_the_upgrade_is_counted_under_no_name(first_release):
    async def delete_everyone(db):
        await db.write(statement("UPDATE sessions SET busy = 0"))
        for (user,) in await db.read("SELECT DISTINCT user_id FROM sessions"):
            await Sessions(db, EngineSettings()).delete_user(api.DeleteUserRequest(user_id=user))
        await sweep(db)

    spent = sql(first_release, "SELECT '', SUM(input_tokens) FROM executions")
    on_store(first_release, delete_everyone)

    assert sql(first_release, "SELECT user_id, SUM(input_tokens) FROM usage_totals GROUP BY 1") == spent


async def test_version_4s_young_records_and_the_texts_of_its_turns_stay(store_url):
    def text(name):
        return name.encode() * 1000

    def execution(key, age):
        yield WholeExecution(key, "s", "shop", "ann", "completed", "", 1, 1, now() - age * DAY)
        yield Activity(key, "call", 0, "", "tool", "pay", "desk", output=text(key))

    async def blobs():
        return sorted(body for (body,) in await db.read("SELECT body FROM session_blobs"))

    turn = CommittedTurn("s", 0, "exec_1", "desk", 0, 0, "", msgspec.json.encode([text("turn").decode()]))
    records = [
        Session("s", "shop", "ann", 1, "exec_2", turns=1),
        *execution("exec_1", 9),
        *execution("exec_2", 0),
        turn,
    ]
    later = schema.MIGRATIONS[4:]
    del schema.MIGRATIONS[4:]
    try:
        async with contextlib.aclosing(await open_database(store_url)) as db:
            inserts = [each for record in records for each in as_version_4(record)]
            if store_url.startswith("sqlite"):
                await db.write(*inserts)
            else:
                # A write needs the procedure that version 5 adds, and a read runs any statement.
                for each in inserts:
                    await db.read(each.sql, **each.parameters)
    finally:
        schema.MIGRATIONS += later
    async with contextlib.aclosing(await open_database(store_url)) as db:
        await sweep(db, executions=1, sessions=1)
        assert await db.read("SELECT id FROM executions") == [("exec_2",)]
        assert [each.output for each in await reads.activities(db, "exec_2")] == [text("exec_2")]

        await sweep(db, executions=ANY_AGE, sessions=1)
        assert (await blobs(), await reads.turns(db, "s", range(1))) == ([text("turn")], [turn])


def as_version_4(record):
    def insert(table, values):
        return statement(
            f"INSERT INTO {table} ({', '.join(values)}) VALUES (:{', :'.join(values)})", **values
        )

    today = record.insert()
    added = (
        "signals",
        "signal_bytes",
        "takeovers",
        "used_at",
        "queued",
        "queued_for",
        "calls",
        "cache_write_tokens",
        "cost",
        "long_message",
        "long_response",
        "ended_at" if record.table == "executions" else "",
    )
    yield insert(record.table, {name: each for name, each in today.parameters.items() if name not in added})
    for blob in today.followed_by:
        yield insert(
            "session_blobs", {"session_id": "s", **{key: blob.parameters[key] for key in ("digest", "body")}}
        )
