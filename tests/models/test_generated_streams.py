"""On generated streams we do all that the plain SDK does, and make no call that the provider did not."""

import json
import os
from collections import Counter
from contextlib import suppress

import pytest
from agents import (
    Agent,
    AgentsException,
    FunctionTool,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
)
from openai import BadRequestError

from agentengine._internal import items
from agentengine._internal.errors import TurnError
from engine_svc.execution.model_responses import distinct_calls
from tests.models.calling import ask, texts
from tests.models.conftest import OwnChatModel, OwnResponsesModel
from tests.models.streams import chat_stream, responses_stream

SEEDS = range(int(os.environ.get("STREAM_SEEDS", "150")))


async def plain_run(provider, model, stream):
    """The calls that the SDK's Runner makes, or None if the run fails."""
    made = []

    def tool(name):
        async def record(context, arguments):
            # A function's own tool would not run on arguments that do not parse.
            with suppress(ValueError):
                made.append((name, json.loads(arguments or "{}")))
            return "ok"

        return FunctionTool(name, "", {"type": "object"}, record, strict_json_schema=False)

    provider.reset()
    provider.script(stream.step, "done")
    agent = Agent(name="desk", model=model, tools=[tool("pay"), tool("ping")])
    run = Runner.run_streamed(agent, "Hello", run_config=RunConfig(tracing_disabled=True))
    try:
        async for _ in run.stream_events():
            pass
    except (AgentsException, BadRequestError):
        return None
    return made


async def our_answer(provider, caller, stream):
    """The text and the calls that the engine records, or None if the model call fails."""
    provider.reset()
    provider.script(stream.step)
    try:
        output = await ask(caller)
    except TurnError:
        return None
    distinct = distinct_calls(list(filter(items.is_call, items.decode(output.items))))
    calls = [(call["name"], json.loads(call["arguments"] or "{}")) for call in distinct]
    return "".join(texts(output)), calls


@pytest.mark.parametrize(
    ("generate", "stock", "own"),
    [
        (chat_stream, OpenAIChatCompletionsModel, OwnChatModel),
        (responses_stream, OpenAIResponsesModel, OwnResponsesModel),
    ],
    ids=["chat", "responses"],
)
async def test_all_calls_of_a_whole_stream_are_made_and_none_of_a_cut_one(
    provider, register, client, generate, stock, own
):
    callers = [register(kind("m", client)) for kind in (stock, own)]
    seen = Counter()
    for seed in SEEDS:
        stream = generate(seed)
        answers = [await our_answer(provider, caller, stream) for caller in callers]
        if stream.is_cut:
            assert answers == [None, None], seed
            seen["cut"] += 1
            continue
        assert answers == [(stream.text, stream.calls)] * 2, seed
        plain = await plain_run(provider, stock("m", client), stream)
        # The SDK may glue two calls into one, but it never makes more than we do, or another single one.
        assert len(plain or ()) <= len(stream.calls), seed
        if plain and len(stream.calls) == 1:
            assert plain == answers[0][1], seed
        seen["the SDK agrees" if plain == stream.calls else "the SDK fails or loses a call"] += 1

    assert len(seen) == 3, seen
    assert seen["the SDK agrees"] > len(SEEDS) / 4, seen
