"""The app under test. Its entrypoint builds the graph that the test last deployed."""

import os
import pickle

from agents import Agent, ModelSettings, OpenAIChatCompletionsModel
from openai import AsyncOpenAI

from tests.support.tools import app, folder

client = AsyncOpenAI()


class Kit:
    """The models and tools that a test builds its graph from. The plain Runner has a kit like it."""

    def __init__(self):
        self.app = app
        self.model = app.llm("scripted")
        self.chat_model = app.llm(OpenAIChatCompletionsModel("scripted-chat", client), llm_id="chat")
        tuned = ModelSettings(temperature=0.25, top_p=0.5, reasoning={"effort": "high"}, verbosity="high")
        self.tuned_model = app.llm("scripted-tuned", settings=tuned, llm_id="tuned")
        # The SDK has default settings for this name.
        self.known_model = app.llm("gpt-5.6-luna", llm_id="known")

    def tools(self, *names):
        issued = {tool.name: tool for tool in app.tools()}
        return [issued[name] for name in names or issued]

    def as_tool(self, agent, name, **options):
        return agent.as_tool(name, f"Ask {name}.", **options)


def desk(kit):
    """The graph that is deployed until a test says otherwise: one agent with every tool."""
    return Agent(name="desk", instructions="Help.", model=kit.model, tools=kit.tools())


@app.entrypoint
def build():
    kit = Kit()
    deployed = folder() / "graph"
    # A tool pod builds its graph only once, so a pod that tests share always uses the default graph.
    in_shared_pod = os.environ["RUNNER_MODE"] == "tool" and "DEPLOY_TO_POD" not in os.environ
    if in_shared_pod or not deployed.exists():
        return desk(kit)
    return pickle.loads(deployed.read_bytes())(kit)
