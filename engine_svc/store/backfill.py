"""Adds the model calls and the answers from before schema version 5 to `usage_totals` and `answers`.

The migration lists them in the table `backfill`. One write takes some off that list and adds them, so each is
added exactly once. Nothing may be removed while it is on the list.
"""

from engine_svc.store import answer_log, usage_totals
from engine_svc.store.database import Database, Statement, required
from engine_svc.store.mapping import find, select_with
from engine_svc.store.records import Activity, Execution
from engine_svc.store.statuses import Status

_ROWS = 100
# A model call's input and output are large, and are not needed.
_WITHOUT_ITEMS = {
    **{name: f"CASE WHEN kind = 'model' THEN :nothing ELSE {name} END" for name in ("input", "output")},
    "result": "NULL",
}


async def finish(db: Database, **only: str) -> None:
    """Work through the list, or through the part with this `session_id` or `user_id`."""
    # The last condition lets the query use the partial index on users.
    theirs = " WHERE execution_id IN (SELECT id FROM executions WHERE {0} = :{0} AND id <> 'by user_id')"
    of_executions = "".join(map(theirs.format, only))
    if not await db.read("SELECT 1 FROM backfill LIMIT 1"):
        return
    while rows := await db.read(
        f"SELECT execution_id, path, ended_at FROM backfill{of_executions} "
        f"ORDER BY execution_id, path LIMIT {_ROWS}",
        **only,
    ):
        executions = {key: await find(db, Execution, id=key) for key in {row[0] for row in rows}}
        write = []
        for execution_id, path, ended_at in rows:
            take = "DELETE FROM backfill WHERE execution_id = :id AND path = :path"
            write.append(required(take, id=execution_id, path=path))
            execution, activity = executions[execution_id], await _activity(db, execution_id, path)
            # Since the upgrade, a retry may have put a new activity in its place.
            if execution and activity and activity.ended_at == ended_at:
                write += await _adding(db, execution, activity)
        await db.try_write(*(each.touching("backfill") for each in write), when_full="use reserve")


async def _activity(db: Database, execution_id: str, path: str) -> Activity | None:
    clause = "WHERE execution_id = :id AND path = :path"
    found = await select_with(db, Activity, _WITHOUT_ITEMS, clause, id=execution_id, path=path, nothing=b"")
    return next(iter(found), None)


async def _adding(db: Database, execution: Execution, activity: Activity) -> list[Statement]:
    if activity.kind not in ("model", "try"):
        was_answered = activity.status in (Status.COMPLETED, Status.REJECTED)
        return [answer_log.add(execution, activity)] if was_answered else []
    if activity.details.usage is None or activity.ended_at is None:
        return []
    of_try = activity.parent_path
    model = activity if activity.kind == "model" else await _activity(db, execution.id, of_try)
    name = model.name if model else ""
    return usage_totals.add(execution, activity.ended_at, name, "", activity.details)
