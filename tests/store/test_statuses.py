"""The ways in which an activity's status may change."""

import itertools

import pytest

from engine_svc.store import changes
from engine_svc.store.records import Activity, WholeExecution
from engine_svc.store.statuses import TRANSITIONS, ActivityStatus


async def stored(db, path, status):
    call = Activity("e", path, 0, "", "tool", "pay", "desk", status=status, claimant="pod")
    execution = WholeExecution("e", "s", "shop", "", "running", "one", 1, 0, 0)
    await db.write(execution.insert(required=False), call.insert())
    return call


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


@pytest.mark.parametrize("final", ["completed", "rejected", "blocked"])
async def test_the_owner_cannot_change_a_final_status(db, final):
    call = await stored(db, "call", final)

    for after in ActivityStatus:
        with pytest.raises(ValueError, match=f"call cannot go from {final} to {after}"):
            changes.change_activity(call, status=after)
