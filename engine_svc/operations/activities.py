"""Lists what an execution did: its model calls, tool calls and waits."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from agentengine._internal import items
from agentengine._internal.executions import DURABLE_WAITS, OPEN, POD_CALLS, SUMMARY_SCOPE, TOOL_CALLS, WAITS
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup, paging, views
from engine_svc.store import reads
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, Execution, now, read_session_blob, redacted

_MAY_HOLD_REASONING = re.compile(rb'"(reasoning|provider_data|encrypted_content)"')


class _Spec(msgspec.Struct):
    """As much of a `ModelSpec` as is shown."""

    instructions: str | None = None


class Activities:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def list(self, request: api.ListActivitiesRequest, caller: Caller) -> api.ListActivitiesResponse:
        execution = await lookup.execution_for(self._db, request, caller)
        size = paging.page_size(request.limit, default=paging.MAX_PAGE_SIZE)
        start = paging.decode_token(request.page_token, paging.Count) if request.page_token else 0
        records = await reads.listed_activities(self._db, execution.id, start, size + 1)
        hidden = await self._redacted_fields(execution)
        tries: dict[str, list[Activity]] = defaultdict(list)
        for each in await reads.failed_tries(self._db, execution.id):
            tries[each.parent_path].append(each)
        page = paging.Page[api.Activity](size)
        # Each activity may have a large context of its own, so none is read before the page has come to it.
        blobs = {"": b""}
        for record in records:
            view, keys = _view(record, execution, hidden), _blob_keys(record)
            for key in set(keys) - blobs.keys():
                blobs[key] = await read_session_blob(self._db, execution.session_id, key) or b""
            spec, context = (blobs[key] for key in keys)
            view.instructions = (spec and msgspec.json.decode(spec, type=_Spec).instructions) or ""
            view.context_json = "" if context in (b"null", b"{}") else context.decode()
            _add_tries(view, record, tries[record.path])
            if not page.add(record.position, view):
                break
        # A removal between the reads would have left `hidden` incomplete.
        await lookup.execution_of(self._db, execution.id)
        return api.ListActivitiesResponse(activities=page.entries, next_page_token=page.token)

    async def _redacted_fields(self, execution: Execution) -> Mapping[str, Sequence[str]]:
        """By tool. A model's input also has the calls of the turns that failed just before this one."""
        hidden = await reads.redacted_fields(self._db, execution.id)
        while (earlier := await find(self._db, Execution, id=execution.previous)) and (
            earlier.status != "completed"
        ):
            hidden, execution = await reads.redacted_fields(self._db, earlier.id) | hidden, earlier
        return hidden


def _blob_keys(record: Activity) -> tuple[str, str]:
    """The digests of its spec and its run context. Either may be empty."""
    detail = record.details
    return detail.spec, detail.own_context or detail.context


def _add_tries(view: api.Activity, record: Activity, of_model: Sequence[Activity]) -> None:
    for each in of_model:
        detail = each.details
        # The pod's wait began before the engine heard of it, so a try can end before it was due.
        began = detail.sent_at and min(detail.sent_at, each.ended_at or detail.sent_at)
        view.earlier_tries.add(
            error=each.error,
            started_at=views.timestamp(began),
            ended_at=views.timestamp(each.ended_at),
            usage=views.usage_of_call(detail),
        )
    for error, started_at, ended_at in map(msgspec.structs.astuple, record.details.earlier_tries):
        view.earlier_tries.add(
            error=error, started_at=views.timestamp(started_at), ended_at=views.timestamp(ended_at)
        )
    sent_at, end = record.last_sent_at(of_model), view.ended_at.ToMicroseconds()
    if of_model and (end or sent_at <= now()):
        view.last_try_at.FromMicroseconds(min(sent_at, end or sent_at))
    view.tries = max(view.tries, len(of_model) + 1)


def _view(record: Activity, owner: Execution, hidden: Mapping[str, Sequence[str]]) -> api.Activity:
    """`hidden` gives each tool's `redact_fields`."""
    detail = record.details
    if record.kind == "model":
        shown_input, shown_output = _redact_items(record.input, hidden), _redact_items(record.output, hidden)
        if detail.draft:
            shown_output = msgspec.json.encode([items.assistant_message(detail.draft)]).decode()
        if record.scope.startswith(SUMMARY_SCOPE):
            # It is the history as plain text, in which `redact_fields` cannot be found.
            shown_input = "[]"
    else:
        shown_input, shown_output = (
            _redact(record.input.decode(), detail.redact_fields),
            record.output.decode(),
        )
        if record.kind in WAITS and record.output:
            answer = views.answer_of(record)
            if "args" in answer:
                answer["args"] = redacted(answer["args"], detail.redact_fields)
            shown_output = msgspec.json.encode(answer).decode()
        elif record.kind in (*TOOL_CALLS, "agent", "handoff") and (
            record.status == "completed" or record.output
        ):
            shown_output = msgspec.json.encode(shown_output).decode()
        if record.kind in DURABLE_WAITS and (until := views.until_of(record, owner)):
            asked = msgspec.json.decode(record.input) | {"until": until.ToJsonString()}
            shown_input = msgspec.json.encode(asked).decode()
    # The turn ended under it.
    was_cut_off = record.is_unfinished_model_call and owner.status not in OPEN
    return api.Activity(
        path=record.path,
        scope=record.scope,
        kind=record.kind,
        name=record.name,
        status="cancelled" if was_cut_off else views.status_of(record, owner),
        input_json=shown_input,
        output_json=shown_output,
        error=record.error,
        agent=record.agent,
        call_id=record.call_id,
        tries=record.tries,
        usage=views.usage_of_call(detail),
        started_at=views.timestamp(record.started_at),
        ended_at=views.timestamp(owner.updated_at if was_cut_off else record.ended_at),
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


def _redact_items(encoded: bytes, hidden: Mapping[str, Sequence[str]]) -> str:
    if not encoded or not (hidden or _MAY_HOLD_REASONING.search(encoded)):
        return encoded.decode()
    shown = [items.without_reasoning(item) for item in items.decode(encoded)]
    for index, call in enumerate(shown):
        if fields := hidden.get(items.tool_name(call)):
            # A hosted call's arguments are as the provider gave them, and may not be an object.
            with contextlib.suppress(msgspec.DecodeError, AttributeError):
                shown[index] = items.with_arguments(call, _redact(items.arguments(call), fields))
    return msgspec.json.encode(shown).decode()
