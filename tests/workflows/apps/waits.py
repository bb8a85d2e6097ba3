"""Workflows that wait: for timers, signals, questions and approvals."""

import asyncio
from datetime import datetime, timedelta

import pydantic
from agents import Agent, Runner

from agentengine import durable
from tests.plain.apps.common import effect, note, pay, see, wait_for

writer = Agent("writer", model="scripted")
cashier = Agent("cashier", model="scripted", tools=[pay])
DAY = timedelta(days=1)


async def main(topic: str) -> str:
    draft = await Runner.run(writer, topic)
    if not await durable.ask(f"Publish this?\n{draft.final_output}", bool):
        return "Dropped."
    await durable.sleep(DAY)
    return await note(draft.final_output)


async def napping(seconds: float) -> float:
    began = durable.now()
    await durable.sleep(seconds)
    await note("awake")
    return (durable.now() - began).total_seconds()


async def napping_until(moment: datetime) -> datetime:
    await durable.sleep(moment)
    return durable.now()


async def napping_beside_a_step() -> str:
    async def nap():
        await durable.sleep(0.05)
        await note("awake")

    return (await asyncio.gather(wait_for("gate"), nap()))[0]


async def plain_sleep() -> float:
    began = durable.now()
    await asyncio.sleep(3600)
    return (durable.now() - began).total_seconds()


async def plain_timeout() -> str:
    try:
        async with asyncio.timeout(3600):
            return await durable.ask("Who?")
    except TimeoutError:
        await durable.wait_for_signal("go")
        return "nobody"


class Payment(pydantic.BaseModel):
    amount: int

    @pydantic.field_validator("amount")
    @classmethod
    def _is_even(cls, amount):
        if amount % 2:
            raise ValueError("it is odd")
        return amount


async def collecting(count: int) -> list:
    await wait_for("gate")
    return [await durable.wait_for_signal("item") for _ in range(count)]


async def paid() -> int:
    await wait_for("gate")
    return (await durable.wait_for_signal("paid", Payment, timeout=DAY)).amount


async def with_a_timeout(seconds: float) -> str:
    try:
        return await durable.wait_for_signal("go", str, timeout=seconds)
    except TimeoutError:
        return "late"


async def polling(count: int) -> list:
    """Cancels its wait again and again, so that signals meet waits which are being withdrawn."""
    got = []
    while len(got) < count:
        try:
            got.append(await asyncio.wait_for(durable.wait_for_signal("item"), 0.003))
        except TimeoutError:
            continue
    return got


async def asking_for_a_payment() -> int:
    return (await durable.ask("How much?", Payment, timeout=DAY)).amount


async def side_by_side() -> list:
    async def noted(wait):
        return await note(str(await wait))

    async def cash():
        return (await Runner.run(cashier, "Pay")).final_output

    waits = [durable.ask("Who?"), durable.wait_for_signal("go"), durable.sleep(DAY), cash(), wait_for("gate")]
    return await asyncio.gather(*map(noted, waits))


async def first_of_two() -> str:
    tasks = [asyncio.create_task(each) for each in (durable.ask("Who?"), durable.wait_for_signal("go"))]
    [done], [pending] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    pending.cancel()
    await durable.sleep(DAY)
    return done.result()


async def drawing() -> list:
    drawn = []
    for _ in range(2):
        drawn.append([durable.now().isoformat(), str(durable.uuid4()), durable.random().random()])
        see("drawn", values=drawn[-1])
        await note(str(drawn[-1]))
        await durable.sleep(DAY)
    return drawn


async def before_the_patch() -> str:
    await note("first")
    await durable.ask("Go on?")
    await note("second")
    return await durable.ask("And now?")


async def after_the_patch() -> list:
    taken = [durable.patched("early")]
    await note("new first" if taken[0] else "first")
    await durable.ask("Go on?")
    taken.append(durable.patched("late"))
    await note("new second" if taken[1] else "second")
    await durable.ask("And now?")
    return taken


async def cleaning_up() -> str:
    try:
        return await durable.ask("Who?")
    except BaseException:
        effect("caught")
        await note("compensated")
        raise
    finally:
        await note("cleaned")


async def after_a_slow_step() -> str:
    slow = asyncio.create_task(wait_for("gate"))
    await durable.wait_for_signal("give_up")
    slow.cancel()
    await durable.sleep(0.05)
    return await note(await durable.ask("Who?"))


async def two_types() -> list:
    return [await durable.wait_for_signal("value", kind) for kind in (int, str)]


async def beside_a_ticker() -> str:
    async def tick():
        while True:
            await durable.sleep(1)

    ticker = asyncio.create_task(tick())
    return await durable.ask(f"Is {ticker.get_coro().__name__} running?")
