"""Agents whose hooks catch errors, or try to catch the platform's stop."""

import os

import agents
import openai
from agents import Runner

from agentengine import durable
from tests.plain.apps.common import (
    effect,
    is_open,
    lookup,
    make,
    note,
    see,
    starting_with,
    wait_for,
)

helper = make("helper", lookup, hooks=None)


@durable.step
def ship(parcel: str) -> str:
    effect("ship", parcel=parcel)
    if not is_open("road"):
        raise ConnectionError("the road is closed")
    return "shipped"


@durable.step(on_unknown_outcome="fail")
def crash() -> None:
    os._exit(1)


@starting_with
async def desk():
    try:
        await Runner.run(helper, "Help", max_turns=1)
    except (openai.APIError, agents.AgentsException) as error:
        see("caught", error=[type(error).__name__, getattr(error, "status_code", None)])


@starting_with
async def catching_a_step():
    try:
        await ship("tea")
    except durable.StepError as error:
        see("caught", error=[error.type, error.message])


@starting_with
async def stubborn():
    try:
        if is_open("unknown"):
            await crash()
        elif is_open("cancel"):
            await wait_for("end")
        elif is_open("large"):
            await note("x" * 200_000)
        else:
            await Runner.run(helper, "Help")
    except BaseException:
        await note("caught")
    finally:
        see("finally")
        await note("finally")


@starting_with
async def shipping():
    await note("charged")
    try:
        await ship("sample")
    except durable.StepError:
        await note("no sample")
    await ship("order")


@starting_with
async def refunding():
    try:
        await ship("order")
    except durable.StepError:
        await note("refunded")
        raise
