"""Everything that the engine keeps, and the statements that change it."""

from pathlib import Path

from agentengine._internal.errors import SetupError
from engine_svc.store.database import Database
from engine_svc.store.sqlite import SqliteDatabase


async def open_database(url: str) -> Database:
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:"):
        # The URL itself is left out, since it may hold a password.
        raise SetupError(
            "--store does not name a SQLite file. Write sqlite:///FILE, as in sqlite:///engine.db."
        )
    return SqliteDatabase(Path(path))
