"""Adds the model calls and the answers from before schema version 5 to `usage_totals` and `answers`.

The migration lists those activities in the table `backfill`. One write both deletes entries from that list
and adds them to the other tables, so each is added exactly once. An activity must not be removed while it is
on the list.
"""

from engine_svc.store import answer_log, usage_totals
from engine_svc.store.database import Database, Statement, required
from engine_svc.store.mapping import find, select_with
from engine_svc.store.records import Activity, Execution
from engine_svc.store.statuses import ActivityStatus

_BATCH_ROWS = 100
# A model call's input and output are large, and are not needed.
_WITHOUT_ITEMS = {
    **{name: f"CASE WHEN kind = 'model' THEN :nothing ELSE {name} END" for name in ("input", "output")},
    "result": "NULL",
}


async def finish(db: Database, **only: str) -> None:
    """Backfill every listed activity, or only those of the `session_id` or `user_id` given in `only`."""
    # The last condition lets the query use the partial index on users.
    owner_filter = (
        " WHERE execution_id IN (SELECT id FROM executions WHERE {0} = :{0} AND id <> 'by user_id')"
    )
    where = "".join(map(owner_filter.format, only))
    if not await db.read("SELECT 1 FROM backfill LIMIT 1"):
        return
    while rows := await db.read(
        f"SELECT execution_id, path, ended_at FROM backfill{where} "
        f"ORDER BY execution_id, path LIMIT {_BATCH_ROWS}",
        **only,
    ):
        executions = {key: await find(db, Execution, id=key) for key in {row[0] for row in rows}}
        write = []
        for execution_id, path, ended_at in rows:
            delete = "DELETE FROM backfill WHERE execution_id = :id AND path = :path"
            write.append(required(delete, id=execution_id, path=path))
            execution, activity = executions[execution_id], await _read_activity(db, execution_id, path)
            # A retry after the upgrade may have replaced the listed activity, so the end times must match.
            if execution and activity and activity.ended_at == ended_at:
                write += await _backfill_statements(db, execution, activity)
        await db.try_write(*(each.touching("backfill") for each in write), when_full="use reserve")


async def _read_activity(db: Database, execution_id: str, path: str) -> Activity | None:
    clause = "WHERE execution_id = :id AND path = :path"
    found = await select_with(db, Activity, _WITHOUT_ITEMS, clause, id=execution_id, path=path, nothing=b"")
    return next(iter(found), None)


async def _backfill_statements(db: Database, execution: Execution, activity: Activity) -> list[Statement]:
    """Return the statements that add one activity to the answer log or to the usage totals."""
    if activity.kind not in ("model", "try"):
        was_answered = activity.status in (ActivityStatus.COMPLETED, ActivityStatus.REJECTED)
        return [answer_log.add(execution, activity)] if was_answered else []
    if activity.details.usage is None or activity.ended_at is None:
        return []
    model = (
        activity if activity.kind == "model" else await _read_activity(db, execution.id, activity.parent_path)
    )
    name = model.name if model else ""
    return usage_totals.add(execution, activity.ended_at, name, "", activity.details)
