"""A journal made from a recording, with no store behind it."""

import sys
from collections.abc import Mapping, Sequence

import msgspec

from agentengine._internal.executions import WAITS
from agentengine._internal.recordings import RecordedActivity, Recording
from agentengine._internal.settings import EngineSettings
from engine_svc.capacity import Capacity
from engine_svc.running.journal import Journal
from engine_svc.running.lease import Lease
from engine_svc.store.database import Database, Row, Statement
from engine_svc.store.records import Activity, Detail, Session, Turn, WholeExecution, digest
from engine_svc.transcript import Transcript


class _NoStore(Database):
    """Takes every write, so that only the journal's own copy changes."""

    async def _commit(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        return [None] * len(writes)

    async def _read(self, sql: str, parameters: Mapping[str, object], tries: int) -> list[Row]:
        raise AssertionError(f"A replay has no store to ask: {sql}")

    async def scrub(self) -> None:
        return

    async def rewrite(self) -> None:
        return


def settings_for(recording: Recording) -> EngineSettings:
    """What was recorded has passed its own engine's limits."""
    return EngineSettings(
        max_agent_depth=recording.max_agent_depth, max_tool_bytes=sys.maxsize, max_json_depth=sys.maxsize
    )


def journal_of(recording: Recording, settings: EngineSettings) -> Journal:
    """The turn as it would be taken up: with every open wait approved, and as a retry leaves it."""
    kept = [each for each in recording.activities if not (each.kind == "model" and each.error_code)]
    specs = {key: digest(spec.encode()) for key, spec in recording.specs.items()}
    activities = {each.path: _activity(recording, each, place, specs) for place, each in enumerate(kept)}
    session_id, app = recording.session_id, recording.app
    execution = WholeExecution(
        recording.execution_id, session_id, app, "", "running", "", 0, 0, 0, message=recording.message
    )
    session = Session(session_id, app, "", 0, state=recording.state.encode())
    turns = [
        Turn(session_id, number, "", "", 0, 0, _call_ids(items), items.encode())
        for number, items in enumerate(recording.turns)
    ]
    db = _NoStore(0)
    place = Capacity(settings).admit(0)
    journal = Journal(db, Lease(db, settings), place, execution, session, turns, Transcript(activities))
    for spec in recording.specs.values():
        journal.keep(spec.encode())
    if recording.pinned and kept:
        execution.pinned = journal.keep(recording.pinned.encode())
    return journal


class _Item(msgspec.Struct):
    call_id: str = ""


def _call_ids(items: str) -> str:
    try:
        return " ".join(item.call_id for item in msgspec.json.decode(items, type=list[_Item]))
    except msgspec.DecodeError:
        return ""  # the runtime says what is wrong with it


def _activity(
    recording: Recording, recorded: RecordedActivity, position: int, specs: Mapping[str, str]
) -> Activity:
    approved = recorded.kind in WAITS and recorded.status == "pending"
    detail = Detail(
        spec=specs.get(recorded.spec, ""),
        history_turns=recorded.history_turns,
        kept_items=recorded.kept_items,
        held=recorded.held,
        calls=recorded.calls,
        target=recorded.target,
        mcp_server=recorded.mcp_server,
        needs_approval=recorded.needs_approval,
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
        started_at=1 if recorded.started else None,
        error_code=recorded.error_code,
        error=recorded.error,
        detail=msgspec.json.encode(detail),
        input=recorded.input.encode(),
        output=b'{"confirmed":true}' if approved else recorded.output.encode(),
    )
