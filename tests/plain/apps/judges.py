"""Agents whose guardrails ask other agents."""

import asyncio

import pydantic
from agents import Agent, Runner, input_guardrail, output_guardrail

from tests.plain.apps.common import lookup, make, remember, see, typed, verdict


class Ruling(pydantic.BaseModel):
    is_bad: bool


judge = make("judge", lookup, remember, output_type=Ruling)
relay = Agent("relay", instructions="You are the relay.", model="scripted")


async def _judge(context, agent, subject):
    result = await Runner.run(judge, subject, context=context.context)
    see("judged", context, agent, ruling=typed(result.final_output), by=result.last_agent is judge)
    return verdict(result.final_output.is_bad, result.final_output)


desk = make(
    "desk",
    input_guardrails=[input_guardrail(_judge, run_in_parallel=False)],
    output_guardrails=[output_guardrail(_judge)],
)


async def _chain(start):
    first = await Runner.run(relay, f"<{start}>")
    return (await Runner.run(relay, f"<{first.final_output}>")).final_output


def _gathering(*starts):
    async def gather_chains(context, agent, input):
        see("chains", ends=await asyncio.gather(*map(_chain, starts)))
        return verdict()

    return input_guardrail(gather_chains)


# This agent has no hooks, because they would race with the guardrails.
chained = make("desk", input_guardrails=[_gathering("a", "b"), _gathering("c", "d")], hooks=None)
beside_the_model = make("desk", lookup, input_guardrails=[input_guardrail(_judge)], hooks=None)


@input_guardrail
async def streamed(context, agent, input):
    run = Runner.run_streamed(relay, "Think aloud")
    deltas = [
        event.data.delta
        async for event in run.stream_events()
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
    ]
    see("deltas", deltas=deltas)
    return verdict()


with_a_stream = make("desk", input_guardrails=[streamed], hooks=None)


def _note_the_check(context, agent, subject):
    context.context.notes.append("checked")
    return verdict()


noting = make(
    "desk",
    remember,
    input_guardrails=[input_guardrail(_note_the_check, run_in_parallel=False)],
    output_guardrails=[output_guardrail(_note_the_check)],
)
