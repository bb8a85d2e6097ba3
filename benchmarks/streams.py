"""More long streams at once than the machine can carry at their pace. All must end well, and be paid once."""

import asyncio
import time
from collections.abc import AsyncIterator

import aiohttp
import msgspec

from benchmarks import systems
from benchmarks.measures import Result
from benchmarks.systems import System
from benchmarks.workload import STREAMED_ANSWER

_PROBE_SECONDS = 1


async def _ends_well(http: aiohttp.ClientSession, engine: System) -> bool:
    async with http.post(f"{engine.url}/invoke/stream", json={"message": "stream"}) as response:
        lines = (await response.read()).splitlines()
    events = [msgspec.json.decode(line[5:]) for line in lines if line.startswith(b"data:")]
    text = "".join(each["content"] for each in events if each["chunk_type"] == "text")
    return text == STREAMED_ANSWER and events[-1]["chunk_type"] == "done"


async def _provider_calls(http: aiohttp.ClientSession, provider: System) -> int:
    async with http.get(f"{provider.url}/calls") as response:
        return int(await response.text())


async def _at_once(http: aiohttp.ClientSession, provider: System, turns: int) -> Result:
    with systems.services("plain", provider) as engine:
        calls, cpu, began = await _provider_calls(http, provider), engine.cpu_seconds(), time.monotonic()
        running = asyncio.gather(*(_ends_well(http, engine) for _ in range(turns)))
        slowest_probe = 0.0
        while not (await asyncio.wait([running], timeout=_PROBE_SECONDS))[0]:
            asked = time.monotonic()
            async with http.get(f"{engine.url}/readyz") as response:
                response.raise_for_status()
            slowest_probe = max(slowest_probe, time.monotonic() - asked)
        seconds, cpu = time.monotonic() - began, engine.cpu_seconds() - cpu
        failed, repeated = (
            running.result().count(False),
            await _provider_calls(http, provider) - calls - turns,
        )
    figures = f"{seconds:.0f} s, {cpu:.0f} s of CPU; the slowest /readyz took {slowest_probe:.1f} s"
    measure = f"{turns:,} turns at once of 2,000 tokens at 50 a second, those failed or billed twice"
    return Result(measure, figures, failed + abs(repeated), 0)


async def streams(_: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    unlimited = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=unlimited, timeout=aiohttp.ClientTimeout()) as http:
        for turns in (400, 1000):
            yield await _at_once(http, provider, turns)
