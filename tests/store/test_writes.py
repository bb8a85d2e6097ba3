"""Conditional writes on a real database: conflicts, claims, and owners that have been replaced."""

import asyncio

import pytest

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import SetupError
from agentengine._internal.wire.toolpod_pb2 import Claim, ToolReport, ToolTry
from engine_svc.capacity import Capacity
from engine_svc.execution import tool_calls
from engine_svc.execution.journal import Journal
from engine_svc.execution.lease import Lease
from engine_svc.execution.owner_writes import OwnershipLost
from engine_svc.store import changes, open_database
from engine_svc.store.database import Conflict, committed
from engine_svc.store.mapping import find, select
from engine_svc.store.records import Activity, Blob, Event, Execution, Session, WholeExecution
from engine_svc.transcript import Transcript


@pytest.fixture
async def call(db):
    call = Activity("e", "model:0/call:0", 1, "", "tool", "pay", "desk")
    await db.write(WholeExecution("e", "s", "shop", "", "running", "one", 1, 0, 0).insert(), call.insert())
    return call


def key(call, claimant, tries=1):
    return {"execution_id": "e", "path": call.path, "tries": tries, "claimant": claimant}


async def take_over(db):
    await db.write(*changes.transition(await find(db, Execution, id="e"), "running", "two"))


async def test_a_write_that_conflicts_leaves_nothing_and_does_not_fail_its_group(db):
    a, b, c = (Blob(name, b"") for name in "abc")
    group = [db.write(a.insert()), db.write(b.insert(), a.insert()), db.write(c.insert())]
    results = await asyncio.gather(*group, return_exceptions=True)

    assert [type(result) for result in results] == [type(None), Conflict, type(None)]
    assert await select(db, Blob, "ORDER BY digest") == [a, c]


async def test_one_pod_wins_a_claim_and_may_repeat_it(db, call):
    won = [await db.try_write(changes.claim_call(key(call, pod), 1, False)) for pod in ("a", "b", "a")]

    assert won == [True, False, True]


async def test_a_replaced_owner_can_record_nothing_and_start_nothing(db, call):
    stale = await find(db, Execution, id="e")
    await take_over(db)
    stale.writes += 1

    assert not await db.try_write(changes.record_progress(stale))
    assert not await db.try_write(changes.claim_call(key(call, "a"), stale.epoch, False))


async def test_no_write_of_the_owners_follows_one_that_failed(db, call):
    execution = await find(db, Execution, id="e")
    settings = EngineSettings()
    lease, place = Lease(db, settings), Capacity(settings).admit(0)
    journal = Journal(
        db, lease, place, execution, Session("s", "shop", "", 0), [], Transcript({call.path: call})
    )
    failing = journal.record(call.insert(), events=[("tool_call", call.path)])
    following = journal.record(events=[("tool_result", call.path)])
    results = await asyncio.gather(failing, following, return_exceptions=True)

    assert [type(result) for result in results] == [Conflict, OwnershipLost]
    assert await select(db, Event, "") == []


async def test_an_outcome_outlives_its_engine_but_not_its_try(db, call):
    await db.write(changes.claim_call(key(call, "a"), 1, True))
    await db.write(
        changes.change_activity(await find(db, Activity, path=call.path), **changes.next_try_values(call))
    )
    await db.write(changes.claim_call(key(call, "b", tries=2), 1, True))
    await take_over(db)

    assert not await db.try_write(changes.record_outcome(key(call, "a"), {"status": "completed"}))
    assert await db.try_write(changes.record_outcome(key(call, "b", tries=2), {"status": "completed"}))


@pytest.mark.sqlite_only
async def test_the_stores_folder_is_made(opened, tmp_path):
    await opened(f"sqlite:///{tmp_path}/new folder/engine.db")

    assert (tmp_path / "new folder" / "engine.db").exists()


async def test_a_file_that_is_no_store_is_named_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)

    with pytest.raises(SetupError, match=r"notes\.txt: file is not a database"):
        await open_database(f"sqlite:///{tmp_path}/notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "Not a database. " * 100


async def test_a_claim_waits_for_the_write_that_schedules_its_call(db, call):
    execution = await find(db, Execution, id="e")
    tool_try = ToolTry(execution_id="e", path=call.path, number=1, epoch=1, writes=1)
    claim = ToolReport(tool_try=tool_try, claimant="a", claim=Claim())

    assert await tool_calls.is_early_claim(db, claim)
    assert not await committed(tool_calls.write_report(db, claim, {}))
    execution.writes += 1
    await db.write(changes.record_progress(execution))
    assert not await tool_calls.is_early_claim(db, claim)
    assert await committed(tool_calls.write_report(db, claim, {}))


async def test_a_claim_is_refused_for_good_once_the_owner_that_never_scheduled_its_call_is_replaced(db, call):
    tool_try = ToolTry(execution_id="e", path=call.path, number=1, epoch=1, writes=1)
    claim = ToolReport(tool_try=tool_try, claimant="a", claim=Claim())
    await take_over(db)

    assert not await tool_calls.is_early_claim(db, claim)
    assert not await committed(tool_calls.write_report(db, claim, {}))
