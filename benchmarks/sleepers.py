"""Measures what 100,000 sleeping turns add to the engine's memory, and to a timer's lateness.

Only 3,000 of the turns go to sleep through the API. The rest are copies of one such turn's rows, so a leak
of less than about 3 kB for each real turn could pass. A timer's lateness includes the replay. Most of it is
the wait for the engine's next poll of the store.
"""

import asyncio
import contextlib
import statistics
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

import aiohttp

from benchmarks.harness import systems
from benchmarks.harness.copies import analyze, copies, write_copies
from benchmarks.harness.measures import Result, repeat
from benchmarks.harness.systems import System
from engine_svc.store import open_database
from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Event, Session, SessionBlob, WholeExecution

SLEEPERS, REAL, WARM_UP, WOKEN_COPIES, TIMERS = 100_000, 3000, 500, 500, 40
CALLERS = 4
DAY = 86_400
# The seconds between two timers. The engine is idle again by the next, and they meet its polls at all phases.
TIMER_GAP = 0.31

_EXECUTION, _SESSION = "'exec_copy' || n", "'sess_copy' || n"
_COPIES = [
    copies("sessions", Session.__struct_fields__, "id = :session", id=_SESSION, last_execution=_EXECUTION),
    copies("session_blobs", SessionBlob.__struct_fields__, "session_id = :session", session_id=_SESSION),
    # A copy's clock is ahead of the original's, so that each has a deadline of its own.
    copies(
        "executions",
        WholeExecution.__struct_fields__,
        "id = :execution",
        **{"id": _EXECUTION, "session_id": _SESSION},
        **{"skipped": ":ahead + n", "wake_at": "wake_at - :ahead - n"},
    ),
    copies("activities", Activity.__struct_fields__, "execution_id = :execution", execution_id=_EXECUTION),
    copies("events", Event.__struct_fields__, "execution_id = :execution", execution_id=_EXECUTION),
]


class _Sleepers:
    """Makes sleeping turns on one engine, and reads from its store what has become of them."""

    def __init__(self, http: aiohttp.ClientSession, ours: System, db: Database) -> None:
        self._http, self._ours, self._db = http, ours, db

    async def start(self, deadline: float) -> dict[str, Any]:
        until = datetime.fromtimestamp(deadline, UTC).isoformat()
        async with self._http.post(f"{self._ours.url}/invoke", json={"input": until}) as response:
            turn: dict[str, Any] = await response.json()
        if turn.get("status") != "suspended":
            raise RuntimeError(f"The turn did not go to sleep: {turn}")
        return turn

    async def copy(self, turn: dict[str, Any], numbers: range, seconds_ahead: int) -> None:
        original = {"execution": turn["execution_id"], "session": turn["session_id"]}
        await write_copies(self._db, _COPIES, numbers, original | {"ahead": seconds_ahead * 1_000_000})

    async def wait_until(self, **expected: int) -> None:
        """Wait until the store has these numbers of executions by status, and no others."""
        give_up_at = time.monotonic() + 60
        while True:
            rows = await self._db.read("SELECT status, COUNT(*) FROM executions GROUP BY status")
            if (counts := {row[0]: row[1] for row in rows}) == expected:
                return
            if time.monotonic() > give_up_at:
                raise RuntimeError(f"The store's executions are {counts}, and not {expected}.")
            await asyncio.sleep(0.5)

    async def lateness(self) -> list[float]:
        """Start some timers, and return the seconds from each one's deadline until the step after it ran."""
        first = time.time() + 3
        deadlines = [first + number * TIMER_GAP for number in range(TIMERS)]
        turns = [await self.start(deadline) for deadline in deadlines]
        # The engine gets no request while they fire, so nothing but its own loop can wake them.
        await asyncio.sleep(deadlines[-1] + 1.5 - time.time())
        late = [await self._output(turn) - deadline for turn, deadline in zip(turns, deadlines, strict=True)]
        if min(late) < 0:
            raise RuntimeError(f"A timer fired {-min(late):.3f} s early.")
        return late

    async def _output(self, turn: dict[str, Any]) -> float:
        for _ in range(60):
            async with self._http.get(f"{self._ours.url}/api/v1/executions/{turn['execution_id']}") as answer:
                turn = (await answer.json())["execution"]
            if turn["status"] == "completed":
                return float(turn["output"])
            await asyncio.sleep(1)
        raise RuntimeError(f"The turn did not wake and complete: {turn}")


def _timers(measure: str, late: list[float]) -> Result:
    figures = f"the worst of {len(late)}; median {statistics.median(late):.2f} s"
    return Result(f"{measure}, seconds late", figures, max(late), 1)


async def _measure(http: aiohttp.ClientSession, provider: System, store: str) -> AsyncIterator[Result]:
    with systems.services_on(store, "sleeper", provider) as ours:
        async with contextlib.aclosing(await open_database(ours.store_url)) as db:
            sleepers = _Sleepers(http, ours, db)
            # These sleep, wake and complete, so the first figure has the code loaded and no sleeper.
            await repeat(lambda _: sleepers.start(time.time() + 2), WARM_UP, CALLERS)
            await sleepers.wait_until(completed=WARM_UP)
            yield _timers(f"{store}: a timer on an idle engine", await sleepers.lateness())
            before = ours.resident_mb()["engine"]

            await repeat(lambda _: sleepers.start(time.time() + DAY), REAL - 1, CALLERS)
            original = await sleepers.start(time.time() + DAY)
            with_real = ours.resident_mb()["engine"]
            await sleepers.copy(original, range(SLEEPERS - REAL), seconds_ahead=0)
            await analyze(ours.store_url)
            yield _timers(f"{store}: a timer among {SLEEPERS:,} sleeping turns", await sleepers.lateness())
            completed = WARM_UP + 2 * TIMERS
            await sleepers.wait_until(completed=completed, suspended=SLEEPERS)
            after = ours.resident_mb()["engine"]
            figures = (
                f"{after:.1f} MB; {before:.1f} MB with none; {with_real:.1f} MB with the {REAL:,} real ones"
            )
            yield Result(
                f"{store}: the engine with {SLEEPERS:,} sleeping turns, times none",
                figures,
                after / before,
                1.1,
            )

            # These copies are due at once. That they complete shows that a copy is as good as a real turn.
            began = time.perf_counter()
            await sleepers.copy(original, range(SLEEPERS, SLEEPERS + WOKEN_COPIES), seconds_ahead=DAY)
            await sleepers.wait_until(completed=completed + WOKEN_COPIES, suspended=SLEEPERS)
            elapsed = time.perf_counter() - began
            yield Result(
                f"{store}: waking {WOKEN_COPIES} copies at once, seconds", "all complete", elapsed, None
            )


def on_sqlite(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    return _measure(http, provider, "SQLite")


def on_postgres(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    return _measure(http, provider, "PostgreSQL")
