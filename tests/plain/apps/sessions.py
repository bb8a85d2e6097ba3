"""Agents for tests of what a session keeps: its context, its last agent, and its failed turns."""

from agents import ToolGuardrailFunctionOutput, function_tool, tool_output_guardrail

from tests.plain.apps.common import block_until_open, effect, held, lookup, make, remember, typed


def with_the_context(context, agent):
    return f"{agent.name}: {typed(context.context)}"


@function_tool
def sign_in(user: str, password: str) -> str:
    effect("sign_in", user=user, password=password)
    return "signed in"


@function_tool
def stall() -> str:
    effect("stall")
    block_until_open("end")
    return "too late"


@function_tool(tool_output_guardrails=[tool_output_guardrail(lambda data: _BLOCK)])
def diary() -> str:
    effect("diary")
    return "dear diary"


_BLOCK = ToolGuardrailFunctionOutput.raise_exception()
_TOOLS = [lookup, remember, held, sign_in, stall, diary]
billing = make("billing", instructions=with_the_context)
desk = make("desk", *_TOOLS, instructions=with_the_context, handoffs=[billing])
without_billing = desk.clone(handoffs=[])
