"""Builds a journal from a recording, with no store behind it."""

import sys
from collections.abc import Mapping, Sequence

import msgspec

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.executions import APPROVALS, UNLISTED
from agentengine._internal.recordings import RecordedActivity, Recording
from engine_svc.capacity import Capacity
from engine_svc.execution import retries
from engine_svc.execution.journal import Journal, set_columns
from engine_svc.execution.lease import Lease
from engine_svc.store import changes
from engine_svc.store.database import Database, Row, Statement
from engine_svc.store.records import Activity, CommittedTurn, Detail, Session, WholeExecution, digest
from engine_svc.transcript import Transcript


class _NoStore(Database):
    """A database that accepts every write and stores nothing, so only the journal's own copy changes."""

    async def _commit(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        return [None] * len(writes)

    async def _read(self, sql: str, parameters: Mapping[str, object], tries: int) -> list[Row]:
        raise AssertionError(f"A replay has no store to ask: {sql}")

    async def scrub(self) -> None:
        return

    async def rewrite(self) -> None:
        return


class _FrozenExecution(WholeExecution):
    """An execution whose clock stands still, so no new timer fires, however long the replay takes."""

    def clock(self) -> int:
        return self.updated_at


def settings_for(recording: Recording) -> EngineSettings:
    """Return settings without limits on size, because the recording has passed its own engine's limits."""
    return EngineSettings(
        max_agent_depth=recording.max_agent_depth,
        max_tool_bytes=sys.maxsize,
        max_json_depth=sys.maxsize,
        max_turn_bytes=sys.maxsize,
    )


def journal_of(recording: Recording, settings: EngineSettings) -> Journal:
    """Return the journal as it would be when the turn goes on.

    Every open approval and review is approved, and a failed turn is left as a retry would leave it.
    """
    blobs = recording.specs | recording.contexts
    digests = {key: digest(body.encode()) for key, body in blobs.items()}
    recorded = [
        _to_activity(recording, each, position, digests) for position, each in enumerate(recording.activities)
    ]
    activities = {each.path: each for each in recorded}
    repeated = retries.repeatable(recorded) if recording.status == "error" else []
    for each in retries.to_forget(repeated, recorded):
        del activities[each.path]
    for each in repeated:
        if each.path in activities:
            set_columns(each, changes.next_try_values(each))
    session_id, app = recording.session_id, recording.app
    began = recording.started_at
    last_outcome = max([began, *(each.time for each in recording.activities)])
    execution = _FrozenExecution(
        recording.execution_id, session_id, app, recording.user_id, "running", "", 0, began, last_outcome
    )
    execution.input = recording.input.encode()
    execution.message, execution.context = recording.message, recording.request_context.encode()
    execution.content = recording.content.encode()
    session = Session(session_id, app, "", 0, state=recording.state.encode())
    turns = [
        CommittedTurn(session_id, number, "", "", 0, 0, _call_ids(items), items.encode())
        for number, items in enumerate(recording.turns)
    ]
    if turns:
        turns[-1].context, turns[-1].summary = recording.session_context.encode(), recording.summary.encode()
    db = _NoStore(0)
    permit = Capacity(settings).admit(0)
    journal = Journal(db, Lease(db, settings), permit, execution, session, turns, Transcript(activities))
    for body in blobs.values():
        journal.put_blob(body.encode())
    if recording.pinned and any(each.kind not in UNLISTED for each in activities.values()):
        execution.pinned = journal.put_blob(recording.pinned.encode(), shared=True)
    return journal


class _ItemIds(msgspec.Struct):
    call_id: str | None = None
    approval_request_id: str | None = None


def _call_ids(items: str) -> str:
    try:
        return " ".join(
            item.call_id or item.approval_request_id or ""
            for item in msgspec.json.decode(items, type=list[_ItemIds])
        )
    except msgspec.DecodeError:
        return ""  # The runtime reports what is wrong with the items.


def _to_activity(
    recording: Recording, recorded: RecordedActivity, position: int, digests: Mapping[str, str]
) -> Activity:
    approved = recorded.kind in APPROVALS and recorded.status == "pending"
    detail = Detail(
        after=recorded.after,
        context=digests.get(recorded.context, ""),
        fingerprint=recorded.fingerprint,
        guarded=recorded.guarded,
        usage=recorded.usage,
        cache_write_tokens=recorded.cache_write_tokens,
        raw_usage=recorded.raw_usage,
        deltas=recorded.deltas,
        spec=digests.get(recorded.spec, ""),
        history_turns=recorded.history_turns,
        kept_items=recorded.kept_items,
        held=recorded.held,
        calls=recorded.calls,
        target=recorded.target,
        mcp_server=recorded.mcp_server,
        needs_approval=recorded.needs_approval,
        hosted=recorded.hosted,
        until=recorded.until,
        in_workflow=recorded.in_workflow,
    )
    return Activity(
        recording.execution_id,
        recorded.path,
        position,
        recorded.scope,
        recorded.kind,
        recorded.name,
        recorded.agent,
        recorded.call_id,
        status="completed" if approved else recorded.status,
        rerunnable=int(recorded.rerunnable),
        sequence=recorded.sequence,
        delivered_at=recorded.time,
        result=recorded.result.encode(),
        started_at=1 if recorded.started else None,
        error_code=recorded.error_code,
        error=recorded.error,
        detail=msgspec.json.encode(detail),
        input=recorded.input.encode(),
        output=b'{"confirmed":true}' if approved else recorded.output.encode(),
    )
