"""Callbacks that do what a record cannot restore, or that end after the code has stopped waiting."""

import asyncio
import dataclasses
import datetime

import pydantic
from agents import AgentHooks, RunContextWrapper, function_tool, input_guardrail, output_guardrail

from agentengine import durable
from tests.plain.apps.common import (
    block_until_open,
    effect,
    folder,
    is_open,
    make,
    pay,
    see,
    verdict,
)


class Answer(pydantic.BaseModel):
    text: str


@output_guardrail
def scrub_answer(context, agent, answer):
    answer.text = answer.text.replace("4111", "[card]")
    return verdict()


@input_guardrail
def scrub_input(context, agent, items):
    items[-1]["content"] = "scrubbed"
    return verdict()


def dated(context, agent):
    since = context.context.setdefault("since", datetime.datetime.now())
    return f"Since {since.isoformat()}."


class EmitsOnlyLive(AgentHooks):
    async def on_llm_start(self, context, agent, system_prompt, input_items):
        if not durable.is_replaying():
            durable.emit("thinking", context.usage.requests)


@input_guardrail
async def with_a_timeout(context, agent, items):
    try:
        await asyncio.wait_for(asyncio.to_thread(block_until_open, "thread"), 0.05)
    except TimeoutError:
        return verdict()
    return verdict(tripped=True)


@durable.step
def charge() -> None:
    effect("charge")
    (folder() / "gates" / "started").touch()
    block_until_open("charge")
    durable.current().context["charged"] = True


class GivesUp(AgentHooks):
    async def on_start(self, context, agent):
        see("context", held=dict(context.context))
        if not context.context:
            charging = asyncio.ensure_future(charge())
            while not is_open("started"):
                await asyncio.sleep(0.02)
            charging.cancel()


@dataclasses.dataclass
class Loose:
    name: str = None
    count: int = 0


class LooseModel(pydantic.BaseModel):
    name: str = None
    count: int = 0


@function_tool
def add_half(context: RunContextWrapper) -> str:
    context.context.count += 0.5
    return f"{context.context.name} {context.context.count}"


class SetsAField(AgentHooks):
    async def on_start(self, context, agent):
        context.context.count = 1


desk = make("desk", pay)
sets_a_field = make("sets_a_field").clone(hooks=SetsAField())
edits_answer = make("edits_answer", output_type=Answer, output_guardrails=[scrub_answer])
edits_input = make("edits_input", pay, input_guardrails=[scrub_input])
keeps_a_date = make("keeps_a_date", pay).clone(instructions=dated)
emits = make("emits", pay).clone(hooks=EmitsOnlyLive())
times_out = make("times_out", input_guardrails=[with_a_timeout])
gives_up = make("gives_up").clone(hooks=GivesUp())
halves = make("halves", add_half)
