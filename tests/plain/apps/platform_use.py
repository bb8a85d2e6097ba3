"""Agents that use `agentengine.durable`, or whose callbacks and results the platform has to keep apart."""

import asyncio

import pydantic
from agents import (
    AgentHooks,
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    input_guardrail,
    tool_output_guardrail,
)

from agentengine import durable
from tests.plain.apps.common import (
    Context,
    block_until_open,
    effect,
    lookup,
    make,
    remember,
    see,
    starting_with,
    typed,
    verdict,
    wait_for,
)


def _see_current(where):
    current = durable.current()
    ids = [current.user_id, current.session_id, current.execution_id]
    see("current", where=where, ids=ids, name=current.context.name)


@function_tool
def identify() -> str:
    _see_current("tool")
    return durable.current().idempotency_key


@durable.step
def identify_in_a_step() -> None:
    _see_current("step")


class Identify(AgentHooks):
    async def on_start(self, context, agent):
        _see_current("hook")
        await identify_in_a_step()


desk = make("desk", identify, hooks=Identify())


@function_tool
def report(text: str) -> str:
    durable.emit("tool", {"text": text})
    return "reported"


class Announce(AgentHooks):
    async def on_start(self, context, agent):
        # The SDK calls this hook again when a run resumes.
        if not context.usage.requests:
            durable.emit("hook", {"text": context.context.name})

    async def on_tool_end(self, context, agent, tool, result):
        durable.emit("after", tool.name)


emitting = make("desk", report, hooks=Announce())


class Account(pydantic.BaseModel):
    card: str
    is_blocked: bool


@durable.step
async def account_of(name: str) -> Account:
    effect("account_of", name=name)
    return Account(card="4111111111111111", is_blocked=name == "Mallory")


@input_guardrail(run_in_parallel=False)
async def is_blocked(context, agent, input):
    return verdict((await account_of(context.context.name)).is_blocked)


async def with_the_account(context: Context, agent):
    return f"The card ends in {(await account_of(context.context.name)).card[-4:]}."


with_steps = make("desk", instructions=with_the_account, input_guardrails=[is_blocked])


@function_tool
def account() -> Account:
    return Account(card="5500000000000004", is_blocked=False)


@tool_output_guardrail
async def slow_screen(data):
    await wait_for("screen")
    if data.context.context.name == "Mallory":
        return ToolGuardrailFunctionOutput.reject_content("Not for you.")
    return ToolGuardrailFunctionOutput.allow()


@function_tool(tool_output_guardrails=[slow_screen])
def diary() -> str:
    return "dear diary"


with_results = make("desk", account, diary)
helper = make("helper", lookup, hooks=None)


@starting_with
async def streaming():
    run, events = Runner.run_streamed(helper, "Help"), []
    async for event in run.stream_events():
        if event.type == "raw_response_event":
            events.append([event.data.type, getattr(event.data, "delta", None)])
        else:
            events.append([event.type, getattr(event, "name", None)])
    see("events", events=events, output=typed(run.final_output))


class Block(AgentHooks):
    async def on_start(self, context, agent):
        if context.context.name == "blocks":
            see("blocking")
            block_until_open("hook")


blocking = make("desk", hooks=Block())


def by_name(context: Context, agent):
    return f"You are the {agent.name} of {context.context.name}, with {context.context.notes}."


@input_guardrail
async def two_judges(context, agent, input):
    name = context.context.name
    results = await asyncio.gather(*(Runner.run(helper, f"{name} {each}") for each in "ab"))
    return verdict([each.final_output for each in results] != [f"{name} a", f"{name} b"])


clerk = make("clerk", remember, instructions=by_name, hooks=None)
busy = make(
    "desk", clerk.as_tool("ask", "Ask."), instructions=by_name, input_guardrails=[two_judges], hooks=None
)
