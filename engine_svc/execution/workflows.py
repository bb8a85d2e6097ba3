"""Handles what workflow code asks of the engine: its waits, the calls of workflow tools, and its output."""

import msgspec

from agentengine._internal import items
from agentengine._internal.errors import TurnError
from agentengine._internal.executions import DURABLE_WAITS, INTERRUPT_KINDS, TOOL_INPUT, as_text
from agentengine._internal.specs import ResultDetails, WaitSpec
from agentengine._internal.wire.runtime_pb2 import Commit, Schedule
from agentengine._internal.wire.toolpod_pb2 import ModelOutput, ToolOutcome
from engine_svc.execution import scheduling, waits
from engine_svc.execution.context import ExecutionContext, Scheduled
from engine_svc.execution.in_flight import raise_if_fatal
from engine_svc.execution.journal import Journal, events_of
from engine_svc.store.records import Activity, Detail, now
from engine_svc.store.statuses import ActivityStatus

_OUTPUT_PATH = "output"
# About 300 years, in microseconds. A later deadline is cut to this, so that every client can read it.
_LONGEST_WAIT = 10**16


async def prepare_wait(context: ExecutionContext, request: Schedule, detail: Detail) -> Scheduled:
    """Prepare a sleep, a wait for a signal, or a question.

    Advancing a held question asks it, once approved.
    """
    journal = context.journal
    scheduling.check_json(context, f"The {request.kind} at {request.path}", request.input)
    spec = msgspec.json.decode(request.input, type=WaitSpec)
    detail.until = _deadline(spec, journal.execution.clock())
    activity = scheduling.find_or_create(journal, request, detail)
    if activity.path not in journal.activities:
        payload = {"prompt": spec.prompt, "response_schema": spec.schema}
        activity.input = msgspec.json.encode(
            {name: part for name, part in payload.items() if part is not None}
        )
        await _apply_policies(context, activity, spec.prompt)

    async def ask_if_approved() -> Activity:
        latest = journal.activities.get(activity.path, activity)
        if latest.status == ActivityStatus.HELD and waits.is_approved(journal, latest):
            asked = {
                "status": ActivityStatus.PENDING,
                "input": latest.results.value.encode(),
                "started_at": now(),
            }
            # The timeout is for the person who answers the question, so it begins here and not at the review.
            until = _deadline(spec, journal.execution.clock())
            await journal.record(changed=[(latest, asked | {"detail": latest.detail_with(until=until)})])
        return latest

    return activity, ask_if_approved


def _deadline(spec: WaitSpec, clock: int) -> int | None:
    until = spec.until if spec.seconds is None else clock + int(min(spec.seconds * 1e6, _LONGEST_WAIT)) + 1
    return None if until is None else max(1, min(until, clock + _LONGEST_WAIT))


async def _apply_policies(context: ExecutionContext, activity: Activity, prompt: str | None) -> None:
    """Apply the policies to a new wait. If they deny it or hold it, record it at once."""
    if not (policies := context.policies):
        return
    detail, payload, is_held = activity.details, activity.input, False
    try:
        policies.before_wait(detail)
        if prompt is not None:
            payload, is_held = await policies.on_question(payload, detail)
    except TurnError as error:
        _deny(activity, error)
    if is_held:
        asked = msgspec.json.decode(payload)
        # The reviewer also sees a schema that has more than a type, because it can hold text, such as
        # choices.
        is_plain = asked.get("response_schema", {}).keys() <= {"type"}
        _hold(activity, detail, payload, asked["prompt"] if is_plain else payload.decode())
    activity.detail = msgspec.json.encode(detail)
    activity.input = payload if activity.status == ActivityStatus.PENDING else b"{}"
    if activity.status != ActivityStatus.PENDING:
        await context.journal.record(new=[activity])


def _deny(activity: Activity, error: TurnError) -> None:
    activity.status, activity.ended_at = ActivityStatus.BLOCKED, now()
    activity.error_code, activity.error = error.code, str(error)


def _hold(activity: Activity, detail: Detail, value: bytes, text: str) -> None:
    """Hold an activity for review.

    No caller sees `value`, and the reviewer sees `text` as a model's response.
    """
    activity.status, activity.result = (
        ActivityStatus.HELD,
        msgspec.json.encode(ResultDetails(value=value.decode())),
    )
    detail.held = ModelOutput(items=msgspec.json.encode([items.assistant_message(text)])).SerializeToString()


def prepare_tool_start(context: ExecutionContext, request: Schedule, detail: Detail) -> Scheduled:
    """Prepare the start of a workflow tool's body. Its outcome is the call's arguments after the policies."""
    journal = context.journal
    call = scheduling.find_call(journal, request.path.removesuffix(TOOL_INPUT), "workflow")
    waits.check_approved(journal, call)
    request.kind = "value"
    entered = scheduling.find_or_create(journal, request, detail)

    async def enter() -> Activity:
        if entered.path in journal.activities:
            return entered
        if context.policies and (denied := await context.policies.before_tool(call)):
            await journal.record(changed=[(call, denied)])
            return call
        entered.status, entered.output, entered.ended_at = ActivityStatus.COMPLETED, call.input, now()
        started = {"status": ActivityStatus.RUNNING, "started_at": now()}
        await journal.record(new=[entered], changed=[(call, started)], ended=entered)
        context.in_flight.observer.on_reply(call)
        return entered

    return entered, enter


def prepare_tool_end(context: ExecutionContext, request: Schedule, detail: Detail) -> Scheduled:
    """Prepare the end of a workflow tool's body. Its outcome is the body's result after the policies."""
    journal, ended = context.journal, request.ended
    call = scheduling.find_call(journal, request.path, "workflow")

    async def end() -> Activity:
        if call.status == ActivityStatus.FAILED and call.started_at and call.details.after is None:
            # The body raised an error earlier, and a retry has taken it further.
            await journal.record(changed=[(call, {"status": ActivityStatus.RUNNING})])
        if call.status != ActivityStatus.RUNNING:
            return call
        scheduling.check_size(context, f"The result of tool {call.name!r}", ended.output.encode())
        scheduled = call.detail_with(after=detail.after, context=detail.context, guarded=detail.guarded)
        outcome = ToolOutcome(output=ended.output, error=ended.error)
        values: dict[str, object] = {"detail": scheduled, "ended_at": now()}
        if context.policies:
            values |= await context.policies.after_tool(
                msgspec.structs.replace(call, detail=scheduled), outcome
            )
        values |= {
            "status": ActivityStatus.COMPLETED
            if ended.status == ActivityStatus.COMPLETED
            else ActivityStatus.FAILED,
            "output": outcome.output.encode(),
            "error": outcome.error,
            "error_code": outcome.error_code,
        }
        if outcome.error_code:
            await journal.record(changed=[(call, values)])
        else:
            await journal.record(changed=[(call, values)], events=events_of(call, "tool_result"), ended=call)
        return call

    return call, end


async def screen_output(context: ExecutionContext, commit: Commit) -> Activity | None:
    """Apply the policies to a workflow's output, and change `commit` to what callers may see.

    Returns the review that the output needs first, if any.
    """
    journal = context.journal
    scheduling.check_json(context, "The workflow's output", commit.output)
    output = journal.activities.get(_OUTPUT_PATH)
    if output and context.policies:
        commit.items = await context.policies.on_session_items(commit.items, Detail())
    elif context.policies:
        detail = Detail(in_workflow=True)
        output = journal.new_activity(_OUTPUT_PATH, "output", "", "", "", detail)
        output.started_at = now()
        try:
            commit.items = await context.policies.on_session_items(commit.items, detail)
            commit.output, is_held = await context.policies.on_output(commit.output, detail)
        except TurnError as error:
            _deny(output, error)
        else:
            if is_held:
                _hold(output, detail, commit.output, as_text(commit.output))
            else:
                output.status, output.output, output.ended_at = ActivityStatus.COMPLETED, commit.output, now()
        output.detail = msgspec.json.encode(detail)
        if detail.matches or output.error_code:
            await journal.record(new=[output])
        raise_if_fatal(output)
    if output and output.status == ActivityStatus.HELD:
        if not waits.is_approved(journal, output):
            await _cancel_open_waits(journal)
            return waits.review_for(journal, output, Detail(in_workflow=True))
        released = {
            "status": ActivityStatus.COMPLETED,
            "output": output.results.value.encode(),
            "ended_at": now(),
        }
        await journal.record(changed=[(output, released)])
    # The output that the policies passed is final, even if a replay has since returned another.
    commit.output = output.output if output else commit.output
    commit.answer = as_text(commit.output)
    return None


async def _cancel_open_waits(journal: Journal) -> None:
    """Cancel the waits that the code left open, because it has ended and nobody should be asked them."""
    for wait in list(journal.activities.values()):
        if (
            wait.kind in (*INTERRUPT_KINDS, *DURABLE_WAITS)
            and wait.status == ActivityStatus.PENDING
            and not wait.path.startswith(f"{_OUTPUT_PATH}/")
        ):
            await journal.try_change(wait, {"status": ActivityStatus.CANCELLED, "ended_at": now()})
