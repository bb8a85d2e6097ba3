"""Measures the same turn on the bare Runner, on our services with each store, and on the peers.

Ours is `POST /invoke` on a plain Agent with default settings, and every commit is durable. The peers'
adapters do not stream and store no conversation. CPU counts every process, including the database.

Our turn waits for 12 commits, because a tool call is recorded before it starts, and each outcome before the
Runner sees it. It also sends 37 messages between the services. The disk is a small part of its time.
"""

import contextlib
import functools
import statistics
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp

from benchmarks.harness import chart, histories, systems
from benchmarks.harness.measures import ROUNDS, Result, milliseconds, post, repeat, spread
from benchmarks.harness.systems import STORES, System
from benchmarks.harness.workload import earlier_turns
from benchmarks.peers import servers

TURN, RATE, CPU = "A turn, one caller", "Turns a second, 32 callers", "CPU per turn"
LONG, LONGER = "A turn after 400 items", "A turn after 4,000 items"
WORKFLOW = "A workflow of 12 runs"
UNITS = {TURN: "ms", RATE: "/s", CPU: "ms", LONG: "ms", LONGER: "ms", WORKFLOW: "ms"}
# The targets, as multiples of the bare Runner's figure and of the best peer's.
AGAINST_BARE = {TURN: None, RATE: 1, CPU: None, LONG: 0.6, WORKFLOW: None}
AGAINST_PEERS = {TURN: 1, RATE: 1.5, WORKFLOW: 1}
_CHARTED = (TURN, RATE, LONG, WORKFLOW)
_CONCURRENT_TURNS, _WORKFLOWS = 192, 5
_BATCHES, _TURNS_PER_BATCH = 5, 8

# For each measure and system, the value of each round.
Figures = dict[str, dict[str, list[float]]]


async def _latency_after_history(
    http: aiohttp.ClientSession, system: System, items: int, times: int
) -> float:
    """Return the median milliseconds of a turn that follows this many items.

    Each turn has a conversation of its own. On our services, that is a new branch of a stored session.
    """
    source = system.store_url and await histories.stored_session(system, items)
    latencies = []
    for _ in range(times):
        request: dict[str, Any]
        if source:
            async with http.post(f"{system.url}/api/v1/sessions/{source}/branches") as response:
                request = {"session_id": (await response.json())["session_id"]}
        else:
            request = {"history": [item for turn in earlier_turns(items) for item in turn]}
        latencies.append(await milliseconds(post(http, f"{system.url}/invoke", message="go", **request)))
    return statistics.median(latencies)


async def _turn(http: aiohttp.ClientSession, system: System, _: int = 0) -> object:
    return await post(http, f"{system.url}/invoke", message="go")


async def _workflow(http: aiohttp.ClientSession, system: System) -> object:
    return await post(http, f"{system.url}/{'invoke' if system.store_url else 'research'}", input="a topic")


async def _measure_one_caller(
    http: aiohttp.ClientSession, all_systems: dict[str, System], figures: Figures
) -> None:
    """Time a few turns on each system, round robin, since a shared machine's speed changes by the second."""
    latencies: dict[str, list[float]] = defaultdict(list)
    cpu: dict[str, float] = defaultdict(float)
    for _ in range(_BATCHES):
        for name, system in all_systems.items():
            await _turn(http, system)
            before = system.cpu_seconds()
            latencies[name] += [await milliseconds(_turn(http, system)) for _ in range(_TURNS_PER_BATCH)]
            cpu[name] += system.cpu_seconds() - before
    for name, each in latencies.items():
        figures[TURN][name].append(statistics.median(each))
        figures[CPU][name].append(cpu[name] * 1000 / len(each))


async def _measure_round(
    http: aiohttp.ClientSession, all_systems: dict[str, System], figures: Figures
) -> None:
    await _measure_one_caller(http, all_systems, figures)
    for name, system in all_systems.items():
        concurrent = repeat(functools.partial(_turn, http, system), _CONCURRENT_TURNS, callers=32)
        figures[RATE][name].append(_CONCURRENT_TURNS * 1000 / await milliseconds(concurrent))
    for name, system in all_systems.items():
        figures[LONG][name].append(await _latency_after_history(http, system, 400, times=5))
        if system.store_url:
            figures[LONGER][name].append(await _latency_after_history(http, system, 4000, times=3))


def _results(figures: Figures, name: str, peers: list[str]) -> Iterator[Result]:
    def median(measure: str, system: str = name) -> float:
        return statistics.median(figures[measure][system])

    for measure, target in AGAINST_BARE.items():
        shown, higher_is_better = spread(figures[measure][name], UNITS[measure]), measure == RATE
        ratio = median(measure) / median(measure, "Bare")
        yield Result(
            f"{name}: {measure}, times bare", shown, ratio, target if peers else None, higher_is_better
        )
        if peers and measure in AGAINST_PEERS:
            best = (max if higher_is_better else min)(peers, key=lambda peer: median(measure, peer))
            ratio = median(measure) / median(measure, best)
            yield Result(
                f"{name}: {measure}, times the best peer",
                best,
                ratio,
                AGAINST_PEERS[measure],
                higher_is_better,
            )
    if peers:
        shown = spread(figures[LONGER][name], "ms")
        yield Result(f"{name}: {LONGER}, times after 400", shown, median(LONGER) / median(LONG), 10)


async def overhead(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    """Measure one caller's turn on SQLite. This is quick, and needs no peer and no database server."""
    figures: Figures = defaultdict(lambda: defaultdict(list))
    with systems.services("turns", provider) as app, systems.services("plain", provider) as plain:
        all_systems = {"Bare": bare, "App": app, "Plain Agent": plain}
        for system in all_systems.values():
            await repeat(functools.partial(_turn, http, system), 20, callers=2)
        for _ in range(ROUNDS):
            await _measure_one_caller(http, all_systems, figures)
    for measure in (TURN, CPU):
        for name, rounds in figures[measure].items():
            ratio = statistics.median(rounds) / statistics.median(figures[measure]["Bare"])
            yield Result(f"{name}: {measure}, times bare", spread(rounds, "ms"), ratio, None)


async def turns(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    servers.install()
    figures: Figures = defaultdict(lambda: defaultdict(list))
    with contextlib.ExitStack() as running:
        start = running.enter_context
        # Both apps take the name that the stored sessions have.
        ours, our_workflows = (
            {
                f"Ours, {store}": start(systems.services_on(store, app, provider, "name: turns"))
                for store in STORES
            }
            for app in ("plain", "research")
        )
        peers = {"Restate": start(servers.restate(provider))}
        peers |= {f"DBOS, {store}": start(servers.dbos(store, provider)) for store in STORES}
        first = ours[f"Ours, {STORES[0]}"]
        await post(http, f"{first.url}/invoke", message="go")
        for role, size in first.resident_mb().items():
            yield Result(f"Idle {role}, MB resident", "after one turn", size, 200)
        all_systems = {"Bare": bare, **ours, **peers}
        for system in all_systems.values():
            await repeat(functools.partial(_turn, http, system), 20, callers=2)
        with_workflows = all_systems | our_workflows
        for system in with_workflows.values():
            await _workflow(http, system)
        for _ in range(ROUNDS):
            await _measure_round(http, all_systems, figures)
            for name, system in with_workflows.items():
                times = [await milliseconds(_workflow(http, system)) for _ in range(_WORKFLOWS)]
                figures[WORKFLOW][name].append(statistics.median(times))
    for name in all_systems:
        for result in _results(figures, name, list(peers) if name in ours else []):
            yield result
    panels = {f"{measure} ({UNITS[measure]})".replace(" (/s)", ""): figures[measure] for measure in _CHARTED}
    (systems.REPOSITORY / "docs/images/performance.svg").write_text(chart.bars(panels))
