"""Everything that the engine keeps, and the statements that change it."""

from pathlib import Path

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import SetupError
from engine_svc.store.database import Database
from engine_svc.store.sqlite.database import SqliteDatabase


async def open_database(url: str, wait_seconds: float = EngineSettings.store_wait_seconds) -> Database:
    """Waits for as long as a PostgreSQL server is away."""
    url = url.strip()  # a Secret made from a file ends in a newline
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
