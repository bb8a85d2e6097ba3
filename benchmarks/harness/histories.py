"""Puts a long conversation straight into our store, and measures what the store holds."""

import contextlib

import msgspec

from benchmarks.harness.systems import System
from benchmarks.harness.workload import earlier_turns
from engine_svc.store import changes, open_database
from engine_svc.store.records import CommittedTurn, Session, new_id, now


async def stored_session(ours: System, items: int) -> str:
    """Write a session with this many items to the store, and return its id."""
    turns = [msgspec.json.encode(turn) for turn in earlier_turns(items)]
    session = Session(new_id("sess"), "turns", "", now(), turns=len(turns), size=sum(map(len, turns)))
    session.state = changes.session_state(session.app, session.id, "bench")
    rows = [
        CommittedTurn(session.id, number, new_id("exec"), "bench", now(), now(), f"old_{number}", turn)
        for number, turn in enumerate(turns)
    ]
    async with contextlib.aclosing(await open_database(ours.store_url)) as db:
        await db.write(session.insert(), *(row.insert() for row in rows))
    return session.id


async def stored_bytes(ours: System) -> int:
    """Return the size of the tables and indexes, with their unused space.

    The write-ahead log is left out, because its space is reused.
    """
    if ours.store_url.startswith("sqlite"):
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    else:
        size = "SELECT pg_database_size(current_database())"
    async with contextlib.aclosing(await open_database(ours.store_url)) as db:
        return int((await db.read(size))[0][0])
