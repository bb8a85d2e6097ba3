"""A workflow that checked-in stores were made with. Their turns wait on it, so never edit it."""

import asyncio
import os
from datetime import timedelta
from pathlib import Path

from agents import Agent, Runner
from pydantic import BaseModel

from agentengine import durable


class Order(BaseModel):
    topic: str


reader = Agent(name="reader", instructions="Take notes.", model="gpt-5.6-luna")
writer = Agent(name="writer", instructions="Write a notice.", model="gpt-5.6-luna")


@durable.step
def record(action: str, ticket: str) -> str:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print(action, file=ledger)
    return ticket


async def main(order: Order) -> dict:
    if order.topic == "stocktake":
        return {"reams": await durable.ask("How much paper is left?", int)}

    # The step's input has these values, so a replay fails if a later release derives them differently.
    ticket = f"{durable.uuid4()} {durable.random().random()} {durable.now().isoformat()}"
    ticket = await record("reserve", ticket)
    runs = await asyncio.gather(*(Runner.run(reader, f"{side} {order.topic}") for side in ("For", "Against")))
    notes = " ".join(run.final_output for run in runs)
    draft = await Runner.run(writer, notes, session=durable.session())

    colour = await durable.ask("In which colour?")
    copies = await durable.wait_for_signal("printed", int)
    # No clock reaches the end of this timer, so only `skip_timer` does.
    await durable.sleep(timedelta(days=200 * 365))

    await record("deliver", ticket)
    notice = await Runner.run(writer, f"Announce {copies} in {colour}.", session=durable.session())
    return {"draft": draft.final_output, "notice": notice.final_output}
