"""The engine's database: its schema, its records, and all of its SQL.

Start with database.py, the interface that `sqlite/` and `postgres/` implement. `records/` has the main rows,
and mapping.py converts between records and SQL. changes.py has a turn's writes, and reads.py its reads. Most
other modules hold the SQL of one feature.

An `async` function here runs its SQL. A plain function only builds `Statement`s, so that its caller can
combine several of them into one atomic `Database.write`. A statement is "fenced by" a condition when the
whole write fails with `Conflict` unless that condition holds.
"""

from pathlib import Path

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import SetupError
from engine_svc.store.database import Database
from engine_svc.store.sqlite.database import SqliteDatabase


async def open_database(url: str, wait_seconds: float = EngineSettings.store_wait_seconds) -> Database:
    """Open and migrate the store at `url`. If a PostgreSQL server is unavailable, wait with no time limit."""
    url = url.strip()  # A Kubernetes Secret that was made from a file ends in a newline.
    if url.startswith(("postgresql://", "postgres://")):
        from engine_svc.store.postgres.database import PostgresDatabase

        return await PostgresDatabase.open(url, wait_seconds)
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:"):
        # The URL itself is left out, since it may hold a password.
        raise SetupError(
            "--store names neither a SQLite file nor a PostgreSQL database. "
            "Write sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE."
        )
    return SqliteDatabase(Path(path), wait_seconds)
