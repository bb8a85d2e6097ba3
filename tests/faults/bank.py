"""The App that the fault tests run."""

import asyncio
import base64
import random

from agents import Agent, GuardrailFunctionOutput, ToolOutputFileContent, ToolOutputText, output_guardrail

from agent_engine_sdk_openai_agents import App
from tests.faults import bad_code, ledger
from tests.faults.plans import CARD, FORBIDDEN

app = App(app_name="bank")


def _running(tool, call, **arguments):
    return ledger.running(tool, call, app.get_idempotency_key(), **arguments)


@app.tool()
def lookup(call: str) -> str:
    """May run again."""
    with _running("lookup", call) as receipt:
        return receipt


@app.tool(on_unknown_outcome="fail")
def charge(call: str) -> str:
    """Must not run again."""
    with _running("charge", call) as receipt:
        return receipt


@app.tool(needs_approval=True)
def pay(call: str, amount: int) -> str:
    """Needs an approval, and so must not run again."""
    with _running("pay", call, amount=amount) as receipt:
        return receipt


async def never_answer(call, key):
    """Half of the calls have their effect first, which the ledger shows as a run that ended."""
    with ledger.running("wire", call, key, pause=False):
        if random.Random(call).random() < 0.5:
            await asyncio.Event().wait()
    await asyncio.Event().wait()


@app.tool()
async def wire(call: str) -> str:
    """Runs out of time and must not run again, which agent.yaml says."""
    return await never_answer(call, app.get_idempotency_key())


@app.tool()
def remember(call: str) -> str:
    """Ends only once its memory has been acknowledged."""
    with _running("remember", call) as receipt:
        assert app.memory.save_semantic(text=call, label=call).acknowledged
        return receipt


@app.tool()
def read_card(call: str) -> str:
    """Gives what a policy redacts."""
    with _running("read_card", call) as receipt:
        return f"{receipt} {CARD}"


def scanned(receipt):
    file = ToolOutputFileContent(filename="card.txt", file_data=base64.b64encode(CARD.encode()).decode())
    return [ToolOutputText(text=receipt), file]


@app.tool()
def scan_card(call: str) -> list:
    """Gives a file with what a policy redacts."""
    with _running("scan_card", call) as receipt:
        return scanned(receipt)


@output_guardrail
def discreet(context, agent, output):
    return GuardrailFunctionOutput(None, tripwire_triggered=FORBIDDEN in output)


@app.entrypoint
def build():
    model, tools = app.llm("scripted"), app.tools()
    researcher = Agent(name="researcher", model=model, tools=tools)
    clerk = Agent(name="clerk", model=model, output_guardrails=[discreet])
    return Agent(
        name="desk",
        model=model,
        tools=[*tools, researcher.as_tool("research", "Ask.")],
        handoffs=[clerk, *bad_code.handoffs(researcher)],
    )
