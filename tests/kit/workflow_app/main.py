"""A workflow that takes the name of one of the functions here."""

import asyncio
import os
import random
import string
import uuid
from datetime import datetime
from pathlib import Path

from agents import Agent, AgentHooks, Runner

from agentengine import durable

STARTS = []


class Counting(AgentHooks):
    async def on_start(self, context, agent):
        STARTS.append(agent.name)


writer = Agent("writer", model="scripted")
counted = writer.clone(hooks=Counting())


def effect(name):
    with Path("effects").open("a") as file:
        print(name, file=file)


@durable.step
def note(text: str) -> str:
    return text


@durable.step
def act() -> None:
    effect("step")


async def random_input():
    await Runner.run(writer, str(random.random()))


async def new_id():
    await note(str(uuid.uuid4()))


async def clock():
    await note(datetime.now().isoformat())


async def set_order():
    for letter in set(string.ascii_lowercase):
        await note(letter)


async def random_prompt():
    await durable.ask(f"Is it {random.random()}?")


async def failing():
    await new_id()
    raise LookupError


async def varying_before_a_wait():
    await new_id()
    await durable.ask("Go on?")


async def steady():
    await note(f"{durable.now()} {durable.uuid4()} {durable.random().random()}")
    await asyncio.gather(*map(note, set(string.ascii_lowercase)))
    return str(uuid.uuid4())


async def counting():
    await Runner.run(counted, "Hello.")
    return len(STARTS)


async def effects():
    effect("anywhere")
    await act()
    if not durable.is_replaying():
        effect("guarded")
    await note("last")
    effect("final")


async def prompted():
    return await note(Path("prompt.txt").read_text())


async def flagged():
    return await note(str(Path("flag").exists()))


async def dying():
    if durable.is_replaying():
        os._exit(7)
    await note("alive")


async def waiting():
    name = await durable.ask("Who?")
    await durable.sleep(86_400)
    items = [await durable.wait_for_signal("item", int) for _ in range(2)]
    return {name: await note(str(items))}


async def main(name: str):
    return await globals()[name]()
