"""Measures the CPU that it takes to reject a request just over each default limit, and ten times over it."""

import contextlib
import math
import multiprocessing
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from agentengine._internal.service.process import allow_open_files
from agentengine_cli.local.services import ROLES
from benchmarks.harness import systems
from benchmarks.harness.measures import Result
from benchmarks.harness.systems import System

_TARGET_SECONDS = 0.2
# The memory cap of each process. An allocation over it fails, and so does that row of the table.
_RLIMITS = {"RLIMIT_DATA": [3 * 2**29] * 2}
# The time allowed for the work that follows a rejection, such as discarding the rest of a request.
_CLEANUP_SECONDS = 0.2
_WARMED_BYTES = 2**29


async def limits(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    """Measure each row of the tests' table of limits. The variable LIMITS, a regex, selects rows by name."""
    from tests.limits.table import ROWS

    allow_open_files()
    with _capped_rig() as (rig, client_pid):
        for row in (each for each in ROWS if re.search(os.environ.get("LIMITS", ""), each.name)):
            measure = f"CPU seconds to refuse: {row.name}"
            try:
                costs = {
                    size: _rejection_cost(rig, client_pid, row, size) for size in row.sizes(rig.settings)
                }
            except (AssertionError, RuntimeError) as error:
                yield Result(measure, f"It failed: {error!r}", math.inf, _TARGET_SECONDS)
                continue
            figures = "; ".join(f"{seconds:.2f} s at {size:,}" for size, seconds in costs.items())
            yield Result(measure, figures, max(costs.values()), _TARGET_SECONDS)


@contextlib.contextmanager
def _capped_rig() -> Iterator[tuple[Any, int]]:
    """Yield services with capped memory, and the id of a capped process for the command and the client."""
    from tests.limits import attempts, capped
    from tests.limits.rig import Rig

    spawn = multiprocessing.get_context("spawn")
    with systems.scratch_folder() as folder, ProcessPoolExecutor(1, spawn, capped.apply, (_RLIMITS,)) as pool:

        def call(work: Callable[..., Any], *arguments: object) -> Any:
            return pool.submit(work, *arguments).result()

        call(attempts.read_files, Path(folder))  # so that its imports are not measured
        with contextlib.closing(Rig(Path(folder), _RLIMITS, forked=False, call=call)) as rig:
            rig.check_serves()
            yield rig, call(os.getpid)


def _rejection_cost(rig: Any, client_pid: int, row: Any, size: int) -> float:
    """Return the CPU seconds that one rejection takes. Raise if there is none, or if a service ends."""
    rig.stack.reset()
    with row.prepared(rig, size) as attempt:
        pids = [client_pid, *(rig.stack.services.pid(role) for role in ROLES)]
        ours = System("", {str(pid): psutil.Process(pid) for pid in pids})
        # This touches some memory first. A virtual machine's host takes free pages back, and their first use
        # then costs six times the CPU.
        _ = len(b"x" * _WARMED_BYTES)
        time.sleep(_CLEANUP_SECONDS)
        before = ours.cpu_seconds()
        outcome = attempt()
        time.sleep(_CLEANUP_SECONDS)
        seconds = ours.cpu_seconds() - before
    if not re.search(row.refusal, outcome):
        raise RuntimeError(f"{size:,} was not refused as it should be: {outcome[:500]}")
    if ended := rig.stack.services.reap():
        raise RuntimeError(f"{size:,} ended a service: {ended}")
    rig.check_serves()
    return seconds
