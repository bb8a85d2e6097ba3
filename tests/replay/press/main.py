"""A workflow that takes the name of one of its parts. Each part ends or waits in its own way."""

import asyncio
import contextlib

from agents import Agent, Runner, function_tool

from agentengine import durable

DAY = 86_400


@durable.step
def publish(text: str) -> str:
    if text == "libel":
        raise PermissionError("It may not be printed.")
    return text


@function_tool(needs_approval=True)
def pay(amount: int) -> str:
    """Pay a writer."""
    return "Paid."


@function_tool
@durable.workflow
async def check_with_legal(claim: str) -> str:
    """Ask a lawyer."""
    await publish(f"For legal: {claim}")
    return await durable.ask(f"May we print {claim}?")


writer = Agent("writer", model="scripted")
editor = Agent("editor", model="scripted", tools=[pay, check_with_legal])


async def story() -> str:
    drafts = await asyncio.gather(*(Runner.run(writer, side) for side in ("For", "Against")))
    await publish(f"Draft {durable.uuid4()} of {durable.now()}")
    if not await durable.ask("Print it?", bool):
        return "Dropped."
    await durable.sleep(DAY)
    photo = await durable.wait_for_signal("photo", str)
    return await publish(" ".join([photo, *(each.final_output for each in drafts)]))


async def edit() -> str:
    async with asyncio.timeout(DAY):
        return (await Runner.run(editor, "Edit it.")).final_output


async def race() -> str:
    tasks = [asyncio.create_task(Runner.run(writer, pace)) for pace in ("Quick", "Slow")]
    tasks.append(asyncio.create_task(durable.ask("Any news?")))
    [first], rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in rest:
        task.cancel()
    await publish(first.result().final_output)
    return await durable.wait_for_signal("photo")


async def deadlines() -> str:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(Runner.run(writer, "Slow"), 0.5)
    with contextlib.suppress(TimeoutError):
        await durable.wait_for_signal("photo", timeout=DAY)
    await publish("No photo.")
    return await durable.ask("Do you guarantee it?", timeout=DAY)


async def hurry() -> str:
    async with asyncio.timeout(3):
        return (await Runner.run(writer, "Hurry")).final_output


async def libel() -> str:
    return await publish("libel")


async def mistake() -> str:
    await publish("Page one")
    raise LookupError("There is no page two.")


async def promise() -> str:
    return await publish("We guarantee it.")


PARTS = {each.__name__: each for each in (story, edit, race, deadlines, hurry, libel, mistake, promise)}


async def main(part: str) -> str:
    return await PARTS[part]()
