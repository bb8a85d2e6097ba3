"""The timing helpers and the result type that the benchmarks share.

Systems that are compared are measured round robin, so that a noisy moment affects them all.
"""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import aiohttp

from benchmarks.harness.workload import ANSWER

ROUNDS = 5


@dataclass(frozen=True)
class Result:
    """One row of the report. `value` is compared with `limit`, and `figures` is the detail behind it."""

    measure: str
    figures: str
    value: float
    # The highest value that meets the target, or None if there is no target.
    limit: float | None
    # If this is true, `limit` is the lowest value that meets the target.
    at_least: bool = False

    @property
    def missed(self) -> bool:
        return self.limit is not None and (
            self.value < self.limit if self.at_least else self.value > self.limit
        )


async def post(http: aiohttp.ClientSession, url: str, **body: object) -> dict[str, Any]:
    """Post a turn, and return the response. Raise unless it suspended or gave the scripted answer."""
    async with http.post(url, json=body) as response:
        answer: dict[str, Any] = await response.json()
    if answer.get("response") != ANSWER and answer.get("status") != "suspended":
        raise RuntimeError(f"The turn did not end as scripted: {answer}")
    return answer


async def milliseconds(call: Awaitable[object]) -> float:
    started = time.perf_counter()
    await call
    return (time.perf_counter() - started) * 1000


async def repeat(call: Callable[[int], Awaitable[object]], times: int, callers: int) -> None:
    """Call `call` with each number below `times`, from this many concurrent callers."""
    numbers = iter(range(times))

    async def caller() -> None:
        for number in numbers:
            await call(number)

    await asyncio.gather(*(caller() for _ in range(callers)))


def spread(rounds: list[float], unit: str) -> str:
    """Format the median of the rounds, with their range."""
    return f"{statistics.median(rounds):.1f} {unit} ({min(rounds):.1f} to {max(rounds):.1f})"


def compared(
    measure: str, unit: str, ours: list[float], bare: list[float], limit: float | None, to: str = "bare"
) -> Result:
    """Return the ratio of our median to the baseline's. `to` is the baseline's name."""
    ratio = statistics.median(ours) / statistics.median(bare)
    return Result(f"{measure}, times {to}", f"{spread(ours, unit)}; {to} {spread(bare, unit)}", ratio, limit)
