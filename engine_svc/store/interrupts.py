"""Reads for the lists of interrupts: the open ones, and the answers that people have given."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from agentengine._internal.executions import INTERRUPT_KINDS, OPEN
from engine_svc.store.answer_log import LoggedAnswer
from engine_svc.store.database import Database
from engine_svc.store.mapping import one_of, select, select_with
from engine_svc.store.records import Activity, now

# The sort keys by which the lists are paged: (started_at, execution id, position) for open interrupts, and
# (answered_at, execution id, path) for answers.
OpenKey = tuple[int, str, int]
AnswerKey = tuple[int, str, str]

_WITHOUT_VALUES = {"input": ":nothing", "output": ":nothing", "result": "NULL"}


@dataclass(frozen=True)
class InterruptFilter:
    """Selects the interrupts to list. An empty `user_id` or `execution_id` matches any."""

    kinds: Collection[str]
    # None for every app.
    apps: Collection[str] | None
    user_id: str
    execution_id: str
    since: int
    until: int

    def wait_condition(self, time: str, values: dict[str, Any]) -> str:
        """Return an SQL condition on the kind and the column `time`. Its parameters are added to `values`."""
        values |= {"since": self.since, "until": self.until}
        return f"{one_of('kind', self.kinds, values)} AND {time} >= :since AND {time} < :until"

    def execution_condition(self, key: str, values: dict[str, Any]) -> str:
        """Like `wait_condition`, for the app, the user, and the execution id in the column `key`."""
        given = {
            column: each for column, each in (("user_id", self.user_id), (key, self.execution_id)) if each
        }
        values |= given
        apps = "1 = 1" if self.apps is None else one_of("app", self.apps, values)
        return " AND ".join([apps, *(f"{column} = :{column}" for column in given)])


def _open_interrupts_clause(filters: InterruptFilter, values: dict[str, Any], only_if: str = "1 = 1") -> str:
    """Return the WHERE clause for open interrupts. `only_if` is a further condition on the execution.

    The clause selects open executions first, because a cancelled turn leaves its waits pending.
    """
    executions = f"status IN {OPEN} AND {filters.execution_condition('id', values)} AND {only_if}"
    return (
        f"WHERE execution_id IN (SELECT id FROM executions WHERE {executions}) "
        f"AND status = 'pending' AND kind IN {INTERRUPT_KINDS} "
        f"AND {filters.wait_condition('started_at', values)}"
    )


async def pending(db: Database, filters: InterruptFilter, start: OpenKey, rows: int) -> list[Activity]:
    """Read up to `rows` open interrupts, oldest first, from the sort key `start`."""
    values: dict[str, Any] = {"time": start[0], "first": start[1], "position": start[2], "rows": rows}
    order = "started_at, execution_id, position"
    from_start = f"AND ({order}) >= (:time, :first, :position) ORDER BY {order} LIMIT :rows"
    return await select(db, Activity, f"{_open_interrupts_clause(filters, values)} {from_start}", **values)


async def count_pending(db: Database, filters: InterruptFilter) -> int:
    """Count the open interrupts that match the filters."""
    values: dict[str, Any] = {}
    ((count,),) = await db.read(
        f"SELECT COUNT(*) FROM activities {_open_interrupts_clause(filters, values)}", **values
    )
    return int(count)


async def pending_in_awake_turns(db: Database, filters: InterruptFilter) -> list[Activity]:
    """Read the open interrupts of turns that are running or due to wake, without inputs or outputs.

    These are the only open interrupts that might not accept an answer.
    """
    values: dict[str, Any] = {"now": now(), "nothing": b""}
    clause = _open_interrupts_clause(filters, values, "(status <> 'suspended' OR wake_at <= :now)")
    return await select_with(db, Activity, _WITHOUT_VALUES, clause, **values)


async def answered(
    db: Database, filters: InterruptFilter, start: AnswerKey | None, rows: int
) -> list[LoggedAnswer]:
    """Read up to `rows` logged answers, newest first, from the sort key `start`."""
    values: dict[str, Any] = {"rows": rows}
    conditions = [
        filters.wait_condition("answered_at", values),
        filters.execution_condition("execution_id", values),
    ]
    if start:
        values |= {"time": start[0], "first": start[1], "path": start[2]}
        conditions.append(
            "answered_at <= :time AND (answered_at, execution_id, path) <= (:time, :first, :path)"
        )
    order = "ORDER BY answered_at DESC, execution_id DESC, path DESC LIMIT :rows"
    return await select(db, LoggedAnswer, f"WHERE {' AND '.join(conditions)} {order}", **values)


async def answers_to(db: Database, execution_id: str) -> list[LoggedAnswer]:
    """Read the logged answers of one execution, newest first."""
    return await select(
        db, LoggedAnswer, "WHERE execution_id = :id ORDER BY answered_at DESC", id=execution_id
    )


async def interrupts_of_execution(db: Database, execution_id: str) -> list[Activity]:
    """Read an execution's interrupts, open or not, except questions that a policy holds or has blocked."""
    clause = f"WHERE execution_id = :id AND kind IN {INTERRUPT_KINDS} AND status NOT IN ('held', 'blocked')"
    return await select(db, Activity, clause, id=execution_id)


async def activity_outlines(db: Database, keys: Sequence[tuple[str, str]]) -> dict[tuple[str, str], Activity]:
    """Read the activities with these (execution id, path) keys, without their inputs and outputs."""
    values: dict[str, Any] = {"nothing": b""}
    ids, paths = ({key[index] for key in keys} for index in (0, 1))
    clause = f"WHERE {one_of('execution_id', ids, values)} AND {one_of('path', paths, values)}"
    found = await select_with(db, Activity, _WITHOUT_VALUES, clause, **values)
    return {(each.execution_id, each.path): each for each in found}


async def model_calls_before(db: Database, wait: Activity, rows: int) -> list[Activity]:
    """Read up to `rows` model calls that came before a wait, newest first, without their inputs.

    For a question they may be from any run. For other waits they are from the wait's own run and the runs
    that enclose it.
    """
    values: dict[str, Any] = {
        "id": wait.execution_id,
        "position": wait.position,
        "rows": rows,
        "nothing": b"",
    }
    steps = wait.scope.split("/")
    scopes = {"/".join(steps[:depth]) for depth in range(len(steps) + 1)}
    in_scope = "" if wait.kind == "question" else f"AND {one_of('scope', scopes, values)}"
    clause = f"WHERE execution_id = :id AND kind = 'model' AND position < :position {in_scope}"
    expressions = {"input": ":nothing", "result": "NULL"}
    return await select_with(
        db, Activity, expressions, f"{clause} ORDER BY position DESC LIMIT :rows", **values
    )
