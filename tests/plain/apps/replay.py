"""Agents whose callbacks would do something else if they simply ran again."""

import asyncio
import datetime
import logging
import random

from agents import Runner, function_tool, handoff, input_guardrail

from tests.plain.apps.common import (
    Context,
    effect,
    is_open,
    make,
    note,
    see,
    starting_with,
    verdict,
    wait_for,
)

log = logging.getLogger(__name__)
helper = make("helper", hooks=None)


@starting_with
async def gathering():
    order = []

    async def chain(gate):
        order.append(await wait_for(gate))
        await note(f"{gate} was number {len(order)}")

    await asyncio.gather(*map(chain, "abc"))
    see("order", order=order)


@starting_with
async def as_completed():
    see("order", order=[await each for each in asyncio.as_completed(list(map(wait_for, "abc")))])


@starting_with
async def sleeping():
    order = []

    async def sleep():
        await asyncio.sleep(0.3)
        order.append(await note("slept"))

    async def wait():
        order.append(await wait_for("a"))

    await asyncio.gather(sleep(), wait())
    see("order", order=order)


@starting_with
async def timing_out():
    try:
        async with asyncio.timeout(0.3):
            see("result", result=await wait_for("a"))
    except TimeoutError:
        see("result", result="timed out")


@starting_with
async def cancelling_a_step():
    task = asyncio.create_task(wait_for("slow"))
    await wait_for("cancel")
    task.cancel()


@starting_with
async def cancelling_a_wait():
    task = asyncio.create_task(Runner.run(helper, "Pay"))
    await wait_for("cancel")
    task.cancel()


@starting_with
async def desk():
    """The test opens a gate to make it diverge."""
    if is_open("adds a step"):
        await note("added")
    if not is_open("drops a step"):
        await note("other" if is_open("changes arguments") else "first")
    await Runner.run(helper, "Other" if is_open("changes an input") else "Help")


def with_the_time(context: Context, agent):
    see("instructions")
    return f"It is {datetime.datetime.now()}. The seat is {context.context.seat}."


def draw_a_seat(context: Context):
    context.context.seat = random.randrange(10**9)


@function_tool(needs_approval=True)
def board(context: Context) -> str:
    effect("board", seat=context.context.seat)
    return "boarded"


dated = make("dated", board, instructions=with_the_time, hooks=None)
drawing = make("front", handoffs=[handoff(dated, on_handoff=draw_a_seat)], hooks=None)


async def _is_night(*given):
    return is_open("night")


async def _is_day(*given):
    return not is_open("night")


def _act(name: str) -> str:
    effect("act", name=name)
    return name


by_the_hour = make(
    "desk",
    function_tool(_act, name_override="by_day", is_enabled=_is_day),
    function_tool(_act, name_override="asks_by_night", needs_approval=_is_night),
    function_tool(_act, name_override="asks_by_day", needs_approval=_is_day),
    hooks=None,
)


@input_guardrail
async def opening_hours(context, agent, input):
    see("guardrail")
    await note("checked")
    return verdict(is_open("night"), {"since": datetime.date(2031, 5, 4)})


doorman = make("doorman", input_guardrails=[opening_hours], hooks=None)


@starting_with
async def reading_a_verdict():
    [result] = (await Runner.run(doorman, "Open up")).input_guardrail_results
    see("verdict", info=repr(result.output.output_info))


@starting_with
async def logging_():
    log.warning("The hook has started.")
    see("hook")
