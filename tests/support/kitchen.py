"""A plain agent with a run context, a step, progress events, and two tools that set the same field."""

from dataclasses import dataclass

from agents import Agent, AgentHooks, RunContextWrapper, function_tool

from agentengine import durable

MANIFEST = {"entrypoint": "tests.support.kitchen:cook", "context": "tests.support.kitchen:Table"}


@dataclass
class Table:
    guests: int = 2
    dish: str = ""


@durable.step
def count_plates(guests: int) -> dict[str, int]:
    return {"plates": guests * 2}


async def instructions(ctx: RunContextWrapper[Table], agent: Agent[Table]) -> str:
    return f"Lay {(await count_plates(ctx.context.guests))['plates']} plates."


@function_tool
def choose(ctx: RunContextWrapper[Table], dish: str) -> str:
    ctx.context.dish = dish
    return "Chosen."


@function_tool
def bake(label: str) -> str:
    durable.emit("baking", {"label": label, "percent": 50})
    return "Baked."


class Bell(AgentHooks[Table]):
    async def on_end(self, context, agent, output):
        durable.emit("served")


cook = Agent[Table](name="cook", instructions=instructions, tools=[choose, bake], hooks=Bell())
