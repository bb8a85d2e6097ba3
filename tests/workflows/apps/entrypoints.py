"""Workflows with typed input and output, sessions, errors, and things that are refused."""

import asyncio
import dataclasses
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pydantic
from agents import Agent, OpenAIProvider, Runner, SQLiteSession, TResponseInputItem

from agentengine import durable
from tests.plain.apps.common import effect, folder, is_open, lookup, note, pay

writer = Agent("writer", model="scripted", tools=[lookup])
cashier = Agent("cashier", model="scripted", tools=[pay])
shared = SQLiteSession("shared")


class Order(pydantic.BaseModel):
    item: str
    count: int = 1
    due: date


@dataclasses.dataclass
class Receipt:
    text: str
    year: int


typed_agent = Agent("typed", model="scripted", output_type=Receipt)


def main(order: Order) -> Receipt:
    return Receipt(f"{order.count} {order.item}", order.due.year)


async def as_given(value="default"):
    return value


async def nothing() -> None:
    durable.emit("context", durable.current().context.name)


async def looking(given: str | list[TResponseInputItem]) -> str:
    return (await Runner.run(writer, given)).final_output


async def chat(message: str):
    session = durable.session()
    if message == "clear":
        await session.clear_session()
    elif message == "undo":
        return [(await session.pop_item())["role"] for _ in range(2)]
    else:
        await Runner.run(writer, message, session=session)
        if message == "fail":
            raise ValueError("after the run")
    return len(await session.get_items())


async def streaming_through_approvals(cancel: bool = False) -> list:
    result, names = Runner.run_streamed(cashier, "Pay", session=durable.session()), []

    async def read():
        async for event in result.stream_events():
            names.extend([event.name] if event.type == "run_item_stream_event" else [])

    reading = asyncio.create_task(read())
    if cancel:
        await durable.wait_for_signal("cancel")
        result.cancel()
    await reading
    return [names, result.final_output, result.interruptions, result.is_complete, len(result.new_items)]


@durable.step
def flaky(name: str) -> str:
    effect("flaky", name=name)
    if not is_open(name):
        raise ConnectionError("it is down")
    return name


async def failing() -> list:
    return [(await Runner.run(writer, "first")).final_output, await flaky("up"), await looking("last")]


async def compensating() -> str:
    try:
        return await flaky("up")
    except durable.StepError:
        await note("refunded")
        raise


async def varying(what: str) -> str:
    drawn = str(random.random())
    if what == "run":
        await Runner.run(writer, drawn)
    elif what == "step":
        await note(drawn)
    elif what != "question" and not durable.is_replaying():
        await note("only once")
    elif what == "raise":
        raise KeyError("only on replay")
    elif what == "return":
        return "early"
    await durable.ask(drawn if what == "question" else "Go on?")
    return await note("new effect")


class ListSession:
    session_id, session_settings = "own", None


async def refused(what: str):
    match what:
        case "file":
            await SQLiteSession("a", folder() / "own.db").add_items([{"role": "user", "content": "hi"}])
        case "shared":
            await Runner.run(writer, "hi", session=shared)
        case "own class":
            await Runner.run(writer, "hi", session=ListSession())
        case "response id":
            first = await Runner.run(writer, "hi")
            await Runner.run(writer, "and?", previous_response_id=first.last_response_id)
        case "model":
            await OpenAIProvider().get_model("scripted").get_response()
        case "run_sync":
            Runner.run_sync(writer, "hi")
        case "thread":
            with ThreadPoolExecutor() as threads:
                threads.submit(Runner.run_sync, writer, "hi").result()
        case "secret":
            return os.environ["OPENAI_API_KEY"]
        case "object":
            return object()
        case "terminal":
            raise EOFError("EOF when reading a line")
        case "exit":
            sys.exit(3)
        case "large":
            return "x" * 200_000
    return None
