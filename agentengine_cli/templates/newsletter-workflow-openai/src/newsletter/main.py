"""Writes one issue of a newsletter, has a person approve it, and sends it an hour later.

`write_issue` is ordinary Python. After a wait or a restart it runs again from its first line, and gets the
recorded result of each run, question and step. So code with side effects or varying results goes in a step.
"""

import asyncio
import os
from datetime import timedelta
from pathlib import Path
from typing import Literal

from agents import Agent, Runner
from pydantic import BaseModel

from agentengine import durable

MODEL = os.environ.get("OPENAI_MODEL") or "{{model}}"
MAX_SECTIONS = 4
# How long an approved issue can still be stopped.
HOLD = timedelta(hours=1)


class Outline(BaseModel):
    headings: list[str]


class Issue(BaseModel):
    status: Literal["sent", "empty", "rejected", "stopped"]
    file: str = ""


planner = Agent(
    name="planner",
    instructions=f"Plan a newsletter on the given topic. Give 2 to {MAX_SECTIONS} short section headings.",
    model=MODEL,
    output_type=Outline,
)
writer = Agent(
    name="writer",
    instructions="Write one section of a newsletter, in at most 80 words. Leave out its heading.",
    model=MODEL,
)


@durable.step(retries=2)
def send(name: str, text: str) -> str:
    """Pretend to mail the issue. A step runs in the tool pod, which has the secrets and the network."""
    outbox = Path(os.environ.get("NEWSLETTER_OUTBOX") or "data/outbox")
    outbox.mkdir(parents=True, exist_ok=True)
    # A step that runs again gets the same name, so no issue is sent twice.
    file = outbox / f"{name}.md"
    file.write_text(text, encoding="utf-8")
    return str(file)


async def write_section(topic: str, heading: str) -> str:
    written = await Runner.run(writer, f"Topic: {topic}\nSection: {heading}")
    return f"## {heading}\n\n{written.final_output}"


async def write_issue(topic: str) -> Issue:
    planned = await Runner.run(planner, topic)
    headings = planned.final_output.headings[:MAX_SECTIONS]
    if not headings:
        return Issue(status="empty")

    sections = await asyncio.gather(*(write_section(topic, heading) for heading in headings))
    text = "\n\n".join([f"# {topic}", *sections])

    # While it waits, the turn is suspended and holds no process.
    if not await durable.ask(f"Send this issue?\n\n{text}", bool):
        return Issue(status="rejected")
    try:
        await durable.wait_for_signal("stop", timeout=HOLD)
    except TimeoutError:
        # Unlike datetime.now() and uuid.uuid4(), these two give the same values when the code runs again.
        name = f"{durable.now():%Y-%m-%d}-{durable.uuid4()}"
        return Issue(status="sent", file=await send(name, text))
    return Issue(status="stopped")
