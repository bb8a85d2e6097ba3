"""Finds the releases' snapshots, and opens copies of their stores."""

import asyncio
import gzip
import json
from pathlib import Path

import asyncpg

RELEASES = Path(__file__).with_name("releases")
KINDS = ("sqlite", "postgres")

# An engine tries a delivery as soon as it is due, so these fields depend on when the store is opened.
_FIELDS_OF_TRIES = ("tries", "last_try_at", "next_try_at")


def releases():
    return sorted(folder.name for folder in RELEASES.glob("[0-9]*"))


def stores_of(app):
    """Name each store that a release made with this frozen app, as in `0.1.0/stores/app/sqlite`."""
    folders = (f"{release}/stores/{app}" for release in releases())
    return [f"{folder}/{kind}" for folder in folders if (RELEASES / folder).is_dir() for kind in KINDS]


def copy_of(store, request, folder):
    """Return the URL of a new copy of the store."""
    if store.endswith("sqlite"):
        (folder / "engine.db").write_bytes(gzip.decompress((RELEASES / f"{store}.db.gz").read_bytes()))
        return f"sqlite:///{folder}/engine.db"
    url = request.getfixturevalue("postgres").create_database()
    run(_restore(url, (RELEASES / f"{store}.sql").read_text("utf-8")))
    return url


def run(coroutine):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as loop:
        return loop.run(coroutine)


async def _restore(url, script):
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(script)
    finally:
        await connection.close()


def shown(app, paths):
    """Return the answer of each route, without what changes as time passes."""
    answers = {path: app.get(path) for path in paths}
    for delivery in answers.get("/api/v1/webhook-deliveries", {}).get("deliveries", ()):
        for name in _FIELDS_OF_TRIES:
            delivery.pop(name, None)
    return answers


def shown_by_its_release(store):
    return json.loads((RELEASES / f"{store}.json").read_text())


def kept_by_callers(store):
    """Return what the store's function in fill.py returned."""
    return json.loads((RELEASES / f"{store}.callers.json").read_text())


def without_new_fields(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_new_fields(now[name], then[name]) for name in now if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_new_fields, now, then))
    return now


def last_turn(client, session_id):
    return next(client.list_executions(session_id=session_id))


def said(client, session_id):
    return [each.content for each in client.history(session_id) if each.content]
