"""Model calls with their tokens and cost, added up by day, app and model. The totals outlast executions.

`usage_totals` has them for each user. `usage_by_day` has them for all users together, so that most reports
read few rows. A call is added to both in the write that records it, and so exactly once. Each engine adds to
rows of its own, so that none waits for another's commit.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from engine_svc.store.database import Database, Statement, statement
from engine_svc.store.records import Detail, Execution, now


class UsageCounts(NamedTuple):
    """The columns that are added up over model calls."""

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


def _upsert_sql(table: str, rows: str = "") -> str:
    """Return the SQL that adds `rows` to the table's totals. The default is one row of parameters."""
    columns = (*_KEYS[table], *UsageCounts._fields)
    rows = rows or f"VALUES (:{', :'.join(columns)})"
    sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in UsageCounts._fields)
    return (
        f"INSERT INTO {table} ({', '.join(columns)}) {rows} "
        f"ON CONFLICT ({', '.join(_KEYS[table])}) DO UPDATE SET {sums}"
    )


_ADD_ONE = [_upsert_sql(table) for table in _KEYS]


def day_of(time: int) -> str:
    """Return the UTC date of a time, as YYYY-MM-DD."""
    return datetime.fromtimestamp(time // 1_000_000, UTC).date().isoformat()


def add(execution: Execution, time: int, model: str, engine: str, call: Detail) -> list[Statement]:
    """Return the statements that add one model call to both tables.

    A call that the provider neither answered nor charged for has no usage, and adds nothing.
    """
    if call.usage is None:
        return []
    counts = UsageCounts(1, *call.usage, call.cache_write_tokens, int(call.cost is not None), call.cost or 0)
    key = {"day": day_of(time), "app": execution.app, "model": model, "engine": engine}
    return [statement(sql, user_id=execution.user_id, **key, **counts._asdict()) for sql in _ADD_ONE]


def add_call(execution: Execution, model: str, call: Detail) -> list[Statement]:
    """Like `add`, for a call that the execution's owner records at this moment."""
    return [each.touching(execution.id) for each in add(execution, now(), model, execution.owner, call)]


async def cost_today(db: Database, user_id: str) -> int:
    """Read what a user's model calls have cost since midnight UTC, in nanodollars."""
    sql = "SELECT COALESCE(SUM(cost), 0) FROM usage_totals WHERE user_id = :user_id AND day = :day"
    return int((await db.read(sql, user_id=user_id, day=day_of(now())))[0][0])


def anonymize(user_id: str) -> list[Statement]:
    """Return the statements that move a user's totals to those of the turns that name no user."""
    sums = ", ".join(f"SUM({name})" for name in UsageCounts._fields)
    of_user = "FROM usage_totals WHERE user_id = :user_id"
    move = _upsert_sql(
        "usage_totals", f"SELECT '', day, app, model, '', {sums} {of_user} GROUP BY day, app, model"
    )
    return [statement(sql, user_id=user_id) for sql in (move, f"DELETE {of_user}")]
