"""The calls that a provider has run inside a model call. Each is recorded as a tool call that has ended."""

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
from engine_svc.store.statuses import Status

_RESULT_FIELDS = ("output", "outputs", "results", "error", "revised_prompt")


@dataclass
class HostedCalls:
    """What a response's hosted calls add to the journal."""

    new: list[Activity] = field(default_factory=list)
    # A hosted MCP call that asked for approval is in the journal already.
    changed: list[tuple[Activity, dict[str, object]]] = field(default_factory=list)
    events: list[NewEvent] = field(default_factory=list)

    @property
    def paths(self) -> list[str]:
        return [each.path for each in (*self.new, *(call for call, _ in self.changed))]


def read(
    journal: Journal, model: Activity, spec: ModelSpec, response: Sequence[Item], hide: bool
) -> HostedCalls:
    """With `hide`, only that they ran is recorded, since a policy has not let their text through."""
    found, of_model = HostedCalls(), model.details
    paths = (
        path for number in count() if (path := f"{model.path}/hosted:{number}") not in journal.activities
    )
    for item in response:
        kind = items.hosted_type(item, response)
        if kind is None or kind in HOSTED_HELPERS:
            continue
        values: dict[str, object] = {
            "status": Status.FAILED
            if item.get("status") == "failed" or item.get("error")
            else Status.COMPLETED,
            "output": b"" if hide else _result(items.hosted_result(item, response) or item),
            "started_at": model.started_at,
            "ended_at": now(),
        }
        asked = _request(journal, item.get("approval_request_id"))
        if asked and asked.status == Status.PENDING and asked.path not in found.paths:
            found.changed.append((asked, values))
            found.events += events_of(asked, "tool_result")
            continue
        offered = (
            tool
            for tool in spec.tools
            if (tool.type, tool.mcp_server) == (kind, item.get("server_label", ""))
        )
        redact_fields = [name for tool in offered for name in tool.redact_fields]
        detail = Detail(hosted=True, hidden=of_model.hidden, redact_fields=redact_fields)
        call = journal.new_activity(next(paths), "tool", model.scope, valid_name(item), model.agent, detail)
        call.call_id = items.call_id(item)
        call.input = b"{}" if hide else _as_object(items.arguments(item))
        found.new.append(msgspec.structs.replace(call, **values))
    return found


def _result(item: Item) -> bytes:
    given = next(filter(None, map(item.get, _RESULT_FIELDS)), "")
    return given.encode() if isinstance(given, str) else msgspec.json.encode(given)


def _as_object(arguments: str) -> bytes:
    try:
        msgspec.json.decode(arguments, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return b"{}"
    return arguments.encode()


def _request(journal: Journal, request_id: object) -> Activity | None:
    calls = (each for each in journal.activities.values() if each.kind == "tool")
    return next((each for each in calls if each.call_id == request_id), None) if request_id else None


def _is_as_recorded(request: Item, call: Activity) -> bool:
    given = items.arguments(request)
    has_same_input = call.status != Status.PENDING or call.input.decode() == (
        given if given.strip() else "{}"
    )
    return call.name == valid_name(request) and has_same_input


def revealed(journal: Journal, response: Sequence[Item]) -> list[tuple[Activity, dict[str, object]]]:
    """The inputs and results that `read` hid while this response was held."""
    changes: list[tuple[Activity, dict[str, object]]] = []
    for item in response:
        call = _request(journal, item.get("approval_request_id")) or _request(journal, items.call_id(item))
        if call and call.details.hosted and items.hosted_type(item, response):
            result = _result(items.hosted_result(item, response) or item)
            changes.append((call, {"input": _as_object(items.arguments(item)), "output": result}))
    return changes


def check_approvals(journal: Journal, new_items: bytes) -> None:
    """The provider runs a call once its input says that it is approved, so the record must say so too."""
    if b"mcp_approval_" not in new_items and b"\\u00" not in new_items:
        return
    for item in items.decode(new_items):
        is_request = items.tool_type(item) == "mcp"
        request_id = items.call_id(item) if is_request else items.approved_request(item)
        if request_id is None or any(request_id in turn.call_ids.split() for turn in journal.turns):
            continue
        call = _request(journal, request_id)
        if call is None or (is_request and not _is_as_recorded(item, call)):
            raise TurnError(
                FailureCode.AGENT_ERROR,
                f"The runtime gave the hosted call {request_id!r}, which no model made.",
            )
        if not is_request:
            waits.check_approved(journal, call)
