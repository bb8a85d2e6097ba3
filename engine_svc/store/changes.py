"""Builds the statements that change executions, activities, sessions, policies and engine leases.

Nothing here runs SQL. Each docstring says what the returned statements write, and what fences them. In
`Statement.touches`, an execution's id also covers its activities, events and receipts, and a session's id
also covers its committed turns.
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
from engine_svc.store.statuses import TRANSITIONS, ActivityStatus

# The columns that an owner changes in memory, and stores with each of its writes.
_PROGRESS_COLUMNS = (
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
    """Insert a new execution. Fenced by its policies still being the ones in force."""
    return execution.insert(only_if="EXISTS (SELECT 1 FROM policies WHERE digest = :policies)")


def change_execution(execution: Execution, **values: object) -> Statement:
    """Set these columns of an execution, and its `updated_at`. Fenced by the epoch that the caller saw."""
    values["updated_at"] = now()
    sql = f"UPDATE executions SET {_assignments(values)} WHERE id = :id AND epoch = :seen_epoch"
    return required(sql, **values, id=execution.id, seen_epoch=execution.epoch).touching(execution.id)


def updated_execution(execution: Execution, change: Statement) -> Execution:
    """Return a copy of the execution with the values that `change`, from `change_execution`, sets."""
    values = {name: value for name, value in change.parameters.items() if name != "seen_epoch"}
    return msgspec.structs.replace(execution, **values)


_SET_PROGRESS = (
    f"UPDATE executions SET {_assignments([*_PROGRESS_COLUMNS, 'updated_at'])} "
    "WHERE id = :id AND epoch = :epoch AND writes = :writes - 1"
)


def record_progress(execution: Execution) -> Statement:
    """Store an execution's counters, such as its attempts and tokens.

    This is the first statement of each of the owner's writes. It is fenced by the epoch, and by the owner's
    previous write having been committed.
    """
    values = {column: getattr(execution, column) for column in (*_PROGRESS_COLUMNS, "id", "epoch")}
    return Statement(_SET_PROGRESS, values | {"updated_at": now()}, required=True, touches=(execution.id,))


def transition(
    execution: Execution,
    status: ExecutionStatus,
    owner: str = "",
    *,
    seen: int | None = None,
    **values: object,
) -> list[Statement]:
    """Give an execution a new status, owner and epoch, and record any webhook event.

    The write is fenced by the epoch that the caller saw. A status that ends the turn also releases its
    session. When a turn suspends, `seen` is the value of `received` that its owner last read.
    """
    # A signal sets `wake_at` without a new epoch, so it stays as it is while the turn stays suspended.
    values = {"wait_deadline": None} | ({} if status == "suspended" else {"wake_at": None}) | values
    if execution.status not in ACTIVE:
        values["idle"] = execution.idle + now() - execution.updated_at
    if status not in OPEN:
        values |= {"ended_at": now(), "queued": 0}
    change = change_execution(execution, status=status, owner=owner, epoch=execution.epoch + 1, **values)
    if execution.queued:
        # A queued turn does not hold its session. The session is locked all the same, so that another write
        # cannot give it to this turn at the same moment.
        statements = [change.touching(*execution.touches)]
    else:
        statements = [change, *([] if status in OPEN else session_queue.release_session(execution))]
    if seen is not None:
        statements.append(_undo_suspension_if_received(execution, seen))
    if status not in (*ACTIVE, execution.status):
        statements += webhooks.record_event(updated_execution(execution, change))
    return statements


def _undo_suspension_if_received(execution: Execution, received: int) -> Statement:
    """Undo the suspension in the same write if a signal or answer has arrived that the owner has not read.

    The execution is then running with no owner, so any engine takes it.
    """
    sql = "UPDATE executions SET status = 'running', wake_at = NULL, wait_deadline = NULL"
    return statement(f"{sql} WHERE id = :id AND received > :seen", id=execution.id, seen=received).touching(
        execution.id
    )


def notify_owner_of_answers(execution: Execution) -> Statement:
    """Raise a running execution's `received` count, which tells its owner to read the new answers.

    The statement is fenced by the epoch, and does not change it.
    """
    sql = "UPDATE executions SET received = received + 1 WHERE id = :id AND epoch = :epoch"
    return required(sql, id=execution.id, epoch=execution.epoch).touching(execution.id)


def add_signal(execution: Execution, signal: Signal, max_signals: int, max_bytes: int) -> list[Statement]:
    """Insert a signal and count it. If the turn is suspended and waits for that signal, make it due to wake.

    The write is fenced by the turn being open and within both limits, and by the idempotency key being new.
    """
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
    # Other writes change a queued turn's row while they lock only its session, so this locks both.
    return [each.touching(*execution.touches) for each in (count, insert)]


def occupy_session(session: Session, execution_id: str) -> Statement:
    """Mark a session as busy with this execution.

    The statement is fenced by the session being free, and by no turn having begun since the caller read it.
    """
    return required(
        "UPDATE sessions SET busy = 1, last_execution = :execution_id "
        "WHERE id = :id AND busy = 0 AND last_execution = :last_execution AND created_at = :created_at",
        execution_id=execution_id,
        id=session.id,
        last_execution=session.last_execution,
        created_at=session.created_at,
    ).touching(session.id)


def session_state(app: str, session_id: str, agent: str) -> bytes:
    """Return the JSON for a session's `state` column."""
    return msgspec.json.encode({STATE_PROPERTY: {"app": app, "session_id": session_id, "agent": agent}})


def append_turn(app: str, turn: CommittedTurn) -> list[Statement]:
    """Insert a committed turn, and update its session's turn count, size and state."""
    update_session = statement(
        "UPDATE sessions SET turns = turns + 1, size = size + :size, state = :state WHERE id = :id",
        size=len(turn.items),
        state=session_state(app, turn.session_id, turn.agent),
        id=turn.session_id,
    )
    return [turn.insert(), update_session.touching(turn.session_id)]


def copy_turns(source: Session, branch: Session, digests: Iterable[str]) -> list[Statement]:
    """Copy the first `branch.turns` committed turns of `source` to `branch`.

    `digests` names the blobs that those turns refer to, which are copied too. The write is fenced by the
    source session still existing.
    """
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
    """Set these columns of an activity. Raises `ValueError` for a change of status that is not allowed.

    A pod's reports write the same row, so the statement is fenced by the status and the try that the caller
    saw. A running call is also fenced by its count of renewals. A call that has ended is not, because the
    owner does not track that count for it.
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
    """Insert a model call as `running`, replacing any row that a lost engine left at its path."""
    return msgspec.structs.replace(model, status=ActivityStatus.RUNNING).upsert("execution_id", "path")


def end_model_call(model: Activity) -> Statement:
    """Update the row from `begin_model_call`. The input is left out: it is there, and may be large."""
    values = msgspec.structs.asdict(model)
    key = {name: values.pop(name) for name in ("execution_id", "path")}
    del values["input"]
    sql = f"UPDATE activities SET {_assignments(values)} WHERE execution_id = :execution_id AND path = :path"
    return model.pack(required(sql, **values, **key).touching(model.execution_id))


def store_draft(model: Activity, text: str) -> Statement:
    """Mark a model call as cancelled, and store the text that it had produced when its turn was cancelled.

    The cancel has already raised the epoch, so this statement is not fenced by it.
    """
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
    """Store an outcome's position in the order of completion. Only the owner does this, under its epoch."""
    values: dict[str, object] = {"sequence": sequence, "delivered_at": delivered_at}
    sql = f"UPDATE activities SET {_assignments(values)} WHERE execution_id = :execution_id AND path = :path"
    key = {"execution_id": activity.execution_id, "path": activity.path}
    return statement(sql, **values, **key).touching(activity.execution_id)


def next_try_values(activity: Activity) -> dict[str, object]:
    """Return the column values that reset a lost or failed call for another try.

    If the present try began, it is added to the call's `earlier_tries`.
    """
    earlier = activity.details.earlier_tries
    if activity.status != ActivityStatus.PENDING:
        began = earlier[-1].ended_at if earlier else activity.started_at
        error = activity.error or "The tool pod was lost while it ran the call."
        earlier = [*earlier, EarlierTry(error, began, activity.ended_at or now())]
    return {
        "detail": activity.detail_with(earlier_tries=earlier, resolved_by=""),
        "status": ActivityStatus.PENDING,
        "tries": activity.tries + 1,
        "claimant": "",
        "error_code": "",
        "error": "",
        "ended_at": None,
        "sequence": 0,
        "result": None,
    }


def forget_activity(activity: Activity) -> list[Statement]:
    """Delete an activity, and mark its events as `forgotten` so that later events keep their numbers."""
    key = {"execution_id": activity.execution_id, "path": activity.path}
    return [
        statement(f"{sql} WHERE execution_id = :execution_id AND path = :path", **key).touching(
            activity.execution_id
        )
        for sql in ("DELETE FROM activities", "UPDATE events SET kind = 'forgotten'")
    ]


_THIS_TRY = "execution_id = :execution_id AND path = :path AND tries = :tries"


def claim_call(key: dict[str, object], epoch: int, rerunnable: bool, writes: int = 0) -> Statement:
    """Mark a tool call as running on the pod `key["claimant"]`. This is the call's durable start.

    The statement is fenced by the try, and by the offering engine's epoch and count of committed writes. The
    same pod can safely repeat it.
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


def renew_claim(key: dict[str, object]) -> Statement:
    """Renew a pod's claim on a tool call.

    Fenced by the try, the claimant and the turn not being cancelled.
    """
    return required(
        f"UPDATE activities SET renewals = renewals + 1 WHERE {_THIS_TRY} AND claimant = :claimant "
        "AND status = 'running' "
        "AND EXISTS (SELECT 1 FROM executions WHERE id = :execution_id AND status <> 'cancelled')",
        **key,
    ).touching(str(key["execution_id"]))


def record_outcome(key: dict[str, object], values: dict[str, object]) -> Statement:
    """Store the outcome that a pod reports for a tool call.

    The statement is fenced by the try and the claimant, but not by the epoch, so that an outcome survives the
    loss of its engine. Only `completed` can replace `unknown`, because the platform itself may have caused a
    failure or a cancel after the tool had its effect.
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
    """Make the set of policies with this digest the one in force."""
    return statement("UPDATE policies SET digest = :digest", digest=digest)


def set_policies_from_file(digest: str, file_digest: str) -> Statement:
    """Put a policy file's set in force. Fenced by the file differing from the one last applied."""
    sql = "UPDATE policies SET digest = :digest, file_digest = :file_digest WHERE file_digest <> :file_digest"
    return required(sql, digest=digest, file_digest=file_digest)


def record_empty_policy_file(file_digest: str) -> Statement:
    """Record an empty policy file as the one last applied, without changing any policy.

    The statement is fenced by no policies being in force, unless this file already is the one last applied.
    """
    sql = "UPDATE policies SET file_digest = :file_digest WHERE digest = '' OR file_digest = :file_digest"
    return required(sql, file_digest=file_digest)


def record_heartbeat(engine_id: str, address: str) -> Statement:
    """Renew an engine's lease by raising its counter. The first heartbeat inserts the engine's row."""
    return statement(
        "INSERT INTO engines (id, address, heartbeats) VALUES (:id, :address, 0) "
        "ON CONFLICT (id) DO UPDATE SET heartbeats = engines.heartbeats + 1",
        id=engine_id,
        address=address,
    ).touching(engine_id)


def delete_engine(engine_id: str) -> Statement:
    """Delete an engine's row, which ends its lease."""
    return statement("DELETE FROM engines WHERE id = :id", id=engine_id).touching(engine_id)
