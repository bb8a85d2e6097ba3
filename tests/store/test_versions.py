"""Stores that another release has made, or is making."""

import asyncio
import secrets
from pathlib import Path

import pytest

from agentengine._internal.errors import SetupError
from engine_svc.store import schema
from tests.store.parts import count, counted, sql

NEWER = "ALTER TABLE engines ADD COLUMN zone TEXT NOT NULL DEFAULT ''"
KNOWN = len(schema.MIGRATIONS)


def snapshot(url):
    if url.startswith("sqlite"):
        return Path(url.removeprefix("sqlite:///")).read_bytes()
    return [
        sql(url, f"SELECT xmin::text FROM {table} ORDER BY 1")
        for table in ("pg_proc", "migrations", "commits")
    ]


async def test_engines_that_start_at_once_migrate_once(store_url, opened):
    engines = await asyncio.gather(*(opened(store_url) for _ in range(6)))
    if store_url.startswith("postgres"):
        await asyncio.gather(*(db.write(count()) for db in engines))
        assert await counted(engines[0]) == 6

    assert sql(store_url, "SELECT version FROM migrations ORDER BY 1") == [(n + 1,) for n in range(KNOWN)]


async def test_the_release_before_runs_and_starts_on_a_store_that_was_only_added_to(
    store_url, opened, migrations
):
    old = await opened(store_url)
    await old.write(count())
    assert await counted(old) == 1
    migrations.append(schema.Migration(NEWER, oldest_compatible=1))
    new = await opened(store_url)
    migrations.pop()
    for db in (old, new, await opened(store_url)):
        await db.write(count())

    assert await counted(old) == 4
    assert await new.read("SELECT zone FROM engines") == [("",)]


async def test_a_migrated_store_runs_on_a_role_that_can_only_read_and_write_rows(postgres, opened):
    url, role = postgres.create_database(), f"rows_only_{secrets.token_hex(4)}"
    await opened(url)
    sql(url, f"CREATE ROLE {role}")
    sql(url, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
    try:
        db = await opened(f"{url}?role={role}")
        await db.write(count())

        assert (await db.read("SELECT current_user"), await counted(db)) == ([(role,)], 1)
    finally:
        sql(url, f"DROP OWNED BY {role}")
        sql(url, f"DROP ROLE {role}")


async def test_a_store_from_an_incompatible_release_is_refused_untouched(store_url, opened, migrations):
    migrations.append(schema.Migration(NEWER, oldest_compatible=KNOWN + 1))
    new = await opened(store_url)
    await new.write(count())
    await new.aclose()
    migrations.pop()
    if store_url.startswith("postgres"):
        sql(store_url, "UPDATE commits SET made_at = '2001-01-01'")
    before = snapshot(store_url)

    with pytest.raises(SetupError, match=rf"schema version {KNOWN + 1}.*knows up to {KNOWN}\. Upgrade"):
        await opened(store_url)
    assert snapshot(store_url) == before
