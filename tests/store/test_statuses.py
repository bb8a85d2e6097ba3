"""The ways in which an activity's status may change."""

import itertools

import pytest

from engine_svc.store import changes
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, WholeExecution
from engine_svc.store.statuses import TRANSITIONS, ActivityStatus

ALLOWED = {
    "pending": "pending running completed failed rejected blocked unknown cancelled",
    "running": "pending completed failed cancelled unknown",
    "held": "completed pending",
    "cancelled": "pending unknown running",
    "unknown": "completed failed pending",
    "failed": "pending running",
    "completed": "",
    "rejected": "",
    "blocked": "",
}


async def stored(db, path, status):
    call = Activity("e", path, 0, "", "tool", "pay", "desk", status=status, claimant="pod")
    execution = WholeExecution("e", "s", "shop", "", "running", "one", 1, 0, 0)
    await db.write(execution.insert(required=False), call.insert())
    return call


async def test_the_owner_makes_each_allowed_change_and_no_other(db):
    for before, after in itertools.product(ActivityStatus, ActivityStatus):
        call = await stored(db, f"{before}-{after}", before)
        if after in ALLOWED[before].split():
            await db.write(changes.change_activity(call, status=after))
            assert (await find(db, Activity, path=call.path)).status == after
        else:
            with pytest.raises(ValueError, match=f"{call.path} cannot go from {before} to {after}"):
                changes.change_activity(call, status=after)


async def test_a_pods_reports_make_only_changes_that_the_table_has(db):
    made = set()
    for before, after in itertools.product(ActivityStatus, ("running", "completed", "failed", "cancelled")):
        call = await stored(db, f"{before}-{after}", before)
        key = {"execution_id": "e", "path": call.path, "tries": 1, "claimant": "pod"}
        outcome = changes.record_outcome(key, {"status": after})
        if await db.try_write(changes.claim_call(key, 1, False) if after == "running" else outcome):
            made.add((before, after))

    # A claim may be repeated, which changes no status.
    assert made - {("running", "running")} == {
        ("pending", "running"),
        *(("running", after) for after in ("completed", "failed", "cancelled")),
        ("unknown", "completed"),
    }
    assert all(after in TRANSITIONS[before] for before, after in made if before != after)
