"""Converts stored records to the public API's messages, which are called views here."""

from typing import Any

import msgspec
from google.protobuf.timestamp_pb2 import Timestamp

from agentengine._internal import items, money
from agentengine._internal.executions import INTERRUPT_KINDS, OPEN, POD_CALLS
from agentengine._internal.http_api.answers import answer_message
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.policies import reviews
from engine_svc.store import reads
from engine_svc.store.answer_log import LoggedAnswer
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, Detail, Execution, Session, digest, now

# The limit on the completed calls that a failed turn shows, so that a client with gRPC's default limits can
# always read why it failed.
_COMPLETED_CALLS_BYTES = 1024 * 1024


def timestamp(microseconds: int | None) -> Timestamp | None:
    if microseconds is None:
        return None
    return Timestamp(seconds=microseconds // 1_000_000, nanos=microseconds % 1_000_000 * 1000)


def status_value(status: str) -> api.ExecutionStatus.ValueType:
    return api.ExecutionStatus.Value(f"EXECUTION_STATUS_{status.upper()}")


def usage(tokens: tuple[int, int, int, int], cache_write_tokens: int, cost: int | None) -> api.Usage:
    input_tokens, cached_tokens, output_tokens, reasoning_tokens = tokens
    return api.Usage(
        input_tokens=input_tokens,
        cached_tokens=cached_tokens,
        output_tokens=output_tokens,
        reasoning_tokens=reasoning_tokens,
        total_tokens=input_tokens + output_tokens,
        cache_write_tokens=cache_write_tokens,
        cost_usd=None if cost is None else money.dollars(cost),
    )


def usage_of_call(detail: Detail) -> api.Usage | None:
    return usage(detail.usage, detail.cache_write_tokens, detail.cost) if detail.usage else None


def tool_call(activity: Activity) -> api.ToolCall:
    return api.ToolCall(call_id=activity.call_id, name=activity.name, args_json=activity.input.decode())


def message_id(execution_id: str, path: str) -> str:
    """Return the public id of the text of the model call at this path."""
    return f"msg_{digest(execution_id.encode(), path.encode())[:20]}"


def interrupt_id(wait: Activity | LoggedAnswer) -> str:
    return f"int_{digest(wait.execution_id.encode(), wait.path.encode())[:20]}"


def answer_of(wait: Activity) -> dict[str, Any]:
    """Return a wait's answer as it was given, including the fields that are stored outside its output."""
    answer: dict[str, Any] = msgspec.json.decode(wait.output)
    detail = wait.details
    annotations = {"note": detail.note, "on_behalf_of": detail.on_behalf_of or None}
    return answer | {name: value for name, value in annotations.items() if value is not None}


def is_answerable(wait: Activity, record: Execution, time: int | None = None) -> bool:
    """Whether the wait is an interrupt that can be answered at this time, by default now."""
    detail = wait.details
    is_open = record.status == "suspended" or (record.status in OPEN and detail.in_workflow)
    is_in_time = detail.until is None or detail.until > (time or now()) + record.skipped
    return wait.kind in INTERRUPT_KINDS and wait.status == "pending" and is_open and is_in_time


def until_of(wait: Activity, record: Execution) -> Timestamp | None:
    """Return the real time at which the wait ends. The turn's clock is ahead if timers were skipped."""
    until = wait.details.until
    return timestamp(until and max(0, until - record.skipped))


def question(encoded: bytes | str, until: Timestamp | None = None) -> api.Question:
    wait_input = msgspec.json.decode(encoded)
    schema = msgspec.json.encode(wait_input.get("response_schema", {})).decode()
    return api.Question(prompt=wait_input.get("prompt"), response_schema_json=schema, until=until)


def interrupt(wait: Activity, record: Execution) -> api.Interrupt:
    view = api.Interrupt(id=interrupt_id(wait), answered_at=timestamp(wait.ended_at))
    if wait.kind == "review":
        names = [match.name for match in wait.details.matches]
        view.guardrail_review.CopyFrom(reviews.view(wait.execution_id, wait.path, wait.agent, names))
    elif wait.kind == "question":
        view.question.CopyFrom(question(wait.input, until_of(wait, record)))
    else:
        view.tool_call.CopyFrom(tool_call(wait))
    if wait.output:
        view.answer.CopyFrom(answer_message(answer_of(wait)))
        view.answered_by = wait.details.answered_by
    return view


def items_of(model: Activity) -> list[api.Item]:
    """Return what a model's response shows to callers besides its text, such as citations and files."""
    return reviews.as_items(items.response_display_items(items.decode(model.output), model.results.files))


async def execution(db: Database, record: Execution, *, with_items: bool = True) -> api.Execution:
    """Read the activities that an execution's view needs, and return the view."""
    activities: list[Activity] = []
    if record.status == "suspended" or (record.status in OPEN and record.has_waits):
        activities = await reads.open_waits(db, record.id)
        latest = await find(db, Execution, id=record.id)
        if latest and latest.epoch != record.epoch:  # It was answered between the two reads.
            return await execution(db, latest, with_items=with_items)
    elif record.has_items and with_items:
        activities = await reads.completed_model_calls(db, record.id)
    elif record.status in ("error", "cancelled"):
        activities = await reads.started_tool_calls(db, record.id)
    return execution_at(record, activities, now())


def execution_at(record: Execution, activities: list[Activity], time: int) -> api.Execution:
    """Return an execution's view as of `time`, without reading the store.

    `activities` are the waits of an open turn, the model calls of a completed one, or else the started tool
    calls.
    """
    view = api.Execution(
        execution_id=record.id,
        session_id=record.session_id,
        user_id=record.user_id,
        app=record.app,
        app_version=record.app_version,
        status=status_value(record.status),
        response=record.response,
        output_json=_output(record),
        usage=usage(
            (record.input_tokens, record.cached_tokens, record.output_tokens, record.reasoning_tokens),
            record.cache_write_tokens,
            record.cost,
        ),
        error=record.error,
        error_code=record.error_code,
        attempts=record.attempts,
        queued=bool(record.queued),
        message_preview=record.message_preview,
        created_at=timestamp(record.created_at),
        updated_at=timestamp(record.updated_at),
    )
    if record.status in OPEN:
        view.interrupts.extend(
            interrupt(each, record) for each in activities if is_answerable(each, record, time)
        )
        view.waiting_for.extend(
            _waiting_for(each, record) for each in activities if each.kind not in INTERRUPT_KINDS
        )
    elif record.status == "completed":
        view.items.extend(
            item for model in activities for item in items_of(model) if item.kind != "hosted_call"
        )
    else:
        max_bytes = _COMPLETED_CALLS_BYTES // max(1, 2 * len(activities))
        view.completed_tool_calls.extend(_completed_call(call, record, max_bytes) for call in activities)
    return view


def _output(record: Execution) -> str:
    """Return the turn's output as JSON, or "" if it has none."""
    if record.response_format == "text":
        return msgspec.json.encode(record.response).decode()
    return (record.response or "null") if record.response_format else ""


def _waiting_for(wait: Activity, record: Execution) -> api.WaitingFor:
    kind, name = ("signal", wait.name) if wait.kind == "signal" else ("timer", "")
    return api.WaitingFor(kind=kind, name=name, until=until_of(wait, record))


def _completed_call(call: Activity, record: Execution, max_bytes: int) -> api.CompletedToolCall:
    detail = call.details
    view = api.CompletedToolCall(
        call=tool_call(call),
        status=activity_status(call, record),
        result="" if detail.guarded or detail.hidden else call.output[:max_bytes].decode(errors="ignore"),
        truncated=max(len(call.input), len(call.output)) > max_bytes,
    )
    if len(call.input) > max_bytes:
        view.call.args_json = ""
    return view


def activity_status(activity: Activity, record: Execution) -> str:
    """Return the activity's status. One that was still open when its turn ended gets a final status."""
    if record.status in OPEN:
        return activity.status
    if activity.status == "pending":
        return "unknown" if activity.kind in POD_CALLS and activity.started_at else "skipped"
    if activity.status == "running" and activity.kind in ("agent", "run", "workflow"):
        return "failed" if record.status == "error" else "cancelled"
    return activity.status


def session(record: Session, message_preview: str = "") -> api.Session:
    return api.Session(
        session_id=record.id,
        user_id=record.user_id,
        app=record.app,
        turns=record.turns,
        open_execution_id=record.last_execution if record.busy else "",
        message_preview=message_preview,
        created_at=timestamp(record.created_at),
    )
