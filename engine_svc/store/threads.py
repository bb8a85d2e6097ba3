"""Reads and writes AG-UI's threads. A thread has a row for each of its sessions, which is removed with it."""

from engine_svc.store.database import Database, Statement, required, statement
from engine_svc.store.mapping import Record, not_removed, select, select_with
from engine_svc.store.records import Activity, Detail


class Thread(Record):
    """Links a session to a thread. A regeneration branches the session, so a thread can have several."""

    table = "threads"
    visible_if = not_removed("sessions", "session_id")
    session_id: str
    # The digest of the thread's id, with its token, its app and its user.
    key: str
    # The thread's last exchange in this session, and that exchange's number among all of the thread's.
    exchange_id: str
    number: int
    # JSON: digests of what the client has sent and received.
    client: bytes


async def latest(db: Database, key: str) -> Thread | None:
    """Read the thread's newest row, which names its current session."""
    found = await select(db, Thread, "WHERE key = :key ORDER BY number DESC LIMIT 1", key=key)
    return next(iter(found), None)


async def next_number(db: Database, key: str) -> int:
    """Read the thread's next unused `number`. Rows that a removal hides still count."""
    sql = "SELECT COALESCE(MAX(number), 0) + 1 FROM threads WHERE key = :key"
    return int((await db.read(sql, key=key))[0][0])


def put(thread: Thread) -> Statement:
    """Return the statement that inserts or updates a thread's row.

    The statement is fenced by its number being the thread's highest, and by the session not belonging to
    another thread.
    """
    sql = (
        "INSERT INTO threads (session_id, key, exchange_id, number, client) "
        "SELECT :session_id, :key, :exchange_id, :number, :client "
        "WHERE NOT EXISTS (SELECT 1 FROM threads WHERE key = :key AND number >= :number) "
        "ON CONFLICT (session_id) DO UPDATE SET exchange_id = :exchange_id, number = :number, "
        "client = :client WHERE threads.key = :key AND threads.number < :number"
    )
    values = {name: getattr(thread, name) for name in thread.__struct_fields__}
    return required(sql, **values).touching(thread.session_id, thread.key)


def set_client(session_id: str, exchange_id: str, client: bytes) -> Statement:
    """Return the statement that updates `client`. It changes nothing once a later exchange has begun."""
    sql = "UPDATE threads SET client = :client WHERE session_id = :session_id AND exchange_id = :exchange_id"
    return statement(sql, client=client, session_id=session_id, exchange_id=exchange_id).touching(session_id)


async def model_tries(db: Database, execution_id: str) -> list[tuple[str, Detail]]:
    """Read the model's name and the details of each model call of an execution, and of each failed try."""
    found = await _outlines(db, "kind IN ('model', 'try')", id=execution_id)
    names = {each.path: each.name for each in found}
    return [(each.name or names.get(each.parent_path, ""), each.details) for each in found]


async def caller_of(db: Database, execution_id: str, call_id: str) -> str:
    """Read the call id, or else the path, of the nested run that made this tool call, if one did."""
    its_scope = "SELECT scope FROM activities WHERE execution_id = :id AND call_id = :call_id"
    found = await _outlines(db, f"path IN ({its_scope})", id=execution_id, call_id=call_id)
    return found[0].call_id or found[0].path if found else ""


async def _outlines(db: Database, condition: str, **parameters: str) -> list[Activity]:
    """Read an execution's activities that meet the SQL condition, without their inputs and outputs."""
    left_out = {"input": ":nothing", "output": ":nothing", "result": "NULL"}
    clause = f"WHERE execution_id = :id AND {condition} ORDER BY position"
    return await select_with(db, Activity, left_out, clause, nothing=b"", **parameters)
