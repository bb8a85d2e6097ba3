"""Turns a runtime's `Schedule` for a tool call, a step or a value into an activity.

Each `prepare_` function checks the request, and returns the activity with the function that advances it. For
a tool call or a step, that function calls the dispatcher, which leads to `ToolCalls.execute` in `tool_calls`.
"""

from typing import cast

import msgspec

from agentengine._internal import json_values
from agentengine._internal.errors import FailureCode, TurnError, invalid_arguments, over_limit
from agentengine._internal.executions import ActivityKind
from agentengine._internal.wire.runtime_pb2 import Schedule
from engine_svc.execution import waits
from engine_svc.execution.context import Dispatcher, ExecutionContext, Scheduled
from engine_svc.execution.journal import Journal, events_of
from engine_svc.store.records import Activity, Detail, now
from engine_svc.store.statuses import ActivityStatus


def find_call(journal: Journal, path: str, kind: ActivityKind) -> Activity:
    """Return the call that a model made at `path`. Raises `TurnError` if it is hosted, or of another kind."""
    call = journal.recorded_call(path)
    if call.details.hosted:
        raise TurnError(
            FailureCode.AGENT_ERROR, f"The runtime asked for {call.path}, which the provider runs."
        )
    if call.kind != kind:
        raise TurnError(
            FailureCode.NONDETERMINISTIC,
            f"On replay, {call.name!r} at {call.path} is a function tool, and its record says that it is "
            f"of kind {call.kind}. Restore the agent as it was.",
        )
    return call


def prepare_tool_call(
    context: ExecutionContext, dispatcher: Dispatcher, request: Schedule, detail: Detail
) -> Scheduled:
    """Prepare a tool call. Its name and arguments come from the recorded response, not from the runtime."""
    journal = context.journal
    call = find_call(journal, request.path, "tool")
    is_new = call.status == ActivityStatus.PENDING and not call.started_at
    if is_new and request.call.invalid:

        async def record_invalid() -> Activity:
            error = invalid_arguments(request.call.invalid)
            failed = {"status": ActivityStatus.FAILED, "error": error, "ended_at": now()}
            await journal.record(changed=[(call, failed)], events=events_of(call, "tool_result"), ended=call)
            return call

        return call, record_invalid
    if call.status != ActivityStatus.FAILED:
        waits.check_approved(journal, call)

    async def run() -> Activity:
        if is_new:
            scheduled = call.detail_with(
                after=detail.after,
                context=detail.context,
                guarded=detail.guarded,
                own_context=journal.put_blob(request.call.context) if request.call.context else "",
                site=request.call.site.decode(),
                # A deploy may have moved the tool to another module while its approval was open.
                target=request.target or call.details.target,
            )
            journal.change_before_claim(call, {"detail": scheduled})
        return await dispatcher.tool(call)

    return call, run


def prepare_step(
    context: ExecutionContext, dispatcher: Dispatcher, request: Schedule, detail: Detail
) -> Scheduled:
    """Prepare a step. No model made it, so it is added to the journal before it is offered."""
    journal = context.journal
    check_json(context, f"The input of step {request.name!r}", request.input)
    detail.target, detail.site = request.target, request.call.site.decode()
    activity = find_or_create(journal, request, detail)
    activity.input = activity.input or request.input

    async def run() -> Activity:
        if activity.path not in journal.activities:
            if context.policies:
                await context.policies.on_new_call(activity)
            await journal.record(new=[activity])
        return await dispatcher.tool(activity)

    return activity, run


def prepare_value(context: ExecutionContext, request: Schedule, detail: Detail) -> Scheduled:
    """Prepare a value that the runtime has computed, or the firing of a timer. It is only recorded."""
    journal = context.journal
    if request.kind not in ("value", "timer"):
        raise TurnError(
            FailureCode.AGENT_ERROR, f"The runtime asked for an activity of kind {request.kind!r}."
        )
    check_size(context, f"The value at {request.path}", request.input)
    activity = find_or_create(journal, request, detail)

    async def record() -> Activity:
        if activity.path not in journal.activities:
            activity.status, activity.output, activity.ended_at = (
                ActivityStatus.COMPLETED,
                request.input,
                now(),
            )
            await journal.record(new=[activity], ended=activity)
        return activity

    return activity, record


def find_or_create(journal: Journal, request: Schedule, detail: Detail) -> Activity:
    """Return the journal's activity for this request, or a new one that is not recorded yet."""
    known = journal.activities.get(request.path)
    if known and known.kind != request.kind:
        raise TurnError(FailureCode.AGENT_ERROR, f"The runtime asked for {request.path} as another kind.")
    return known or journal.new_activity(
        request.path, cast(ActivityKind, request.kind), request.scope, request.name, request.agent, detail
    )


def check_size(context: ExecutionContext, what: str, encoded: bytes) -> None:
    if len(encoded) > (limit := context.settings.max_tool_bytes):
        raise TurnError(FailureCode.TOO_LARGE, over_limit(what, len(encoded), limit, "--max-tool-bytes"))


def check_json(context: ExecutionContext, what: str, encoded: bytes) -> None:
    """Raise `TurnError` unless `encoded` is JSON within the limits, so that clients can be shown it."""
    check_size(context, what, encoded)
    depth = context.settings.max_json_depth
    try:
        json_values.check(json_values.parse(encoded, object, depth), depth, exact_as_doubles=False)
    except json_values.TooDeepError as error:
        raise TurnError(FailureCode.TOO_LARGE, f"{what} cannot be used: {error}.") from None
    except msgspec.DecodeError:
        raise TurnError(FailureCode.AGENT_ERROR, f"{what} is not JSON.") from None
