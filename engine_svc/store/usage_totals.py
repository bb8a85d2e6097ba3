"""Model calls with their tokens and cost, added up by day, app and model. The totals outlast executions.

`usage_totals` has them for each user. `usage_by_day` has them for all users together, so that most reports
read few rows. A call is added to both in the write that records it, and so exactly once. Each engine adds to
rows of its own, so that none waits for another's commit.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from engine_svc.store.database import Database, Statement, statement
from engine_svc.store.records import Detail, Execution, now


class Counts(NamedTuple):
    calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    cache_write_tokens: int
    # How many of the calls have a price, and what those cost in nanodollars.
    priced_calls: int
    cost: int


_BY_DAY = ("day", "app", "model", "engine")
_KEYS = {"usage_totals": ("user_id", *_BY_DAY), "usage_by_day": _BY_DAY}


def _adding(table: str, rows: str = "") -> str:
    """SQL that adds `rows` to the table. By default that is one row, with a parameter for each column."""
    columns = (*_KEYS[table], *Counts._fields)
    rows = rows or f"VALUES (:{', :'.join(columns)})"
    sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in Counts._fields)
    return (
        f"INSERT INTO {table} ({', '.join(columns)}) {rows} "
        f"ON CONFLICT ({', '.join(_KEYS[table])}) DO UPDATE SET {sums}"
    )


_ADD_ONE = [_adding(table) for table in _KEYS]


def day_of(time: int) -> str:
    return datetime.fromtimestamp(time // 1_000_000, UTC).date().isoformat()


def add(execution: Execution, time: int, model: str, engine: str, call: Detail) -> list[Statement]:
    """A call that the provider neither answered nor charged for has no usage, and adds nothing."""
    if call.usage is None:
        return []
    counts = Counts(1, *call.usage, call.cache_write_tokens, int(call.cost is not None), call.cost or 0)
    key = {"day": day_of(time), "app": execution.app, "model": model, "engine": engine}
    return [statement(sql, user_id=execution.user_id, **key, **counts._asdict()) for sql in _ADD_ONE]


def add_call(execution: Execution, model: str, call: Detail) -> list[Statement]:
    """For the execution's owner."""
    return [each.touching(execution.id) for each in add(execution, now(), model, execution.owner, call)]


async def cost_today(db: Database, user_id: str) -> int:
    sql = "SELECT COALESCE(SUM(cost), 0) FROM usage_totals WHERE user_id = :user_id AND day = :day"
    return int((await db.read(sql, user_id=user_id, day=day_of(now())))[0][0])


def anonymize(user_id: str) -> list[Statement]:
    """Move a user's totals to those of the turns that name no user."""
    sums = ", ".join(f"SUM({name})" for name in Counts._fields)
    theirs = "FROM usage_totals WHERE user_id = :user_id"
    move = _adding(
        "usage_totals", f"SELECT '', day, app, model, '', {sums} {theirs} GROUP BY day, app, model"
    )
    return [statement(sql, user_id=user_id) for sql in (move, f"DELETE {theirs}")]
