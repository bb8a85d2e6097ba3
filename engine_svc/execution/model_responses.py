"""Turns a model's output into what is recorded: valid items, and an activity for each call."""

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
from engine_svc.store.statuses import OUTCOMES, Status

# A model may need its own form of id back. The pod gives any other model a form that all of them take.
_VALID_CALL_ID = re.compile(r"[!#-\[\]-~]{1,256}")
# These calls have activities under them, so their paths are short and hold the tool's name.
_WITH_SCOPE = ("agent", "workflow")


def parse_spec(spec: bytes) -> ModelSpec:
    return msgspec.json.decode(spec, type=ModelSpec)


async def read(
    context: ExecutionContext, model: Activity, detail: Detail, spec: ModelSpec, output: Sequence[Item]
) -> tuple[bytes, list[Activity]]:
    """The response's items, and its calls as the policies leave them, noted in `detail`.

    Raises `TurnError` for arguments past a limit.
    """
    journal, tools = context.journal, spec.tools
    offered = _Offered(tools)
    distinct = set(map(id, distinct_calls(list(filter(items.is_call, output)))))
    response = [item for item in output if not items.is_call(item) or id(item) in distinct]
    calls: list[Activity] = []
    used_ids = journal.call_ids(model)
    invocations: Counter[str] = Counter()
    if any(tool.kind in _WITH_SCOPE for tool in tools):
        invocations.update(
            each.name
            for each in journal.activities.values()
            if each.scope == model.scope and each.kind in _WITH_SCOPE
        )
    for index, given in enumerate(response):
        tool = offered.tool_for(given)
        if not items.tool_type(given) or (tool and tool.kind == "hosted" and tool.type != "mcp"):
            continue
        call = Activity(
            execution_id=model.execution_id,
            path=f"{model.path}/call:{len(calls)}",
            position=journal.next_position(),
            scope=model.scope,
            kind=tool.kind if tool and tool.kind != "hosted" else "tool",
            name=tool.name if tool and tool.kind != "hosted" else offered.name_for(given, tool),
            agent=model.agent,
            # The provider knows its request for approval only by its own id.
            call_id=unique_id(given["call_id"], used_ids) if "call_id" in given else items.call_id(given),
        )
        if call.kind in _WITH_SCOPE:
            call.path = in_scope(model.scope, f"{call.name}#{invocations[call.name]}")
            invocations[call.name] += 1
        _fill_in(call, given, tool, context.settings)
        call.detail = msgspec.json.encode(_detail(call, tool, detail.hidden))
        calls.append(call)
        if items.is_call(given):
            name = given["name"] if tool else call.name
            response[index] = given | items.function_call(call.call_id, name, call.input.decode())
        elif "call_id" in given:
            response[index] = given | {"call_id": call.call_id}
    detail.calls = [call.path for call in calls]
    detail.shown = [each.kind for each in items.response_display_items(response)]
    detail.has_reasoning = bool(items.reasoning_summary(response))
    if context.policies:
        for call in calls:
            await context.policies.on_new_call(call)
    return msgspec.json.encode(response), calls


class _Offered:
    """The tools of one request, found as the SDK finds them."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._names = {tool.name for tool in tools}
        self._tools = {
            _key(tool.type, tool.options.get("namespace"), tool.name, tool.mcp_server): tool for tool in tools
        }

    def tool_for(self, call: Item) -> ToolSpec | None:
        kind, name = items.tool_type(call), items.tool_name(call)
        if kind is None:
            return None
        # A deferred tool in no namespace is called with its own name for one.
        namespace = call.get("namespace") if call.get("namespace") != name else None
        tool = self._tools.get(_key(kind, namespace or None, name, call.get("server_label", "")))
        patch_tool = self._tools.get(("apply_patch",))
        if patch_tool and not tool and (name.lower().startswith("apply_patch") or name == patch_tool.name):
            return patch_tool
        return tool

    def name_for(self, call: Item, tool: ToolSpec | None) -> str:
        """A name that providers take. If the call has no tool, it is no tool's name either."""
        given = items.tool_name(call)
        name = valid_name(call)
        return (
            f"unknown_{secrets.token_hex(4)}" if not tool and name != given and name in self._names else name
        )


def valid_name(call: Item) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", items.tool_name(call)[:64]) or "unnamed"


def _key(kind: str, namespace: str | None, name: str, server: str) -> tuple[str | None, ...]:
    """What tells a tool from the others. An agent has only one of some types."""
    return {"function": (kind, namespace, name), "custom": (kind, name), "mcp": (kind, server)}.get(
        kind, (kind,)
    )


def distinct_calls(calls: Sequence[Item]) -> list[Item]:
    """Drop each call that a provider has sent again: the same id, name and arguments are one call.

    So is one with no arguments beside one that has them, since some servers send `{}` first.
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


def may_go_on(model: Activity, calls: list[Activity]) -> bool:
    """Whether the app's code may be given this outcome."""
    return model.status in OUTCOMES and not any(each.error_code for each in (model, *calls))


def unless_denied(model: Activity, calls: list[Activity]) -> Activity:
    for call in calls:
        raise_if_fatal(call)
    return model


def check_limits(output: Sequence[Item], settings: EngineSettings) -> None:
    """Raise what `read` would, so that a response cannot fail once it has been approved."""
    for call in filter(items.tool_type, output):
        _check_arguments(items.tool_name(call)[:64], items.arguments(call).encode(), settings)


def in_scope(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope else name


def events(model: Activity, calls: list[Activity]) -> list[NewEvent]:
    """What a stream says of a model call that has ended."""
    # A call that is cancelled, or whose failure the code may catch, takes back its text: the turn can go on.
    detail = model.details
    if model.status not in (*OUTCOMES, Status.CANCELLED) or model.error_code or detail.hidden:
        return []
    # Even with no text, since a reader may have some from an earlier try to drop.
    told: list[NewEvent] = [("text", model.path)]
    if not detail.withheld:
        shown: list[NewEvent] = [("item", f"{model.path}@{number}") for number in range(len(detail.shown))]
        # The hosted calls that led to the text come before it.
        first = len(list(takewhile("hosted_call".__eq__, detail.shown)))
        reasoning: list[NewEvent] = [("reasoning", model.path)] if detail.has_reasoning else []
        told = [*reasoning, *shown[:first], *told, *shown[first:]]
    if any(call.error_code for call in calls):
        return told  # a policy denied one, so none will run
    for call in calls:
        if call.kind != "handoff":
            told.append(("tool_call", call.path))
        if call.status == Status.FAILED:
            told.append(("tool_result", call.path))
    return told


def _fill_in(call: Activity, given: Item, tool: ToolSpec | None, settings: EngineSettings) -> None:
    """A call that cannot run is failed at once, and left in a form that providers accept as history."""
    text = items.arguments(given)
    arguments = text.encode() if text.strip() else b"{}"
    is_object = _check_arguments(call.name, arguments, settings)
    call.input = arguments if is_object else b"{}"
    if tool is None:
        call.error = f"Agent {call.agent!r} has no tool {items.tool_name(given)[:100]!r}."
    elif not is_object and tool.kind != "handoff":
        call.error = "The arguments are not a JSON object" + (
            "." if tool.redact_fields else f": {text[:200]}"
        )
    if call.error:
        call.status, call.ended_at = Status.FAILED, now()


def _check_arguments(name: str, arguments: bytes, settings: EngineSettings) -> bool:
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


def _detail(call: Activity, tool: ToolSpec | None, hidden: bool) -> Detail:
    if tool is None:
        return Detail(hidden=hidden)
    return Detail(
        hidden=hidden,
        target=tool.target,
        mcp_server=tool.mcp_server,
        needs_approval=tool.needs_approval and call.status == Status.PENDING,
        repeatable=tool.rerunnable and not tool.needs_approval,
        redact_fields=tool.redact_fields,
        hosted=tool.kind == "hosted",
    )


def unique_id(given: str, used: set[str]) -> str:
    call_id = (
        given if _VALID_CALL_ID.fullmatch(given) and given not in used else f"call_{secrets.token_hex(12)}"
    )
    used.add(call_id)
    return call_id
