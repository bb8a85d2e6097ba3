"""An agent and a workflow that ask more of the services than their share."""

import asyncio
import os
import socket
import threading
import time

from agents import Agent, AgentHooks, Model, Runner, function_tool
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponseTextDeltaEvent,
)

from agentengine import durable
from tests.support.tools import block_until_open, folder, note

if (folder() / "gates" / "no-import").exists():
    raise RuntimeError("the app cannot be imported now")


@function_tool
def hold(gate: str) -> str:
    note("hold")
    block_until_open(gate)
    return "held"


@function_tool
def work(seconds: float) -> str:
    note("work")
    time.sleep(seconds)
    return "worked"


@function_tool
def produce(size: int) -> str:
    note("produce")
    return "x" * size


@function_tool
def end_worker() -> str:
    os._exit(1)


async def wait_on_a_socket(seconds):
    """The code is then idle, though it waits for no activity."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    threading.Timer(seconds, theirs.close).start()
    await asyncio.get_running_loop().sock_recv(ours, 1)


class Poison(AgentHooks):
    """Acts on the message, on every attempt."""

    async def on_llm_start(self, context, agent, system_prompt, input_items):
        message = input_items[-1].get("content")
        if message == "crash":
            await wait_on_a_socket(0.2)
            os._exit(1)
        if message == "use up threads":
            # No thread with so large a stack can start.
            threading.stack_size(2**60)
            note("used up")
            block_until_open("threads")
            threading.stack_size(0)
        if message == "slow start":
            await wait_on_a_socket(0.5)
        if message == "spin":
            try:
                note("spinning")
                while True:
                    pass
            finally:
                note("stopped")


desk = Agent(name="desk", model="scripted", tools=[hold, work, produce, end_worker], hooks=Poison())


class Costly(Model):
    """Each of its events keeps the pod's loop for 50 ms, and the next is always ready."""

    async def get_response(self, *arguments, **named):
        raise NotImplementedError

    async def stream_response(self, system_instructions, input, *arguments, **named):
        note("stream")
        sent = 0
        while input[-1]["content"] != "brief" and not (folder() / "gates" / "end").exists():
            time.sleep(0.05)
            sent += 1
            yield ResponseTextDeltaEvent.model_construct(
                type="response.output_text.delta", delta=".", item_id="msg", output_index=0, content_index=0
            )
        text = ResponseOutputText(type="output_text", text="." * sent + "!", annotations=[])
        message = ResponseOutputMessage(
            id="msg", type="message", role="assistant", status="completed", content=[text]
        )
        response = Response.model_construct(output=[message], status="completed")
        yield ResponseCompletedEvent.model_construct(type="response.completed", response=response)


costly = Agent(name="costly", model=Costly())


@durable.step
def fetch(size: int) -> str:
    note("fetch")
    return "x" * size


async def flow(message: str):
    session = durable.session()
    if message == "undo":
        return [(await session.pop_item())["role"] for _ in range(2)]
    if message == "at once":
        await asyncio.gather(*(fetch(100_000 + number) for number in range(30)))
    elif message == "in a row":
        for number in range(30):
            await fetch(100_000 + number)
    elif message == "sleep often":
        for _ in range(40):
            await durable.sleep(0.01)
    elif message == "sleep":
        await durable.sleep(0.2)
    elif message == "sleep and hold":
        await durable.sleep(3600)
        await Runner.run(desk, message)
    else:
        await Runner.run(desk, message, session=session)
    return "done"
