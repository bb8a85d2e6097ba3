"""Reads for the lists of interrupts: the waits that are open, and the answers that people have given."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from agentengine._internal.executions import OPEN, WAITS
from engine_svc.store.answer_log import Answer
from engine_svc.store.database import Database
from engine_svc.store.mapping import one_of, select, select_with
from engine_svc.store.records import Activity, now

# A wait's time, its execution's id, and its position or its path.
OpenKey = tuple[int, str, int]
AnswerKey = tuple[int, str, str]

_NO_VALUES = {"input": ":nothing", "output": ":nothing", "result": "NULL"}


@dataclass(frozen=True)
class InterruptFilter:
    kinds: Collection[str]
    # None for every app.
    apps: Collection[str] | None
    user_id: str
    execution_id: str
    since: int
    until: int

    def of_wait(self, time: str, values: dict[str, Any]) -> str:
        """An SQL condition on the kind and on the column `time`. Its parameters are added to `values`."""
        values |= {"since": self.since, "until": self.until}
        return f"{one_of('kind', self.kinds, values)} AND {time} >= :since AND {time} < :until"

    def of_execution(self, key: str, values: dict[str, Any]) -> str:
        """The same on the execution, whose id is in the column `key`."""
        given = {
            column: each for column, each in (("user_id", self.user_id), (key, self.execution_id)) if each
        }
        values |= given
        apps = "1 = 1" if self.apps is None else one_of("app", self.apps, values)
        return " AND ".join([apps, *(f"{column} = :{column}" for column in given)])


def _open(wanted: InterruptFilter, values: dict[str, Any], only_if: str = "1 = 1") -> str:
    """It starts from the open executions, because a turn that is cancelled leaves its waits pending."""
    executions = f"status IN {OPEN} AND {wanted.of_execution('id', values)} AND {only_if}"
    return (
        f"WHERE execution_id IN (SELECT id FROM executions WHERE {executions}) "
        f"AND status = 'pending' AND kind IN {WAITS} AND {wanted.of_wait('started_at', values)}"
    )


async def pending(db: Database, wanted: InterruptFilter, start: OpenKey, rows: int) -> list[Activity]:
    """The pending waits of open executions, oldest first."""
    values: dict[str, Any] = {"time": start[0], "first": start[1], "position": start[2], "rows": rows}
    order = "started_at, execution_id, position"
    from_start = f"AND ({order}) >= (:time, :first, :position) ORDER BY {order} LIMIT :rows"
    return await select(db, Activity, f"{_open(wanted, values)} {from_start}", **values)


async def count_pending(db: Database, wanted: InterruptFilter) -> int:
    values: dict[str, Any] = {}
    ((count,),) = await db.read(f"SELECT COUNT(*) FROM activities {_open(wanted, values)}", **values)
    return int(count)


async def pending_in_awake_turns(db: Database, wanted: InterruptFilter) -> list[Activity]:
    """Those whose turns run or are due to, without their inputs. Only these may not take an answer."""
    values: dict[str, Any] = {"now": now(), "nothing": b""}
    clause = _open(wanted, values, "(status <> 'suspended' OR wake_at <= :now)")
    return await select_with(db, Activity, _NO_VALUES, clause, **values)


async def answered(db: Database, wanted: InterruptFilter, start: AnswerKey | None, rows: int) -> list[Answer]:
    """Newest first."""
    values: dict[str, Any] = {"rows": rows}
    conditions = [wanted.of_wait("answered_at", values), wanted.of_execution("execution_id", values)]
    if start:
        values |= {"time": start[0], "first": start[1], "path": start[2]}
        conditions.append(
            "answered_at <= :time AND (answered_at, execution_id, path) <= (:time, :first, :path)"
        )
    order = "ORDER BY answered_at DESC, execution_id DESC, path DESC LIMIT :rows"
    return await select(db, Answer, f"WHERE {' AND '.join(conditions)} {order}", **values)


async def answers_to(db: Database, execution_id: str) -> list[Answer]:
    """Newest first."""
    return await select(db, Answer, "WHERE execution_id = :id ORDER BY answered_at DESC", id=execution_id)


async def asked(db: Database, execution_id: str) -> list[Activity]:
    """Every wait that an execution has put to a person. A question that a policy holds is not among them."""
    clause = f"WHERE execution_id = :id AND kind IN {WAITS} AND status NOT IN ('held', 'blocked')"
    return await select(db, Activity, clause, id=execution_id)


async def outlines(db: Database, keys: Sequence[tuple[str, str]]) -> dict[tuple[str, str], Activity]:
    """The activities with these execution ids and paths, without their inputs and outputs."""
    values: dict[str, Any] = {"nothing": b""}
    ids, paths = ({key[index] for key in keys} for index in (0, 1))
    clause = f"WHERE {one_of('execution_id', ids, values)} AND {one_of('path', paths, values)}"
    found = await select_with(db, Activity, _NO_VALUES, clause, **values)
    return {(each.execution_id, each.path): each for each in found}


async def model_calls_before(db: Database, wait: Activity, rows: int) -> list[Activity]:
    """Newest first, without their inputs. For a question they are of any run, and else of the wait's own run
    and the runs around it."""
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
