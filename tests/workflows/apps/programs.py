"""A workflow that runs the program which it is given, as a tree of lists.

Each node takes the value so far and gives a new one. So what a call asks depends on all that came before it.
"""

import asyncio
import hashlib
import time

import openai
from agents import Agent, Runner

from agentengine import durable
from tests.plain.apps.common import effect, is_open

writer = Agent("writer", model="scripted")
ERRORS = (durable.StepError, openai.BadRequestError)


def asked(label, value):
    return f"{label} {hashlib.sha256(str(value).encode()).hexdigest()[:8]}"


@durable.step
def work(text: str, seconds: float = 0, fails: bool = False) -> str:
    effect("work", text=text)
    time.sleep(seconds)
    if fails:
        raise ValueError(text)
    return f"did {text}"


async def call(kind, label, seconds, fails, value):
    if is_open(f"drop-{label}"):
        return value
    text = asked(label, [value] if is_open(f"change-{label}") else value)
    if kind in ("sleep", "timer"):
        await (durable.sleep if kind == "sleep" else asyncio.sleep)(seconds)
        return await work(text, fails=fails)
    if kind == "step":
        return await work(text, seconds, fails)
    message = f"{text} {seconds} {fails}"
    if kind == "run":
        return (await Runner.run(writer, message)).final_output
    events = Runner.run_streamed(writer, message).stream_events()
    return "".join([getattr(getattr(each, "data", None), "delta", "") async for each in events])


async def play(node, value):
    match node:
        case ["then", *parts]:
            for part in parts:
                value = await play(part, value)
            return value
        case ["gather", *parts]:
            return await asyncio.gather(*(play(part, value) for part in parts))
        case ["as_completed", *parts]:
            return [await each for each in asyncio.as_completed([play(part, value) for part in parts])]
        case ["race", *parts]:
            tasks = [asyncio.create_task(play(part, value)) for part in parts]
            done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
            return done.pop().result()
        case ["catch", part, instead]:
            try:
                return await play(part, value)
            except ERRORS:
                return await play(instead, value)
        case ["timeout", seconds, part, instead]:
            try:
                async with asyncio.timeout(seconds):
                    return await play(part, value)
            except TimeoutError:
                return await play(instead, value)
    return await call(*node, value)


async def main(program: list):
    own = asyncio.all_tasks()
    try:
        value = await play(program, "start")
    except ERRORS:
        value = "failed"
    for task in (left := asyncio.all_tasks() - own):
        task.cancel()
    await asyncio.gather(*left, return_exceptions=True)
    await durable.ask("Finish?")
    await work(asked(f"{durable.current().session_id}-end", value))
    return value
