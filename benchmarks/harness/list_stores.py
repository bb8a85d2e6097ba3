"""Fills a store with copies of two real turns. Its users, apps and statuses are spread unevenly over time."""

import contextlib

import aiohttp

from agentengine._internal.memory_requests import Body, Save
from benchmarks.harness.copies import analyze, copies, write_copies
from benchmarks.harness.measures import post
from benchmarks.harness.systems import System
from engine_svc.store import memories, open_database
from engine_svc.store.records import Activity, CommittedTurn, Session, WholeExecution, new_id

# Each session has ten executions. They are numbered by age, as `n`.
OLD_SESSION, OLD_EXECUTION = "sess_1000001", "exec_1000011"
_EXECUTION, _SESSION = "'exec_' || (1000000 + n)", "'sess_' || (1000000 + n / 10)"
_APP = "CASE WHEN n / 10 % (:size / 1000) = 0 THEN 'rare' WHEN n < :size * 4 / 10 THEN 'old' ELSE 'new' END"
_USER = (
    "CASE WHEN n < :size * 3 / 10 THEN 'early' WHEN n / 10 % 2 = 0 THEN 'busy' ELSE 'user' || (n / 10) END"
)
_WAITS = "n % 10 = 9 AND n / 10 % (:size / 5000) = 0"
_STATUS = (
    f"CASE WHEN {_WAITS} THEN 'suspended' "
    "WHEN n < :size / 5 AND n % 2 = 0 THEN 'cancelled' ELSE 'completed' END"
)
_ORIGINAL = f"CASE WHEN {_WAITS} THEN :suspended ELSE :completed END"
_MEMORY_COLUMNS = (
    *("id", "slot", "user_id", "visibility", "shelf", "kind", "domain", "name_key", "session_id"),
    *("created_at", "updated_at", "size", "model", "tag_keys", "vector", "words", "body"),
)

_COPIES = [
    copies(
        "sessions",
        Session.__struct_fields__,
        "id = :session AND n % 10 = 0",
        **{"id": _SESSION, "app": _APP, "user_id": _USER, "created_at": "n", "turns": "10"},
    ),
    copies(
        "executions",
        WholeExecution.__struct_fields__,
        f"id IN (:suspended, :completed) AND id = {_ORIGINAL}",
        **{"id": _EXECUTION, "session_id": _SESSION, "app": _APP, "user_id": _USER, "status": _STATUS},
    ),
    copies(
        "activities",
        Activity.__struct_fields__,
        f"execution_id IN (:suspended, :completed) AND execution_id = {_ORIGINAL}",
        execution_id=_EXECUTION,
    ),
    copies(
        "turns",
        CommittedTurn.__struct_fields__,
        "session_id = :session",
        **{"session_id": _SESSION, "number": "n % 10", "execution_id": _EXECUTION},
    ),
    copies(
        "memories",
        _MEMORY_COLUMNS,
        "id = :memory",
        **{"id": "'mem_' || (1000000 + n)", "slot": "'slot' || n", "user_id": _USER},
    ),
]


async def fill(http: aiohttp.ClientSession, engine: System, store: str, size: int) -> None:
    """Add `size` executions, with their sessions, activities and history, and as many memories."""
    url = f"{engine.url}/invoke"
    suspended, turn = [await post(http, url, message="wait") for _ in range(2)]
    approval = {turn["interrupts"][0]["id"]: {"confirmed": True}}
    await post(http, url, session_id=turn["session_id"], resume_map=approval)
    memory = Save(new_id("mem"), "semantic", "private", Body("Prefers green tea.", {"label": "drink"}, {}))
    originals = {
        "suspended": suspended["execution_id"],
        "completed": turn["execution_id"],
        "session": turn["session_id"],
        "memory": memory.id,
        "size": size,
    }
    async with contextlib.aclosing(await open_database(store)) as db:
        await db.write(*memories.put(db, "user", memory))
        await write_copies(db, _COPIES, range(size), originals)
        if await db.read("SELECT COUNT(*) FROM executions") != [(size + 2,)]:
            raise RuntimeError("The store was not filled.")
    await analyze(store)
