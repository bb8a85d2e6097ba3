"""Records the runtime's marks, which tell the stream and the timeline what the runtime did by itself.

A replay sends the same marks again, so a repeated mark changes nothing.
"""

import re

import msgspec

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.wire.common_pb2 import Progress
from agentengine._internal.wire.runtime_pb2 import CallStatus, Mark
from engine_svc.execution import model_responses, scheduling, waits
from engine_svc.execution.context import ExecutionContext
from engine_svc.execution.journal import Journal, events_of
from engine_svc.store.records import Activity, Detail, EventKind, now
from engine_svc.store.statuses import ActivityStatus

# The status changes that a mark may make, as (kind, old status, new status), and the events for each.
_EVENTS: dict[tuple[str, str, str], tuple[EventKind, ...]] = {
    ("handoff", ActivityStatus.PENDING, ActivityStatus.COMPLETED): ("handoff",),
    ("handoff", ActivityStatus.PENDING, ActivityStatus.FAILED): (),
    ("agent", ActivityStatus.PENDING, ActivityStatus.RUNNING): ("subagent_start",),
    ("agent", ActivityStatus.PENDING, ActivityStatus.FAILED): ("tool_result",),
    ("agent", ActivityStatus.PENDING, ActivityStatus.REJECTED): ("tool_result",),
    ("agent", ActivityStatus.RUNNING, ActivityStatus.COMPLETED): ("subagent_end", "tool_result"),
    ("agent", ActivityStatus.RUNNING, ActivityStatus.FAILED): ("subagent_end", "tool_result"),
    ("tool", ActivityStatus.PENDING, ActivityStatus.REJECTED): ("tool_result",),
    ("workflow", ActivityStatus.PENDING, ActivityStatus.REJECTED): ("tool_result",),
    ("workflow", ActivityStatus.PENDING, ActivityStatus.FAILED): ("tool_result",),
    ("workflow", ActivityStatus.RUNNING, ActivityStatus.FAILED): (),
    ("run", ActivityStatus.RUNNING, ActivityStatus.COMPLETED): ("subagent_end",),
    ("run", ActivityStatus.RUNNING, ActivityStatus.FAILED): ("subagent_end",),
    ("run", ActivityStatus.RUNNING, ActivityStatus.CANCELLED): ("subagent_end",),
    # A retry of the turn resumes the run.
    ("run", ActivityStatus.FAILED, ActivityStatus.RUNNING): (),
    ("run", ActivityStatus.CANCELLED, ActivityStatus.RUNNING): (),
}


async def apply(context: ExecutionContext, mark: Mark) -> None:
    journal = context.journal
    match mark.WhichOneof("kind"):
        case "status":
            await _change_status(context, journal.recorded_call(mark.path), mark.status)
        case "release":
            journal.guardrails_passed.add(mark.path)
            await release(journal, mark.path)
        case "passed":
            model = journal.activities.get(mark.path)
            if model and model.kind == "model" and model.sequence and model.details.withheld:
                await journal.record(events=events_of(model, "passed"))
        case "note":
            activity = journal.activities.get(mark.path)
            if activity and mark.note not in (notes := activity.details.notes):
                detail = activity.detail_with(notes=[*notes, mark.note])
                await journal.record(changed=[(activity, {"detail": detail})])
        case "progress":
            await record_progress(context, mark.path, mark.scope, mark.progress)
        case "run":
            await _record_run(context, mark)
        case "patch" if mark.path not in journal.activities:
            patch = journal.new_activity(mark.path, "value", "", "", "", Detail())
            await journal.record(new=[msgspec.structs.replace(patch, status=ActivityStatus.COMPLETED)])


async def _record_run(context: ExecutionContext, mark: Mark) -> None:
    """Record the start or the end of a run that workflow code began."""
    journal, run_status = context.journal, mark.run
    run = journal.activities.get(mark.path)
    if run is None:
        source = re.sub(r"(^|/)run:", r"\1", mark.path)
        run = journal.new_activity(
            mark.path, "run", mark.scope, source, run_status.agent, Detail(target=run_status.agent)
        )
        run.status, run.started_at = ActivityStatus.RUNNING, now()
        await journal.record(new=[run], events=events_of(run, "subagent_start"))
    if run.kind != "run":
        raise TurnError(FailureCode.AGENT_ERROR, f"The runtime marked {mark.path} as a run.")
    await _change_status(context, run, CallStatus(status=run_status.status, error=run_status.error))


async def _change_status(context: ExecutionContext, call: Activity, target: CallStatus) -> None:
    """Change a call's status, if `_EVENTS` allows that change."""
    journal = context.journal
    events = _EVENTS.get((call.kind, call.status, target.status))
    if target.status == ActivityStatus.RUNNING and call.status != ActivityStatus.FAILED:
        waits.check_approved(journal, call)
    if events is not None and not (call.kind == "tool" and call.started_at):
        values: dict[str, object] = {
            "status": target.status,
            "output": target.output.encode(),
            "error": target.error,
        }
        if target.status in (ActivityStatus.RUNNING, ActivityStatus.COMPLETED):
            values["started_at"] = call.started_at or now()
        values["ended_at"] = None if target.status == ActivityStatus.RUNNING else now()

        async def record() -> Activity:
            await journal.record(changed=[(call, values)], events=events_of(call, *events))
            return call

        await context.in_flight.start_or_join(call, record)
    context.in_flight.observer.on_reply(call)


async def release(journal: Journal, path: str) -> None:
    """Let callers see an activity whose guardrails have passed, as far as it has got."""
    if draft := journal.transcript.drafts.get(path):
        draft.guarded = False
        journal.transcript.notify()
    activity = journal.activities.get(path)
    if activity and activity.details.guarded:
        events = (
            model_responses.stream_events(activity, journal.calls_of(activity))
            if activity.kind == "model"
            else []
        )
        # A call's `tool_result` event was sent without its output, and later readers must get the same event.
        withheld = activity.kind != "model" or activity.details.withheld
        detail = activity.detail_with(guarded=False, withheld=withheld)
        await journal.record(changed=[(activity, {"detail": detail})], events=events)


async def record_progress(context: ExecutionContext, path: str, scope: str, event: Progress) -> None:
    """Record a progress event. Raises `TurnError` if it is past a limit, or if a policy denies it."""
    journal = context.journal
    if path in journal.activities:
        return
    scheduling.check_json(context, f"The data of progress event {event.name!r}", event.data)
    detail, denial = Detail(), None
    try:
        if context.policies:
            await context.policies.on_progress(event, detail)
    except TurnError as error:
        denial = error
    activity = journal.new_activity(path, "progress", scope, "" if denial else event.name, "", detail)
    if denial:
        activity.status, activity.error_code, activity.error = (
            ActivityStatus.BLOCKED,
            denial.code,
            str(denial),
        )
        await journal.record(new=[activity])
        raise TurnError(FailureCode.POLICY_DENIED, activity.error, activity.error)
    activity.status, activity.input, activity.ended_at = ActivityStatus.COMPLETED, event.data, now()
    await journal.record(new=[activity], events=[("progress", path)])
