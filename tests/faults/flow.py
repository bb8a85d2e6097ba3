"""The workflows that the fault tests run. They write down all that they are given, in every attempt."""

import asyncio
import contextlib
import itertools
import os
import time
from pathlib import Path

from agents import AgentHooks, Runner

from agentengine import durable
from tests.faults import bad_code, ledger
from tests.faults.plain import Visit, audit, researcher, teller
from tests.faults.plans import (
    BAD_PLANS,
    BYSTANDER,
    LAST_SIGNAL,
    SIGNAL,
    STOP,
    TICK,
    TICK_SECONDS,
    TIMED_OUT,
    name_of_tick,
)


class _Counting(AgentHooks):
    async def on_llm_end(self, context, agent, response):
        context.context.responses += 1


worker = teller.clone(name="worker", hooks=_Counting(), handoffs=[])
reckless = worker.clone(name="reckless", handoffs=bad_code.handoffs(worker))


@durable.step
def is_stopping() -> bool:
    return (Path(os.environ["SHOP_FOLDER"]) / STOP).exists()


class _Turn:
    """One attempt at a turn. Each method that is named for a kind of turn is that workflow."""

    def __init__(self, name):
        self._name, self._began = name, time.monotonic()
        # Each call's name and what it gave, in order. This is the turn's output.
        self.given = []

    async def _noting(self, kind, label, work, seconds=None):
        """Await `work()`, and note when that began and what it gave. `seconds` is its timer or timeout."""
        call = f"{self._name}/{label}"
        note = {"kind": kind, "call": call, "seconds": seconds, "attempt_began": self._began}
        ledger.note(note | {"event": "began", "now": durable.now().timestamp()})
        try:
            value = await work(call)
        except TimeoutError:
            value = TIMED_OUT
        ledger.note(note | {"event": "ended", "now": durable.now().timestamp(), "value": value})
        durable.emit("given", call)
        self.given.append([call, value])
        return value

    async def _step(self, label):
        return await self._noting("step", label, audit)

    async def _run(self, label, kind, *, streamed=False):
        async def run(call):
            if not streamed:
                return (await Runner.run(worker, f"{kind} {call}", context=Visit(call))).final_output
            result = Runner.run_streamed(worker, f"{kind} {call}", context=Visit(call))
            async for _ in result.stream_events():
                pass
            return result.final_output

        return await self._noting("run", label, run)

    async def _sleep(self, label, seconds):
        await self._noting("sleep", label, lambda _: durable.sleep(seconds), seconds)

    async def _signal(self, label, timeout=None):
        return await self._noting(
            "signal", label, lambda _: durable.wait_for_signal(SIGNAL, str, timeout=timeout), timeout
        )

    async def _ask(self, label, timeout=None):
        return await self._noting("question", label, lambda call: durable.ask(call, timeout=timeout), timeout)

    async def run_on_session(self, agent, kind):
        async def run(_):
            message, context = f"{kind} {self._name}", Visit(self._name)
            result = await Runner.run(agent, message, context=context, session=durable.session())
            return result.final_output

        await self._noting("run", "run", run)

    async def lookup(self):
        """A run on the session's conversation, whose items have to outlast a suspension."""
        await self.run_on_session(researcher, "lookup")
        await self._sleep("nap", 0.2)

    async def fan_out(self):
        await asyncio.gather(
            self._run("a", "tools"), self._run("b", "redacted", streamed=True), self._step("beside")
        )
        await _first_of(self._run("c", "lookup"), self._run("d", "chat"))

    async def sleeps(self):
        """Timers that fire beside a step, and one that has to wake a suspended turn."""

        async def nap(label, seconds):
            await self._sleep(label, seconds)
            await self._step(f"after.{label}")

        await asyncio.gather(nap("short", 0.1), nap("long", 0.6), self._step("beside"))
        await nap("alone", 1.5)

    async def signals(self):
        """Takes signals until the last, in each way of waiting by turns."""

        async def beside_a_step(label):
            """The step keeps the turn running, so its owner has to learn of other engines' signals."""
            return (await asyncio.gather(self._signal(label, timeout=0.2), self._step(f"{label}.beside")))[0]

        ways = [
            beside_a_step,
            lambda label: self._signal(label, timeout=0.3),
            lambda label: _first_of(self._signal(label), self._sleep(f"{label}.rival", 0.05)),
            lambda label: asyncio.wait_for(self._signal(label), 0.02),
            self._signal,
        ]
        await self._step("before")
        for number, way in enumerate(itertools.cycle(ways)):
            with contextlib.suppress(TimeoutError):
                if await way(f"signal.{number}") == LAST_SIGNAL:
                    break
        await self._step("after")

    async def questions(self):
        """The timeout of one question, and a timer that withdraws another, race their answers."""
        await asyncio.gather(
            self._ask("patient"),
            self._ask("hasty", timeout=0.5),
            _first_of(self._ask("raced"), self._sleep("rival", 0.5)),
            self._step("beside"),
        )
        await self._step("after")

    async def busy_approval(self):
        """Steps keep the turn running while its approval is open."""
        paying = asyncio.create_task(self._run("pay", "approval"))
        for number in range(12):
            if not paying.done():
                await self._step(f"beside.{number}")
        await paying

    async def tick(self):
        """Some turns outlast the next tick. The last stays open, and so holds back every later tick."""
        if await is_stopping():
            await durable.wait_for_signal(STOP)
        await self._step("before")
        await self._sleep("nap", durable.random().choice([0.1, 0.1, TICK_SECONDS]))


async def _first_of(*rivals):
    """Gives the result of the one that ends first, and cancels the others."""
    tasks = [asyncio.create_task(each) for each in rivals]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    return next(task for task in tasks if task.done()).result()


async def main(message: str) -> list:
    kind, name = (TICK, name_of_tick(durable.current().session_id)) if message == TICK else message.split()
    turn = _Turn(name)
    if kind in (*BAD_PLANS, BYSTANDER):
        await turn.run_on_session(reckless, kind)
    else:
        await getattr(turn, kind.replace("-", "_"))()
    return turn.given
