"""Compares the cost of a workflow with 100 parallel runs to that of one with 10."""

import statistics
import time
from collections.abc import AsyncIterator

import aiohttp

from benchmarks.harness import systems
from benchmarks.harness.measures import ROUNDS, Result, spread
from benchmarks.harness.systems import STORES, System

SMALL, LARGE = 10, 100
# Each size makes this many runs in a round, since the system counts CPU time in steps of 10 ms.
RUNS_IN_A_ROUND = 100


async def _cost(http: aiohttp.ClientSession, ours: System, runs: int) -> dict[str, float]:
    """Return the milliseconds of time and of CPU for one workflow with this many runs."""
    workflows = RUNS_IN_A_ROUND // runs
    cpu, began = ours.cpu_seconds(), time.perf_counter()
    for _ in range(workflows):
        async with http.post(f"{ours.url}/invoke", json={"input": runs}) as response:
            turn = await response.json()
        if turn.get("output") != runs:
            raise RuntimeError(f"The workflow did not end as scripted: {turn}")
    seconds = {"time": time.perf_counter() - began, "CPU": ours.cpu_seconds() - cpu}
    return {name: total * 1000 / workflows for name, total in seconds.items()}


async def fan_out(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    for store in STORES:
        with systems.services_on(store, "fan_out", provider) as ours:
            await _cost(http, ours, LARGE)
            rounds = [{runs: await _cost(http, ours, runs) for runs in (SMALL, LARGE)} for _ in range(ROUNDS)]
        for name in ("time", "CPU"):
            small, large = ([each[runs][name] for each in rounds] for runs in (SMALL, LARGE))
            yield Result(
                f"{store}: {name} for a fan-out of {LARGE} runs, times {SMALL}",
                f"{spread(large, 'ms')}; {spread(small, 'ms')}",
                statistics.median(large) / statistics.median(small),
                12,
            )
