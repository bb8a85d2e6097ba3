"""An agent with a run context, and a workflow, for AG-UI's tests."""

from dataclasses import dataclass, field

from agents import Agent, RunContextWrapper, Runner, function_tool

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


def instructions(ctx, agent):
    return f"Help {ctx.context.name}, who has {ctx.context.loans}."


desk = Agent(name="desk", instructions=instructions, model="scripted", tools=[lend, waive, ask_member])
writer = Agent(name="writer", model="scripted")


async def errand(kind: str) -> dict:
    durable.emit("stage", "begun")
    if kind == "write":
        draft = await Runner.run(writer, "Write.")
        return {"text": draft.final_output, "publish": await durable.ask("Publish?", bool)}
    if kind == "signal":
        return {"paid": await durable.wait_for_signal("paid")}
    await durable.sleep(float(kind))
    return {"slept": float(kind)}
