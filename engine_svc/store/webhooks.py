"""The apps' webhook subscriptions, and the outbox of events that have yet to be delivered.

An event is written with the change of status that causes it. The turn may continue before the event is sent,
so that write also copies what the event shows and a later write could change. A copy refers to the same large
texts as its original, and is removed with its execution.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from agentengine._internal.config.webhooks import EVENTS
from agentengine._internal.executions import ActivityKind
from engine_svc.store import large_values, reads
from engine_svc.store.database import Database, Statement, required, statement
from engine_svc.store.mapping import Record, find, not_removed, select
from engine_svc.store.records import Activity, Execution, digest, new_id, now

# For each status, an SQL condition for the activities that its event shows. Those of a completed turn never
# change, and need no copy.
_COPIED_ACTIVITIES = {
    "suspended": reads.IS_OPEN_WAIT,
    "error": reads.IS_STARTED_CALL,
    "cancelled": reads.IS_STARTED_CALL,
}
_OF_EVENT = "execution_id = :execution_id AND epoch = :epoch"


class WebhookDelivery(Record):
    """One event that has yet to be delivered to one webhook."""

    table = "webhook_deliveries"
    visible_if = f"{not_removed('sessions', 'session_id')} AND {not_removed('executions', 'execution_id')}"
    id: str
    app: str
    webhook: str
    event: str
    session_id: str
    execution_id: str
    # The execution's epoch after the change of status. It tells the execution's events apart.
    epoch: int
    created_at: int
    status: Literal["pending", "failed"]
    tries: int
    # An engine claims the delivery by advancing this time, so it also fences that engine's writes.
    next_try_at: int
    last_try_at: int | None
    error: str
    # JSON: the `Execution` as the change left it. It is empty if the execution cannot change again.
    execution: bytes


class _ActivityCopy(Record):
    """An activity as it was at the time of an event."""

    table = "webhook_activities"
    large_columns = ("input", "output")
    execution_id: str
    path: str
    position: int
    scope: str
    kind: ActivityKind
    name: str
    agent: str
    call_id: str
    status: str
    started_at: int | None
    detail: bytes
    input: bytes
    output: bytes

    @property
    def blob_scope(self) -> large_values.BlobScope:
        return large_values.of_execution(self.execution_id)


_COPY_COLUMNS = ", ".join(_ActivityCopy.__struct_fields__)


class Receiver(NamedTuple):
    """Identifies one webhook of one app."""

    app: str
    webhook: str


async def subscribe(db: Database, app: str, events: Mapping[str, set[str]]) -> None:
    """Store the events that each of the app's webhooks subscribes to. This writes only if they changed."""
    wanted = {name: " ".join(sorted(each)) for name, each in events.items()}
    stored = await db.read("SELECT name, events FROM webhooks WHERE app = :app AND events <> ''", app=app)
    if {row[0]: row[1] for row in stored} == wanted:
        return
    # A removed webhook keeps its row while it has deliveries, because they are found through that row.
    has_deliveries = "SELECT 1 FROM webhook_deliveries WHERE app = :app AND webhook = webhooks.name"
    put = (
        "INSERT INTO webhooks (app, name, suffix, events) VALUES (:app, :name, :suffix, :events) "
        "ON CONFLICT (app, name) DO UPDATE SET events = :events"
    )
    await db.try_write(
        statement("UPDATE webhooks SET events = '' WHERE app = :app", app=app),
        *(
            statement(put, app=app, name=name, suffix=digest(name.encode())[:8], events=each)
            for name, each in wanted.items()
        ),
        statement(
            f"DELETE FROM webhooks WHERE app = :app AND events = '' AND NOT EXISTS ({has_deliveries})",
            app=app,
        ),
    )


def record_event(execution: Execution) -> list[Statement]:
    """Return the statements that add a delivery of the execution's new status for each subscribed webhook.

    They follow the change of status in the same write, and `execution` must be as that change leaves it.
    """
    status, key = execution.status, {"execution_id": execution.id, "epoch": execution.epoch}
    copy = b""
    if status in ("suspended", "error"):
        copy = msgspec.json.encode({name: getattr(execution, name) for name in Execution.__struct_fields__})
    # The same write may have undone a suspension.
    still_suspended = (
        " AND EXISTS (SELECT 1 FROM executions WHERE id = :execution_id AND status = 'suspended')"
    )
    only_if = still_suspended if status == "suspended" else ""
    statements = [
        statement(
            f"INSERT INTO webhook_deliveries ({', '.join(WebhookDelivery.__struct_fields__)}) "
            "SELECT :id || suffix, app, name, :event, :session_id, :execution_id, :epoch, :time, "
            "'pending', 0, :time, NULL, '', :copy FROM webhooks "
            f"WHERE app = :app AND events LIKE '%' || :event || '%'{only_if}",
            **key,
            id=new_id("msg"),
            app=execution.app,
            event=EVENTS[status],
            session_id=execution.session_id,
            time=execution.updated_at,
            copy=copy,
        )
    ]
    if shown := _COPIED_ACTIVITIES.get(status):
        # The subquery gives no id unless the event has a delivery, so no activity is read needlessly.
        if_sent = f"SELECT MIN(execution_id) FROM webhook_deliveries WHERE {_OF_EVENT}"
        sql = (
            f"INSERT INTO webhook_activities (epoch, {_COPY_COLUMNS}) SELECT :epoch, {_COPY_COLUMNS} "
            f"FROM activities WHERE execution_id = ({if_sent}) AND {shown}"
        )
        statements.append(statement(sql, **key))
    return [each.touching(execution.id) for each in statements]


async def read_event(db: Database, delivery: WebhookDelivery) -> tuple[Execution, list[Activity]] | None:
    """Read the execution and the activities that an event shows, as they were. None if they were removed."""
    if (execution := await find(db, Execution, id=delivery.execution_id)) is None:
        return None
    if delivery.execution:
        execution = msgspec.json.decode(delivery.execution, type=Execution)
    if execution.status in _COPIED_ACTIVITIES:
        clauses = f"WHERE {_OF_EVENT} ORDER BY position"
        copies = await select(db, _ActivityCopy, clauses, execution_id=execution.id, epoch=delivery.epoch)
        shown = [Activity(**msgspec.structs.asdict(each)) for each in copies]
    else:
        shown = await reads.completed_model_calls(db, execution.id) if execution.has_items else []
    # A removal, or another engine that delivered the event, may have deleted some of the rows meanwhile.
    return (execution, shown) if await find(db, WebhookDelivery, id=delivery.id) else None


async def receivers(db: Database) -> dict[Receiver, bool]:
    """Read every webhook, and whether it has a delivery that is due."""
    # MIN reads one entry of the index. For EXISTS, PostgreSQL reads every delivery.
    rows = await db.read(
        "SELECT app, name, (SELECT MIN(next_try_at) FROM webhook_deliveries WHERE status = 'pending' AND "
        "webhook_deliveries.app = webhooks.app AND webhook = name) FROM webhooks"
    )
    return {Receiver(app, name): first is not None and first <= now() for app, name, first in rows}


async def due_deliveries(db: Database, receiver: Receiver, rows: int) -> list[WebhookDelivery]:
    """Read up to `rows` of a webhook's deliveries that are due, the most overdue first."""
    clauses = (
        "WHERE status = 'pending' AND app = :app AND webhook = :webhook AND next_try_at <= :now "
        "ORDER BY next_try_at LIMIT :rows"
    )
    return await select(db, WebhookDelivery, clauses, **receiver._asdict(), now=now(), rows=rows)


async def update_delivery(db: Database, delivery: WebhookDelivery, **values: object) -> bool:
    """Set these columns in the store and in `delivery`. Return False if its `next_try_at` had changed."""
    assignments = ", ".join(f"{column} = :{column}" for column in values)
    sql = f"UPDATE webhook_deliveries SET {assignments} WHERE id = :id AND next_try_at = :seen"
    write = required(sql, **values, id=delivery.id, seen=delivery.next_try_at)
    if changed := await db.try_write(write.touching(delivery.execution_id)):
        for name, value in values.items():
            setattr(delivery, name, value)
    return changed


async def delete_delivery(db: Database, delivery: WebhookDelivery) -> None:
    """Delete a delivery. If it is its event's last, delete the event's copies of activities too."""
    others = f"SELECT 1 FROM webhook_deliveries WHERE {_OF_EVENT}"
    statements = [
        statement("DELETE FROM webhook_deliveries WHERE id = :id", id=delivery.id),
        statement(
            f"DELETE FROM webhook_activities WHERE {_OF_EVENT} AND NOT EXISTS ({others})",
            execution_id=delivery.execution_id,
            epoch=delivery.epoch,
        ),
    ]
    await db.write(*(each.touching(delivery.execution_id) for each in statements), when_full="use reserve")
