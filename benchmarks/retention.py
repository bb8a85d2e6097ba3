"""Measures the store's size under steady traffic, with retention on and off."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

import aiohttp
import asyncpg

from benchmarks.harness import systems
from benchmarks.harness.measures import Result, post
from benchmarks.harness.systems import System

SECONDS = 90
TURNS_A_SECOND = 6
EXECUTION_SECONDS, SESSION_SECONDS = 5, 10
# The interval of autovacuum. It is short compared with the ages above, as the default of 60 s is compared
# with an age of days.
VACUUM_SECONDS = 2
LONG_LIVED_SESSIONS = 4
# A long-lived session ends after this many turns, which take 16 s, and a new one replaces it.
LONG_LIVED_TURNS = 12
# With retention on, the second half of the run may add this fraction of what it adds with it off.
MAX_GROWTH = 0.05


class Measurement(NamedTuple):
    # The store's size in MB, after each sixth of the turns.
    sizes: list[float]
    turns_a_second: float
    cpu_ms_a_turn: float

    @property
    def late_growth(self) -> float:
        """The growth from the first half's peak to the second's.

        Peaks are compared because a vacuum can also shrink a file, by cutting free space off its end.
        """
        return max(self.sizes[3:]) - max(self.sizes[:3])

    def __str__(self) -> str:
        sizes = ", ".join(f"{each:.1f}" for each in self.sizes)
        return f"{sizes} MB at {self.turns_a_second:.1f} turns a second, of {self.cpu_ms_a_turn:.1f} ms CPU"


async def _turn(http: aiohttp.ClientSession, ours: System, number: int) -> None:
    """Run one turn of the traffic.

    Every other turn has a session of its own. One in five carries 200 kB, and one in ten needs approval.
    """
    round_number, session_index = divmod(number // 2, LONG_LIVED_SESSIONS)
    session = f"short{number}" if number % 2 else f"long{session_index}-{round_number // LONG_LIVED_TURNS}"
    message, context = "wait" if number % 10 == 3 else "go", {}
    if number % 5 == 0:
        context = {"document": secrets.token_hex(100_000)}
    url, user = f"{ours.url}/invoke", f"user{session_index}"
    turn = await post(http, url, message=message, session_id=session, user_id=user, context=context)
    if waits := turn.get("interrupts"):
        await post(
            http, url, session_id=session, resume_map={each["id"]: {"confirmed": True} for each in waits}
        )


async def _send_traffic(
    http: aiohttp.ClientSession, ours: System, size: Callable[[], Awaitable[int]]
) -> Measurement:
    """Run turns at a steady rate, and sample the store's size.

    Each long-lived session has one caller. A caller that is late does not catch up in a burst.
    """
    turns, callers = SECONDS * TURNS_A_SECOND, 2 * LONG_LIVED_SESSIONS
    began, cpu, sizes = time.monotonic(), ours.cpu_seconds(), []

    async def call(first: int) -> None:
        await asyncio.sleep(first / TURNS_A_SECOND)
        for number in range(first, turns, callers):
            await asyncio.gather(_turn(http, ours, number), asyncio.sleep(callers / TURNS_A_SECOND))
            if (number + 1) % (turns // 6) == 0:
                sizes.append(await size() / 1e6)

    await asyncio.gather(*map(call, range(callers)))
    return Measurement(sizes, turns / (time.monotonic() - began), (ours.cpu_seconds() - cpu) / turns * 1000)


@contextlib.asynccontextmanager
async def _system(
    store: str, provider: System, **flags: object
) -> AsyncIterator[tuple[System, Callable[[], Awaitable[int]]]]:
    """Yield the engine with its database, and a function that returns the size of the data files.

    The write-ahead log is left out, because it has a bound of its own.
    """
    async with contextlib.AsyncExitStack() as stack:
        processes = {}
        if store == "PostgreSQL":
            database = stack.enter_context(systems.postgres(autovacuum_naptime=VACUUM_SECONDS))
            flags["store"], processes = database.url, dict(database.processes)
            connection = await asyncpg.connect(database.url)
            stack.push_async_callback(connection.close)
        ours = stack.enter_context(systems.services("careful", provider, "", **flags))

        async def size() -> int:
            if store == "SQLite":
                return ours.store.stat().st_size
            return int(await connection.fetchval("SELECT pg_database_size(current_database())"))

        yield System(ours.url, processes | {"engine": ours.processes["engine"]}), size


async def retention(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    ages = {
        "retain_executions_days": EXECUTION_SECONDS / 86_400,
        "retain_sessions_days": SESSION_SECONDS / 86_400,
    }
    for store in systems.STORES:
        async with _system(store, provider, **ages) as with_retention, _system(store, provider) as without:
            on, off = await asyncio.gather(
                _send_traffic(http, *with_retention), _send_traffic(http, *without)
            )
        yield Result(
            f"{store}: growth in the second half with retention on, times that with it off",
            f"on: {on}; off: {off}",
            on.late_growth / off.late_growth,
            MAX_GROWTH,
        )
