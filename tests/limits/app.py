"""A workflow and an agent that grow as large as their message says."""

from agents import Agent, AgentHooks

from agentengine import durable
from tests.support.tools import block_until_open, note

_made_earlier = {}


@durable.step
def fetch(size: int, gate: str = "") -> str:
    if gate:
        note(gate)
        block_until_open(gate)
    return "x" * size


async def fill(message: str):
    *sizes, last = map(int, message.split())
    for size in sizes:
        await fetch(size)
    await fetch(last, "last")


class Hoard(AgentHooks):
    """Makes a value in one turn and keeps it in the next, so that the making is not measured."""

    async def on_end(self, context, agent, output):
        if output == "Keep.":
            context.context["a"] = _made_earlier.pop("a")
        else:
            shape, size = output.split()
            text = "x" * (int(size) - len('{"a":""}'))
            _made_earlier["a"] = text if shape == "text" else ["x" * 97] * (int(size) // 100 + 1)


hoarder = Agent(name="hoarder", model="scripted", hooks=Hoard())
