"""Runs the named benchmarks, by default all, and exits non-zero if one misses its target.

A benchmark is an async generator of `Result`s. It is given an HTTP client, the model provider of
`harness/provider.py`, and the bare Runner of `harness/bare.py`.
"""

import os
import platform
import sys

import aiohttp
import uvloop

from benchmarks import (
    commits,
    fan_out,
    images,
    limits,
    lists,
    load,
    long_turns,
    memory,
    policies,
    retention,
    sleepers,
    starts,
    streams,
    takeover,
    turns,
    usage,
    waits,
    watchers,
)
from benchmarks.harness import systems

BENCHMARKS = {
    "turns": turns.turns,
    "overhead": turns.overhead,
    "load": load.load,
    "streams": streams.streams,
    "long-turns": long_turns.long_turns,
    "large-values": long_turns.large_values,
    "growth": load.growth,
    "images": images.images,
    "starts": starts.starts,
    "waits": waits.waits,
    "sleepers": sleepers.on_sqlite,
    "sleepers-postgres": sleepers.on_postgres,
    "fan-out": fan_out.fan_out,
    "memory": memory.memory,
    "policies": policies.policies,
    "limits": limits.limits,
    "lists": lists.on_sqlite,
    "lists-postgres": lists.on_postgres,
    "usage": usage.usage,
    "retention": retention.retention,
    "commits": commits.commits,
    "takeover": takeover.on_postgres,
    "watchers": watchers.watchers,
}


async def main(names: list[str]) -> bool:
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("| Measure | Result | Target | Figures |\n|---|---|---|---|")
    all_met = True
    with (
        systems.module_server("benchmarks.harness.provider") as provider,
        systems.module_server("benchmarks.harness.bare", provider) as bare,
    ):
        async with aiohttp.ClientSession() as http:
            for name in names:
                async for result in BENCHMARKS[name](http, provider, bare):
                    bound = "" if result.limit is None else f"{result.limit:g}{' MISSED' * result.missed}"
                    target = bound and f"at {'least' if result.at_least else 'most'} {bound}"
                    print(
                        f"| {result.measure} | {result.value:.2f} | {target} | {result.figures} |", flush=True
                    )
                    all_met = all_met and not result.missed
    return all_met


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from {', '.join(BENCHMARKS)}.")
    sys.exit(not uvloop.run(main(sys.argv[1:] or list(BENCHMARKS))))
