"""The statements that remove a session or an execution, both for a client's delete and for retention.

The first write deletes its row, and puts a tombstone in `removed_sessions` or `removed_executions`. That
hides its other rows from every reader (`Record.visible_if`), and fences off every writer. Later writes delete
those rows in batches, and the last one deletes the tombstone. Any engine can continue a removal from any
point. remover.py runs these steps.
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


class _DependentRows(NamedTuple):
    """The rows of one table that a removal deletes.

    The tombstone's columns are the parameters of `condition`.
    """

    table: str
    condition: str
    # The SQL expression that orders the rows, and the Python type of its value.
    key: str
    key_type: Callable[[str], str | int]
    large_columns: tuple[str, ...] = ()
    action: str = "DELETE FROM {table}"


def size_of(*columns: str) -> str:
    """Return an SQL expression for the approximate size of a row that has these large columns."""
    return " + ".join([str(ROW_BYTES), *(f"COALESCE(LENGTH({column}), 0)" for column in columns)])


class Tombstone(Record):
    """Marks a removal that is in progress, and lists the rows that it has to delete."""

    dependents: ClassVar[Sequence[_DependentRows]]
    # An SQL condition that tells this tombstone from a later one with the same id.
    identity_condition: ClassVar[str]
    id: str
    user_id: str


class RemovedExecution(Tombstone):
    """The tombstone of an execution."""

    table = "removed_executions"
    identity_condition = "id = :id"
    dependents = (
        _DependentRows("idempotency_keys", "execution_id = :id", "key", str),
        _DependentRows("exchanges", "execution_id = :id", "id", str, ("options",)),
        _DependentRows("events", "execution_id = :id", "number", int),
        _DependentRows("memory_receipts", "execution_id = :id", "write_id", str),
        _DependentRows("signals", "execution_id = :id", "number", int, ("data",)),
        _DependentRows("webhook_deliveries", "execution_id = :id", "id", str, ("execution",)),
        _DependentRows(
            "webhook_activities", "execution_id = :id", "path", str, ("detail", "input", "output")
        ),
        _DependentRows(
            "activities", "execution_id = :id", "path", str, ("detail", "input", "output", "result")
        ),
        _DependentRows("session_blobs", blob_uses.IS_UNUSED, "used_by || digest", str, ("body",)),
    )
    session_id: str

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.id, self.session_id)


class RemovedSession(Tombstone):
    """The tombstone of a session. Its executions are removed first, each with a tombstone of its own."""

    table = "removed_sessions"
    identity_condition = "id = :id AND created_at = :created_at"
    dependents = (
        _DependentRows("threads", "session_id = :id", "session_id", str, ("client",)),
        _DependentRows("turns", "session_id = :id", "number", int, ("items", "context", "summary")),
        _DependentRows("session_blobs", "session_id = :id", "digest", str, ("body",)),
        _DependentRows(
            "answers",
            "user_id = :user_id AND session_id = :id AND :on_request = 1 AND answer IS NOT NULL",
            "answered_at",
            int,
            ("note", "answer", "request"),
            action="UPDATE {table} SET note = NULL, answer = NULL, request = NULL",
        ),
    )
    created_at: int
    # Whether a client asked for the delete. If so, the texts in the session's answer log are cleared too.
    on_request: int

    @property
    def touches(self) -> tuple[str, ...]:
        return (self.id,)


class Batch(NamedTuple):
    """One write, and about how many bytes it frees or rewrites."""

    statements: list[Statement]
    size: int


class EndedExecution(NamedTuple):
    """The columns that are needed to remove an execution that has ended."""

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
    """Return the write that replaces a session's row with a tombstone.

    The write is fenced by the session being free, and by the SQL condition `only_if`.
    """
    sql = f"DELETE FROM sessions WHERE id = :id AND busy = 0 AND created_at = :created_at {only_if}"
    delete = required(sql, id=session.id, created_at=session.created_at, **values).touching(session.id)
    tombstone = RemovedSession(session.id, session.user_id, session.created_at, int(on_request))
    return Batch([delete, tombstone.insert()], ROW_BYTES)


def delete_session(session: Session) -> list[Statement]:
    """Return the statements that begin a session's removal at a client's request."""
    return remove_session(session, on_request=True).statements


def delete_sessions_of(user_id: str, count: int) -> list[Statement]:
    """Return the statements that replace all of a user's sessions with tombstones.

    The write is fenced by the user having exactly `count` sessions, all free. It locks the whole store, so no
    session can begin meanwhile.
    """
    of_user, values = "FROM sessions WHERE user_id = :user_id", {"user_id": user_id}
    tombstones = "INSERT INTO removed_sessions (id, user_id, created_at, on_request) "
    is_unchanged = f"(SELECT COUNT(*) {of_user}) = :count AND NOT EXISTS (SELECT 1 {of_user} AND busy = 1)"
    return [
        required(f"UPDATE policies SET id = id WHERE {is_unchanged}", **values, count=count),
        Statement(f"{tombstones} SELECT id, user_id, created_at, 0 {of_user}", values, slow=True),
        Statement(f"DELETE {of_user}", values, slow=True),
    ]


def remove_execution(execution: EndedExecution) -> Batch:
    """Return the write that replaces an execution's row with a tombstone.

    The write is fenced by the epoch, which a retry raises.
    """
    tombstone = RemovedExecution(execution.id, execution.user_id, execution.session_id)
    sql = "DELETE FROM executions WHERE id = :id AND epoch = :epoch"
    delete = required(sql, id=execution.id, epoch=execution.epoch).touching(*tombstone.touches)
    return Batch([delete, tombstone.insert()], execution.size)


async def executions_of(db: Database, session: RemovedSession, rows: int) -> list[EndedExecution]:
    """Read the oldest executions that a removed session still has.

    The result is empty once the tombstone is gone, because a new session may then have the same id.
    """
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
    """Read which rows a removal has left. Return the write that deletes some, and whether it is the last.

    The write is fenced by the tombstone still existing. The last one deletes the tombstone too.
    """
    dependents, values = tombstone.dependents, msgspec.structs.asdict(tombstone)
    found = await db.read(
        " UNION ALL ".join(
            f"SELECT * FROM (SELECT {index}, CAST({rows.key} AS TEXT) AS position, "
            f"{size_of(*rows.large_columns)} FROM {rows.table} WHERE {rows.condition} "
            f"ORDER BY {rows.key} LIMIT {_BATCH_ROWS + 1}) AS part{index}"
            for index, rows in enumerate(dependents)
        ),
        **values,
    )
    last_keys, size, is_last = {}, 0, True
    for index, key, row_size in sorted(
        (row[0], dependents[row[0]].key_type(row[1]), row[2]) for row in found
    ):
        if size and size + row_size > BATCH_BYTES:
            is_last = False
            break
        last_keys[index], size = key, size + row_size
    fence = f"DELETE FROM {tombstone.table}" if is_last else f"UPDATE {tombstone.table} SET id = id"
    statements = [required(f"{fence} WHERE {tombstone.identity_condition}", **values)]
    for index, key in last_keys.items():
        rows = dependents[index]
        sql = f"{rows.action.format(table=rows.table)} WHERE {rows.condition} AND {rows.key} <= :last"
        statements.append(statement(sql, **values, last=key))
    return Batch([each.touching(*tombstone.touches or ()) for each in statements], size), is_last


async def tombstones(db: Database, rows: int, **only: str) -> Sequence[Tombstone]:
    """Read up to `rows` tombstones, of all or of the `session_id` or `user_id` in `only`.

    Sessions' tombstones are returned only when no execution's is left.
    """
    condition = " AND ".join(f"{column} = :{column}" for column in only) or "1 = 1"
    of_sessions = condition.replace("session_id =", "id =")
    return await select(db, RemovedExecution, f"WHERE {condition} LIMIT {rows}", **only) or await select(
        db, RemovedSession, f"WHERE {of_sessions} LIMIT {rows}", **only
    )


async def session_of_key(db: Database, app: str, user_id: str, key: str) -> str:
    """Read the id of the session that has this idempotency key, even if a removal hides the key.

    The result is empty if no session has it.
    """
    sql = "SELECT session_id FROM idempotency_keys WHERE app = :app AND user_id = :user_id AND key = :key"
    return "".join(row[0] for row in await db.read(sql, app=app, user_id=user_id, key=key))
