"""Many long streams at once: their time, memory and CPU, and how late their tokens come."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from dataclasses import dataclass, field

import aiohttp

from agentengine._internal.service.process import allow_open_files
from benchmarks import systems
from benchmarks.measures import Result, compared, spread
from benchmarks.stream_clients import Recording, record
from benchmarks.systems import STORES, System
from benchmarks.workload import TOKENS

MANY, SOME = 1000, 200
# Fewer than in the other benchmarks, since each takes five minutes.
_ROUNDS = 3
_PROBE_SECONDS = 1


@dataclass
class Run:
    """What some streams at once came to."""

    seconds: float = 0
    # By process, the microseconds of CPU for each token.
    cpu: dict[str, float] = field(default_factory=dict)
    # The same for the provider and the clients.
    harness_cpu: dict[str, float] = field(default_factory=dict)
    # By process, at the moment when they had the most together.
    peak_mb: dict[str, float] = field(default_factory=dict)
    slowest_probe: float = 0
    # The streams that failed, and the model calls that were made again.
    faults: int = 0
    # The 99th percentile of the milliseconds from the provider to a client.
    delay: float = 0


async def _measured(
    run: Run, streams: int, system: System, provider: System, work: Awaitable[object]
) -> None:
    def harness() -> dict[str, float]:
        return {"provider": provider.cpu_seconds(), "clients": time.process_time()}

    def per_token(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
        return {name: (after[name] - before[name]) * 1e6 / (streams * TOKENS) for name in before}

    cpu, harness_cpu, began = system.cpu_by_process(), harness(), time.monotonic()
    await work
    run.seconds = time.monotonic() - began
    run.cpu, run.harness_cpu = per_token(cpu, system.cpu_by_process()), per_token(harness_cpu, harness())


async def directly(provider: System, streams: int) -> Run:
    request = {"input": [{"role": "user", "content": "stream"}], "stream": True}
    work = asyncio.gather(*(record(f"{provider.url}/v1/responses", request) for _ in range(streams)))
    await _measured(run := Run(), streams, System("", {}), provider, work)
    if any(each.data.count(b'"delta":') != TOKENS for each in work.result()):
        raise RuntimeError("A stream from the provider was cut.")
    return run


async def on_the_bare_runner(bare: System, provider: System, streams: int) -> Run:
    work = asyncio.gather(*(record(f"{bare.url}/deltas", {}) for _ in range(streams)))
    await _measured(run := Run(), streams, bare, provider, work)
    if not all(each.data.endswith(b"\n%d" % TOKENS) for each in work.result()):
        raise RuntimeError("A stream on the bare Runner was cut.")
    return run


async def through_us(http: aiohttp.ClientSession, ours: System, provider: System, streams: int) -> Run:
    async def provider_calls() -> int:
        async with http.get(f"{provider.url}/calls") as response:
            return int(await response.text())

    async def probe() -> None:
        while not (await asyncio.wait([work], timeout=_PROBE_SECONDS))[0]:
            asked = time.monotonic()
            async with http.get(f"{ours.url}/readyz") as response:
                response.raise_for_status()
            run.slowest_probe = max(run.slowest_probe, time.monotonic() - asked)
            # In a thread, since it takes milliseconds in which the clients have to go on.
            run.peak_mb = max(run.peak_mb, await asyncio.to_thread(ours.resident_mb), key=_total)

    run, calls = Run(), await provider_calls()
    work = asyncio.gather(
        *(record(f"{ours.url}/invoke/stream", {"message": "stream"}) for _ in range(streams))
    )
    await _measured(run, streams, ours, provider, probe())
    delays = list(map(_delays, work.result()))
    run.faults = delays.count([]) + abs(await provider_calls() - calls - streams)
    run.delay = statistics.quantiles([each for some in delays for each in some], n=100)[-1]
    return run


def _delays(recording: Recording) -> list[float]:
    """The milliseconds that each token took. Empty unless the stream is whole."""
    events = list(recording.events())
    texts = [(when, event["content"]) for when, event in events if event["chunk_type"] == "text"]
    delays = [when * 1000 - int(sent) for when, text in texts for sent in text.split()]
    return delays if len(delays) == TOKENS and events[-1][1]["chunk_type"] == "done" else []


def _total(shares: dict[str, float]) -> float:
    return sum(shares.values())


def _shares(rounds: list[dict[str, float]]) -> str:
    return ", ".join(f"{name} {statistics.median(each[name] for each in rounds):.1f}" for name in rounds[0])


def _results(
    store: str, many: list[Run], some: list[Run], direct: list[Run], bare: list[Run]
) -> Iterator[Result]:
    def worst(measure: str, values: list[float], unit: str, limit: float | None) -> Result:
        return Result(f"{store}, {measure}", spread(values, unit), max(values), limit)

    at_once = f"{MANY:,} streams"
    yield worst("streams that failed or were billed twice", [each.faults for each in many + some], "", 0)
    seconds, direct_seconds = ([each.seconds for each in runs] for runs in (many, direct))
    yield compared(f"{store}, {at_once}: time", "s", seconds, direct_seconds, 1.5, "direct")
    yield worst(f"{at_once}: MB resident at the peak", [_total(each.peak_mb) for each in many], "MB", 1500)
    yield worst(f"{at_once}: the slowest /readyz", [each.slowest_probe for each in many], "s", None)
    cpu, bare_cpu = ([_total(each.cpu) for each in runs] for runs in (many, bare))
    yield compared(f"{store}, {at_once}: CPU per token", "µs", cpu, bare_cpu, 0.2, f"bare at {SOME}")
    # A token costs us more with fewer streams, so this compares the same number on both sides.
    cpu = [_total(each.cpu) for each in some]
    yield compared(f"{store}, {SOME} streams: CPU per token", "µs", cpu, bare_cpu, None)
    for streams, runs in ((MANY, many), (SOME, some)):
        shares = _shares([each.cpu | each.harness_cpu for each in runs])
        total = statistics.median(_total(each.cpu) for each in runs)
        yield Result(f"{store}, {streams:,} streams: our µs of CPU per token", shares, total, None)
        peaks = [each.peak_mb for each in runs]
        yield Result(
            f"{store}, {streams:,} streams: MB resident",
            _shares(peaks),
            statistics.median(map(_total, peaks)),
            None,
        )
        delays, limit = [each.delay for each in runs], 100 if streams == SOME else None
        yield worst(f"{streams:,} streams: a token's way, 99th percentile", delays, "ms", limit)


async def streams(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    allow_open_files()
    direct, on_bare = list[Run](), list[Run]()
    ours = {(store, count): list[Run]() for store in STORES for count in (SOME, MANY)}
    for _ in range(_ROUNDS):
        direct.append(await directly(provider, MANY))
        on_bare.append(await on_the_bare_runner(bare, provider, SOME))
        for store in STORES:
            with systems.services_on(store, "plain", provider) as system:
                for count in (SOME, MANY):
                    ours[store, count].append(await through_us(http, system, provider, count))
    harness = [each.harness_cpu for each in direct]
    total = statistics.median(map(_total, harness))
    yield Result(f"{MANY:,} direct streams: µs of CPU per token", _shares(harness), total, None)
    for store in STORES:
        for result in _results(store, ours[store, MANY], ours[store, SOME], direct, on_bare):
            yield result
