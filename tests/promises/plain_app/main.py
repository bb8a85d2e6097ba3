"""A plain `Agent` that checked-in stores were made with. Their turns wait on it, so never edit it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from agents import Agent, RunContextWrapper, function_tool


@dataclass
class Member:
    name: str = "a guest"
    loans: list[str] = field(default_factory=list)


def ran(call: str) -> None:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print(call, file=ledger)


@function_tool
def lend(ctx: RunContextWrapper[Member], title: str) -> str:
    """Lend the member a book."""
    ran(f"lend {title}")
    ctx.context.loans.append(title)
    return f"Lent {title}."


@function_tool(needs_approval=True)
def waive_fine(ctx: RunContextWrapper[Member], amount: int) -> str:
    """Waive the member's late fine."""
    ran(f"waive_fine {amount}")
    return f"Waived {amount} for {ctx.context.name}."


def instructions(ctx: RunContextWrapper[Member], agent: Agent) -> str:
    return f"Help {ctx.context.name}, who has borrowed {ctx.context.loans}."


desk = Agent(name="desk", instructions=instructions, model="gpt-5.6-luna", tools=[lend, waive_fine])
