"""Builds the messages that the engine sends to an attempt: its `Start`, and each activity's `Outcome`."""

from collections.abc import Iterable

from agentengine._internal import optimizations
from agentengine._internal.executions import DURABLE_WAITS, POD_CALLS, TOOL_CALLS
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire import runtime_pb2 as wire
from engine_svc.execution import waits
from engine_svc.execution.context import ExecutionContext
from engine_svc.execution.journal import Journal
from engine_svc.store.records import Activity
from engine_svc.store.statuses import ActivityStatus

# The kinds of activity that the runtime schedules. It only marks the other kinds, or never hears of them.
_SCHEDULED_KINDS = ("model", "tool", "step", "approval", "timer", "value", *DURABLE_WAITS)
# How many bytes of recorded outcomes a `Start` may hold. The runtime asks for the rest one at a time.
_MAX_START_OUTCOME_BYTES = 1024 * 1024


async def build_start(context: ExecutionContext, unrecorded: Iterable[Activity]) -> wire.Start:
    """Return the message that tells a new attempt how the turn stands.

    `unrecorded` are the model calls in flight, which enter the journal only when they end.
    """
    journal, settings = context.journal, context.settings
    execution = journal.execution
    activities = [each for each in (*journal.activities.values(), *unrecorded) if _was_scheduled(each)]
    record = [_recorded_activity(each) for each in activities]
    if optimizations.ARE_ON:
        _add_outcomes(journal, record)
    return wire.Start(
        app=execution.app,
        execution_id=execution.id,
        session_id=execution.session_id,
        user_id=execution.user_id,
        message=execution.message,
        content=execution.content or b"",
        input=execution.input or b"",
        started_at=execution.started_at,
        request_context=execution.context,
        state=journal.session.state,
        turns=[turn.items for turn in journal.turns[journal.first_turn :]],
        first_turn=journal.first_turn,
        session_context=(journal.turns and journal.turns[-1].context) or b"",
        summary=(journal.turns and journal.turns[-1].summary) or b"",
        failed_turns=context.failed_turns,
        pinned=await journal.get_blob(execution.pinned, shared=True),
        record=record,
        contexts={key: await journal.get_blob(key) for key in {each.context for each in record} - {""}},
        heartbeat_seconds=settings.stuck_seconds / 4,
        max_agent_depth=settings.max_agent_depth,
        max_context_bytes=settings.max_tool_bytes,
        trace=tracing.current().trace,
        is_traced=context.trace is not None,
        traces_content=context.trace is not None and context.trace.has_content,
    )


def _add_outcomes(journal: Journal, record: list[wire.Recorded]) -> None:
    """Add the outcomes that an earlier attempt acted on, which saves a replay a round trip for each.

    The engine still compares the requests afterwards, in order, so a replay that diverges starts nothing.
    """
    acted_on, bytes_left = max((each.after for each in record), default=0), _MAX_START_OUTCOME_BYTES
    for recorded in record:
        if 0 < recorded.sequence <= acted_on:
            message = build_outcome(journal, journal.activities[recorded.path])
            if (bytes_left := bytes_left - message.ByteSize()) < 0:
                return
            recorded.outcome.CopyFrom(message)


def _was_scheduled(activity: Activity) -> bool:
    if activity.kind in TOOL_CALLS:
        # A tool call enters the journal when the model makes it, which is before the runtime schedules it.
        return bool(activity.sequence or activity.details.after is not None)
    return activity.kind in _SCHEDULED_KINDS and not activity.is_app_span


def _recorded_activity(activity: Activity) -> wire.Recorded:
    detail = activity.details
    return wire.Recorded(
        path=activity.path,
        kind=activity.kind,
        scope=activity.scope,
        sequence=activity.sequence,
        after=detail.after,
        fingerprint=detail.fingerprint,
        context=detail.context,
        guarded=detail.guarded,
        in_workflow=detail.in_workflow,
        name=activity.name,
        # A call that its pod has cancelled is offered again, so the code must still ask for it.
        withdrawn=activity.status == ActivityStatus.CANCELLED and activity.kind not in POD_CALLS,
    )


def build_outcome(journal: Journal, activity: Activity) -> wire.Outcome:
    message = wire.Outcome(
        path=activity.path,
        sequence=activity.sequence,
        failed=activity.status != ActivityStatus.COMPLETED,
        output=activity.output,
        # The files that a model's tools made are for callers alone.
        result=b"" if activity.kind == "model" and activity.output else activity.result or b"",
        error=activity.error,
        time=activity.delivered_at,
    )
    if activity.kind in DURABLE_WAITS:
        message.until = activity.details.until or 0
    if activity.kind == "model":
        detail = activity.details
        message.calls.extend(_recorded_call(journal, call) for call in journal.calls_of(activity))
        message.usage.extend(detail.usage or ())
        message.cache_write_tokens = detail.cache_write_tokens
        message.raw_usage = detail.raw_usage
        message.deltas.extend(detail.deltas)
    return message


def _recorded_call(journal: Journal, call: Activity) -> wire.RecordedCall:
    """Describe a call in a model's response to the runtime.

    The record says whether the call waited for approval. A replay must not decide that again, because a
    deploy may change which arguments are valid for the tool.
    """
    detail = call.details
    return wire.RecordedCall(
        call_id=call.call_id,
        path=call.path,
        name=call.name,
        kind=call.kind,
        needs_approval=detail.needs_approval,
        was_asked=waits.find_wait(journal, call) is not None,
        is_decided=call.status != ActivityStatus.PENDING or detail.after is not None,
        invalid=call.error if call.status == ActivityStatus.FAILED and not call.started_at else "",
    )
