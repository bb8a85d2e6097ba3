"""Compares the time that the command takes to start with the time to import the SDK."""

import asyncio
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path

import aiohttp

from benchmarks.harness import systems
from benchmarks.harness.measures import ROUNDS, Result, spread
from benchmarks.harness.systems import System

_COMMAND = [sys.executable, "-m", "agentengine_cli"]


def _run(*command: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, env=systems.environment(), check=True, capture_output=True)
    return (time.perf_counter() - began) * 1000


async def _dev_up(http: aiohttp.ClientSession, provider: System) -> float:
    ports = [f"127.0.0.1:{systems.free_port()}" for _ in range(2)]
    with systems.scratch_folder() as folder:
        (Path(folder) / "agent.yaml").write_text("entrypoint: benchmarks.harness.apps:turns")
        command = [*_COMMAND, "dev", "up", "--dir", folder, "--listen", ports[0], "--http-listen", ports[1]]
        began, quiet = time.perf_counter(), subprocess.DEVNULL
        with subprocess.Popen(command, env=systems.environment(provider), stdout=quiet, stderr=quiet) as dev:
            try:
                while dev.poll() is None:
                    with contextlib.suppress(aiohttp.ClientError):
                        async with http.get(f"http://{ports[1]}/readyz") as response:
                            if response.ok:
                                return (time.perf_counter() - began) * 1000
                    await asyncio.sleep(0.02)
            finally:
                dev.terminate()
        raise subprocess.CalledProcessError(dev.returncode, command)


async def starts(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    rounds = [
        (
            _run(sys.executable, "-c", "import agents"),
            await _dev_up(http, provider),
            _run(*_COMMAND, "--help"),
        )
        for _ in range(ROUNDS)
    ]
    imports, ups, helps = map(list, zip(*rounds, strict=True))
    for name, times, limit in (("`dev up` until ready", ups, 3), ("`agentengine --help`", helps, 0.3)):
        figures = f"{spread(times, 'ms')}; the import {spread(imports, 'ms')}"
        ratio = statistics.median(times) / statistics.median(imports)
        yield Result(f"{name}, times `import agents`", figures, ratio, limit)
