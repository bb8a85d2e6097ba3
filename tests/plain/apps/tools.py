"""Agents with each kind of function tool."""

import asyncio
import dataclasses
import datetime
import json

import pydantic
from agents import (
    FunctionTool,
    ModelSettings,
    StopAtTools,
    ToolGuardrailFunctionOutput,
    ToolOutputText,
    ToolsToFinalOutputResult,
    function_tool,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.tool_context import ToolContext

from tests.plain.apps.common import Context, Customer, effect, lookup, make, remember, see, typed, variable_of


class Forecast(pydantic.BaseModel):
    city: str
    day: datetime.date


@dataclasses.dataclass
class Point:
    x: int
    y: float


@function_tool
async def forecast(context: ToolContext[Customer], city: str) -> Forecast:
    call = [context.tool_name, context.tool_call_id, context.tool_arguments]
    see("forecast", context, context.agent, call=call)
    return Forecast(city=city, day=datetime.date(2031, 5, 4))


@function_tool(name_override="route", description_override="Plan a route.")
def points(start: Point) -> list[Point]:
    see("points", start=typed(start))
    return [start, Point(2, 0.5)]


@function_tool
def count() -> int:
    return 3


@function_tool
def nothing() -> None:
    effect("nothing")


@function_tool
def unannotated():
    return {"ok": True, "sizes": [1, 2]}


@function_tool
def parts() -> ToolOutputText:
    return ToolOutputText(text="in parts")


desk = make("desk", forecast, points, count, nothing, unannotated)
in_parts = make("desk", parts)


def apologize(context, error):
    see("apologize", context, error=type(error).__name__)
    return f"Sorry, {context.context.name}: {type(error).__name__}"


def _break(part: int) -> str:
    effect("break", part=part)
    raise LookupError(f"no part {part}")


fragile = make(
    "desk",
    function_tool(_break, name_override="by_default"),
    function_tool(_break, name_override="politely", failure_error_function=apologize),
    function_tool(_break, name_override="unhandled", failure_error_function=None),
)


async def _move(context, arguments):
    see("move", context, arguments=arguments, call=context.tool_call_id)
    context.context.seat = json.loads(arguments)["seat"]
    return f"moved to {context.context.seat}"


async def _jam(context, arguments):
    raise ValueError("jammed")


_SEAT = {"type": "object", "properties": {"seat": {"type": "integer"}}, "required": ["seat"]}
hand_built = make(
    "desk",
    FunctionTool("move", "Change the seat.", _SEAT, _move),
    FunctionTool(
        "upgrade", "Take a better seat.", _SEAT, _move, strict_json_schema=False, needs_approval=True
    ),
    FunctionTool("jam", "Fails.", _SEAT, _jam),
)


async def _hang() -> str:
    effect("hang")
    await asyncio.Event().wait()


async def _hang_by_hand(context, arguments):
    await _hang()


slow = make(
    "desk",
    function_tool(_hang, name_override="by_default", timeout=0.1),
    function_tool(_hang, name_override="politely", timeout=0.1, timeout_error_function=apologize),
    function_tool(_hang, name_override="raising", timeout=0.1, timeout_behavior="raise_exception"),
    FunctionTool("by_hand", "Hangs.", {}, _hang_by_hand, timeout_seconds=0.1),
)


def _screen(stage, data, text):
    see(f"{stage} guardrail", data.context, data.agent, call=data.context.tool_call_id, text=text)
    if f"refuse {stage}" in text:
        return ToolGuardrailFunctionOutput.reject_content(f"The {stage} was refused.", {"stage": stage})
    if f"trip {stage}" in text:
        return ToolGuardrailFunctionOutput.raise_exception()
    return ToolGuardrailFunctionOutput.allow()


@tool_input_guardrail
def screen_input(data):
    return _screen("input", data, data.context.tool_arguments)


@tool_output_guardrail
async def screen_output(data):
    return _screen("output", data, typed(data.output))


def _echo(text: str) -> list[str]:
    effect("echo", text=text)
    return [text]


_SCREENS = {"tool_input_guardrails": [screen_input], "tool_output_guardrails": [screen_output]}
screened = make(
    "desk",
    function_tool(_echo, name_override="echo", **_SCREENS),
    function_tool(_echo, name_override="announce", needs_approval=True, **_SCREENS),
)


async def is_large(context, arguments, call_id):
    see("needs_approval", context, arguments=arguments, call=call_id)
    return arguments.get("amount", 0) > 100


@function_tool(needs_approval=is_large)
def refund(amount: int) -> str:
    effect("refund", amount=amount)
    return f"refunded {amount}"


@function_tool(needs_approval=is_large, strict_mode=False)
def wire(amount: int = 5000) -> str:
    effect("wire", amount=amount)
    return f"wired {amount}"


careful = make("desk", refund, wire)


def has_notes(context, agent):
    see("is_enabled", context, agent)
    return bool(context.context.notes)


@function_tool(is_enabled=has_notes)
def forget(context: Context) -> str:
    context.context.notes.clear()
    return "forgotten"


@function_tool(is_enabled=False)
def never() -> str:
    raise AssertionError


changing = make("desk", remember, forget, never)


async def until_a_forecast(context, results):
    shown = [[variable_of(each.tool), typed(each.output)] for each in results]
    see("tool_use_behavior", context, results=shown)
    found = [each.output for each in results if isinstance(each.output, Forecast)]
    return ToolsToFinalOutputResult(bool(found), f"It is for {found[0].day:%A}." if found else None)


stops_at_first = make("desk", forecast, tool_use_behavior="stop_on_first_tool")
stops_at_named = make("desk", lookup, count, tool_use_behavior=StopAtTools(stop_at_tool_names=["count"]))
stops_by_function = make("desk", forecast, tool_use_behavior=until_a_forecast)
forced = make("desk", lookup, model_settings=ModelSettings(tool_choice="required"))
always_forced = forced.clone(reset_tool_choice=False)


@tool_input_guardrail
def count_calls(data):
    data.context.context.seat += 1
    return ToolGuardrailFunctionOutput.allow()


@tool_output_guardrail
def note_the_result(data):
    data.context.context.notes.append(data.output)
    return ToolGuardrailFunctionOutput.allow()


@function_tool(tool_input_guardrails=[count_calls], tool_output_guardrails=[note_the_result])
def double_the_seat(context: Context) -> str:
    context.context.seat *= 2
    return f"seat {context.context.seat}"


counting = make("desk", double_the_seat)
