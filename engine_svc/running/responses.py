"""Turns a model's output into what is recorded: valid items, and an activity for each call."""

import re
import secrets
from collections import Counter
from collections.abc import Sequence

import msgspec

from agentengine._internal import items, json_values
from agentengine._internal.errors import FailureCode, TurnError, over_limit
from agentengine._internal.items import Item
from agentengine._internal.settings import EngineSettings
from agentengine._internal.specs import ModelSpec, ToolSpec
from engine_svc.running.context import ExecutionContext
from engine_svc.running.in_flight import raise_if_fatal
from engine_svc.running.journal import NewEvent
from engine_svc.store.records import Activity, Detail, now
from engine_svc.store.statuses import OUTCOMES, Status

# What every provider takes, also after a handoff to another.
_VALID_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def parse_spec(spec: bytes) -> ModelSpec:
    return msgspec.json.decode(spec, type=ModelSpec)


async def read(
    context: ExecutionContext, model: Activity, detail: Detail, spec: bytes, output: Sequence[Item]
) -> tuple[bytes, list[Activity]]:
    """The response's items, with its calls last, and its calls as the policies leave them, noted in `detail`.

    Raises `TurnError` for arguments past a limit.
    """
    journal, tools = context.journal, parse_spec(spec).tools
    offered = {tool.name: tool for tool in tools}
    response = [item for item in output if not items.is_call(item)]
    calls: list[Activity] = []
    used_ids = journal.call_ids(model)
    invocations: Counter[str] = Counter()
    if any(tool.kind == "agent" for tool in tools):
        invocations.update(
            each.name
            for each in journal.activities.values()
            if each.scope == model.scope and each.kind == "agent"
        )
    for index, given in enumerate(distinct_calls(list(filter(items.is_call, output)))):
        tool = offered.get(given["name"])
        call = Activity(
            execution_id=model.execution_id,
            path=f"{model.path}/call:{index}",
            position=journal.next_position(),
            scope=model.scope,
            kind=tool.kind if tool else "tool",
            name=given["name"] if tool else _valid_unused_name(given["name"], offered),
            agent=model.agent,
            call_id=_unique_id(given["call_id"], used_ids),
        )
        if call.kind == "agent":
            call.path = in_scope(model.scope, f"{call.name}#{invocations[call.name]}")
            invocations[call.name] += 1
        _fill_in(call, given, tool, context.settings)
        call.detail = msgspec.json.encode(_detail(call, tool, detail.hidden))
        calls.append(call)
        response.append(given | items.function_call(call.call_id, call.name, call.input.decode()))
    detail.calls = [call.path for call in calls]
    if context.policies:
        for call in calls:
            await context.policies.on_new_call(call)
    return msgspec.json.encode(response), calls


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
    for call in filter(items.is_call, output):
        _check_arguments(call["name"][:64], call["arguments"].encode(), settings)


def in_scope(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope else name


def events(model: Activity, calls: list[Activity]) -> list[NewEvent]:
    """What a stream says of a model call that has ended."""
    # A failure that the code may catch takes back any text too, since the turn can go on.
    if model.status not in OUTCOMES or model.error_code or model.details.hidden:
        return []
    # Even with no text, since a reader may have some from an earlier try to drop.
    told: list[NewEvent] = [("text", model.path)]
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
    arguments = given["arguments"].encode() if given["arguments"].strip() else b"{}"
    is_object = _check_arguments(call.name, arguments, settings)
    call.input = arguments if is_object else b"{}"
    if tool is None:
        call.error = f"Agent {call.agent!r} has no tool {given['name'][:100]!r}."
    elif not is_object and tool.kind != "handoff":
        call.error = "The arguments are not a JSON object" + (
            "." if tool.redact_fields else f": {given['arguments'][:200]}"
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
    )


def _unique_id(given: str, used: set[str]) -> str:
    call_id = (
        given if _VALID_CALL_ID.fullmatch(given) and given not in used else f"call_{secrets.token_hex(12)}"
    )
    used.add(call_id)
    return call_id


def _valid_unused_name(given: str, offered: dict[str, ToolSpec]) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", given[:64]) or "unnamed"
    return f"unknown_{secrets.token_hex(4)}" if name in offered else name
