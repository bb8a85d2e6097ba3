"""Each benchmark. Systems that are compared take turns, so that a noisy moment falls on both."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import aiohttp

from benchmarks import systems
from benchmarks.systems import System
from benchmarks.workload import ANSWER

ROUNDS = 5


@dataclass(frozen=True)
class Result:
    measure: str
    figures: str
    value: float
    # The most that `value` may be; None when it is only reported.
    limit: float | None


async def _post(http: aiohttp.ClientSession, url: str, **body: object) -> dict[str, Any]:
    async with http.post(url, json=body) as response:
        answer: dict[str, Any] = await response.json()
    if answer.get("response") != ANSWER and answer.get("status") != "suspended":
        raise RuntimeError(f"The turn did not end as scripted: {answer}")
    return answer


async def _milliseconds(call: Awaitable[object]) -> float:
    started = time.perf_counter()
    await call
    return (time.perf_counter() - started) * 1000


async def _repeat(call: Callable[[int], Awaitable[object]], times: int, callers: int) -> None:
    numbers = iter(range(times))

    async def caller() -> None:
        for number in numbers:
            await call(number)

    await asyncio.gather(*(caller() for _ in range(callers)))


def _compared(measure: str, unit: str, ours: list[float], bare: list[float], limit: float | None) -> Result:
    def spread(rounds: list[float]) -> str:
        return f"{statistics.median(rounds):.1f} {unit} ({min(rounds):.1f} to {max(rounds):.1f})"

    ratio = statistics.median(ours) / statistics.median(bare)
    return Result(f"{measure}, times bare", f"{spread(ours)}; bare {spread(bare)}", ratio, limit)


async def turns(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    """A turn is four model calls with three trivial tool calls between them."""
    with systems.services("turns", provider) as ours:
        figures: dict[tuple[str, str], list[float]] = {}

        async def one_round(name: str, system: System) -> None:
            def turn(_: int = 0) -> Awaitable[object]:
                return _post(http, f"{system.url}/invoke", message="go")

            await _repeat(turn, 10, callers=2)
            cpu = system.cpu_seconds()
            latencies = [await _milliseconds(turn()) for _ in range(50)]
            figures.setdefault((name, "cpu"), []).append((system.cpu_seconds() - cpu) * 1000 / len(latencies))
            figures.setdefault((name, "latency"), []).append(statistics.median(latencies))
            elapsed = await _milliseconds(_repeat(turn, 128, callers=32))
            figures.setdefault((name, "rate"), []).append(128_000 / elapsed)

        await _post(http, f"{ours.url}/invoke", message="go")
        for role, size in ours.resident_mb().items():
            yield Result(f"Idle {role}, MB resident", "after one turn", size, 200)
        for _ in range(ROUNDS):
            await one_round("ours", ours)
            await one_round("bare", bare)
    yield _compared("A turn, one caller", "ms", figures["ours", "latency"], figures["bare", "latency"], 2.5)
    yield _compared("CPU per turn", "ms", figures["ours", "cpu"], figures["bare", "cpu"], None)
    yield _compared(
        "Turns a second, 32 callers", "/s", figures["ours", "rate"], figures["bare", "rate"], None
    )


async def waits(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    with systems.services("waits", provider, "durability: {max_turns: 100}") as ours:
        url = f"{ours.url}/invoke"

        def suspend(number: int) -> Awaitable[object]:
            return _post(http, url, message="wait nested" if number % 2 else "wait")

        await _repeat(suspend, 100, callers=4)
        before = ours.resident_mb()
        await _repeat(suspend, 900, callers=4)
        for role, size in ours.resident_mb().items():
            figures = f"{size:.1f} MB; {before[role]:.1f} MB after 100"
            yield Result(
                f"The {role} with 1,000 suspended turns, times 100", figures, size / before[role], 1.1
            )

        resumes, plain_runs = [], []
        for _ in range(2 * ROUNDS + 1):
            turn = await _post(http, url, message="wait late")
            approval = {turn["interrupts"][0]["id"]: {"confirmed": True}}
            resumes.append(
                await _milliseconds(_post(http, url, session_id=turn["session_id"], resume_map=approval))
            )
            plain_runs.append(await _milliseconds(_post(http, f"{bare.url}/in-memory", message="wait late")))
    yield _compared("Resuming after 50 tool calls", "ms", resumes, plain_runs, 1.5)
