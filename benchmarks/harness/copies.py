"""Fills a store quickly, by copying the rows that real turns have left in it."""

from collections.abc import Mapping, Sequence

import asyncpg

from engine_svc.store.database import Database, Statement

# The copies in one write. There are few enough that no write outlasts an engine's lease.
_BATCH_SIZE = 2000


def copies(table: str, columns: tuple[str, ...], original: str, **changed: str) -> str:
    """Return SQL that copies the rows which meet the condition `original`.

    `changed` maps columns to SQL for their new values. Both may use the copy's number, `n`.
    """
    return (
        f"INSERT INTO {table} ({', '.join(columns)}) WITH RECURSIVE numbers (n) AS "
        "(SELECT :first UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :stop) "
        f"SELECT {', '.join(changed.get(name, name) for name in columns)} "
        f"FROM numbers CROSS JOIN {table} WHERE {original}"
    )


async def write_copies(
    db: Database, statements: Sequence[str], numbers: range, parameters: Mapping[str, object]
) -> None:
    for first in numbers[::_BATCH_SIZE]:
        batch = {**parameters, "first": first, "stop": min(first + _BATCH_SIZE, numbers.stop)}
        await db.write(*(Statement(sql, batch, required=True) for sql in statements))


async def analyze(store: str) -> None:
    """Vacuum and analyze a PostgreSQL store now, so that autovacuum does not during the measurement."""
    if store.startswith("postgres"):
        connection = await asyncpg.connect(store)
        await connection.execute("VACUUM ANALYZE")
        await connection.close()
