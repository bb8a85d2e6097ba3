"""Builds an execution's recording, from which its turn can be replayed without the store."""

from collections.abc import Iterable

import msgspec

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError, over_limit
from agentengine._internal.recordings import FORMAT, RecordedActivity, Recording
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.capacity import Capacity
from engine_svc.operations import lookup
from engine_svc.store import changes, reads
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, Execution, WholeExecution, read_blob, read_session_blob


class Exports:
    """Serves ExportExecution, within the engine's limits on size and memory."""

    def __init__(self, db: Database, capacity: Capacity, settings: EngineSettings) -> None:
        self._db, self._capacity, self._settings = db, capacity, settings

    async def export(
        self, request: api.ExportExecutionRequest, caller: Caller
    ) -> api.ExportExecutionResponse:
        execution = await lookup.authorized_execution(self._db, request, caller)
        size, limit = await reads.stored_size(self._db, execution.id), self._settings.max_export_bytes
        if size > limit:
            what = f"The record of execution {execution.id}"
            raise RequestError(RequestCode.TOO_LARGE, over_limit(what, size, limit, "--max-export-bytes"))
        permit = self._capacity.admit(size)
        try:
            recording = await read_recording(self._db, execution.id, self._settings)
            return api.ExportExecutionResponse(recording_json=msgspec.json.encode(recording).decode())
        finally:
            permit.release()
            # If the execution was removed between the reads, raise NOT_FOUND in place of their result or
            # error.
            await lookup.get_execution(self._db, execution.id)


async def read_recording(
    db: Database, execution_id: str, settings: EngineSettings, *, with_context: bool = False
) -> Recording:
    """Read an execution's journal, with the conversation and the settings that it ran on.

    Without `with_context`, the user and the run contexts are included only if the app's code may need them.
    """
    # Read the activities before the execution. A running turn has then pinned all the settings that those
    # activities depend on.
    activities = await reads.activities(db, execution_id)
    execution = await find(db, WholeExecution, id=execution_id)
    if execution is None:
        raise RequestError(RequestCode.NOT_FOUND, f"Execution {execution_id} has just been deleted.")
    session = await lookup.get_session(db, execution.session_id)
    starts = await reads.turn_starts(db, session.id)
    count = _turns_before(execution, starts, is_last=session.last_execution == execution.id)
    earlier = await reads.turns(db, session.id, range(count), last_context=True)
    state = session.state
    if len(earlier) != session.turns:
        state = changes.session_state(session.app, session.id, earlier[-1].agent) if earlier else b""
    recorded = [_recorded_activity(activity) for activity in activities if not activity.is_app_span]
    with_context |= bool(execution.keeps_context) or any(
        each.kind in ("step", "workflow") for each in recorded
    )
    if not with_context:
        for each in recorded:
            each.context = ""

    async def read_blobs(keys: Iterable[str]) -> dict[str, str]:
        bodies = {key: await read_session_blob(db, session.id, key) for key in sorted(set(keys) - {""})}
        if None in bodies.values():
            raise RequestError(RequestCode.NOT_FOUND, f"Execution {execution_id} has just been deleted.")
        return {key: body.decode() for key, body in bodies.items() if body}

    recording = Recording(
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
        max_agent_depth=settings.max_agent_depth,
        specs=await read_blobs(each.spec for each in recorded),
        activities=recorded,
        contexts=await read_blobs(each.context for each in recorded),
        input=(execution.input or b"").decode(),
        started_at=execution.started_at,
        content=(execution.content or b"").decode(),
        summary=((earlier and earlier[-1].summary) or b"").decode(),
    )
    if with_context:
        recording.user_id, recording.request_context = execution.user_id, execution.context.decode()
        recording.session_context = ((earlier and earlier[-1].context) or b"").decode()
    return recording


def _turns_before(execution: Execution, starts: list[tuple[str, int]], is_last: bool) -> int:
    """Return how many committed turns came before the execution."""
    for number, (execution_id, _) in enumerate(starts):
        if execution_id == execution.id:
            return number
    # An execution that committed no turn can be ordered only by its time.
    return sum(is_last or started_at < execution.created_at for _, started_at in starts)


def _recorded_activity(activity: Activity) -> RecordedActivity:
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
        # A tool call's input is left out, because an attempt reads the arguments from the model's output. A
        # hosted call's is included, because it is checked too.
        input=activity.input.decode()
        if activity.kind in ("model", "step", "workflow") or detail.hosted
        else "",
        # A review's output is left out, because no attempt ever receives a reviewer's notes.
        output="" if activity.kind == "review" else activity.output.decode(),
        sequence=activity.sequence,
        after=detail.after,
        context=detail.context,
        fingerprint=detail.fingerprint,
        result=(activity.result or b"").decode(),
        usage=detail.usage,
        cache_write_tokens=detail.cache_write_tokens,
        raw_usage=detail.raw_usage,
        deltas=detail.deltas,
        guarded=detail.guarded,
        rerunnable=bool(activity.rerunnable),
        spec=detail.spec,
        history_turns=detail.history_turns,
        kept_items=detail.kept_items,
        calls=detail.calls,
        held=detail.held,
        target=detail.target,
        mcp_server=detail.mcp_server,
        needs_approval=detail.needs_approval,
        hosted=detail.hosted,
        time=activity.delivered_at,
        until=detail.until,
        in_workflow=detail.in_workflow,
    )
