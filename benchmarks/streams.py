"""Measures many long streams at once: their time, memory and CPU, and their tokens' delay."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from dataclasses import dataclass, field

import aiohttp

from agentengine._internal.service.process import allow_open_files
from benchmarks.harness import systems
from benchmarks.harness.measures import Result, compared, spread
from benchmarks.harness.stream_clients import CapturedResponse, capture
from benchmarks.harness.systems import STORES, System
from benchmarks.harness.workload import TOKENS

MANY, SOME = 1000, 200
# There are fewer rounds than elsewhere, because each takes five minutes.
_ROUNDS = 3
_PROBE_SECONDS = 1


@dataclass
class Measurement:
    """The figures of one batch of concurrent streams."""

    seconds: float = 0
    # By process, the microseconds of CPU for each token.
    cpu: dict[str, float] = field(default_factory=dict)
    # The same for the provider and the clients.
    harness_cpu: dict[str, float] = field(default_factory=dict)
    # By process, the resident MB at the moment when their total was highest.
    peak_mb: dict[str, float] = field(default_factory=dict)
    slowest_probe: float = 0
    # The streams that failed, and the model calls that were made again.
    faults: int = 0
    # The 99th percentile of the milliseconds from the provider to a client.
    delay: float = 0


async def _measure_into(
    measurement: Measurement, streams: int, system: System, provider: System, work: Awaitable[object]
) -> None:
    def harness() -> dict[str, float]:
        return {"provider": provider.cpu_seconds(), "clients": time.process_time()}

    def per_token(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
        return {name: (after[name] - before[name]) * 1e6 / (streams * TOKENS) for name in before}

    cpu, harness_cpu, began = system.cpu_by_process(), harness(), time.monotonic()
    await work
    measurement.seconds = time.monotonic() - began
    measurement.cpu, measurement.harness_cpu = (
        per_token(cpu, system.cpu_by_process()),
        per_token(harness_cpu, harness()),
    )


async def _on_provider(provider: System, streams: int) -> Measurement:
    request = {"input": [{"role": "user", "content": "stream"}], "stream": True}
    work = asyncio.gather(*(capture(f"{provider.url}/v1/responses", request) for _ in range(streams)))
    await _measure_into(measurement := Measurement(), streams, System("", {}), provider, work)
    if any(each.data.count(b'"delta":') != TOKENS for each in work.result()):
        raise RuntimeError("A stream from the provider was cut.")
    return measurement


async def _on_bare_runner(bare: System, provider: System, streams: int) -> Measurement:
    work = asyncio.gather(*(capture(f"{bare.url}/deltas", {}) for _ in range(streams)))
    await _measure_into(measurement := Measurement(), streams, bare, provider, work)
    if not all(each.data.endswith(b"\n%d" % TOKENS) for each in work.result()):
        raise RuntimeError("A stream on the bare Runner was cut.")
    return measurement


async def _on_services(
    http: aiohttp.ClientSession, ours: System, provider: System, streams: int
) -> Measurement:
    async def provider_calls() -> int:
        async with http.get(f"{provider.url}/calls") as response:
            return int(await response.text())

    async def probe() -> None:
        while not (await asyncio.wait([work], timeout=_PROBE_SECONDS))[0]:
            asked = time.monotonic()
            async with http.get(f"{ours.url}/readyz") as response:
                response.raise_for_status()
            measurement.slowest_probe = max(measurement.slowest_probe, time.monotonic() - asked)
            # This runs in a thread, because it takes milliseconds during which the clients must keep reading.
            measurement.peak_mb = max(
                measurement.peak_mb, await asyncio.to_thread(ours.resident_mb), key=_total
            )

    measurement, calls = Measurement(), await provider_calls()
    work = asyncio.gather(
        *(capture(f"{ours.url}/invoke/stream", {"message": "stream"}) for _ in range(streams))
    )
    await _measure_into(measurement, streams, ours, provider, probe())
    delays = list(map(_delays, work.result()))
    measurement.faults = delays.count([]) + abs(await provider_calls() - calls - streams)
    measurement.delay = statistics.quantiles([each for some in delays for each in some], n=100)[-1]
    return measurement


def _delays(captured: CapturedResponse) -> list[float]:
    """Return the milliseconds that each token took, or an empty list if the stream is incomplete."""
    events = list(captured.events())
    texts = [(when, event["content"]) for when, event in events if event["chunk_type"] == "text"]
    delays = [when * 1000 - int(sent) for when, text in texts for sent in text.split()]
    return delays if len(delays) == TOKENS and events[-1][1]["chunk_type"] == "done" else []


def _total(shares: dict[str, float]) -> float:
    return sum(shares.values())


def _format_medians(rounds: list[dict[str, float]]) -> str:
    return ", ".join(f"{name} {statistics.median(each[name] for each in rounds):.1f}" for name in rounds[0])


def _results(
    store: str,
    many: list[Measurement],
    some: list[Measurement],
    direct: list[Measurement],
    bare: list[Measurement],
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
        shares = _format_medians([each.cpu | each.harness_cpu for each in runs])
        total = statistics.median(_total(each.cpu) for each in runs)
        yield Result(f"{store}, {streams:,} streams: our µs of CPU per token", shares, total, None)
        peaks = [each.peak_mb for each in runs]
        yield Result(
            f"{store}, {streams:,} streams: MB resident",
            _format_medians(peaks),
            statistics.median(map(_total, peaks)),
            None,
        )
        delays, limit = [each.delay for each in runs], 100 if streams == SOME else None
        yield worst(f"{streams:,} streams: a token's way, 99th percentile", delays, "ms", limit)


async def streams(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    allow_open_files()
    direct, on_bare = list[Measurement](), list[Measurement]()
    ours = {(store, count): list[Measurement]() for store in STORES for count in (SOME, MANY)}
    for _ in range(_ROUNDS):
        direct.append(await _on_provider(provider, MANY))
        on_bare.append(await _on_bare_runner(bare, provider, SOME))
        for store in STORES:
            with systems.services_on(store, "plain", provider) as system:
                for count in (SOME, MANY):
                    ours[store, count].append(await _on_services(http, system, provider, count))
    harness = [each.harness_cpu for each in direct]
    total = statistics.median(map(_total, harness))
    yield Result(f"{MANY:,} direct streams: µs of CPU per token", _format_medians(harness), total, None)
    for store in STORES:
        for result in _results(store, ours[store, MANY], ours[store, SOME], direct, on_bare):
            yield result
