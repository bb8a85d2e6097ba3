"""The statements that remove a session or an execution, for a client's delete and for retention alike.

The first write deletes its row, and puts a tombstone in `removed_sessions` or `removed_executions`. That
hides the rest of it from every reader (`Record.visible_if`), and stops every writer. Later writes delete the
rest in batches, and the last one deletes the tombstone. Any engine can go on from any point.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import msgspec

from engine_svc.store import blob_uses
from engine_svc.store.database import Database, Statement, required, statement
from engine_svc.store.mapping import Record, select
from engine_svc.store.records import Session

# A batch is at most this large, or else one row. Each row counts for a page more than its values.
BATCH_BYTES = 1024 * 1024
ROW_BYTES = 4096
_BATCH_ROWS = BATCH_BYTES // ROW_BYTES


class _Part(NamedTuple):
    """The rows of one table that go with a tombstone, whose columns are the parameters of `condition`."""

    table: str
    condition: str
    # What orders the rows, and its type.
    key: str
    key_type: Callable[[str], str | int]
    large_columns: tuple[str, ...] = ()
    action: str = "DELETE FROM {table}"


def size_of(*columns: str) -> str:
    return " + ".join([str(ROW_BYTES), *(f"COALESCE(LENGTH({column}), 0)" for column in columns)])


class Tombstone(Record):
    parts: ClassVar[Sequence[_Part]]
    # Tells it from a later tombstone with the same id.
    is_this: ClassVar[str]
    id: str
    user_id: str


class RemovedExecution(Tombstone):
    table = "removed_executions"
    is_this = "id = :id"
    parts = (
        _Part("idempotency_keys", "execution_id = :id", "key", str),
        _Part("exchanges", "execution_id = :id", "id", str, ("options",)),
        _Part("events", "execution_id = :id", "number", int),
        _Part("memory_receipts", "execution_id = :id", "write_id", str),
        _Part("signals", "execution_id = :id", "number", int, ("data",)),
        _Part("webhook_deliveries", "execution_id = :id", "id", str, ("execution",)),
        _Part("webhook_activities", "execution_id = :id", "path", str, ("detail", "input", "output")),
        _Part("activities", "execution_id = :id", "path", str, ("detail", "input", "output", "result")),
        _Part("session_blobs", blob_uses.IS_UNUSED, "used_by || digest", str, ("body",)),
    )
    session_id: str

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.id, self.session_id)


class RemovedSession(Tombstone):
    """Its executions go first, each under a tombstone of its own."""

    table = "removed_sessions"
    is_this = "id = :id AND created_at = :created_at"
    parts = (
        _Part("threads", "session_id = :id", "session_id", str, ("client",)),
        _Part("turns", "session_id = :id", "number", int, ("items", "context", "summary")),
        _Part("session_blobs", "session_id = :id", "digest", str, ("body",)),
        _Part(
            "answers",
            "user_id = :user_id AND session_id = :id AND :on_request = 1 AND answer IS NOT NULL",
            "answered_at",
            int,
            ("note", "answer", "request"),
            action="UPDATE {table} SET note = NULL, answer = NULL, request = NULL",
        ),
    )
    created_at: int
    # Whether a client has deleted it, and not retention.
    on_request: int

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.id,)


class Batch(NamedTuple):
    """One write, and about how many bytes it frees or rewrites."""

    statements: list[Statement]
    size: int


class EndedExecution(NamedTuple):
    """What it takes to remove an execution that has ended."""

    id: str
    session_id: str
    user_id: str
    status: str
    epoch: int
    updated_at: int
    tokens: int
    message_preview: str
    size: int


ENDED_COLUMNS = ", ".join(EndedExecution._fields[:-3]) + (
    ", input_tokens + output_tokens, message_preview, "
    + size_of("message", "response", "context", "content", "input")
)


def remove_session(session: Session, *, on_request: bool, only_if: str = "", **values: object) -> Batch:
    """Fenced by the session being free, and by the SQL condition `only_if`."""
    sql = f"DELETE FROM sessions WHERE id = :id AND busy = 0 AND created_at = :created_at {only_if}"
    delete = required(sql, id=session.id, created_at=session.created_at, **values).touching(session.id)
    tombstone = RemovedSession(session.id, session.user_id, session.created_at, int(on_request))
    return Batch([delete, tombstone.insert()], ROW_BYTES)


def delete_session(session: Session) -> list[Statement]:
    return remove_session(session, on_request=True).statements


def delete_sessions_of(user_id: str, count: int) -> list[Statement]:
    """Fenced by their being this many, and all free. It locks the whole store, so none is begun meanwhile."""
    theirs, values = "FROM sessions WHERE user_id = :user_id", {"user_id": user_id}
    tombstones = "INSERT INTO removed_sessions (id, user_id, created_at, on_request) "
    as_seen = f"(SELECT COUNT(*) {theirs}) = :count AND NOT EXISTS (SELECT 1 {theirs} AND busy = 1)"
    return [
        required(f"UPDATE policies SET id = id WHERE {as_seen}", **values, count=count),
        Statement(f"{tombstones} SELECT id, user_id, created_at, 0 {theirs}", values, slow=True),
        Statement(f"DELETE {theirs}", values, slow=True),
    ]


def remove_execution(execution: EndedExecution) -> Batch:
    """Fenced by the epoch, which a retry raises."""
    tombstone = RemovedExecution(execution.id, execution.user_id, execution.session_id)
    sql = "DELETE FROM executions WHERE id = :id AND epoch = :epoch"
    delete = required(sql, id=execution.id, epoch=execution.epoch).touching(*tombstone.touches)
    return Batch([delete, tombstone.insert()], execution.size)


async def executions_of(db: Database, session: RemovedSession, rows: int) -> list[EndedExecution]:
    """The oldest that are left. None are if the removal is over, and the id is a new session's."""
    found = await db.read(
        f"SELECT {ENDED_COLUMNS} {blob_uses.EXECUTIONS_OF_SESSION} AND EXISTS "
        "(SELECT 1 FROM removed_sessions WHERE id = :session_id AND created_at = :created_at) "
        "ORDER BY session_id, id LIMIT :rows",
        session_id=session.id,
        created_at=session.created_at,
        rows=rows,
    )
    return [EndedExecution(*row) for row in found]


async def next_batch(db: Database, tombstone: Tombstone) -> tuple[Batch, bool]:
    """The next write, fenced by the tombstone being there, and whether it is the last."""
    parts, values = tombstone.parts, msgspec.structs.asdict(tombstone)
    found = await db.read(
        " UNION ALL ".join(
            f"SELECT * FROM (SELECT {index}, CAST({part.key} AS TEXT) AS position, "
            f"{size_of(*part.large_columns)} FROM {part.table} WHERE {part.condition} "
            f"ORDER BY {part.key} LIMIT {_BATCH_ROWS + 1}) AS part{index}"
            for index, part in enumerate(parts)
        ),
        **values,
    )
    last_keys, size, is_last = {}, 0, True
    for index, key, row_size in sorted((row[0], parts[row[0]].key_type(row[1]), row[2]) for row in found):
        if size and size + row_size > BATCH_BYTES:
            is_last = False
            break
        last_keys[index], size = key, size + row_size
    fence = f"DELETE FROM {tombstone.table}" if is_last else f"UPDATE {tombstone.table} SET id = id"
    statements = [required(f"{fence} WHERE {tombstone.is_this}", **values)]
    for index, key in last_keys.items():
        part = parts[index]
        sql = f"{part.action.format(table=part.table)} WHERE {part.condition} AND {part.key} <= :last"
        statements.append(statement(sql, **values, last=key))
    return Batch([each.touching(*tombstone.touches or ()) for each in statements], size), is_last


async def tombstones(db: Database, rows: int, **only: str) -> Sequence[Tombstone]:
    """Some of the removals that are under way, of all or of those with this `session_id` or `user_id`."""
    condition = " AND ".join(f"{column} = :{column}" for column in only) or "1 = 1"
    of_sessions = condition.replace("session_id =", "id =")
    return await select(db, RemovedExecution, f"WHERE {condition} LIMIT {rows}", **only) or await select(
        db, RemovedSession, f"WHERE {of_sessions} LIMIT {rows}", **only
    )


async def session_of_key(db: Database, app: str, user_id: str, key: str) -> str:
    """The session that has this idempotency key, even if the key is hidden. Empty if there is none."""
    sql = "SELECT session_id FROM idempotency_keys WHERE app = :app AND user_id = :user_id AND key = :key"
    return "".join(row[0] for row in await db.read(sql, app=app, user_id=user_id, key=key))
