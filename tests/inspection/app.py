"""Agents and a workflow whose sessions and streams are read."""

import asyncio

from agents import GuardrailFunctionOutput as Verdict
from agents import (
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    input_guardrail,
    output_guardrail,
    tool_output_guardrail,
)

from tests.plain.apps.common import Context, block_until_open, make, wait_for


@function_tool
def echo(text: str, times: int = 1) -> str:
    return text * times


@function_tool(needs_approval=True)
def pay(amount: int) -> str:
    return f"paid {amount}"


@function_tool
def explode() -> str:
    raise RuntimeError("on fire")


@function_tool
def log_in(password: str) -> str:
    return f"welcome, {password}"


@function_tool
def note(context: Context, text: str) -> str:
    context.context.notes.append(text)
    return "noted"


@tool_output_guardrail
def no_secret(data):
    block_until_open("checked")
    if "secret" in data.output:
        return ToolGuardrailFunctionOutput.reject_content("Hidden.")
    return ToolGuardrailFunctionOutput.allow()


@function_tool(tool_output_guardrails=[no_secret])
def diary(page: int) -> str:
    return "a secret" if page else "the cover"


@output_guardrail
def trips_on_output(context, agent, answer):
    return Verdict(None, True)


@input_guardrail
async def trips_on_input(context, agent, conversation):
    await wait_for("checked")
    return Verdict(None, True)


billing = make("billing")
ask_clerk = make("clerk", echo).as_tool("ask_clerk", "Ask.")
ask_author = make("author").as_tool("ask_author", "Ask.")
ask_author.tool_output_guardrails = [no_secret]
desk = make("desk", echo, pay, explode, log_in, note, diary, ask_clerk, ask_author, handoffs=[billing])
checked_output = make("checked", diary, echo, output_guardrails=[trips_on_output])
checked_input = make("checked", echo, input_guardrails=[trips_on_input])


async def workflow(order: dict) -> str:
    return (await Runner.run(desk, "Handle it.")).final_output


async def beside_a_step(message: str) -> str:
    result, _ = await asyncio.gather(Runner.run(desk, message), wait_for("step"))
    return result.final_output
