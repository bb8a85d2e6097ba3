"""Ordinary Python around the Runner. None of it knows of the platform, so it also runs as it is."""

import asyncio
import contextlib
import dataclasses
import os
import sys

import agents
import openai
from agents import (
    Agent,
    AgentHooks,
    ModelProvider,
    OpenAIChatCompletionsModel,
    OpenAIProvider,
    OpenAIResponsesModel,
    RunConfig,
    RunHooks,
    Runner,
    SQLiteSession,
    input_guardrail,
    output_guardrail,
)
from agents.extensions.memory import AdvancedSQLiteSession, EncryptedSession
from pydantic import BaseModel

from tests.plain.apps.common import Customer, lookup, note, remember, verdict

writer = Agent("writer", model="scripted")
clerk = Agent("clerk", model="scripted", tools=[lookup, remember])
# It keeps no connection, since each plain run has an event loop of its own.
client = openai.AsyncOpenAI(
    base_url=os.environ["OPENAI_BASE_URL"], api_key="own-key", default_headers={"Connection": "close"}
)


async def write(text):
    return (await Runner.run(writer, text)).final_output


async def twice(text):
    return await write(await write(text))


async def main():
    return await twice("a")


async def gathered():
    return await write(", ".join(await asyncio.gather(*map(twice, "abca"))))


async def as_they_complete():
    async def numbered(number):
        # The runs are all alike, so only the order of starting tells them apart.
        return await write(f"{await write('same')} {number}")

    return sorted([await each for each in asyncio.as_completed([numbered(each) for each in range(4)])])


async def task_group():
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(twice(each)) for each in "abc"]
    return [each.result() for each in tasks]


def synchronous():
    first = Runner.run_sync(writer, "a").final_output
    return Runner.run_sync(writer, first, max_turns=1).final_output


def with_its_own_loop():
    return asyncio.run(gathered())


async def streamed():
    result, seen = Runner.run_streamed(clerk, "look"), []
    async for event in result.stream_events():
        if event.type != "raw_response_event":
            seen.append(getattr(event, "name", event.type))
        elif event.data.type == "response.output_text.delta":
            seen.append(event.data.delta)
    return [seen, result.is_complete, result.last_agent is clerk, await write(str(seen))]


async def with_options():
    class Counting(RunHooks):
        calls = 0

        async def on_llm_end(self, context, agent, response):
            self.calls += 1

    customer, hooks = Customer("Ada"), Counting()
    config = RunConfig(model="other", model_settings=agents.ModelSettings(temperature=0.5))
    result = await Runner.run(clerk, "remember", context=customer, hooks=hooks, run_config=config)
    more = await Runner.run(clerk, [*result.to_input_list(), {"role": "user", "content": "and?"}])
    return [
        dataclasses.asdict(customer),
        hooks.calls,
        result.context_wrapper.usage.requests,
        more.final_output,
    ]


@input_guardrail(run_in_parallel=False)
async def polite(context, agent, given):
    return verdict("rude" in given, {"about": given})


async def catching():
    caught = []
    for agent, text in (
        (writer.clone(input_guardrails=[polite]), "rude"),
        (clerk, "look"),
        (writer, "refuse"),
    ):
        try:
            await Runner.run(agent, text, max_turns=1)
        except (agents.AgentsException, openai.BadRequestError) as error:
            caught.append(type(error).__name__)
    return await write(str(caught))


async def remembering():
    return await talk_in(
        SQLiteSession("one"),
        AdvancedSQLiteSession(session_id="two", create_tables=True),
        EncryptedSession("three", SQLiteSession("three"), "k" * 32),
    )


async def remembering_through_aiosqlite():
    from agents.extensions.memory import AsyncSQLiteSession, SQLAlchemySession

    direct = AsyncSQLiteSession("one")
    mapped = SQLAlchemySession.from_url("two", url="sqlite+aiosqlite:///:memory:", create_tables=True)
    try:
        return await talk_in(direct, mapped)
    finally:
        await direct.close()
        await mapped.engine.dispose()


async def talk_in(*sessions):
    for session in sessions:
        await session.add_items([{"role": "user", "content": "before"}])
        await Runner.run(writer, "a", session=session)
        await session.pop_item()
        await Runner.run(writer, "b", session=session)
    return [len(await session.get_items()) for session in sessions]


async def with_models_made_here():
    own = writer.clone(model=OpenAIChatCompletionsModel("chatty", client))
    config = RunConfig(model_provider=OpenAIProvider(openai_client=client))
    return [
        (await Runner.run(own, "a")).final_output,
        (await Runner.run(writer, "b", run_config=config)).final_output,
    ]


class Renaming(ModelProvider):
    def get_model(self, model_name):
        return OpenAIResponsesModel(
            {None: "small", "team/large": "gpt-5.6-luna"}.get(model_name, "other"), client
        )


renaming = Renaming()


async def with_a_providers_defaults():
    own = {"model_settings": agents.ModelSettings(temperature=0.5)}
    for options in ({}, {"model": "team/large"}, {"model": "gpt-5.6-luna"}, {"model": "team/large"} | own):
        await Runner.run(Agent("a", **options), str(options), run_config=RunConfig(model_provider=renaming))


async def exiting():
    await write("a")
    sys.exit(0)


async def leaving_a_task():
    async def background():
        try:
            await asyncio.Event().wait()
        finally:
            await write("goodbye")

    left = asyncio.create_task(background())
    return [await write("a"), left.done()]


# What follows has no single plain outcome to compare with.


async def in_threads():
    def work(text):
        return Runner.run_sync(writer, Runner.run_sync(writer, text).final_output).final_output

    return await asyncio.gather(*(asyncio.to_thread(work, each) for each in "abcdefgh"))


async def in_a_sets_order():
    done, _ = await asyncio.wait({asyncio.create_task(write(each)) for each in "abcdefgh"})
    return await write(await write("".join(each.result() for each in done)))


async def with_a_timeout():
    for _ in range(2):
        try:
            return await write(await asyncio.wait_for(write("slow"), 3))
        except TimeoutError:
            continue
    return None


async def racing():
    async def stream():
        result = Runner.run_streamed(writer, "slow")
        async for _ in result.stream_events():
            pass

    tasks = [asyncio.create_task(each) for each in (stream(), write("fast"))]
    [done], [pending] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    pending.cancel()
    return await write(done.result())


class Drawing(AgentHooks):
    async def on_start(self, context, agent):
        context.context.seat = int.from_bytes(os.urandom(4))


async def with_contexts_that_vary():
    async def seat(name):
        customer = Customer(name)
        await Runner.run(writer.clone(hooks=Drawing()), name, context=customer)
        return await write(f"{customer.name} {customer.seat}")

    return await asyncio.gather(seat("Ada"), seat("Bo"))


class Card(BaseModel):
    holder: str
    number: str


@output_guardrail
async def lenient(context, agent, answer):
    return verdict()


@output_guardrail
async def discreet(context, agent, answer):
    await note("checking")
    if isinstance(answer, Card) and answer.holder == "Bo":
        answer.number = "hidden"
    return verdict("secret" in str(answer))


async def guarded(how: dict):
    agent = clerk.clone(
        output_guardrails=[lenient, discreet],
        output_type={"card": Card, "list": list[int]}.get(how.get("type")),
        tool_use_behavior=how.get("tools", "run_llm_again"),
    )
    with contextlib.suppress(agents.OutputGuardrailTripwireTriggered):
        if how.get("streamed"):
            async for _ in Runner.run_streamed(agent, "a").stream_events():
                pass
        else:
            await Runner.run(agent, "a")
    await note("done")
