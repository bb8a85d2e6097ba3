"""Measures the memory that suspended turns hold, and the cost of a resume."""

from collections.abc import AsyncIterator, Awaitable

import aiohttp

from benchmarks.harness import systems
from benchmarks.harness.measures import ROUNDS, Result, compared, milliseconds, post, repeat
from benchmarks.harness.systems import System


async def waits(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    with systems.services("waits", provider, "durability: {max_turns: 100}") as ours:
        url = f"{ours.url}/invoke"

        def suspend(number: int) -> Awaitable[object]:
            return post(http, url, message="wait nested" if number % 2 else "wait")

        await repeat(suspend, 100, callers=4)
        before = ours.resident_mb()
        await repeat(suspend, 900, callers=4)
        for role, size in ours.resident_mb().items():
            figures = f"{size:.1f} MB; {before[role]:.1f} MB after 100"
            yield Result(
                f"The {role} with 1,000 suspended turns, times 100", figures, size / before[role], 1.1
            )

        resumes, plain_runs = [], []
        for _ in range(2 * ROUNDS + 1):
            turn = await post(http, url, message="wait late")
            approval = {turn["interrupts"][0]["id"]: {"confirmed": True}}
            resumes.append(
                await milliseconds(post(http, url, session_id=turn["session_id"], resume_map=approval))
            )
            plain_runs.append(await milliseconds(post(http, f"{bare.url}/in-memory", message="wait late")))
    yield compared("Resuming after 50 tool calls", "ms", resumes, plain_runs, 1.5)
