"""Records the hosted calls that a provider ran inside a model call, each as a tool call that has ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

import msgspec

from agentengine._internal import items
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.items import Item
from agentengine._internal.specs import HOSTED_HELPERS, ModelSpec
from engine_svc.execution import waits
from engine_svc.execution.journal import Journal, NewEvent, events_of
from engine_svc.execution.model_responses import valid_name
from engine_svc.store.records import Activity, Detail, now
from engine_svc.store.statuses import ActivityStatus

_RESULT_FIELDS = ("output", "outputs", "results", "error", "revised_prompt")


@dataclass
class HostedCalls:
    """The activities, changes and events that a response's hosted calls add to the journal."""

    new: list[Activity] = field(default_factory=list)
    # A hosted MCP call that asked for approval is in the journal already.
    changed: list[tuple[Activity, dict[str, object]]] = field(default_factory=list)
    events: list[NewEvent] = field(default_factory=list)

    @property
    def paths(self) -> list[str]:
        return [each.path for each in (*self.new, *(call for call, _ in self.changed))]


def collect(
    journal: Journal, model: Activity, spec: ModelSpec, response: Sequence[Item], hide: bool
) -> HostedCalls:
    """Return what the hosted calls in `response` add to the journal.

    With `hide`, their inputs and results are left out, because the policies have not passed that text.
    """
    found, model_detail = HostedCalls(), model.details
    paths = (
        path for number in count() if (path := f"{model.path}/hosted:{number}") not in journal.activities
    )
    for item in response:
        kind = items.hosted_type(item, response)
        if kind is None or kind in HOSTED_HELPERS:
            continue
        values: dict[str, object] = {
            "status": ActivityStatus.FAILED
            if item.get("status") == "failed" or item.get("error")
            else ActivityStatus.COMPLETED,
            "output": b"" if hide else _result_bytes(items.hosted_result(item, response) or item),
            "started_at": model.started_at,
            "ended_at": now(),
        }
        requested = _find_call(journal, item.get("approval_request_id"))
        if requested and requested.status == ActivityStatus.PENDING and requested.path not in found.paths:
            found.changed.append((requested, values))
            found.events += events_of(requested, "tool_result")
            continue
        offered = (
            tool
            for tool in spec.tools
            if (tool.type, tool.mcp_server) == (kind, item.get("server_label", ""))
        )
        redact_fields = [name for tool in offered for name in tool.redact_fields]
        detail = Detail(hosted=True, hidden=model_detail.hidden, redact_fields=redact_fields)
        call = journal.new_activity(next(paths), "tool", model.scope, valid_name(item), model.agent, detail)
        call.call_id = items.call_id(item)
        call.input = b"{}" if hide else _as_object(items.arguments(item))
        found.new.append(msgspec.structs.replace(call, **values))
    return found


def _result_bytes(item: Item) -> bytes:
    result = next(filter(None, map(item.get, _RESULT_FIELDS)), "")
    return result.encode() if isinstance(result, str) else msgspec.json.encode(result)


def _as_object(arguments: str) -> bytes:
    """Return the arguments if they are a JSON object, and otherwise `{}`."""
    try:
        msgspec.json.decode(arguments, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return b"{}"
    return arguments.encode()


def _find_call(journal: Journal, request_id: object) -> Activity | None:
    calls = (each for each in journal.activities.values() if each.kind == "tool")
    return next((each for each in calls if each.call_id == request_id), None) if request_id else None


def _matches_record(request: Item, call: Activity) -> bool:
    arguments = items.arguments(request)
    has_same_input = call.status != ActivityStatus.PENDING or call.input.decode() == (
        arguments if arguments.strip() else "{}"
    )
    return call.name == valid_name(request) and has_same_input


def reveal(journal: Journal, response: Sequence[Item]) -> list[tuple[Activity, dict[str, object]]]:
    """Return the changes that fill in what `collect` hid while the response was held."""
    changes: list[tuple[Activity, dict[str, object]]] = []
    for item in response:
        call = _find_call(journal, item.get("approval_request_id")) or _find_call(
            journal, items.call_id(item)
        )
        if call and call.details.hosted and items.hosted_type(item, response):
            result = _result_bytes(items.hosted_result(item, response) or item)
            changes.append((call, {"input": _as_object(items.arguments(item)), "output": result}))
    return changes


def check_approvals(journal: Journal, new_items: bytes) -> None:
    """Raise `TurnError` if a model input holds a hosted MCP request or approval that the journal lacks.

    The provider runs a call as soon as its input says that the call is approved, so the record must say so
    too.
    """
    # Skip the parsing unless the type's name may be there, either plainly or with JSON escapes.
    if b"mcp_approval_" not in new_items and b"\\u00" not in new_items:
        return
    for item in items.decode(new_items):
        is_request = items.tool_type(item) == "mcp"
        request_id = items.call_id(item) if is_request else items.approved_request(item)
        if request_id is None or any(request_id in turn.call_ids.split() for turn in journal.turns):
            continue
        call = _find_call(journal, request_id)
        if call is None or (is_request and not _matches_record(item, call)):
            raise TurnError(
                FailureCode.AGENT_ERROR,
                f"The runtime gave the hosted call {request_id!r}, which no model made.",
            )
        if not is_request:
            waits.check_approved(journal, call)
