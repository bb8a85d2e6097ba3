"""An agent with a run context, and a workflow, for AG-UI's tests."""

from dataclasses import dataclass, field

from agents import (
    Agent,
    GuardrailFunctionOutput,
    RunContextWrapper,
    Runner,
    function_tool,
    handoff,
    output_guardrail,
)

from agentengine import durable


@dataclass
class Member:
    name: str
    loans: list[str] = field(default_factory=list)


@function_tool
def lend(ctx: RunContextWrapper[Member], title: str) -> str:
    """Lend a book."""
    ctx.context.loans.append(title)
    durable.emit("shelf", {"title": title})
    return "Lent."


@function_tool(needs_approval=True)
def waive(amount: int) -> str:
    """Waive a fine."""
    return "Waived."


@function_tool
@durable.workflow
async def ask_member() -> str:
    """Ask the member for a title."""
    return await durable.ask("Which title?")


@output_guardrail
def polite(ctx, agent, output):
    return GuardrailFunctionOutput(None, tripwire_triggered=False)


def instructions(ctx, agent):
    return f"Help {ctx.context.name}, who has {ctx.context.loans}."


writer = Agent(name="writer", model="scripted", tools=[waive])
tools = [lend, waive, ask_member, writer.as_tool("blurb", "Write a blurb.")]
senior = Agent(name="senior", model="scripted", tools=[lend, waive], output_guardrails=[polite])
consult = handoff(senior, tool_name_override="consult")
desk = Agent(name="desk", instructions=instructions, model="scripted", tools=tools, handoffs=[consult])


async def errand(kind: str) -> dict:
    durable.emit("stage")
    if kind == "write":
        draft = await Runner.run(writer, "Write.")
        return {"text": draft.final_output, "publish": await durable.ask("Publish?", bool)}
    if kind == "hurry":
        try:
            return {"answer": await durable.ask("Publish?", bool, timeout=1.5)}
        except TimeoutError:
            return {"answer": None}
    if kind == "signal":
        return {"paid": await durable.wait_for_signal("paid")}
    await durable.sleep(float(kind))
    return {"slept": float(kind)}
