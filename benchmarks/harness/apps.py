"""The apps that the services run in the benchmarks."""

import asyncio
import statistics
import time
from datetime import datetime
from pathlib import Path

from agents import Agent, Runner, function_tool

from agent_engine_sdk_openai_agents import App
from agentengine import durable
from benchmarks.harness.workload import (
    ANSWER,
    INSTRUCTIONS,
    MODEL,
    confirm,
    fetch,
    lookup,
    plan_and_summarize,
)

plain = Agent[None](name="bench", instructions=INSTRUCTIONS, model=MODEL, tools=[function_tool(lookup)])
# The same agent, with a tool that needs approval.
careful = plain.clone(tools=[*plain.tools, function_tool(confirm, needs_approval=True)])
fetching = plain.clone(tools=[function_tool(fetch)])

turns = App("turns")
turns.tool()(lookup)

waits = App("waits")
waits.tool()(lookup)
waits.tool(needs_approval=True)(confirm)


@turns.entrypoint
def one_agent() -> Agent[None]:
    return Agent(name="bench", instructions=INSTRUCTIONS, model=turns.llm(MODEL), tools=[*turns.tools()])


@waits.entrypoint
def with_a_helper() -> Agent[None]:
    model = waits.llm(MODEL)
    helper = Agent(name="helper", model=model, tools=[*waits.tools()])
    return Agent(
        name="bench", model=model, tools=[*waits.tools(), helper.as_tool("helper", "Ask the helper.")]
    )


recalls = App("recalls")


@recalls.tool()
def time_searches() -> str:
    """Give the median milliseconds of a search."""
    times = []
    for _ in range(50):
        started = time.perf_counter()
        found = recalls.memory.search_semantic(
            "Which coffee does the user prefer when travelling in the morning?"
        )
        times.append((time.perf_counter() - started) * 1000)
        if (matches := sum(bool(each.similarity_score) for each in found)) != 50:
            raise RuntimeError(f"The search matched {matches} memories, and not a full 50.")
    return f"value of the median: {statistics.median(times)}"


@recalls.entrypoint
def with_memory() -> Agent[None]:
    return Agent(name="bench", model=recalls.llm(MODEL), tools=[*recalls.tools()])


holds = App("holds")


@holds.tool()
async def hold() -> str:
    """Wait for a file in the app's folder that is named after this session."""
    while not Path(holds.get_current_session_id() or "").exists():
        await asyncio.sleep(0.02)
    return "value of waiting"


@holds.entrypoint
def holding() -> Agent[None]:
    return Agent(name="bench", model=holds.llm(MODEL), tools=[*holds.tools()])


@durable.step
async def clock() -> float:
    return time.time()


async def sleeper(until: datetime) -> float:
    """Sleep until a time, and return the time at which the step after the timer ran."""
    await Runner.run(plain, "answer")
    await durable.sleep(until)
    return await clock()


async def research(topic: str) -> str:
    async def run(message: str) -> str:
        return str((await Runner.run(plain, message)).final_output)

    return str(await plan_and_summarize(run, lambda messages: asyncio.gather(*map(run, messages))))


async def fan_out(runs: int) -> int:
    """Start this many runs in parallel, and return how many ended as scripted."""
    results = await asyncio.gather(*(Runner.run(plain, "go") for _ in range(runs)))
    return sum(each.final_output == ANSWER for each in results)
