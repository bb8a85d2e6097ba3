"""Agents and workflows whose calls people edit or resolve."""

import asyncio
import json

from agents import (
    CustomTool,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolOutputText,
    function_tool,
    tool_input_guardrail,
)
from agents.tool_context import ToolContext

from agentengine import durable
from tests.plain.apps.common import block_until_open, effect, make, see, wait_for


@tool_input_guardrail
def at_most_100(data):
    context = data.context
    see("guardrail", arguments=[context.tool_arguments, context.tool_call.arguments])
    if json.loads(context.tool_arguments)["amount"] > 100:
        return ToolGuardrailFunctionOutput.reject_content("Over the limit.")
    return ToolGuardrailFunctionOutput.allow()


@function_tool(needs_approval=True, tool_input_guardrails=[at_most_100])
def transfer(context: ToolContext, to: str, amount: int) -> str:
    effect("transfer", to=to, amount=amount)
    see("transfer", arguments=context.tool_arguments)
    return f"sent {amount} to {to}"


@function_tool(needs_approval=True)
def receipt(amount: int) -> ToolOutputText:
    return ToolOutputText(text=f"receipt for {amount}")


@function_tool(needs_approval=True)
@durable.workflow
async def order(amount: int) -> str:
    return f"ordered {amount}"


@function_tool
def charge(gate: str) -> dict:
    effect("charge", gate=gate)
    block_until_open(gate)
    return {"charged": gate}


async def run_script(context, script):
    return "ran"


script = CustomTool("script", "Run a script.", run_script, needs_approval=True)
clerk = make("clerk")
desk = make(
    "desk", transfer, receipt, order, charge, script, clerk.as_tool("ask_clerk", "Ask.", needs_approval=True)
)
teller = make("teller", transfer, tool_use_behavior="stop_on_first_tool")


async def beside_a_step(message: str) -> str:
    """Its approval is answered while the turn runs."""
    result, _ = await asyncio.gather(Runner.run(desk, message), wait_for("step"))
    return result.final_output


@durable.step(timeout=0.3, on_unknown_outcome="fail")
def book(gate: str) -> dict[str, int]:
    effect("book", gate=gate)
    block_until_open(gate)
    return {"seat": 1}


async def booking() -> object:
    try:
        return await book("seat")
    except durable.StepError as error:
        return f"not booked: {error.message}"


async def careless_booking() -> object:
    return await book("seat")


async def napping(message: str) -> str:
    if message == "ask":
        return await durable.ask("Go on?")
    return durable.now().isoformat()
