"""Reads the usage totals in groups, a page at a time.

A month can have a million rows of users' totals. So a report by user first finds the users of its page,
with as little arithmetic as it can, and then adds up only their rows. Other reports read few rows.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from engine_svc.store.database import Database
from engine_svc.store.mapping import one_of
from engine_svc.store.usage_totals import UsageCounts

# The SQL for each measure by which groups can be ranked.
MEASURES = {"cost": "cost", "tokens": "input_tokens + output_tokens", "calls": "calls"}

# The index `usage_totals_by_month` begins with the month and then these columns, and holds every count.
_MONTH = "substr(day, 1, 7)"
_INDEXED = ("user_id", "day", "app", "model")
_SUMS = ", ".join(f"COALESCE(SUM({name}), 0) AS {name}" for name in UsageCounts._fields)
_FIRST_RANK, _FIRST_USERS = -(2**63), 4

# A group's sort key: the negative of its measure, or 0 with no measure, and then its values of the keys.
SortKey = tuple[int, tuple[str, ...]]


@dataclass(frozen=True)
class UsageFilter:
    """Selects the model calls to add up.

    Both days are included, and an empty `user_id` or `model` matches any.
    """

    first_day: str
    last_day: str
    user_id: str
    model: str
    apps: Collection[str] | None

    @property
    def table(self) -> str:
        """The smallest table that has the columns which this filter needs."""
        return "usage_totals" if self.user_id else "usage_by_day"

    def condition(self, parameters: dict[str, object]) -> str:
        """Return the filter as an SQL condition, and add its values to `parameters`."""
        equal = {name: value for name in ("user_id", "model") if (value := getattr(self, name))}
        parameters |= equal | {"first_day": self.first_day, "last_day": self.last_day}
        parts = ["day BETWEEN :first_day AND :last_day", *(f"{name} = :{name}" for name in equal)]
        if self.apps is not None:
            parts.append(one_of("app", self.apps, parameters))
        return " AND ".join(parts)


class UsageGroup(NamedTuple):
    """One row of a usage report."""

    sort_key: SortKey
    counts: UsageCounts


async def total(db: Database, usage_filter: UsageFilter) -> UsageCounts:
    """Read the sum of the counts of all selected calls."""
    parameters: dict[str, object] = {}
    sql = f"SELECT {_SUMS} FROM {usage_filter.table} WHERE {usage_filter.condition(parameters)}"
    return UsageCounts(*(await db.scan(sql, **parameters))[0])


async def groups(
    db: Database,
    usage_filter: UsageFilter,
    keys: Sequence[str],
    measure: str,
    start: SortKey | None,
    size: int,
) -> list[UsageGroup]:
    """Read up to `size` groups by the columns `keys`, from the sort key `start`.

    If `measure` is one of `MEASURES`, the largest come first. If `user_id` is a key, it must be the first,
    and the users are ranked instead of the groups.
    """
    rank = f"-CAST(SUM({MEASURES[measure]}) AS BIGINT)" if measure else "0"
    start = start or (_FIRST_RANK, ("",))
    if "user_id" not in keys:
        parameters: dict[str, object] = {}
        columns, source = ", ".join(keys), f"{usage_filter.table} WHERE {usage_filter.condition(parameters)}"
        rows = await db.scan(
            f"SELECT {rank}, {columns}, {_SUMS} FROM {source} GROUP BY {columns}", **parameters
        )
        return _sorted_from(start, (_group_from_row(row[0], row[1:]) for row in rows))[:size]
    months = await _read_months(db, usage_filter)
    users = await _read_users(db, usage_filter, months, measure, start, size) if months else []
    found: list[UsageGroup] = []
    done = 0
    while len(found) < size and done < len(users):
        # The users so far show how many more it takes to fill the page.
        count = math.ceil((size - len(found)) * done / len(found)) if found else _FIRST_USERS
        found += _sorted_from(
            start,
            await _read_groups_of_users(db, usage_filter, months, keys, dict(users[done : done + count])),
        )
        done += count
    return found[:size]


def _group_from_row(rank: int, row: Sequence[Any]) -> UsageGroup:
    split = len(row) - len(UsageCounts._fields)
    return UsageGroup((rank, tuple(row[:split])), UsageCounts(*row[split:]))


def _sorted_from(start: SortKey, found: Iterable[UsageGroup]) -> list[UsageGroup]:
    return sorted(each for each in found if each.sort_key >= start)


async def _read_months(db: Database, usage_filter: UsageFilter) -> list[str]:
    parameters: dict[str, object] = {}
    sql = f"SELECT DISTINCT {_MONTH} FROM {usage_filter.table} WHERE {usage_filter.condition(parameters)}"
    return [month for (month,) in await db.scan(sql, **parameters)]


def _union_by_month(months: Sequence[str], select: str, rest: str, parameters: dict[str, object]) -> str:
    """Return a union of one query per month, since the index is ordered by user only within a month."""
    parameters |= {f"month{index}": month for index, month in enumerate(months)}
    queries = (
        f"SELECT {select} FROM usage_totals WHERE {_MONTH} = :month{index} AND {rest}"
        for index in range(len(months))
    )
    return f"({' UNION ALL '.join(queries)}) AS months"


async def _read_users(
    db: Database, usage_filter: UsageFilter, months: Sequence[str], measure: str, start: SortKey, size: int
) -> list[tuple[str, int]]:
    """Read (user id, rank) for enough users to fill a page, even if the first has no group left."""
    parameters: dict[str, object] = {"rank": start[0], "first": start[1][0]}
    selected = usage_filter.condition(parameters)
    if measure:
        rows = _union_by_month(
            months,
            f"user_id, CAST(SUM({MEASURES[measure]}) AS BIGINT) AS amount",
            f"{selected} GROUP BY user_id",
            parameters,
        )
        rank = "-CAST(SUM(amount) AS BIGINT)"
        sql = (
            f"SELECT user_id, {rank} FROM {rows} GROUP BY user_id "
            f"HAVING ({rank}, user_id) >= (:rank, :first) ORDER BY 2, 1"
        )
    else:
        # This query follows the primary key, and ends when it has a full page.
        sql = (
            f"SELECT DISTINCT user_id, 0 FROM usage_totals WHERE {selected} AND user_id >= :first ORDER BY 1"
        )
    return [(user, rank) for user, rank in await db.scan(f"{sql} LIMIT {size + 1}", **parameters)]


async def _read_groups_of_users(
    db: Database,
    usage_filter: UsageFilter,
    months: Sequence[str],
    keys: Sequence[str],
    ranks: Mapping[str, int],
) -> Iterable[UsageGroup]:
    parameters: dict[str, object] = {}
    selected = f"{usage_filter.condition(parameters)} AND {one_of('user_id', ranks, parameters)}"
    columns, in_index_order = ", ".join(keys), ", ".join(each for each in _INDEXED if each in keys)
    source = _union_by_month(
        months, f"{columns}, {_SUMS}", f"{selected} GROUP BY {in_index_order}", parameters
    )
    rows = await db.scan(f"SELECT {columns}, {_SUMS} FROM {source} GROUP BY {columns}", **parameters)
    return (_group_from_row(ranks[row[0]], row) for row in rows)
