"""Turns a model's output into what is recorded: valid items, and an activity for each call."""

import functools
import re
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from agentengine._internal import items, json_values
from agentengine._internal.errors import FailureCode, TurnError, over_limit
from agentengine._internal.settings import EngineSettings
from agentengine._internal.specs import REVIEW_TOOL, ModelSpec, ToolSpec
from agentengine._internal.wire.toolpod_pb2 import ModelOutput, OutputCall
from engine_svc.running.journal import NewEvent
from engine_svc.running.parts import Parts
from engine_svc.running.work import raise_if_fatal
from engine_svc.store.records import Activity, Detail, now

# What every provider takes, also after a handoff to another.
_VALID_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


@functools.lru_cache(maxsize=64)
def parse_spec(spec: bytes) -> ModelSpec:
    return msgspec.json.decode(spec, type=ModelSpec)


async def read(
    parts: Parts, model: Activity, detail: Detail, spec: bytes, output: ModelOutput
) -> tuple[bytes, list[Activity]]:
    """The response's items, messages first, and its calls as the policies leave them, noted in `detail`.

    Raises `TurnError` for arguments past a limit.
    """
    journal, tools = parts.journal, parse_spec(spec).tools
    offered = {tool.name: tool for tool in tools}
    response = [items.assistant_message(message.text, message.phase) for message in output.messages]
    calls: list[Activity] = []
    invocations: Counter[str] = Counter()
    if any(tool.kind == "agent" for tool in tools):
        invocations.update(
            each.name
            for each in journal.activities.values()
            if each.scope == model.scope and each.kind == "agent"
        )
    for index, given in enumerate(distinct_calls(output.calls)):
        tool = offered.get(given.name)
        call = Activity(
            execution_id=model.execution_id,
            path=f"{model.path}/call:{index}",
            position=journal.next_position(),
            scope=model.scope,
            kind=tool.kind if tool else "tool",
            name=given.name if tool else _valid_unused_name(given.name, offered),
            agent=model.agent,
            call_id=_unique_id(given.call_id, journal.call_ids),
        )
        if call.kind == "agent":
            call.path = in_scope(model.scope, f"{call.name}#{invocations[call.name]}")
            invocations[call.name] += 1
        _fill_in(call, given, tool, parts.settings)
        call.detail = msgspec.json.encode(_detail(call, tool))
        calls.append(call)
        response.append(items.function_call(call.call_id, call.name, call.input.decode(), given.status))
    detail.calls = [call.path for call in calls]
    if parts.policies:
        for call in calls:
            await parts.policies.on_new_call(call)
    return msgspec.json.encode(response), calls


def distinct_calls(calls: Sequence[OutputCall]) -> list[OutputCall]:
    """Drop each call that a provider has sent again: the same id, name and arguments are one call.

    So is one with no arguments beside one that has them, since some servers send `{}` first.
    """
    counts = Counter((call.call_id, call.name) for call in calls if call.call_id)
    with_arguments = {(call.call_id, call.name) for call in calls if not json_values.is_empty(call.arguments)}
    distinct: dict[object, OutputCall] = {}
    for index, call in enumerate(calls):
        key = call.call_id, call.name
        if counts[key] < 2:
            distinct[index] = call
        elif not json_values.is_empty(call.arguments):
            distinct.setdefault((key, json_values.normalized(call.arguments)), call)
        elif key not in with_arguments:
            distinct.setdefault(key, call)
    return list(distinct.values())


def unless_denied(model: Activity, calls: list[Activity]) -> Activity:
    for call in calls:
        raise_if_fatal(call)
    return model


def refuse_review_call(output: ModelOutput) -> None:
    if any(call.name == REVIEW_TOOL for call in output.calls):
        raise TurnError(
            FailureCode.AGENT_ERROR,
            f"The model called {REVIEW_TOOL}, which is reserved for the platform. Send the message again.",
        )


def check_limits(output: ModelOutput, settings: EngineSettings) -> None:
    """Raise what `read` would, so that a response cannot fail once it has been approved."""
    for call in output.calls:
        _check_arguments(call.name[:64], call.arguments.encode(), settings)


def in_scope(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope else name


def announce(model: Activity, calls: list[Activity]) -> Iterator[NewEvent]:
    if model.status == "completed":
        # Even with no text, since a reader may have some from an earlier try to drop.
        yield "text", model.path
    if any(call.error_code for call in calls):
        return  # a policy denied one, so none will run
    for call in calls:
        if call.kind != "handoff":
            yield "tool_call", call.path
        if call.status == "failed":
            yield "tool_result", call.path


def _fill_in(call: Activity, given: OutputCall, tool: ToolSpec | None, settings: EngineSettings) -> None:
    """A call that cannot run is failed at once, and left in a form that providers accept as history."""
    arguments = given.arguments.encode() if given.arguments.strip() else b"{}"
    is_object = _check_arguments(call.name, arguments, settings)
    call.input = arguments if is_object else b"{}"
    if tool is None:
        call.error = f"Agent {call.agent!r} has no tool {given.name[:100]!r}."
    elif not is_object and tool.kind != "handoff":
        call.error = "The arguments are not a JSON object" + (
            "." if tool.redact_fields else f": {given.arguments[:200]}"
        )
    if call.error:
        call.status, call.ended_at = "failed", now()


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


def _detail(call: Activity, tool: ToolSpec | None) -> Detail:
    if tool is None:
        return Detail()
    return Detail(
        target=tool.target,
        mcp_server=tool.mcp_server,
        needs_approval=tool.needs_approval and call.status == "pending",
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
    return f"unknown_{secrets.token_hex(4)}" if name in (*offered, REVIEW_TOOL) else name
