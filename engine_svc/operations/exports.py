"""Reads an execution's recording from the store."""

import msgspec

from agentengine._internal.errors import RequestCode, RequestError, over_limit
from agentengine._internal.recordings import FORMAT, RecordedActivity, Recording
from agentengine._internal.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.capacity import Capacity
from engine_svc.operations import lookup
from engine_svc.policies.rules import rules_of
from engine_svc.store import changes
from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Execution, Turn, WholeExecution, find, read_blob, select
from engine_svc.transcript import stored_size


class Exports:
    def __init__(self, db: Database, capacity: Capacity, settings: EngineSettings) -> None:
        self._db, self._capacity, self._settings = db, capacity, settings

    async def export(
        self, request: api.ExportExecutionRequest, caller: Caller
    ) -> api.ExportExecutionResponse:
        execution = await lookup.execution_for(self._db, request, caller)
        size, limit = await stored_size(self._db, execution.id), self._settings.max_export_bytes
        if size > limit:
            what = f"The record of execution {execution.id}"
            raise RequestError(RequestCode.TOO_LARGE, over_limit(what, size, limit, "--max-export-bytes"))
        place = self._capacity.admit(size)
        try:
            recording = await _read_recording(self._db, execution.id, self._settings)
            return api.ExportExecutionResponse(recording_json=msgspec.json.encode(recording).decode())
        finally:
            place.release()


async def _read_recording(db: Database, execution_id: str, settings: EngineSettings) -> Recording:
    # In this order, so that a turn which is running has pinned whatever its activities rest on.
    activities = await select(db, Activity, "WHERE execution_id = :id ORDER BY position", id=execution_id)
    execution = await find(db, WholeExecution, id=execution_id)
    if execution is None:
        raise RequestError(RequestCode.NOT_FOUND, f"Execution {execution_id} has just been deleted.")
    session = await lookup.session_of(db, execution.session_id)
    turns = await select(db, Turn, "WHERE session_id = :id ORDER BY number", id=session.id)
    earlier = _turns_before(execution, turns, is_last=session.last_execution == execution.id)
    state = session.state
    if len(earlier) != session.turns:
        state = changes.session_state(session.app, session.id, earlier[-1].agent) if earlier else b""
    recorded = [_recorded(activity) for activity in activities]
    specs = sorted({each.spec for each in recorded} - {""})
    return Recording(
        format=FORMAT,
        execution_id=execution.id,
        session_id=session.id,
        app=execution.app,
        app_version=execution.app_version,
        status=execution.status,
        error_code=execution.error_code,
        error=execution.error,
        message=execution.message,
        state=state.decode(),
        turns=[turn.items.decode() for turn in earlier],
        pinned=(await read_blob(db, execution.pinned)).decode() if execution.pinned else "",
        may_review=bool(execution.policies) and (await rules_of(db, execution)).may_review,
        max_agent_depth=settings.max_agent_depth,
        specs={key: (await read_blob(db, key)).decode() for key in specs},
        activities=recorded,
    )


def _turns_before(execution: Execution, turns: list[Turn], is_last: bool) -> list[Turn]:
    for number, turn in enumerate(turns):
        if turn.execution_id == execution.id:
            return turns[:number]
    # One that committed nothing has only its time to place it.
    return [turn for turn in turns if is_last or turn.started_at < execution.created_at]


def _recorded(activity: Activity) -> RecordedActivity:
    detail = activity.details
    return RecordedActivity(
        path=activity.path,
        kind=activity.kind,
        name=activity.name,
        agent=activity.agent,
        status=activity.status,
        scope=activity.scope,
        call_id=activity.call_id,
        started=activity.started_at is not None,
        error_code=activity.error_code,
        error=activity.error,
        # A call's arguments are in its model's output already, and a reviewer's notes reach no attempt.
        input=activity.input.decode() if activity.kind == "model" else "",
        output="" if activity.kind == "review" else activity.output.decode(),
        spec=detail.spec,
        history_turns=detail.history_turns,
        kept_items=detail.kept_items,
        calls=detail.calls,
        held=detail.held,
        target=detail.target,
        mcp_server=detail.mcp_server,
        needs_approval=detail.needs_approval,
    )
