"""Measures how long another engine takes to finish a killed engine's turns, with default settings."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp

from agentengine_testing import Call
from benchmarks.harness import systems
from benchmarks.harness.measures import ROUNDS, Result
from benchmarks.harness.systems import System

TURNS = 20


def _seconds_to_take_over(cluster: Any) -> float:
    cluster.reset()
    for number in range(TURNS):
        cluster.script(Call("charge", {"gate": "a"}), "Charged.", when=f"<{number}>")
    turns = [cluster.invoke(f"<{number}>", wait=False)["execution_id"] for number in range(TURNS)]
    while len(cluster.effects()) < TURNS:
        time.sleep(0.01)
    killed_at = time.perf_counter()
    cluster.engines[0].kill()
    cluster.open_gate("a")
    other = cluster.via(cluster.engines[1])
    endings = {other.watch(turn).read_all()[-1]["content"] for turn in turns}
    elapsed = time.perf_counter() - killed_at
    if (endings, len(cluster.effects())) != ({"Charged."}, TURNS):
        raise RuntimeError(f"The turns did not end as scripted: {endings}")
    return elapsed


def _rounds() -> list[float]:
    from tests.support.cluster import Cluster
    from tests.support.postgres import shared_server

    with (
        shared_server() as server,
        systems.scratch_folder() as folder,
        Cluster(Path(folder), store=server.create_database()) as cluster,
    ):
        return [_seconds_to_take_over(cluster) for _ in range(ROUNDS)]


async def on_postgres(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    rounds = await asyncio.to_thread(_rounds)
    figures = f"the slowest of {ROUNDS}; median {statistics.median(rounds):.1f} s"
    yield Result(f"Ending a killed engine's {TURNS} turns, seconds", figures, max(rounds), 5)
