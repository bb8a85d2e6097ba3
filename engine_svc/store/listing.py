"""Reads a page of a list from one chosen index, so that the cost does not grow with the store.

Left to itself, SQLite takes any index that fits. PostgreSQL walks a wider one from its newest row when a
filter's value is common, even if only among old rows. Neither takes the other's hints, so the query leaves
them one choice:

- It bounds the index's last filter by a range, which unlike `=` keeps that column in the ORDER BY.
- The other indexes that have this order are partial, each under an always true condition of its own.
- A filter that is not in the index is an expression, which no index matches.
"""

import heapq
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from engine_svc.store.database import Database
from engine_svc.store.mapping import R, select_with

# For each table: the columns that order its list, and the filter columns that precede them in each index. The
# most selective index comes first.
_INDEXES: dict[str, tuple[list[str], list[list[str]]]] = {
    "executions": (
        ["id"],
        [
            ["session_id"],
            ["status", "app", "user_id"],
            ["app", "user_id"],
            ["status", "user_id"],
            ["user_id"],
            ["status", "app"],
            ["app"],
            ["status"],
            [],
        ],
    ),
    "sessions": (["created_at", "id"], [["user_id", "app"], ["user_id"], ["app"], []]),
    "webhook_deliveries": (["id"], [["execution_id"], ["status"], []]),
    "memories": (["id"], [["user_id"], []]),
}


async def newest(
    db: Database,
    kind: type[R],
    filters: Mapping[str, str],
    start: Sequence[object] | None,
    rows: int,
    apps: Collection[str] | None = None,
    expressions: Mapping[str, str] = {},
) -> list[R]:
    """Read up to `rows` records that equal `filters`, newest first.

    The page begins at the row whose ordering columns are `start`. An empty filter is ignored, and `apps=None`
    means every app. `expressions` is as for `select_with`.
    """
    order, indexes = _INDEXES[kind.table]
    if apps is not None:
        pages = [
            await newest(db, kind, {**filters, "app": app}, start, rows, None, expressions)
            for app in set(apps)
        ]
        return heapq.nlargest(rows, (row for page in pages for row in page), key=operator.attrgetter(*order))
    values: dict[str, Any] = {column: value for column, value in filters.items() if value}
    index = next(columns for columns in indexes if values.keys() >= set(columns))
    equal, ranged = index[:-1], index[-1:]
    conditions = [f"id <> 'by {' '.join(index)}'"]
    conditions += [f"{column} || '' = :{column}" for column in values if column not in index]
    conditions += [f"{column} = :{column}" for column in equal]
    conditions += [f"{column} >= :{column}" for column in ranged]
    if bound := ranged + (order if start else []):
        conditions.append(f"({', '.join(bound)}) <= (:{', :'.join(bound)})")
    values |= zip(order, start or (), strict=False)
    newest_first = ", ".join(f"{column} DESC" for column in ranged + order)
    clauses = f"WHERE {' AND '.join(conditions)} ORDER BY {newest_first} LIMIT :rows"
    return await select_with(db, kind, expressions, clauses, **values, rows=rows)
