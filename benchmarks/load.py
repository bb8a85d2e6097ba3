"""Measures a delta's delay, many slow turns at once, and the growth of memory and store over 10,000 turns."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator

import aiohttp
import msgspec

from agentengine_cli.local.services import ROLES
from benchmarks.harness import histories, systems
from benchmarks.harness.measures import ROUNDS, Result, milliseconds, post, repeat
from benchmarks.harness.systems import STORES, System

CONCURRENT_TURNS, SESSIONS, TURNS_EACH = 500, 50, 200


def _resident_mb(ours: System) -> float:
    return sum(size for role, size in ours.resident_mb().items() if role in ROLES)


async def _delays(http: aiohttp.ClientSession, ours: System) -> list[float]:
    """Return the milliseconds that each delta of one turn took from the provider to the client."""
    delays = []
    async with http.post(f"{ours.url}/invoke/stream", json={"message": "drip"}) as response:
        async for line in response.content:
            event = msgspec.json.decode(line[5:]) if line.startswith(b"data:") else {}
            # Each delta is the time at which it was sent. The finished response has other text, which is
            # skipped.
            if event.get("chunk_type") == "text" and event["content"][0].isdigit():
                delays += [(time.monotonic() - float(sent)) * 1000 for sent in event["content"].split()]
    return delays


async def _concurrent_turns(ours: System, store: str) -> AsyncIterator[Result]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        turns = repeat(
            lambda _: post(http, f"{ours.url}/invoke", message="slow"),
            CONCURRENT_TURNS,
            callers=CONCURRENT_TURNS,
        )
        elapsed, peak = asyncio.ensure_future(milliseconds(turns)), 0.0
        while not elapsed.done():
            peak = max(peak, _resident_mb(ours))
            await asyncio.wait([elapsed], timeout=0.2)
    yield Result(
        f"{store}: {CONCURRENT_TURNS} slow turns at once, seconds",
        "all complete",
        elapsed.result() / 1000,
        45,
    )
    yield Result(f"{store}: {CONCURRENT_TURNS} slow turns at once, MB resident", "at the peak", peak, 1000)


async def load(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    for store in STORES:
        with systems.services_on(store, "turns", provider) as ours:
            delays, bare_turns = [], []
            for _ in range(ROUNDS):
                delays += await _delays(http, ours)
                bare_turns += [
                    await milliseconds(post(http, f"{bare.url}/invoke", message="go")) for _ in range(10)
                ]
            delay, turn = statistics.median(delays), statistics.median(bare_turns)
            figures = f"{delay:.1f} ms; bare {turn:.1f} ms"
            yield Result(
                f"{store}: a delta's way to the client, times a bare turn", figures, delay / turn, 0.2
            )
            async for result in _concurrent_turns(ours, store):
                yield result


async def _growth(http: aiohttp.ClientSession, ours: System, store: str) -> AsyncIterator[Result]:
    stored, resident = {}, {}
    for done in range(0, TURNS_EACH + 1, 20):
        stored[done], resident[done] = await histories.stored_bytes(ours), _resident_mb(ours)
        for _ in range(20 if done < TURNS_EACH else 0):
            await repeat(
                lambda session: post(http, f"{ours.url}/invoke", message="go", session_id=f"s{session}"),
                SESSIONS,
                callers=4,
            )
    early, late = ((stored[end] - stored[end - 20]) / (20 * SESSIONS) / 1000 for end in (40, TURNS_EACH))
    per_turn = (stored[TURNS_EACH] - stored[0]) / (TURNS_EACH * SESSIONS) / 1000
    yield Result(f"{store}: stored per turn, kB", f"over {SESSIONS * TURNS_EACH:,} turns", per_turn, 10)
    figures = f"{late:.2f} kB; {early:.2f} kB"
    yield Result(f"{store}: stored for turns 181 to 200, times 21 to 40", figures, late / early, 1.1)
    first, last = resident[20], resident[TURNS_EACH]
    yield Result(
        f"{store}: memory after 10,000 turns, times 1,000",
        f"{last:.0f} MB; {first:.0f} MB",
        last / first,
        1.1,
    )


async def growth(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    for store in STORES:
        with systems.services_on(store, "turns", provider) as ours:
            async for result in _growth(http, ours, store):
                yield result
