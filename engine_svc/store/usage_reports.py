"""Reads the usage totals in groups, a page at a time.

A month can have a million rows of users' totals. So a report by user first finds the groups of its page,
with as little arithmetic as it can, and then adds up only their rows. Other reports read few rows.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from engine_svc.store.database import Database
from engine_svc.store.mapping import one_of
from engine_svc.store.usage_totals import Counts

# What groups can be ranked by.
MEASURES = {"cost": "cost", "tokens": "input_tokens + output_tokens", "calls": "calls"}

# The index `usage_totals_by_month` begins with these, and holds every count.
_MONTH = "substr(day, 1, 7)"
_INDEXED = ("user_id", "day", "app", "model")
_SUMS = ", ".join(f"COALESCE(SUM({name}), 0) AS {name}" for name in Counts._fields)


@dataclass(frozen=True)
class Selection:
    """Which calls to add up. Both days count, and an empty `user_id` or `model` stands for any."""

    first_day: str
    last_day: str
    user_id: str
    model: str
    apps: Collection[str] | None

    @property
    def table(self) -> str:
        """The smallest that has what it takes to select the calls."""
        return "usage_totals" if self.user_id else "usage_by_day"

    def condition(self, parameters: dict[str, object]) -> str:
        """As SQL. Its values are added to `parameters`."""
        equal = {name: value for name in ("user_id", "model") if (value := getattr(self, name))}
        parameters |= equal | {"first_day": self.first_day, "last_day": self.last_day}
        parts = ["day BETWEEN :first_day AND :last_day", *(f"{name} = :{name}" for name in equal)]
        if self.apps is not None:
            parts.append(one_of("app", self.apps, parameters))
        return " AND ".join(parts)


class Group(NamedTuple):
    # Groups are in the order of this: the negative of the measure or else 0, and then the values of the keys.
    place: tuple[int, tuple[str, ...]]
    counts: Counts


async def total(db: Database, selection: Selection) -> Counts:
    parameters: dict[str, object] = {}
    sql = f"SELECT {_SUMS} FROM {selection.table} WHERE {selection.condition(parameters)}"
    return Counts(*(await db.scan(sql, **parameters))[0])


async def groups(
    db: Database,
    selection: Selection,
    keys: Sequence[str],
    measure: str,
    start: tuple[int, Sequence[str]] | None,
    size: int,
) -> list[Group]:
    """Up to `size` groups by the columns `keys`, from the place `start` on. `user_id` must be the first key.

    With one of `MEASURES`, the largest come first.
    """
    query = _Query(selection, keys, MEASURES.get(measure, ""), start, size)
    if "user_id" in keys and not selection.user_id:
        if not (months := await _months(db, selection)):
            return []
        sql = query.of_all_users(months)
    else:
        sql = query.of_few_rows()
    rows = await db.scan(sql, **query.parameters)
    end = 1 + len(keys)
    return [Group((row[0], tuple(row[1:end])), Counts(*row[end:])) for row in rows]


async def _months(db: Database, selection: Selection) -> list[str]:
    parameters: dict[str, object] = {}
    sql = f"SELECT DISTINCT {_MONTH} FROM usage_by_day WHERE {selection.condition(parameters)}"
    return [month for (month,) in await db.scan(sql, **parameters)]


class _Query:
    """Writes the SQL for one page. Each row is a group's rank, its keys and its counts."""

    def __init__(
        self,
        selection: Selection,
        keys: Sequence[str],
        measure: str,
        start: tuple[int, Sequence[str]] | None,
        size: int,
    ) -> None:
        self._selection, self._measure = selection, measure
        self._columns, self._keys = keys, ", ".join(keys)
        self._rank = f"-CAST(SUM({measure}) AS BIGINT)" if measure else "0"
        self._page = f"ORDER BY {'1, ' if measure else ''}{self._keys} LIMIT {size}"
        self.parameters: dict[str, object] = {}
        # Conditions that leave out the earlier pages: one on rows, and one on groups.
        self._rows_from = self._groups_from = "1 = 1"
        if start:
            values = {f"start{index}": value for index, value in enumerate(start[1])}
            self.parameters |= values | {"rank": start[0]}
            if measure:
                self._groups_from = f"({self._rank}, {self._keys}) >= (:rank, :{', :'.join(values)})"
            else:
                self._rows_from = f"({self._keys}) >= (:{', :'.join(values)})"

    def _sums(self, source: str) -> str:
        return (
            f"SELECT {self._rank}, {self._keys}, {_SUMS} FROM {source} "
            f"GROUP BY {self._keys} HAVING {self._groups_from} {self._page}"
        )

    def of_few_rows(self) -> str:
        selection = self._selection
        return self._sums(
            f"{selection.table} WHERE {selection.condition(self.parameters)} AND {self._rows_from}"
        )

    def of_all_users(self, months: Sequence[str]) -> str:
        selected = self._selection.condition(self.parameters)
        self.parameters |= {f"month{index}": month for index, month in enumerate(months)}
        keys, measure = self._keys, self._measure
        in_index_order = ", ".join(each for each in _INDEXED if each in self._columns)

        def by_month(select: str, rest: str) -> str:
            """One query for each month, since the index has only a month's rows in the order of users."""
            return " UNION ALL ".join(
                f"SELECT {select} FROM usage_totals WHERE {_MONTH} = :month{index} AND {selected} {rest}"
                for index in range(len(months))
            )

        if not measure:
            # It follows the primary key, and stops at a full page. Without the 0, SQLite sorts all rows.
            page = f"SELECT DISTINCT 0, {keys} FROM usage_totals WHERE {selected} AND {self._rows_from}"
        elif "day" in self._columns:
            # No group has rows in two months.
            page = by_month(f"{self._rank}, {keys}", f"GROUP BY {in_index_order} HAVING {self._groups_from}")
        else:
            parts = measure.split(" + ")
            if keys == "user_id":
                # These sums need no sorting, and leave far fewer rows to sort.
                sums = ", ".join(f"CAST(SUM({name}) AS BIGINT) AS {name}" for name in parts)
                rows = by_month(f"user_id, {sums}", "GROUP BY user_id")
            else:
                rows = by_month(", ".join([keys, *parts]), "")
            groups = f"GROUP BY {keys} HAVING {self._groups_from}"
            page = f"SELECT {self._rank}, {keys} FROM ({rows}) AS months {groups}"
        of_page = f"AND ({keys}) IN (SELECT {keys} FROM page)"
        rows = by_month(f"{keys}, {_SUMS}", f"{of_page} GROUP BY {in_index_order}")
        return f"WITH page AS MATERIALIZED ({page} {self._page}) {self._sums(f'({rows}) AS months')}"
