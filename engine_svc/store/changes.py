"""The conditional writes of turns and sessions: each state change, and what fences it.

An execution's id stands for its activities, events and receipts too, and a session's for its turns.
"""

from collections.abc import Iterable

import msgspec

from agentengine._internal.executions import ACTIVE, OPEN, ExecutionStatus
from agentengine._internal.items import STATE_PROPERTY
from engine_svc.store import session_queue, webhooks
from engine_svc.store.blob_uses import CONVERSATION
from engine_svc.store.database import Statement, required, statement
from engine_svc.store.records import (
    Activity,
    CommittedTurn,
    EarlierTry,
    Execution,
    Session,
    Signal,
    now,
    pack_call,
)
from engine_svc.store.statuses import TRANSITIONS, Status

_PROGRESS = (
    "app_version",
    "attempts",
    "keeps_context",
    "has_waits",
    "pinned",
    "writes",
    "takeovers",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cache_write_tokens",
    "cost",
)


def _assignments(columns: Iterable[str]) -> str:
    return ", ".join([f"{column} = :{column}" for column in columns])


def begin_execution(execution: Execution) -> Statement:
    """Fenced by its policies being the ones in force."""
    return execution.insert(only_if="EXISTS (SELECT 1 FROM policies WHERE digest = :policies)")


def change_execution(execution: Execution, **values: object) -> Statement:
    """Fenced by the epoch that the caller saw."""
    values["updated_at"] = now()
    sql = f"UPDATE executions SET {_assignments(values)} WHERE id = :id AND epoch = :seen_epoch"
    return required(sql, **values, id=execution.id, seen_epoch=execution.epoch).touching(execution.id)


def after(execution: Execution, change: Statement) -> Execution:
    """A copy of the execution as that `change_execution` left it."""
    values = {name: value for name, value in change.parameters.items() if name != "seen_epoch"}
    return msgspec.structs.replace(execution, **values)


_SET_PROGRESS = (
    f"UPDATE executions SET {_assignments([*_PROGRESS, 'updated_at'])} "
    "WHERE id = :id AND epoch = :epoch AND writes = :writes - 1"
)


def progress(execution: Execution) -> Statement:
    """Leads each of the owner's writes: fenced by the epoch, and by the write before it having been kept."""
    values = {column: getattr(execution, column) for column in (*_PROGRESS, "id", "epoch")}
    return Statement(_SET_PROGRESS, values | {"updated_at": now()}, required=True, touches=(execution.id,))


def transition(
    execution: Execution,
    status: ExecutionStatus,
    owner: str = "",
    *,
    seen: int | None = None,
    **values: object,
) -> list[Statement]:
    """Move to a new epoch, and record any webhook event. A status that ends the turn hands its session on.

    `seen` is how much a suspending turn's owner has read of what it has received.
    """
    # A signal sets `wake_at` without a new epoch, so it stays as it is while the turn stays suspended.
    values = {"wait_deadline": None} | ({} if status == "suspended" else {"wake_at": None}) | values
    if execution.status not in ACTIVE:
        values["idle"] = execution.idle + now() - execution.updated_at
    if status not in OPEN:
        values |= {"ended_at": now(), "queued": 0}
    change = change_execution(execution, status=status, owner=owner, epoch=execution.epoch + 1, **values)
    if execution.queued:
        # It does not hold its session, but it must not be given that at this moment.
        statements = [change.touching(*execution.touches)]
    else:
        statements = [change, *([] if status in OPEN else session_queue.hand_on(execution))]
    if seen is not None:
        statements.append(_go_on_if_received(execution, seen))
    if status not in (*ACTIVE, execution.status):
        statements += webhooks.record_event(after(execution, change))
    return statements


def _go_on_if_received(execution: Execution, received: int) -> Statement:
    """Follows a suspension, and undoes it if more has come than its owner read. Any engine then takes it."""
    sql = "UPDATE executions SET status = 'running', wake_at = NULL, wait_deadline = NULL"
    return statement(f"{sql} WHERE id = :id AND received > :seen", id=execution.id, seen=received).touching(
        execution.id
    )


def count_answers(execution: Execution) -> Statement:
    """Tells a running turn's owner that it has answers. Fenced by the epoch, which it leaves as it is."""
    sql = "UPDATE executions SET received = received + 1 WHERE id = :id AND epoch = :epoch"
    return required(sql, id=execution.id, epoch=execution.epoch).touching(execution.id)


def add_signal(execution: Execution, signal: Signal, max_signals: int, max_bytes: int) -> list[Statement]:
    """Fenced by the turn being open and having room, and the key being new. A turn that awaits it is due."""
    is_awaited = (
        "status = 'suspended' AND EXISTS (SELECT 1 FROM activities "
        "WHERE execution_id = :id AND kind = 'signal' AND name = :name AND status = 'pending')"
    )
    values = {"id": signal.execution_id, "name": signal.name, "now": now()}
    count = required(
        "UPDATE executions SET received = received + 1, signals = signals + 1, "
        f"signal_bytes = signal_bytes + :size, wake_at = CASE WHEN {is_awaited} THEN 0 ELSE wake_at END "
        f"WHERE id = :id AND status IN {OPEN} AND signals < :max_signals AND signal_bytes <= :room",
        **values,
        size=len(signal.data),
        max_signals=max_signals,
        room=max_bytes - len(signal.data),
    )
    insert = required(
        "INSERT INTO signals (execution_id, name, number, key, sent_at, data) "
        "SELECT id, :name, received, :key, :now + skipped, :data FROM executions WHERE id = :id "
        "ON CONFLICT DO NOTHING",
        **values,
        key=signal.key,
        data=signal.data,
    )
    # A queued turn's row is also written under its session's name.
    return [each.touching(*execution.touches) for each in (count, insert)]


def occupy(session: Session, execution_id: str) -> Statement:
    """Fenced by the session being free, with no turn begun since the caller saw it."""
    return required(
        "UPDATE sessions SET busy = 1, last_execution = :execution_id "
        "WHERE id = :id AND busy = 0 AND last_execution = :last_execution AND created_at = :created_at",
        execution_id=execution_id,
        id=session.id,
        last_execution=session.last_execution,
        created_at=session.created_at,
    ).touching(session.id)


def session_state(app: str, session_id: str, agent: str) -> bytes:
    return msgspec.json.encode({STATE_PROPERTY: {"app": app, "session_id": session_id, "agent": agent}})


def append_turn(app: str, turn: CommittedTurn) -> list[Statement]:
    grow = statement(
        "UPDATE sessions SET turns = turns + 1, size = size + :size, state = :state WHERE id = :id",
        size=len(turn.items),
        state=session_state(app, turn.session_id, turn.agent),
        id=turn.session_id,
    )
    return [turn.insert(), grow.touching(turn.session_id)]


def copy_turns(source: Session, branch: Session, digests: Iterable[str]) -> list[Statement]:
    """Fenced by the source still being there. `digests` are those of the blobs that the turns refer to."""
    columns = ", ".join(name for name in CommittedTurn.__struct_fields__ if name != "session_id")
    turns = required(
        f"INSERT INTO turns (session_id, {columns}) SELECT :branch, {columns} FROM turns "
        "WHERE session_id = :source AND number < :turns "
        "AND EXISTS (SELECT 1 FROM sessions WHERE id = :source AND created_at = :created_at)",
        branch=branch.id,
        source=source.id,
        turns=branch.turns,
        created_at=source.created_at,
    )
    copy_blob = (
        "INSERT INTO session_blobs (session_id, digest, body, used_by) "
        "SELECT :branch, digest, body, :used_by FROM session_blobs "
        "WHERE session_id = :source AND digest = :digest"
    )
    values = {"branch": branch.id, "source": source.id, "used_by": CONVERSATION}
    blobs = (statement(copy_blob, **values, digest=key) for key in digests)
    return [each.touching(source.id, branch.id) for each in (turns, *blobs)]


def change_activity(activity: Activity, **values: object) -> Statement:
    """Fenced by the status and the try that the caller saw, since a pod writes here too.

    A running call is fenced by its renewals as well. The owner does not count those of a call that has ended.
    """
    if "status" in values and values["status"] not in TRANSITIONS[activity.status]:
        raise ValueError(f"Activity {activity.path} cannot go from {activity.status} to {values['status']}.")
    change = required(
        f"UPDATE activities SET {_assignments(values)} WHERE execution_id = :execution_id AND path = :path "
        "AND status = :seen_status AND tries = :seen_tries "
        "AND (renewals = :seen_renewals OR status <> 'running')",
        **values,
        execution_id=activity.execution_id,
        path=activity.path,
        seen_status=activity.status,
        seen_tries=activity.tries,
        seen_renewals=activity.renewals,
    )
    return activity.pack(change.touching(activity.execution_id))


def begin_model_call(model: Activity) -> Statement:
    """It replaces the row that a lost engine may have left."""
    return msgspec.structs.replace(model, status=Status.RUNNING).upsert("execution_id", "path")


def end_model_call(model: Activity) -> Statement:
    """Gives the row from `begin_model_call` all but its input, which it has and which may be large."""
    values = msgspec.structs.asdict(model)
    key = {name: values.pop(name) for name in ("execution_id", "path")}
    del values["input"]
    sql = f"UPDATE activities SET {_assignments(values)} WHERE execution_id = :execution_id AND path = :path"
    return model.pack(required(sql, **values, **key).touching(model.execution_id))


def keep_draft(model: Activity, text: str) -> Statement:
    """Keeps the text of a model call that a cancel has cut off. Its owner's epoch is over by then."""
    return statement(
        "UPDATE activities SET status = 'cancelled', ended_at = :now, detail = :detail "
        "WHERE execution_id = :id AND path = :path AND status = 'running' AND started_at = :started_at "
        "AND EXISTS (SELECT 1 FROM executions WHERE id = :id AND status = 'cancelled')",
        id=model.execution_id,
        path=model.path,
        started_at=model.started_at,
        detail=model.detail_with(draft=text),
        now=now(),
    ).touching(model.execution_id)


def set_sequence(activity: Activity, sequence: int, delivered_at: int) -> Statement:
    """Give an outcome its place in the order of completion. Only the owner does, under its epoch."""
    values: dict[str, object] = {"sequence": sequence, "delivered_at": delivered_at}
    sql = f"UPDATE activities SET {_assignments(values)} WHERE execution_id = :execution_id AND path = :path"
    key = {"execution_id": activity.execution_id, "path": activity.path}
    return statement(sql, **values, **key).touching(activity.execution_id)


def next_try(activity: Activity) -> dict[str, object]:
    """The values that offer a lost or failed call again. A try that began stays in its record."""
    earlier = activity.details.earlier_tries
    if activity.status != Status.PENDING:
        began = earlier[-1].ended_at if earlier else activity.started_at
        error = activity.error or "The tool pod was lost while it ran the call."
        earlier = [*earlier, EarlierTry(error, began, activity.ended_at or now())]
    return {
        "detail": activity.detail_with(earlier_tries=earlier, resolved_by=""),
        "status": Status.PENDING,
        "tries": activity.tries + 1,
        "claimant": "",
        "error_code": "",
        "error": "",
        "ended_at": None,
        "sequence": 0,
        "result": None,
    }


def forget_activity(activity: Activity) -> list[Statement]:
    key = {"execution_id": activity.execution_id, "path": activity.path}
    return [
        statement(f"{sql} WHERE execution_id = :execution_id AND path = :path", **key).touching(
            activity.execution_id
        )
        for sql in ("DELETE FROM activities", "UPDATE events SET kind = 'forgotten'")
    ]


_THIS_TRY = "execution_id = :execution_id AND path = :path AND tries = :tries"


def claim(key: dict[str, object], epoch: int, rerunnable: bool, writes: int = 0) -> Statement:
    """A tool call's durable start: fenced by its try, and by the offering engine's epoch and writes.

    It is safe to repeat.
    """
    return required(
        "UPDATE activities SET status = 'running', claimant = :claimant, rerunnable = :rerunnable, "
        f"renewals = renewals + 1, started_at = COALESCE(started_at, :now) WHERE {_THIS_TRY} AND ("
        "(status = 'running' AND claimant = :claimant) OR (status = 'pending' AND "
        "EXISTS (SELECT 1 FROM executions "
        "WHERE id = :execution_id AND epoch = :epoch AND writes >= :writes)))",
        **key,
        epoch=epoch,
        writes=writes,
        rerunnable=int(rerunnable),
        now=now(),
    ).touching(str(key["execution_id"]))


def renew(key: dict[str, object]) -> Statement:
    """Fenced by the try, and by the turn not being cancelled."""
    return required(
        f"UPDATE activities SET renewals = renewals + 1 WHERE {_THIS_TRY} AND claimant = :claimant "
        "AND status = 'running' "
        "AND EXISTS (SELECT 1 FROM executions WHERE id = :execution_id AND status <> 'cancelled')",
        **key,
    ).touching(str(key["execution_id"]))


def record_outcome(key: dict[str, object], values: dict[str, object]) -> Statement:
    """Fenced by the try and not by the epoch, so that it outlives its engine.

    Only a result settles what stood as unknown: any other ending may be our own doing, after the effect.
    """
    execution_id = str(key["execution_id"])
    change = required(
        f"UPDATE activities SET {_assignments(values)} WHERE {_THIS_TRY} AND claimant = :claimant "
        "AND (status = 'running' OR (status = 'unknown' AND :status = 'completed')) "
        "AND EXISTS (SELECT 1 FROM executions WHERE id = :execution_id)",
        **key,
        **values,
    )
    return pack_call(change.touching(execution_id), execution_id)


def set_policies(digest: str) -> Statement:
    return statement("UPDATE policies SET digest = :digest", digest=digest)


def set_policies_from_file(digest: str, file_digest: str) -> Statement:
    """Fenced by the file not being the one last applied."""
    sql = "UPDATE policies SET digest = :digest, file_digest = :file_digest WHERE file_digest <> :file_digest"
    return required(sql, digest=digest, file_digest=file_digest)


def record_empty_policy_file(file_digest: str) -> Statement:
    """Changes no policy. Fenced by none being in force, unless the file is the one last applied."""
    sql = "UPDATE policies SET file_digest = :file_digest WHERE digest = '' OR file_digest = :file_digest"
    return required(sql, file_digest=file_digest)


def heartbeat(engine_id: str, address: str) -> Statement:
    return statement(
        "INSERT INTO engines (id, address, heartbeats) VALUES (:id, :address, 0) "
        "ON CONFLICT (id) DO UPDATE SET heartbeats = engines.heartbeats + 1",
        id=engine_id,
        address=address,
    ).touching(engine_id)


def forget_engine(engine_id: str) -> Statement:
    return statement("DELETE FROM engines WHERE id = :id", id=engine_id).touching(engine_id)
