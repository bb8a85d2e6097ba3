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

    def condition(self, parameters: dict[str, object], day: str = "day") -> str:
        """As SQL. Its values are added to `parameters`."""
        equal = {name: value for name in ("user_id", "model") if (value := getattr(self, name))}
        parameters |= equal | {"first_day": self.first_day, "last_day": self.last_day}
        parts = [f"{day} BETWEEN :first_day AND :last_day", *(f"{name} = :{name}" for name in equal)]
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
        months = await _months(db, selection)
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
        self._rank = f"-SUM({measure})" if measure else "0"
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
        # No index can serve a condition on this expression. The one on days would have the rows sorted.
        selected = self._selection.condition(self.parameters, day="day || ''")
        in_months = one_of("month", months, self.parameters).replace("month IN", f"{_MONTH} IN")
        rows = f"usage_totals WHERE {in_months} AND {selected}"
        keys, measure = self._keys, self._measure
        in_index_order = ", ".join(each for each in _INDEXED if each in self._columns)
        if not measure:
            # It follows the primary key, and stops when the page is full.
            page = f"SELECT DISTINCT {keys} FROM usage_totals WHERE {selected} AND {self._rows_from}"
        else:
            source, group = rows, f"{_MONTH}, {in_index_order}" if "day" in self._columns else keys
            if keys == "user_id":
                # The index has each month's rows by user, so only the months' sums have to be sorted.
                sums = ", ".join(f"SUM({name}) AS {name}" for name in measure.split(" + "))
                source = f"(SELECT user_id, {sums} FROM {rows} GROUP BY {_MONTH}, user_id) AS months"
            page = f"SELECT {self._rank}, {keys} FROM {source} GROUP BY {group} HAVING {self._groups_from}"
        of_page = f"user_id IN (SELECT user_id FROM page) AND ({keys}) IN (SELECT {keys} FROM page)"
        by_month = f"SELECT {keys}, {_SUMS} FROM {rows} AND {of_page} GROUP BY {_MONTH}, {in_index_order}"
        return f"WITH page AS MATERIALIZED ({page} {self._page}) {self._sums(f'({by_month}) AS months')}"
