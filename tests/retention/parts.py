"""Helpers that run retention at a chosen moment, and look at what it has left."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

from agentengine._internal.config.settings import EngineSettings
from engine_svc.operations.background.retention import Retention
from engine_svc.store import open_database, removal
from engine_svc.store.remover import Remover

DAY = 86_400_000_000
# In days: whatever has ended is older than this.
ANY_AGE = 1e-12
OF_EXECUTIONS = ("executions", "activities", "events", "signals", "idempotency_keys", "memory_receipts")
OF_SESSIONS = ("sessions", "turns", "session_blobs")
TOMBSTONES = ("removed_executions", "removed_sessions")


async def delete_session(db, session):
    await db.write(*removal.delete_session(session))
    await Remover(db).finish()


async def sweep(db, executions=0.0, sessions=0.0):
    settings = EngineSettings(retain_executions_days=executions, retain_sessions_days=sessions)
    await Retention(db, settings).sweep()


def on_store(url, work):
    """Run `work(db)` as another engine would."""

    async def run():
        async with contextlib.aclosing(await open_database(url)) as db:
            return await work(db)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()


def url_of(stack):
    return stack.postgres_url or f"sqlite:///{stack.services.store_path}"


def expire(stack, **days):
    """Let retention run once, at a moment that the test chooses."""
    on_store(url_of(stack), lambda db: sweep(db, **days))


def backdate(stack, session_id, days):
    """Make all that the session has so far this much older."""
    for table, key, columns in (
        ("sessions", "id", ("created_at", "used_at")),
        ("executions", "session_id", ("created_at", "updated_at", "ended_at")),
    ):
        earlier = ", ".join(f"{column} = {column} - {days * DAY}" for column in columns)
        stack.sql(f"UPDATE {table} SET {earlier} WHERE {key} = ?", session_id)


def filled(stack, *tables):
    """Those of the tables that have a row."""
    return [table for table in tables if stack.sql(f"SELECT 1 FROM {table} LIMIT 1")]


def status_of(stack, turn):
    """The turn's status, or the code with which a request for it is refused."""
    found = stack.http.get(f"/api/v1/executions/{turn['execution_id']}").json()
    return found["execution"]["status"] if "execution" in found else found["code"]


def invoke_once(stack, key, **body):
    """With an idempotency key."""
    return stack.http.post("/invoke", json=body, headers={"Idempotency-Key": key}).raise_for_status().json()
