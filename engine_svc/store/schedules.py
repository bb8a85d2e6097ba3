"""Reads and writes the progress of each schedule.

Its definition comes from the runtimes, and is not stored.
"""

from agentengine._internal.executions import OPEN
from engine_svc.store.database import Database, Statement, required
from engine_svc.store.mapping import Record, select

_IS_OPEN = f"SELECT 1 FROM executions WHERE id = :last_execution AND status IN {OPEN}"


class ScheduleState(Record):
    """How far a schedule has come.

    A removed schedule keeps its row, so that if it is added again it repeats no tick and overlaps no turn.
    """

    table = "schedules"
    app: str
    name: str
    # Its cron expression and time zone. Empty once it has been removed.
    timing: str
    # Every tick up to this time has been run or skipped. It never goes back.
    handled_until: int
    # The execution of the last tick that ran. It may have been deleted since.
    last_execution: str = ""

    @property
    def touches(self) -> tuple[str, ...]:
        return (f"schedule {self.name} of {self.app}",)


async def read_states(db: Database, app: str) -> dict[str, ScheduleState]:
    """Read the states of an app's schedules, by name."""
    return {each.name: each for each in await select(db, ScheduleState, "WHERE app = :app", app=app)}


async def is_last_turn_open(db: Database, state: ScheduleState) -> bool:
    """Return whether the execution of the schedule's last tick is still open."""
    return bool(await db.read(_IS_OPEN, last_execution=state.last_execution))


def set_timing(state: ScheduleState, timing: str, since: int) -> Statement:
    """Return the statement that changes a schedule's timing. The new ticks begin after `since`."""
    return _change(state, "timing = :timing, handled_until = :until", "", timing=timing, until=since)


def skip_tick(state: ScheduleState, tick: int) -> Statement:
    """Return the statement that marks a tick as handled without running it."""
    return _change(state, "handled_until = :until", "", until=tick)


def run_tick(state: ScheduleState, tick: int, execution_id: str) -> Statement:
    """Return the statement that marks a tick as run, for the write that inserts its execution.

    The statement is also fenced by the previous tick's turn having ended.
    """
    return _change(
        state,
        "handled_until = :until, last_execution = :execution_id",
        f" AND NOT EXISTS ({_IS_OPEN})",
        until=tick,
        execution_id=execution_id,
        last_execution=state.last_execution,
    ).touching(*state.touches, state.last_execution)


def _change(state: ScheduleState, assignments: str, condition: str, **values: object) -> Statement:
    """Return an update of the schedule's row. Fenced by the row being as the caller saw it."""
    return required(
        f"UPDATE schedules SET {assignments} WHERE app = :app AND name = :name "
        f"AND timing = :seen_timing AND handled_until = :seen_until AND handled_until <= :until{condition}",
        **values,
        app=state.app,
        name=state.name,
        seen_timing=state.timing,
        seen_until=state.handled_until,
    ).touching(*state.touches)
