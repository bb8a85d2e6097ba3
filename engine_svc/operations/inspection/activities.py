"""Lists what an execution did: its model calls, tool calls and waits."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from agentengine._internal import items
from agentengine._internal.executions import (
    DURABLE_WAITS,
    INTERRUPT_KINDS,
    OPEN,
    POD_CALLS,
    SUMMARY_SCOPE,
    TOOL_CALLS,
)
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup, paging, views
from engine_svc.store import reads
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, Execution, now, read_session_blob, redacted

_MAY_HOLD_REASONING = re.compile(rb'"(reasoning|provider_data|encrypted_content)"')


class _SpecInstructions(msgspec.Struct):
    """The part of a `ModelSpec` that the listing shows."""

    instructions: str | None = None


class Activities:
    """Serves ListActivities, with each tool's `redact_fields` hidden."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def list(self, request: api.ListActivitiesRequest, caller: Caller) -> api.ListActivitiesResponse:
        execution = await lookup.authorized_execution(self._db, request, caller)
        size = paging.page_size(request.limit, default=paging.MAX_PAGE_SIZE)
        start = paging.decode_token(request.page_token, paging.Count) if request.page_token else 0
        records = await reads.listed_activities(self._db, execution.id, start, size + 1)
        redact_fields = await self._redacted_fields(execution)
        tries: dict[str, list[Activity]] = defaultdict(list)
        for each in await reads.failed_tries(self._db, execution.id):
            tries[each.parent_path].append(each)
        page = paging.Page[api.Activity](size)
        # Blobs are read only for the activities that the page reaches, because each may have a large context.
        blobs = {"": b""}
        for record in records:
            view, keys = _view(record, execution, redact_fields), _blob_keys(record)
            for key in set(keys) - blobs.keys():
                blobs[key] = await read_session_blob(self._db, execution.session_id, key) or b""
            spec, context = (blobs[key] for key in keys)
            view.instructions = (
                spec and msgspec.json.decode(spec, type=_SpecInstructions).instructions
            ) or ""
            view.context_json = "" if context in (b"null", b"{}") else context.decode()
            _add_tries(view, record, tries[record.path])
            if not page.add(record.position, view):
                break
        # Raise NOT_FOUND if the execution was removed between the reads, since `redact_fields` may then be
        # incomplete.
        await lookup.get_execution(self._db, execution.id)
        return api.ListActivitiesResponse(activities=page.entries, next_page_token=page.token)

    async def _redacted_fields(self, execution: Execution) -> Mapping[str, Sequence[str]]:
        """Return the `redact_fields` of each tool, by the tool's name.

        The turns that failed just before this one count too, because a model's input includes their calls.
        """
        redact_fields = await reads.redacted_fields(self._db, execution.id)
        while (earlier := await find(self._db, Execution, id=execution.previous)) and (
            earlier.status != "completed"
        ):
            redact_fields, execution = (
                await reads.redacted_fields(self._db, earlier.id) | redact_fields,
                earlier,
            )
        return redact_fields


def _blob_keys(record: Activity) -> tuple[str, str]:
    """Return the digests of the activity's model spec and run context. Either may be empty."""
    detail = record.details
    return detail.spec, detail.own_context or detail.context


def _add_tries(view: api.Activity, record: Activity, model_tries: Sequence[Activity]) -> None:
    """Add the activity's earlier tries to its view.

    A model call's failed tries are activities of their own, given in `model_tries`. Those of a tool call or a
    step are in its details.
    """
    for each in model_tries:
        detail = each.details
        # A try can end before its `sent_at`, because the pod began its backoff before the engine heard of it.
        # So the start is capped at the end.
        try_started_at = detail.sent_at and min(detail.sent_at, each.ended_at or detail.sent_at)
        view.earlier_tries.add(
            error=each.error,
            started_at=views.timestamp(try_started_at),
            ended_at=views.timestamp(each.ended_at),
            usage=views.usage_of_call(detail),
        )
    for error, started_at, ended_at in map(msgspec.structs.astuple, record.details.earlier_tries):
        view.earlier_tries.add(
            error=error, started_at=views.timestamp(started_at), ended_at=views.timestamp(ended_at)
        )
    sent_at, end = record.last_sent_at(model_tries), view.ended_at.ToMicroseconds()
    if model_tries and (end or sent_at <= now()):
        view.last_try_at.FromMicroseconds(min(sent_at, end or sent_at))
    view.tries = max(view.tries, len(model_tries) + 1)


def _view(record: Activity, execution: Execution, redact_fields: Mapping[str, Sequence[str]]) -> api.Activity:
    """Return an activity as the API shows it. `redact_fields` has the fields to hide for each tool."""
    detail = record.details
    if record.kind == "model":
        shown_input, shown_output = (
            _redact_items(record.input, redact_fields),
            _redact_items(record.output, redact_fields),
        )
        if detail.draft:
            shown_output = msgspec.json.encode([items.assistant_message(detail.draft)]).decode()
        if record.scope.startswith(SUMMARY_SCOPE):
            # A summary's input is the history as plain text, in which `redact_fields` cannot be found. So
            # none of it is shown.
            shown_input = "[]"
    else:
        shown_input, shown_output = (
            _redact(record.input.decode(), detail.redact_fields),
            record.output.decode(),
        )
        if record.kind in INTERRUPT_KINDS and record.output:
            answer = views.answer_of(record)
            if "args" in answer:
                answer["args"] = redacted(answer["args"], detail.redact_fields)
            shown_output = msgspec.json.encode(answer).decode()
        elif record.kind in (*TOOL_CALLS, "agent", "handoff") and (
            record.status == "completed" or record.output
        ):
            shown_output = msgspec.json.encode(shown_output).decode()
        if record.kind in DURABLE_WAITS and (until := views.until_of(record, execution)):
            wait_input = msgspec.json.decode(record.input) | {"until": until.ToJsonString()}
            shown_input = msgspec.json.encode(wait_input).decode()
    # A model call that was unfinished when its turn ended is shown as cancelled.
    was_cut_off = record.is_unfinished_model_call and execution.status not in OPEN
    return api.Activity(
        path=record.path,
        scope=record.scope,
        kind=record.kind,
        name=record.name,
        status="cancelled" if was_cut_off else views.activity_status(record, execution),
        input_json=shown_input,
        output_json=shown_output,
        error=record.error,
        agent=record.agent,
        call_id=record.call_id,
        tries=record.tries,
        usage=views.usage_of_call(detail),
        started_at=views.timestamp(record.started_at),
        ended_at=views.timestamp(execution.updated_at if was_cut_off else record.ended_at),
        answered_by=detail.answered_by,
        resolved_by=detail.resolved_by,
        idempotency_key=record.idempotency_key if record.kind in POD_CALLS and not detail.hosted else "",
        original_input_json=detail.original_input and _redact(detail.original_input, detail.redact_fields),
        notes=[*record.results.notes, *detail.notes],
        policy_matches=[api.PolicyMatch(**msgspec.structs.asdict(match)) for match in detail.matches],
    )


def _redact(arguments: str, fields: Sequence[str]) -> str:
    if not fields:
        return arguments
    return msgspec.json.encode(redacted(msgspec.json.decode(arguments), fields)).decode()


def _redact_items(encoded: bytes, redact_fields: Mapping[str, Sequence[str]]) -> str:
    """Return the JSON of a model's items, without reasoning or the values of redacted fields."""
    if not encoded or not (redact_fields or _MAY_HOLD_REASONING.search(encoded)):
        return encoded.decode()
    visible = [items.without_reasoning(item) for item in items.decode(encoded)]
    for index, call in enumerate(visible):
        if fields := redact_fields.get(items.tool_name(call)):
            # A hosted call's arguments are as the provider gave them, and may not be an object.
            with contextlib.suppress(msgspec.DecodeError, AttributeError):
                visible[index] = items.with_arguments(call, _redact(items.arguments(call), fields))
    return msgspec.json.encode(visible).decode()
