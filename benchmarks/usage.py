"""Times reports of a month's usage over a million executions, through the HTTP API."""

import asyncio
import contextlib
import itertools
import statistics
from collections.abc import AsyncIterator
from datetime import date, timedelta
from typing import Any

import aiohttp

from benchmarks.harness import systems
from benchmarks.harness.copies import analyze, copies, write_copies
from benchmarks.harness.measures import Result, milliseconds, post
from benchmarks.harness.systems import System
from engine_svc.store import open_database
from engine_svc.store.records import WholeExecution
from engine_svc.store.usage_totals import UsageCounts

EXECUTIONS, CALLS_EACH, REPEATS = 1_000_000, 2, 3
USERS = (1_000, 100_000)
# The 30 days lie in two calendar months, which is more work for the store than one.
DAYS = [(date(2020, 1, 17) + timedelta(number)).isoformat() for number in range(31)]
GROUPINGS = [
    ",".join(each)
    for size in range(1, 5)
    for each in itertools.combinations(("user", "model", "app", "day"), size)
]


def _pseudorandom(count: int, seed: int) -> str:
    """Return SQL for a number below `count` that looks random, but depends only on the copy's number, `n`."""
    return f"((n * n % 1000003 * {seed} + n * 7919) % 999983 % {count})"


def _fill_statements(users: int) -> list[str]:
    """Return SQL that copies an execution, and adds to the usage totals what the copies' calls would.

    Each execution has one of 3 apps, 4 models and 3 engines.
    """
    days = " ".join(f"WHEN {number} THEN '{day}'" for number, day in enumerate(DAYS))
    user = f"'user-' || {_pseudorandom(users, 104_729)}"
    keys = {
        "day": f"CASE n * 30 / {EXECUTIONS} {days} END",
        "app": f"'app-' || {_pseudorandom(3, 15_485_863)}",
        "model": f"'model-' || {_pseudorandom(4, 32_452_843)}",
        "engine": f"'engine_0123456789abcdef0123456789ab' || {_pseudorandom(3, 49_979_687)}",
    }
    counts = dict.fromkeys(UsageCounts._fields, f"200 + {_pseudorandom(5000, 67_867_967)}")
    counts |= {
        "calls": str(CALLS_EACH),
        "priced_calls": str(CALLS_EACH),
        "cost": f"10000 * {_pseudorandom(5000, 86_028_121)}",
    }

    def add_totals(table: str, keys: dict[str, str]) -> str:
        values = keys | {name: f"SUM({value})" for name, value in counts.items()}
        rows = copies(table, tuple(values), "1 = 1", **values).replace(f" CROSS JOIN {table}", "")
        sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in counts)
        places = ", ".join(str(place + 1) for place in range(len(keys)))
        return f"{rows} GROUP BY {places} ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {sums}"

    changed = {"id": "'exec_' || (1000000 + n)", "user_id": user, "app": keys["app"]}
    return [
        copies("executions", WholeExecution.__struct_fields__, "id = :original", **changed),
        add_totals("usage_totals", {"user_id": user, **keys}),
        add_totals("usage_by_day", keys),
    ]


async def _fill(http: aiohttp.ClientSession, engine: System, users: int) -> int:
    """Fill the store, and return the number of rows in the users' totals."""
    original = (await post(http, f"{engine.url}/invoke", message="go"))["execution_id"]
    async with contextlib.aclosing(await open_database(engine.store_url)) as db:
        await write_copies(db, _fill_statements(users), range(EXECUTIONS), {"original": original})
        ((rows,),) = await db.scan("SELECT COUNT(*) FROM usage_totals")
    await analyze(engine.store_url)
    return int(rows)


async def _measure(
    http: aiohttp.ClientSession, engine: System, store: str, users: int
) -> AsyncIterator[Result]:
    async def report(group_by: str, order_by: str, token: str = "") -> str:
        query = {"group_by": group_by, "order_by": order_by, "since": DAYS[0], "until": DAYS[-1]}
        async with http.get(f"{engine.url}/api/v1/usage", params=query | {"page_token": token}) as response:
            page: dict[str, Any] = await response.json()
        if not page.get("usage") or page["total"]["calls"] != EXECUTIONS * CALLS_EACH:
            raise RuntimeError(f"The report by {group_by} is not of every call: {str(page)[:300]}")
        return str(page["next_page_token"])

    async def slowest_page(group_by: str, order_by: str) -> float:
        """Return the median milliseconds of the slower of the report's first two pages."""
        pages = []
        for token in {"", await report(group_by, order_by)}:
            times = [await milliseconds(report(group_by, order_by, token)) for _ in range(REPEATS)]
            pages.append(statistics.median(times))
        return max(pages)

    async def turn_times() -> list[float]:
        return [await milliseconds(post(http, f"{engine.url}/invoke", message="go")) for _ in range(100)]

    async def keep_reporting() -> None:
        while True:
            await report("user,model", "cost")

    case = f"{store}, {users:,} users, {await _fill(http, engine, users):,} rows"
    for order_by, what in (("", "in order"), ("cost", "ranked by cost")):
        times = {each: await slowest_page(each, order_by) for each in GROUPINGS}
        figures = "; ".join(f"{each} {time:.0f}" for each, time in times.items())
        yield Result(
            f"A month's usage {what}, slowest grouping, ms ({case})", figures, max(times.values()), 1000
        )

    alone, reporting = await turn_times(), asyncio.create_task(keep_reporting())
    beside = await turn_times()
    if reporting.done():
        reporting.result()
    reporting.cancel()
    usual, usual_alone = statistics.median(beside), statistics.median(alone)
    figures = f"median {usual:.0f}; with no report, {max(alone):.0f} and median {usual_alone:.0f}"
    yield Result(f"The slowest of 100 turns beside reports, ms ({case})", figures, max(beside), None)


async def usage(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    for store, users in itertools.product(("SQLite", "PostgreSQL"), USERS):
        with systems.services_on(store, "turns", provider) as engine:
            async for result in _measure(http, engine, store, users):
                yield result
