"""Reads the engines, and the executions that an engine may have to take: active, timed out or due."""

from collections.abc import Collection
from typing import NamedTuple

from agentengine._internal.executions import ACTIVE
from engine_svc.store.database import Database, Statement, statement
from engine_svc.store.mapping import select
from engine_svc.store.records import Engine, Execution, now


class ActiveExecution(NamedTuple):
    """The columns that a sweep needs of an execution that is pending or running, and holds its session."""

    id: str
    app: str
    user_id: str
    owner: str
    epoch: int
    received: int
    takeovers: int
    # Whether it has just left its session's queue, and whether others wait there behind it.
    is_dequeued: bool = False
    has_queue: bool = False


async def engines(db: Database) -> list[Engine]:
    """Read the lease of every engine."""
    return await select(db, Engine, "")


async def active_executions(db: Database) -> list[ActiveExecution]:
    """Read every execution that is pending or running, and is not queued behind another."""
    rows = await db.read(
        f"SELECT {', '.join(ActiveExecution._fields[:-2])}, "
        "queued_for > 0 AND attempts = 0 AND owner = '', EXISTS "
        "(SELECT 1 FROM executions AS behind WHERE session_id = executions.session_id AND queued > 0) "
        f"FROM executions WHERE status IN {ACTIVE} AND queued = 0"
    )
    return [ActiveExecution(*row) for row in rows]


async def timed_out_executions(db: Database, rows: int) -> list[Execution]:
    """Read up to `rows` executions whose `wait_deadline` has passed."""
    return await select(db, Execution, "WHERE wait_deadline < :now LIMIT :rows", now=now(), rows=rows)


async def due_executions(db: Database, app: str, rows: int, except_users: Collection[str]) -> list[Execution]:
    """Read up to `rows` of an app's suspended executions that are due to wake, the most overdue first."""
    users = {f"user{index}": user for index, user in enumerate(except_users)}
    others = f"AND user_id NOT IN (:{', :'.join(users)})" if users else ""
    clause = f"WHERE app = :app AND wake_at <= :now {others} ORDER BY wake_at LIMIT :rows"
    return await select(db, Execution, clause, app=app, now=now(), rows=rows, **users)


def release_execution(execution: Execution) -> Statement:
    """Return the statement that clears an execution's owner, unless its epoch has changed.

    Any engine may then take the execution, and that does not count as a takeover from a lost engine.
    """
    sql = "UPDATE executions SET owner = '' WHERE id = :id AND epoch = :epoch"
    return statement(sql, id=execution.id, epoch=execution.epoch).touching(execution.id)
