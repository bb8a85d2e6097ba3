"""Lists what an execution did: its model calls, tool calls and waits."""

import contextlib
import re
from collections.abc import Mapping, Sequence

import msgspec

from agentengine._internal import items
from agentengine._internal.executions import DURABLE_WAITS, SUMMARY_SCOPE, TOOL_CALLS, WAITS
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup, paging, views
from engine_svc.store import reads
from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Execution

REDACTED = "[REDACTED]"

_MAY_HOLD_REASONING = re.compile(rb'"(reasoning|provider_data|encrypted_content)"')


class Activities:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def list(self, request: api.ListActivitiesRequest, caller: Caller) -> api.ListActivitiesResponse:
        execution = await lookup.execution_for(self._db, request, caller)
        size = paging.page_size(request.limit, default=paging.MAX_PAGE_SIZE)
        start = paging.decode_token(request.page_token, paging.Count) if request.page_token else 0
        records = await reads.listed_activities(self._db, execution.id, start, size + 1)
        hidden = await reads.redacted_fields(self._db, execution.id)
        # A removal between the two reads would have left `hidden` incomplete.
        await lookup.execution_of(self._db, execution.id)
        entries = ((each.position, _view(each, execution, hidden)) for each in records)
        shown, token = paging.page(entries, size)
        return api.ListActivitiesResponse(activities=shown, next_page_token=token)


def _view(record: Activity, owner: Execution, hidden: Mapping[str, Sequence[str]]) -> api.Activity:
    """`hidden` gives each tool's `redact_fields`."""
    detail = record.details
    if record.kind == "model":
        shown_input, shown_output = _redact_items(record.input, hidden), _redact_items(record.output, hidden)
        if record.scope.startswith(SUMMARY_SCOPE):
            # It is the history as plain text, in which `redact_fields` cannot be found.
            shown_input = "[]"
    else:
        shown_input, shown_output = (
            _redact(record.input.decode(), detail.redact_fields),
            record.output.decode(),
        )
        if record.kind in WAITS and record.output:
            shown_output = msgspec.json.encode(views.answer_of(record)).decode()
        elif record.kind in (*TOOL_CALLS, "agent", "handoff") and (
            record.status == "completed" or record.output
        ):
            shown_output = msgspec.json.encode(shown_output).decode()
        if record.kind in DURABLE_WAITS and (until := views.until_of(record, owner)):
            asked = msgspec.json.decode(record.input) | {"until": until.ToJsonString()}
            shown_input = msgspec.json.encode(asked).decode()
    return api.Activity(
        path=record.path,
        scope=record.scope,
        kind=record.kind,
        name=record.name,
        status=views.status_of(record, owner),
        input_json=shown_input,
        output_json=shown_output,
        error=record.error,
        agent=record.agent,
        call_id=record.call_id,
        tries=record.tries,
        usage=views.usage(*detail.usage) if detail.usage else None,
        started_at=views.timestamp(record.started_at),
        ended_at=views.timestamp(record.ended_at),
        answered_by=detail.answered_by,
        notes=[*record.results.notes, *detail.notes],
        policy_matches=[api.PolicyMatch(**msgspec.structs.asdict(match)) for match in detail.matches],
    )


def _redact(arguments: str, fields: Sequence[str]) -> str:
    if not fields:
        return arguments
    values = msgspec.json.decode(arguments)
    return msgspec.json.encode(
        {name: REDACTED if name in fields else value for name, value in values.items()}
    ).decode()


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
