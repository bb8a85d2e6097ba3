"""What workflow code asks of the engine: its waits, the calls of a workflow tool, and its output."""

import msgspec

from agentengine._internal import items
from agentengine._internal.errors import TurnError
from agentengine._internal.executions import DURABLE_WAITS, TOOL_INPUT, WAITS, as_text
from agentengine._internal.specs import Result, WaitSpec
from agentengine._internal.wire.runtime_pb2 import Commit, Schedule
from agentengine._internal.wire.toolpod_pb2 import ModelOutput, ToolOutcome
from engine_svc.execution import scheduling, waits
from engine_svc.execution.context import ExecutionContext
from engine_svc.execution.in_flight import raise_if_fatal
from engine_svc.execution.journal import Journal, events_of
from engine_svc.execution.scheduling import Scheduled
from engine_svc.store.records import Activity, Detail, now
from engine_svc.store.statuses import Status

_OUTPUT_PATH = "output"
# About 300 years. A later deadline is cut to this, so that every client can read it.
_LONGEST_WAIT = 10**16


async def wait(context: ExecutionContext, request: Schedule, detail: Detail) -> Scheduled:
    """A timer, a wait for a signal or a question, and what goes on once it has been answered."""
    journal = context.journal
    scheduling.check_json(context, f"The {request.kind} at {request.path}", request.input)
    spec = msgspec.json.decode(request.input, type=WaitSpec)
    detail.until = _deadline(spec, journal.execution.clock())
    activity = scheduling.known_or_new(journal, request, detail)
    if activity.path not in journal.activities:
        shown = {"prompt": spec.prompt, "response_schema": spec.schema}
        activity.input = msgspec.json.encode({name: part for name, part in shown.items() if part is not None})
        await _admit(context, activity, spec.prompt)

    async def go_on() -> Activity:
        latest = journal.activities.get(activity.path, activity)
        if latest.status == Status.HELD and waits.is_approved(journal, latest):
            asked = {"status": Status.PENDING, "input": latest.results.value.encode(), "started_at": now()}
            # Its timeout is for whoever answers it, and so begins now.
            until = _deadline(spec, journal.execution.clock())
            await journal.record(changed=[(latest, asked | {"detail": latest.detail_with(until=until)})])
        return latest

    return activity, go_on


def _deadline(spec: WaitSpec, clock: int) -> int | None:
    until = spec.until if spec.seconds is None else clock + int(min(spec.seconds * 1e6, _LONGEST_WAIT)) + 1
    return None if until is None else max(1, min(until, clock + _LONGEST_WAIT))


async def _admit(context: ExecutionContext, activity: Activity, prompt: str | None) -> None:
    """Apply the policies to a new wait. One that they deny or hold is recorded at once."""
    if not (policies := context.policies):
        return
    detail, shown, is_held = activity.details, activity.input, False
    try:
        policies.before_wait(detail)
        if prompt is not None:
            shown, is_held = await policies.on_question(shown, detail)
    except TurnError as error:
        _deny(activity, error)
    if is_held:
        asked = msgspec.json.decode(shown)
        # A schema with more than a type can hold text too, such as the choices.
        is_plain = asked.get("response_schema", {}).keys() <= {"type"}
        _hold(activity, detail, shown, asked["prompt"] if is_plain else shown.decode())
    activity.detail = msgspec.json.encode(detail)
    activity.input = shown if activity.status == Status.PENDING else b"{}"
    if activity.status != Status.PENDING:
        await context.journal.record(new=[activity])


def _deny(activity: Activity, error: TurnError) -> None:
    activity.status, activity.ended_at = Status.BLOCKED, now()
    activity.error_code, activity.error = error.code, str(error)


def _hold(activity: Activity, detail: Detail, value: bytes, text: str) -> None:
    """Keep `value` where no caller sees it, and show a reviewer `text` as they are shown a response."""
    activity.status, activity.result = Status.HELD, msgspec.json.encode(Result(value=value.decode()))
    detail.held = ModelOutput(items=msgspec.json.encode([items.assistant_message(text)])).SerializeToString()


def enter_tool(context: ExecutionContext, request: Schedule, detail: Detail) -> Scheduled:
    """Let a workflow tool's body begin. Its outcome is the call's arguments, as the policies left them."""
    journal = context.journal
    call = scheduling.call_of_kind(journal, request.path.removesuffix(TOOL_INPUT), "workflow")
    waits.check_approved(journal, call)
    request.kind = "value"
    entered = scheduling.known_or_new(journal, request, detail)

    async def enter() -> Activity:
        if entered.path in journal.activities:
            return entered
        if context.policies and (denied := await context.policies.before_tool(call)):
            await journal.record(changed=[(call, denied)])
            return call
        entered.status, entered.output, entered.ended_at = Status.COMPLETED, call.input, now()
        started = {"status": Status.RUNNING, "started_at": now()}
        await journal.record(new=[entered], changed=[(call, started)], ended=entered)
        context.in_flight.observer.replied(call)
        return entered

    return entered, enter


def end_tool(context: ExecutionContext, request: Schedule, detail: Detail) -> Scheduled:
    """Record what a workflow tool's body gave. Its outcome is that text, as the policies leave it."""
    journal, ended = context.journal, request.ended
    call = scheduling.call_of_kind(journal, request.path, "workflow")

    async def end() -> Activity:
        if call.status == Status.FAILED and call.started_at and call.details.after is None:
            # Its body raised, and a retry has now taken it further.
            await journal.record(changed=[(call, {"status": Status.RUNNING})])
        if call.status != Status.RUNNING:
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
            "status": Status.COMPLETED if ended.status == Status.COMPLETED else Status.FAILED,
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
    """Make the commit's output what callers may see. Gives the review that it needs first, if any."""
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
                output.status, output.output, output.ended_at = Status.COMPLETED, commit.output, now()
        output.detail = msgspec.json.encode(detail)
        if detail.matches or output.error_code:
            await journal.record(new=[output])
        raise_if_fatal(output)
    if output and output.status == Status.HELD:
        if not waits.is_approved(journal, output):
            await _cancel_open_waits(journal)
            return waits.review(journal, output, Detail(in_workflow=True))
        released = {"status": Status.COMPLETED, "output": output.results.value.encode(), "ended_at": now()}
        await journal.record(changed=[(output, released)])
    # What was screened stands, whatever a replay has returned since.
    commit.output = output.output if output else commit.output
    commit.answer = as_text(commit.output)
    return None


async def _cancel_open_waits(journal: Journal) -> None:
    """The code has ended, so nobody should be asked what it had left open."""
    for wait in list(journal.activities.values()):
        if (
            wait.kind in (*WAITS, *DURABLE_WAITS)
            and wait.status == Status.PENDING
            and not wait.path.startswith(f"{_OUTPUT_PATH}/")
        ):
            await journal.try_change(wait, {"status": Status.CANCELLED, "ended_at": now()})
