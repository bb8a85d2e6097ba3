"""Agents with each way to give a model, instructions and settings."""

import pydantic
from agents import (
    ModelRetrySettings,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    retry_policies,
    set_default_openai_client,
)
from openai import AsyncOpenAI

from tests.plain.apps.common import Context, Watch, lookup, make, remember, see

client = AsyncOpenAI(default_headers={"X-App-Client": "own"})
set_default_openai_client(AsyncOpenAI(default_headers={"X-App-Client": "default"}), use_for_tracing=False)

desk = make("desk", remember)
unnamed = make("desk", model=None)
prefixed = make("desk", model="openai/gpt-5.4")
own_responses = make("desk", model=OpenAIResponsesModel("own", client))
own_chat = make("desk", model=OpenAIChatCompletionsModel("own", client))
tuned = make(
    "desk",
    lookup,
    model_settings=ModelSettings(
        temperature=0.25,
        top_p=0.5,
        max_tokens=300,
        timeout=60,
        parallel_tool_calls=False,
        truncation="auto",
        tool_choice="lookup",
        reasoning={"effort": "low"},
        verbosity="high",
        metadata={"team": "support"},
        extra_headers={"X-App-Tier": "gold"},
        extra_query={"region": "eu"},
        extra_body={"seed": 7},
        extra_args={"service_tier": "flex"},
    ),
)
with_a_timeout = make("desk", model_settings=ModelSettings(timeout=0.2))
retrying = make(
    "desk",
    model_settings=ModelSettings(
        retry=ModelRetrySettings(
            max_retries=2, backoff={"initial_delay": 0.01}, policy=retry_policies.http_status([400])
        )
    ),
)


async def greeting(context: Context, agent):
    see("instructions", context, agent)
    return f"Serve {context.context.name}, who said {context.context.notes}. Call {context.usage.requests}."


def hosted(data):
    see("prompt", data.context, data.agent)
    return {"id": "pmpt_1", "version": "2", "variables": {"notes": ", ".join(data.context.context.notes)}}


dynamic = make("desk", remember, instructions=greeting)
prompted = make("desk", instructions=None, prompt={"id": "pmpt_1", "variables": {"city": "Oslo"}})
dynamically_prompted = make("desk", remember, prompt=hosted)


class Tally(Watch):
    async def on_start(self, context, agent):
        context.context.seat += 1
        await super().on_start(context, agent)

    async def on_tool_end(self, context, agent, tool, result):
        context.context.notes.append(f"after {tool.name}")
        await super().on_tool_end(context, agent, tool, result)

    async def on_end(self, context, agent, output):
        context.context.notes.append(output)
        await super().on_end(context, agent, output)


tallying = make("desk", remember, instructions=greeting, hooks=Tally())


def counting(context: Context, agent):
    context.context.seat += 1
    return f"This is call {context.context.seat}."


counted = make("desk", remember, instructions=counting)


class Receipt(pydantic.BaseModel):
    total: int


structured = make("desk", output_type=Receipt)


class OwnChat(OpenAIChatCompletionsModel):
    """The pod calls a subclass through the SDK's public interface."""


raw = ModelSettings(preserve_raw_usage=True, include_usage=True)
raw_responses = make("desk", model_settings=raw)
raw_chat = own_chat.clone(model_settings=raw)
raw_subclass = make("desk", model=OwnChat("own", client), model_settings=raw)
raw_streamed = make(
    "desk", raw_responses.clone(name="clerk").as_tool("ask", "Ask.", on_stream=lambda _: None)
)
