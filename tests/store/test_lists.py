"""Every filter pages by index, in a store whose values are spread as unevenly as real ones."""

import json

import asyncpg
import msgspec
import pytest

from engine_svc.store import listing
from engine_svc.store.postgres import encoding
from engine_svc.store.records import Execution, Session, WholeExecution
from tests.store.parts import sql

ROWS = 50_000
COLUMNS = {
    "id": "'x' || (1000000 + n)",
    "created_at": "n",
    "session_id": "'s' || CASE WHEN n < 2500 THEN 0 ELSE n / 3 END",
    "app": "CASE WHEN n < 20000 THEN 'old' WHEN n % 5000 = 0 THEN 'rare' ELSE 'new' END",
    "user_id": "CASE WHEN n < 15000 THEN 'early' WHEN n % 2 = 0 THEN 'busy' ELSE 'u' || (n % 999) END",
    "status": "CASE WHEN n % 9001 = 0 THEN 'suspended' WHEN n < 10000 THEN 'error' ELSE 'completed' END",
}
EITHER = [{}, *({"app": app} for app in ("old", "new", "rare", "none"))]
EITHER += [{"user_id": user} for user in ("early", "busy", "u7", "none")]
EITHER += [
    {"user_id": user, "app": app} for user in ("early", "busy", "u7") for app in ("old", "new", "rare")
]
STATUSES = [{"status": status} for status in ("error", "completed", "suspended", "running")]
SESSIONS = [{"session_id": "s0"}, {"session_id": "s10000", "app": "new", "status": "completed"}]


def fill(url, example):
    columns = {
        name: COLUMNS.get(name, "NULL" if value is None else "0" if isinstance(value, int) else "''")
        for name, value in msgspec.structs.asdict(example).items()
    }
    sql(
        url,
        f"WITH RECURSIVE each (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM each WHERE n < {ROWS}) "
        f"INSERT INTO {example.table} ({', '.join(columns)}) SELECT {', '.join(columns.values())} FROM each",
    )


class Explaining:
    """Takes a store's place, and counts the rows that PostgreSQL looks at under either kind of plan."""

    def __init__(self, connection):
        self.connection, self.rows = connection, 0

    async def read(self, text, **parameters):
        text, values = encoding.query(text, parameters)
        explain = f"EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE page ({', '.join(map(repr, values))})"
        await self.connection.execute(f"PREPARE page AS {text}")
        for mode in ("force_custom_plan", "force_generic_plan"):
            await self.connection.execute(f"SET plan_cache_mode = {mode}")
            json.loads(await self.connection.fetchval(explain), object_hook=self.count)
        await self.connection.execute("DEALLOCATE page")
        return []

    def count(self, node):
        self.rows += node.get("Actual Rows", 0) + node.get("Rows Removed by Filter", 0)


@pytest.fixture
async def work_of(db, store_url):
    """About how many rows the database looks at for a page."""

    async def on_sqlite(*arguments):
        steps = []
        db._reader.set_progress_handler(lambda: steps.append(1), 10)
        await listing.newest(db, *arguments)
        return len(steps)

    async def on_postgres(*arguments):
        await listing.newest(explaining := Explaining(connection), *arguments)
        return explaining.rows

    if store_url.startswith("sqlite"):
        yield on_sqlite
    else:
        connection = await asyncpg.connect(store_url, statement_cache_size=0)
        yield on_postgres
        await connection.close()


async def test_a_page_costs_the_same_whatever_the_filter_and_however_far_back(db, store_url, work_of):
    fill(store_url, WholeExecution("", "", "", "", "", "", 0, 0, 0))
    fill(store_url, Session("", "", "", 0))
    if store_url.startswith("postgres"):
        sql(store_url, "ANALYZE")
    cases = [(Session, each, None) for each in EITHER] + [(Session, {}, ["old", "rare"])]
    cases += [(Execution, each | status, None) for each in EITHER for status in [{}, *STATUSES]]
    cases += [(Execution, each, None) for each in SESSIONS]
    cases += [(Execution, each, apps) for each in [{}, *STATUSES] for apps in (["old", "rare"], [])]
    stored = {
        kind: await db.read(f"SELECT {', '.join(names)} FROM {kind.table} ORDER BY id DESC")
        for kind, names in (
            (Execution, ["id", "app", "user_id", "status", "session_id"]),
            (Session, ["id", "app", "user_id"]),
        )
    }
    places = {"app": 1, "user_id": 2, "status": 3, "session_id": 4}

    costly = []
    for kind, filters, apps in cases:
        matching = [row for row in stored[kind] if row[1] in apps] if apps is not None else stored[kind]
        for column, value in filters.items():
            matching = [row for row in matching if row[places[column]] == value]
        for skipped in {0, len(matching) // 2}:
            key = matching[skipped][0] if skipped else None
            start = key and ([key] if kind is Execution else [int(key[1:]) - 1000000, key])
            page = await listing.newest(db, kind, filters, start, 51, apps)
            assert [row.id for row in page] == [row[0] for row in matching[skipped : skipped + 51]]
            if (work := await work_of(kind, filters, start, 51, apps)) > 2000:
                costly.append((kind.table, filters, apps, start, work))
    assert costly == []
