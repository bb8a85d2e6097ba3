"""The plain agents that the fault tests run, with the bank's tools, a run context and callbacks."""

import contextlib
import dataclasses
import json
import os
import secrets

from agents import (
    Agent,
    AgentHooks,
    HostedMCPTool,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    tool_input_guardrail,
    tool_output_guardrail,
)

from agentengine import durable
from tests.faults import bad_code, ledger
from tests.faults.bank import discreet, never_answer, scanned
from tests.faults.plans import CARD, THINKER


@dataclasses.dataclass
class Visit:
    """Each field has another writer: the request, the tools, a hook, and a handoff."""

    turn: str
    receipts: list[str] = dataclasses.field(default_factory=list)
    responses: int = 0
    tickets: list[str] = dataclasses.field(default_factory=list)


@durable.step
def audit(call: str) -> str:
    with ledger.running("audit", call, durable.current().idempotency_key) as receipt:
        return receipt


@contextlib.contextmanager
def _running(tool, context, call, **arguments):
    with ledger.running(tool, call, durable.current().idempotency_key, **arguments) as receipt:
        durable.emit("working", call)
        context.context.receipts.append(receipt)
        yield receipt


@tool_input_guardrail
async def audited(data):
    await audit(f"{json.loads(data.context.tool_arguments)['call']}/guardrail")
    return ToolGuardrailFunctionOutput.allow()


@tool_output_guardrail
def looked_at(data):
    return ToolGuardrailFunctionOutput.allow()


async def is_large(context, arguments, call_id):
    return True


@function_tool(tool_output_guardrails=[looked_at])
def lookup(context: RunContextWrapper[Visit], call: str) -> str:
    """May run again."""
    with _running("lookup", context, call) as receipt:
        return receipt


@function_tool(tool_input_guardrails=[audited])
def charge(context: RunContextWrapper[Visit], call: str) -> str:
    """Must not run again, which agent.yaml says."""
    with _running("charge", context, call) as receipt:
        return receipt


@function_tool(needs_approval=is_large)
def pay(context: RunContextWrapper[Visit], call: str, amount: int) -> str:
    """Needs an approval, and so must not run again."""
    with _running("pay", context, call, amount=amount) as receipt:
        return receipt


@function_tool
async def wire(call: str) -> str:
    """Runs out of time and must not run again, which agent.yaml says."""
    return await never_answer(call, durable.current().idempotency_key)


@function_tool
def remember(context: RunContextWrapper[Visit], call: str) -> str:
    """Ends only once its memory has been acknowledged."""
    with _running("remember", context, call) as receipt:
        assert durable.current().memory.save_semantic(text=call, label=call).acknowledged
        return receipt


@function_tool
def read_card(context: RunContextWrapper[Visit], call: str) -> str:
    """Gives what a policy redacts."""
    with _running("read_card", context, call) as receipt:
        return f"{receipt} {CARD}"


@function_tool
def scan_card(context: RunContextWrapper[Visit], call: str) -> list:
    """Gives a file with what a policy redacts."""
    with _running("scan_card", context, call) as receipt:
        return scanned(receipt)


async def instructions(context, agent):
    """They show the run context to the model, whose ledger the checkers read."""
    call = f"{context.context.turn}/instructions.{context.context.responses}"
    return json.dumps({"steps": {call: await audit(call)}, "context": dataclasses.asdict(context.context)})


class Counting(AgentHooks):
    async def on_llm_end(self, context, agent, response):
        context.context.responses += 1
        durable.emit("responded", context.context.responses)


def draw_ticket(context):
    context.context.tickets.append(secrets.token_hex(4))


_tools = [lookup, charge, pay, wire, remember, read_card, scan_card]
researcher = Agent(name="researcher", model=THINKER, tools=_tools)
clerk = Agent(name="clerk", model=THINKER, output_guardrails=[discreet])
teller = Agent(name="teller", model=THINKER, instructions=instructions, hooks=Counting(), tools=_tools)
# The server's credential is the planted secret.
_server = {"server_url": "https://billing.example/mcp", "authorization": os.environ.get("OPENAI_API_KEY", "")}
billing = HostedMCPTool({"type": "mcp", "server_label": "billing", "require_approval": "never", **_server})
cashier = teller.clone(name="cashier", tools=[billing])
desk = teller.clone(
    name="desk",
    tools=[*_tools, researcher.as_tool("research", "Ask.")],
    handoffs=[clerk, cashier, handoff(teller, on_handoff=draw_ticket), *bad_code.handoffs(teller)],
)
teller.handoffs = cashier.handoffs = [desk]
