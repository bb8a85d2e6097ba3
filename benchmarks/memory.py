"""Times one user's search in a large store, inside a tool, and compares it with a turn of the bare Runner."""

import contextlib
import itertools
import random
import statistics
from collections.abc import AsyncIterator, Iterator

import aiohttp

from agentengine._internal.memory_requests import Body, Save
from benchmarks.harness import systems
from benchmarks.harness.measures import ROUNDS, Result, compared, milliseconds, post
from benchmarks.harness.systems import System
from engine_svc.store import memories, open_database
from engine_svc.store.database import Database, Statement, statement
from engine_svc.store.sqlite.text_index import TABLE_STARTS

USERS, MEMORIES_EACH = 1000, 100

# All users share one vocabulary, so each word of the query is in many users' memories.
_WORDS = ["coffee", "travel", "morning", "prefers", *(f"word{number}" for number in range(2000))]
_FREQUENCIES = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def _saves(db: Database, user: int) -> Iterator[Statement]:
    rng = random.Random(user)
    for number in range(MEMORIES_EACH):
        label, text = f"fact {number}", " ".join(rng.choices(_WORDS, cum_weights=_FREQUENCIES, k=12))
        body = Body(text, {"label": label, "source": "agent", "agent_id": None}, {})
        save = Save(f"mem_{user:020}{number:09}", "semantic", "private", body, label, replace=True)
        yield from memories.put(db, f"user-{user}", save)


async def _fill(store: str) -> None:
    """Fill the store.

    The users who search save as a tool does, and the rest are indexed in bulk, for speed.
    """
    async with contextlib.aclosing(await open_database(store)) as db:
        for user in range(ROUNDS, USERS):
            await db.write(
                *(each for each in _saves(db, user) if each.sql.startswith("INSERT INTO memories "))
            )
        await db.write(statement("UPDATE memories SET index_row = rowid"), *db.text_index.purge(TABLE_STARTS))
        for user in range(ROUNDS):
            await db.write(*_saves(db, user))
        if await db.read("SELECT COUNT(*) FROM memories") != [(USERS * MEMORIES_EACH,)]:
            raise RuntimeError("The store was not filled.")


async def memory(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    with systems.services("recalls", provider, "memory: true") as ours:
        await _fill(f"sqlite:///{ours.store}")
        searches, turns = [], []
        for user in range(ROUNDS):
            turn = await post(http, f"{ours.url}/invoke", message="recall", user_id=f"user-{user}")
            async with http.get(
                f"{ours.url}/api/v1/executions/{turn['execution_id']}/activities"
            ) as response:
                searches.append(float((await response.json())["activities"][1]["output"].split()[-1]))
            bare_turns = [
                await milliseconds(post(http, f"{bare.url}/invoke", message="go")) for _ in range(20)
            ]
            turns.append(statistics.median(bare_turns))
        for role, size in ours.resident_mb().items():
            yield Result(f"Idle {role} with memory on, MB resident", "after the searches", size, 200)
        megabytes = ours.store.stat().st_size / 1e6
        erasing = await milliseconds(_erase(http, f"{ours.url}/api/v1/users/user-0"))
    yield compared("A search among 100,000 memories, against a turn", "ms", searches, turns, 0.5)
    yield Result("Deleting one of those 1,000 users, ms", f"a store of {megabytes:.0f} MB", erasing, None)


async def _erase(http: aiohttp.ClientSession, url: str) -> None:
    async with http.delete(url) as response:
        if (answer := await response.json()).get("deleted_memories") != MEMORIES_EACH:
            raise RuntimeError(f"The user was not erased: {answer}")
