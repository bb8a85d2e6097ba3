"""Helpers of the store's tests."""

import asyncio
import contextlib
import sqlite3

from engine_svc.store import changes
from tests.support import postgres


async def eventually(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def count(name="counter"):
    """A write that shows how often it was applied."""
    return changes.record_heartbeat(name, "")


async def counted(db, name="counter"):
    return sum(
        beats + 1 for (beats,) in await db.read("SELECT heartbeats FROM engines WHERE id = :id", id=name)
    )


def sql(url, statement):
    if url.startswith("postgres"):
        return postgres.sql(url, statement)
    with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as store, store:
        return store.execute(statement).fetchall()
