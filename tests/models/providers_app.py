"""An agent for each way to reach each provider. The file `model` names the one that answers."""

import asyncio
import os

from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, RunConfig, Runner
from agents.extensions.models.any_llm_model import AnyLLMModel
from openai import AsyncOpenAI

from agent_engine_sdk_openai_agents import App
from tests.plain.apps.common import folder, pay

client = AsyncOpenAI(base_url=os.environ["STAND_IN"])
OWN = {
    name: OpenAIChatCompletionsModel(name, client)
    for name in ("gemini-3-pro", "deepseek-reasoner", "kimi-k2", "mistral-large")
}
# By its prefixed name, any-llm would call DeepSeek's Responses API, which the stand-in lacks.
OWN["any-llm-deepseek"] = AnyLLMModel("deepseek/deepseek-reasoner", api="chat_completions")
app = App("providers")


@app.entrypoint
def build():
    name = (folder() / "model").read_text()
    settings = ModelSettings(reasoning={"effort": "low"} if "claude" in name else None, max_tokens=4000)
    return Agent("desk", instructions="Pay.", model=OWN.get(name, name), model_settings=settings, tools=[pay])


async def _two_turns():
    async def run(input):
        result = Runner.run_streamed(agent, input, run_config=RunConfig(tracing_disabled=True))
        async for _ in result.stream_events():
            pass
        return result

    agent = build()
    waiting = await run("Pay 5.")
    state = waiting.to_state()
    state.approve(*waiting.interruptions)
    paid = await run(state)
    await run([*paid.to_input_list(), {"role": "user", "content": "Thanks."}])


# All runs share one event loop, since the clients keep their connections.
_RUNNER = asyncio.Runner()


def play_plainly():
    """The oracle: the same two turns on the SDK's own Runner."""
    _RUNNER.run(_two_turns())
