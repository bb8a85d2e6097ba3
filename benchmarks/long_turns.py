"""Measures the cost of a turn with many calls, and what a large message or result adds to the store."""

import asyncio
import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable
from typing import NamedTuple

import aiohttp

from benchmarks.harness import histories, systems
from benchmarks.harness.measures import Result, compared, post, spread
from benchmarks.harness.systems import STORES, System
from benchmarks.harness.workload import noise

FEW, SOME, MANY = 100, 300, 1000
# There are fewer rounds than elsewhere, because the Runner's cost grows with the square of a turn's length.
_ROUNDS = 3
_IDLE_SECONDS = 10
_LARGE_TURNS = 10


class Cost(NamedTuple):
    # The seconds of CPU, by process.
    cpu: dict[str, float]
    seconds: float


async def cpu_of_turn(http: aiohttp.ClientSession, system: System, route: str, calls: int) -> Cost:
    return await _cost(system, post(http, f"{system.url}/{route}", message=f"fetch {calls}"))


async def _cost(system: System, work: Awaitable[object]) -> Cost:
    before, began = system.cpu_by_process(), time.monotonic()
    await work
    cpu = {name: seconds - before[name] for name, seconds in system.cpu_by_process().items()}
    return Cost(cpu, time.monotonic() - began)


async def long_turns(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    on_bare: list[float] = []
    ours: dict[tuple[str, int], list[Cost]] = defaultdict(list)
    for _ in range(_ROUNDS):
        on_bare.append(sum((await cpu_of_turn(http, bare, "fetch", SOME)).cpu.values()))
        for store in STORES:
            with systems.services_on(store, "fetching", provider, "durability: {max_turns: 2000}") as system:
                await cpu_of_turn(http, system, "invoke", FEW)
                ours[store, 0].append(await _cost(system, asyncio.sleep(_IDLE_SECONDS)))
                for calls in (FEW, SOME, MANY):
                    ours[store, calls].append(await cpu_of_turn(http, system, "invoke", calls))
    for store in STORES:
        cpu = [sum(each.cpu.values()) for each in ours[store, SOME]]
        yield compared(f"{store}: CPU for {SOME} calls with 10 kB results", "s", cpu, on_bare, 1.1)
        # An engine polls its store even with no turn, and the longer turn lasts 40 times as long. So the CPU
        # that it uses while idle is subtracted.
        idle = statistics.median(each.cpu["engine"] / each.seconds for each in ours[store, 0])
        # That is an estimate in our favour, so the figure as it was measured is given too.
        for which, subtracted, limit in (("CPU", idle, 1.2), ("whole CPU", 0, None)):
            few, many = (
                [
                    (each.cpu["engine"] - subtracted * each.seconds) * 1000 / calls
                    for each in ours[store, calls]
                ]
                for calls in (FEW, MANY)
            )
            idling = f"{'without' if limit else 'with'} {idle * 1000:.0f} ms a second of idling"
            yield Result(
                f"{store}: the engine's {which} per call in a turn of {MANY:,}, times one of {FEW}",
                f"{spread(many, 'ms')}; {spread(few, 'ms')}; {idling}",
                statistics.median(many) / statistics.median(few),
                limit,
            )


async def large_values(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    for store in STORES:
        with systems.services_on(store, "fetching", provider) as ours:
            for what in ("message", "result"):
                sizes = [await histories.stored_bytes(ours)]
                for _ in range(_LARGE_TURNS):
                    message = f"answer: {noise(1_000_000)}"[:1_000_000] if what == "message" else "fetch 1 MB"
                    await post(http, f"{ours.url}/invoke", message=message)
                    sizes.append(await histories.stored_bytes(ours))
                each_turn = [(after - before) / 1000 for before, after in itertools.pairwise(sizes)]
                measure = f"{store}: MB stored for a turn with a 1 MB {what}"
                yield Result(measure, spread(each_turn, "kB"), statistics.mean(each_turn) / 1000, 1.2)
