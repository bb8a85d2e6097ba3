"""The writes of two engines that have read the same state of a schedule."""

import pytest

from engine_svc.store import schedules as store
from engine_svc.store.records import WholeExecution
from engine_svc.store.schedules import ScheduleState

TIMING = "0 6 * * * UTC"


@pytest.fixture
async def seen(db):
    state = ScheduleState("shop", "digest", TIMING, 100, "exec_last")
    await db.write(state.insert())
    return state


async def stored(db):
    return (await store.read_states(db, "shop"))["digest"]


@pytest.mark.parametrize(
    "first",
    [
        lambda seen: store.run_tick(seen, 200, "exec_first"),
        lambda seen: store.skip_tick(seen, 200),
        lambda seen: store.set_timing(seen, "", 100),
    ],
    ids=["run", "skip", "removal"],
)
async def test_only_the_first_write_is_kept(db, seen, first):
    assert await db.try_write(first(seen))
    after = await stored(db)

    for tick in (200, 300):
        assert not await db.try_write(store.run_tick(seen, tick, "exec_second"))
        assert not await db.try_write(store.skip_tick(seen, tick))
    assert await stored(db) == after


async def test_an_engine_whose_clock_is_behind_cannot_take_a_schedule_back(db, seen):
    assert not await db.try_write(store.set_timing(seen, "0 7 * * * UTC", 99))


@pytest.mark.parametrize("status", ["pending", "running", "suspended", "completed", "error", "cancelled"])
async def test_the_write_itself_checks_that_the_last_turn_has_ended(db, seen, status):
    """A failed turn may be retried between an engine's read and its write."""
    await db.write(WholeExecution("exec_last", "sess", "shop", "", status, "", 1, 0, 0).insert())

    has_ended = status in ("completed", "error", "cancelled")
    assert await db.try_write(store.run_tick(seen, 200, "exec_next")) == has_ended
