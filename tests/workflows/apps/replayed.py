"""Correct programs that a careless replay would get wrong. Most wait for a signal, which causes a replay."""

import asyncio
import threading
import time

import agents
import pydantic
from agents import Agent, RunContextWrapper, RunHooks, Runner, SQLiteSession, function_tool, input_guardrail

from agentengine import durable
from tests.plain.apps.common import effect, is_open, lookup, note, verdict

writer = Agent("writer", model="scripted")


async def replayed(value):
    for _ in range(2):
        await durable.sleep(3600)
    return value


class Judgement(pydantic.BaseModel):
    reason: str


@input_guardrail(run_in_parallel=False)
async def judge(context, agent, given):
    return verdict(True, Judgement(reason=(await Runner.run(writer, "why")).final_output))


async def main():
    try:
        await Runner.run(writer.clone(input_guardrails=[judge]), "hello")
    except agents.InputGuardrailTripwireTriggered as error:
        reason = error.guardrail_result.output.output_info.reason
    return await replayed(await note(reason))


class Plain:
    tier = "basic"


@input_guardrail(run_in_parallel=False)
async def upgrade(context, agent, given):
    if isinstance(context.context, dict):
        context.context["tier"] = "gold"
    else:
        context.context.tier = "gold"
    return verdict()


async def contexts():
    given = {}, Plain()
    for context in given:
        await Runner.run(writer.clone(input_guardrails=[upgrade]), "hello", context=context)
    return await replayed([given[0].get("tier"), given[1].tier])


@function_tool
def tier(context: RunContextWrapper[Plain]) -> str:
    """Read the context."""
    return context.context.tier


async def a_plain_context_for_a_tool():
    await Runner.run(writer.clone(tools=[lookup, tier]), "hello", context=Plain())


async def sessions_side_by_side():
    async def chat(name):
        session = SQLiteSession(name)
        await session.add_items([{"role": "user", "content": name}])
        return (await Runner.run(writer, "hello", session=session)).final_output

    return await replayed(len(await asyncio.gather(*map(chat, "abcdefgh"))))


class Patient(RunHooks):
    async def on_agent_start(self, context, agent):
        await asyncio.sleep(60)


async def a_hook_that_sleeps():
    return (await asyncio.wait_for(Runner.run(writer, "hello", hooks=Patient()), 7200)).final_output


async def a_lock_between_threads():
    one_at_a_time = threading.Lock()

    def work(text):
        with one_at_a_time:
            return Runner.run_sync(writer, text).final_output

    return await asyncio.gather(*(asyncio.to_thread(work, each) for each in "ab"))


async def a_step_in_an_executor():
    loop = asyncio.get_running_loop()
    return await replayed(await loop.run_in_executor(None, lambda: asyncio.run(note("once"))))


async def a_thread_under_a_timeout():
    parsed = None
    try:
        async with asyncio.timeout(1800):
            parsed = await asyncio.to_thread(lambda: time.sleep(0.2) or "parsed")
            await asyncio.Event().wait()
    except TimeoutError:
        return await replayed(await note(str(parsed)))


async def failing_in_a_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(Runner.run(writer, "hello"))


async def timing_out():
    await asyncio.wait_for(durable.ask("Who?"), 3600)


async def streaming_too_long():
    async for _ in Runner.run_streamed(writer.clone(tools=[lookup]), "hello", max_turns=1).stream_events():
        pass


@durable.step
def fragile() -> str:
    effect("fragile")
    assert is_open("fixed")
    return "whole"


@function_tool(failure_error_function=None)
@durable.workflow
async def strict() -> str:
    """Its error is not for the model."""
    return await fragile()


desk = Agent("desk", model="scripted", tools=[strict])


async def a_sleep_that_moves() -> str:
    if not is_open("deployed"):
        await asyncio.sleep(0.01)
    await note("first")
    await durable.sleep(3600)
    await asyncio.sleep(0.01)
    return await note("second")
