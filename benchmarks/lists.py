"""Times a page of every list, through the HTTP API, in a small store and in one ten times as large."""

import contextlib
import itertools
import statistics
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp

from benchmarks.harness import list_stores, systems
from benchmarks.harness.measures import Result, milliseconds
from benchmarks.harness.systems import System
from engine_svc.access import token_file

SMALL, LARGE = 10_000, 100_000
PAGE, REPEATS = 20, 15


class Query(NamedTuple):
    name: str
    path: str
    filters: dict[str, str]
    # The token to use: "all" is for every app, and "some" is for two of the three.
    token: str = "all"


def _queries() -> Iterator[Query]:
    def combinations(**values: tuple[str, ...]) -> Iterator[dict[str, str]]:
        for chosen in itertools.product(*(("", *each) for each in values.values())):
            yield {name: value for name, value in zip(values, chosen, strict=True) if value}

    users, statuses = ("early", "busy"), ("completed", "suspended", "cancelled", "running")
    for token, apps in (("all", ("old", "rare")), ("some", ())):
        limited = " (a token for some apps)" * (token == "some")
        for filters in combinations(user_id=users, app=apps, status=statuses):
            yield Query(f"executions{limited}", "executions", filters, token)
        yield Query(f"executions{limited}", "executions", {"session_id": list_stores.OLD_SESSION}, token)
        for filters in combinations(user_id=users, app=apps):
            yield Query(f"sessions{limited}", "sessions", filters, token)
    yield Query("activities", f"executions/{list_stores.OLD_EXECUTION}/activities", {})
    yield Query("history", f"sessions/{list_stores.OLD_SESSION}/messages", {})
    for filters in combinations(user_id=(*users, "nobody")):
        yield Query("memories", "memories", filters)


async def _measure(
    http: aiohttp.ClientSession, provider: System, kind: str, new_store: Callable[[], str]
) -> AsyncIterator[Result]:
    with contextlib.ExitStack() as running:
        file = Path(running.enter_context(tempfile.TemporaryDirectory())) / "tokens.yaml"
        headers = {
            name: {"Authorization": f"Bearer {token_file.add(file, name, ['admin'], apps)}"}
            for name, apps in (("all", []), ("some", ["old", "rare"]))
        }
        engines = []
        for size in (SMALL, LARGE):
            store = new_store()
            engines.append(
                running.enter_context(systems.services("waits", provider, store=store, tokens=file))
            )
            async with aiohttp.ClientSession(headers=headers["all"], raise_for_status=True) as client:
                await list_stores.fill(client, engines[-1], store, size)

        async def page(engine: System, query: Query, token: str) -> dict[str, Any]:
            parameters = query.filters | {"limit": str(PAGE), "page_token": token}
            url = f"{engine.url}/api/v1/{query.path}"
            async with http.get(url, params=parameters, headers=headers[query.token]) as response:
                response.raise_for_status()
                body: dict[str, Any] = await response.json()
            return body

        async def costs(query: Query, tokens: list[str]) -> list[float]:
            times = [
                [
                    await milliseconds(page(each, query, token))
                    for each, token in zip(engines, tokens, strict=True)
                ]
                for _ in range(REPEATS)
            ]
            return [statistics.median(each) for each in zip(*times, strict=True)]

        found = defaultdict(list)
        for query in _queries():
            firsts = [await page(engine, query, "") for engine in engines]
            lengths = {len(each[query.path.rpartition("/")[2]]) for each in firsts}
            if len(lengths) > 1 or (lengths == {0} and not query.filters):
                raise RuntimeError(f"The two stores' pages have {lengths} entries: {query}")
            nexts = [each.get("next_page_token") or "" for each in firsts]
            for tokens in [["", ""], nexts] if all(nexts) else [["", ""]]:
                small, large = await costs(query, tokens)
                filters = ", ".join(f"{name}={value}" for name, value in query.filters.items())
                found[query.name].append((large / small, small, large, filters or "no filter"))
    for name, pages in found.items():
        ratio, small, large, filters = max(pages)
        figures = f"{large:.1f} ms; {small:.1f} ms; the worst of {len(pages)} pages ({filters})"
        yield Result(f"A page of {name} among {LARGE:,} on {kind}, times {SMALL:,}", figures, ratio, 2)


async def on_sqlite(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    with systems.scratch_folder() as folder:
        urls = (f"sqlite:///{folder}/{number}.db" for number in itertools.count())
        async for result in _measure(http, provider, "SQLite", urls.__next__):
            yield result


async def on_postgres(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    """Measure on the server that TEST_POSTGRES_URL names, or else on one started as the tests start it."""
    from tests.support.postgres import shared_server

    with shared_server() as server:
        async for result in _measure(http, provider, "PostgreSQL", server.create_database):
            yield result
