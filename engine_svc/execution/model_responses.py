"""Turns a model's output into what is recorded: valid items, an activity for each call, and stream events.

A tool call's activity is created here, as `pending`. It runs when the runtime schedules it; see `scheduling`.
"""

import re
import secrets
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

import msgspec

from agentengine._internal import items, json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode, TurnError, over_limit
from agentengine._internal.items import Item
from agentengine._internal.specs import ModelSpec, ToolSpec
from engine_svc.execution.context import ExecutionContext
from engine_svc.execution.in_flight import raise_if_fatal
from engine_svc.execution.journal import NewEvent
from engine_svc.store.records import Activity, Detail, now
from engine_svc.store.statuses import OUTCOMES, ActivityStatus

# This is permissive, because a model may need its own form of id back. The pod gives any other model a form
# that all of them accept.
_VALID_CALL_ID = re.compile(r"[!#-\[\]-~]{1,256}")
# Calls of these kinds have activities under them, so their paths are short and contain the tool's name.
_KINDS_WITH_SCOPE = ("agent", "workflow")


def parse_spec(spec: bytes) -> ModelSpec:
    return msgspec.json.decode(spec, type=ModelSpec)


async def process(
    context: ExecutionContext, model: Activity, detail: Detail, spec: ModelSpec, output: Sequence[Item]
) -> tuple[bytes, list[Activity]]:
    """Return the response's repaired items as JSON, and an activity for each call that it makes.

    The policies are applied to each call, and `detail` is updated with what the response holds. Raises
    `TurnError` if a call's arguments are past a limit.
    """
    journal, tools = context.journal, spec.tools
    offered = _OfferedTools(tools)
    distinct = set(map(id, distinct_calls(list(filter(items.is_call, output)))))
    response = [item for item in output if not items.is_call(item) or id(item) in distinct]
    calls: list[Activity] = []
    used_ids = journal.used_call_ids(model)
    invocations: Counter[str] = Counter()
    if any(tool.kind in _KINDS_WITH_SCOPE for tool in tools):
        invocations.update(
            each.name
            for each in journal.activities.values()
            if each.scope == model.scope and each.kind in _KINDS_WITH_SCOPE
        )
    for index, call_item in enumerate(response):
        tool = offered.tool_for(call_item)
        if not items.tool_type(call_item) or (tool and tool.kind == "hosted" and tool.type != "mcp"):
            continue
        call = Activity(
            execution_id=model.execution_id,
            path=f"{model.path}/call:{len(calls)}",
            position=journal.next_position(),
            scope=model.scope,
            kind=tool.kind if tool and tool.kind != "hosted" else "tool",
            name=tool.name if tool and tool.kind != "hosted" else offered.name_for(call_item, tool),
            agent=model.agent,
            # A provider's request for approval has no `call_id`, and the provider knows it only by its own
            # id.
            call_id=unique_id(call_item["call_id"], used_ids)
            if "call_id" in call_item
            else items.call_id(call_item),
        )
        if call.kind in _KINDS_WITH_SCOPE:
            call.path = _path_in_scope(model.scope, f"{call.name}#{invocations[call.name]}")
            invocations[call.name] += 1
        _set_arguments(call, call_item, tool, context.settings)
        call.detail = msgspec.json.encode(_call_detail(call, tool, detail.hidden))
        calls.append(call)
        if items.is_call(call_item):
            name = call_item["name"] if tool else call.name
            response[index] = call_item | items.function_call(call.call_id, name, call.input.decode())
        elif "call_id" in call_item:
            response[index] = call_item | {"call_id": call.call_id}
    detail.calls = [call.path for call in calls]
    detail.shown = [each.kind for each in items.response_display_items(response)]
    detail.has_reasoning = bool(items.reasoning_summary(response))
    if context.policies:
        for call in calls:
            await context.policies.on_new_call(call)
    return msgspec.json.encode(response), calls


class _OfferedTools:
    """The tools that one request offered to the model. It matches a call to its tool as the SDK does."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._names = {tool.name for tool in tools}
        self._tools = {
            _tool_key(tool.type, tool.options.get("namespace"), tool.name, tool.mcp_server): tool
            for tool in tools
        }

    def tool_for(self, call: Item) -> ToolSpec | None:
        kind, name = items.tool_type(call), items.tool_name(call)
        if kind is None:
            return None
        # A deferred tool that has no namespace is called with its own name as the namespace.
        namespace = call.get("namespace") if call.get("namespace") != name else None
        tool = self._tools.get(_tool_key(kind, namespace or None, name, call.get("server_label", "")))
        patch_tool = self._tools.get(("apply_patch",))
        if patch_tool and not tool and (name.lower().startswith("apply_patch") or name == patch_tool.name):
            return patch_tool
        return tool

    def name_for(self, call: Item, tool: ToolSpec | None) -> str:
        """Return a name that providers accept.

        Repairing a name never turns it into that of an offered tool.
        """
        original = items.tool_name(call)
        name = valid_name(call)
        return (
            f"unknown_{secrets.token_hex(4)}"
            if not tool and name != original and name in self._names
            else name
        )


def valid_name(call: Item) -> str:
    """Return the call's tool name, changed if necessary to a form that providers accept."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", items.tool_name(call)[:64]) or "unnamed"


def _tool_key(kind: str, namespace: str | None, name: str, server: str) -> tuple[str | None, ...]:
    """Return what identifies a tool among an agent's tools. For some types, an agent has only one."""
    return {"function": (kind, namespace, name), "custom": (kind, name), "mcp": (kind, server)}.get(
        kind, (kind,)
    )


def distinct_calls(calls: Sequence[Item]) -> list[Item]:
    """Drop each call that a provider sent twice, with the same id, name and arguments.

    A call with no arguments is also dropped if one with the same id and name has some, because some servers
    send `{}` first.
    """
    keys = [(call["call_id"], call["name"]) for call in calls]
    counts = Counter(key for key in keys if key[0])
    with_arguments = {
        key for key, call in zip(keys, calls, strict=True) if not json_values.is_empty(call["arguments"])
    }
    distinct: dict[object, Item] = {}
    for index, (key, call) in enumerate(zip(keys, calls, strict=True)):
        if counts[key] < 2:
            distinct[index] = call
        elif not json_values.is_empty(call["arguments"]):
            distinct.setdefault((key, json_values.normalized(call["arguments"])), call)
        elif key not in with_arguments:
            distinct.setdefault(key, call)
    return list(distinct.values())


def is_deliverable(model: Activity, calls: list[Activity]) -> bool:
    """Whether the app's code may be given the model call's outcome."""
    return model.status in OUTCOMES and not any(each.error_code for each in (model, *calls))


def raise_if_denied(model: Activity, calls: list[Activity]) -> Activity:
    """Return `model`, or raise `TurnError` if one of its calls fails the turn."""
    for call in calls:
        raise_if_fatal(call)
    return model


def check_limits(output: Sequence[Item], settings: EngineSettings) -> None:
    """Raise the errors that `process` would, so that a held response cannot fail after it is approved."""
    for call in filter(items.tool_type, output):
        _check_arguments(items.tool_name(call)[:64], items.arguments(call).encode(), settings)


def _path_in_scope(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope else name


def stream_events(model: Activity, calls: list[Activity]) -> list[NewEvent]:
    """Return the stream's events for a model call that has ended."""
    # A call that was cancelled, or whose failure the code may catch, gets events too. The turn can go on, so
    # readers must be told to drop its text.
    detail = model.details
    if model.status not in (*OUTCOMES, ActivityStatus.CANCELLED) or model.error_code or detail.hidden:
        return []
    # There is a text event even with no text, because a reader may have to drop some from an earlier try.
    events: list[NewEvent] = [("text", model.path)]
    if not detail.withheld:
        shown: list[NewEvent] = [("item", f"{model.path}@{number}") for number in range(len(detail.shown))]
        # The hosted calls that led to the text come before it.
        first = len(list(takewhile("hosted_call".__eq__, detail.shown)))
        reasoning: list[NewEvent] = [("reasoning", model.path)] if detail.has_reasoning else []
        events = [*reasoning, *shown[:first], *events, *shown[first:]]
    if any(call.error_code for call in calls):
        return events  # A policy denied one of the calls, so none will run.
    for call in calls:
        if call.kind != "handoff":
            events.append(("tool_call", call.path))
        if call.status == ActivityStatus.FAILED:
            events.append(("tool_result", call.path))
    return events


def _set_arguments(call: Activity, item: Item, tool: ToolSpec | None, settings: EngineSettings) -> None:
    """Set the call's arguments, and fail it at once if it cannot run.

    Invalid arguments become `{}`, so that providers accept the call as history.
    """
    text = items.arguments(item)
    arguments = text.encode() if text.strip() else b"{}"
    is_object = _check_arguments(call.name, arguments, settings)
    call.input = arguments if is_object else b"{}"
    if tool is None:
        call.error = f"Agent {call.agent!r} has no tool {items.tool_name(item)[:100]!r}."
    elif not is_object and tool.kind != "handoff":
        call.error = "The arguments are not a JSON object" + (
            "." if tool.redact_fields else f": {text[:200]}"
        )
    if call.error:
        call.status, call.ended_at = ActivityStatus.FAILED, now()


def _check_arguments(name: str, arguments: bytes, settings: EngineSettings) -> bool:
    """Return whether the arguments are a JSON object. Raises `TurnError` if they are past a limit."""
    what = f"The input that the model gave tool {name!r}"
    if len(arguments) > settings.max_tool_bytes:
        message = over_limit(what, len(arguments), settings.max_tool_bytes, "--max-tool-bytes")
        raise TurnError(FailureCode.TOO_LARGE, message)
    try:
        parsed = json_values.parse(arguments, dict, settings.max_json_depth)
        json_values.check(parsed, settings.max_json_depth, exact_as_doubles=False)
    except json_values.TooDeepError as error:
        raise TurnError(FailureCode.TOO_LARGE, f"{what} cannot be used: {error}.") from None
    except msgspec.DecodeError:
        return False
    return True


def _call_detail(call: Activity, tool: ToolSpec | None, hidden: bool) -> Detail:
    if tool is None:
        return Detail(hidden=hidden)
    return Detail(
        hidden=hidden,
        target=tool.target,
        mcp_server=tool.mcp_server,
        needs_approval=tool.needs_approval and call.status == ActivityStatus.PENDING,
        repeatable=tool.rerunnable and not tool.needs_approval,
        redact_fields=tool.redact_fields,
        hosted=tool.kind == "hosted",
    )


def unique_id(given: str, used: set[str]) -> str:
    """Return `given` if it is valid and unused, and otherwise a new id. The result is added to `used`."""
    call_id = (
        given if _VALID_CALL_ID.fullmatch(given) and given not in used else f"call_{secrets.token_hex(12)}"
    )
    used.add(call_id)
    return call_id
