"""Agents that cannot run durably, and one that can."""

from agents import Agent, ComputerTool, OpenAIResponsesModel, Runner, SQLiteSession, function_tool
from agents.realtime import RealtimeAgent
from agents.sandbox import SandboxAgent
from openai import AsyncOpenAI

from tests.plain.apps.common import Context, folder, make, note, remember, starting_with

helper = make("helper")


@starting_with
async def with_a_local_tool():
    @function_tool
    def local() -> str:
        return "local"

    await Runner.run(Agent("helper", tools=[local]), "Help")


@starting_with
async def with_a_local_model():
    await Runner.run(Agent("helper", model=OpenAIResponsesModel("own", AsyncOpenAI())), "Help")


@starting_with
async def with_a_response_id():
    await Runner.run(helper, "Help", previous_response_id="resp_1")


@starting_with
async def with_a_session():
    await Runner.run(helper, "Help", session=SQLiteSession("own", folder() / "own.db"))


with_a_conversation = make("desk", helper.as_tool("ask", "Ask.", conversation_id="conv_1"))
in_a_sandbox = make("desk", handoffs=[SandboxAgent(name="coder")])
with_a_computer = make("desk", ComputerTool(lambda run_context: None))
spoken = RealtimeAgent(name="desk")


async def with_a_step(context: Context, agent):
    return f"Serve {await note(context.context.name)}."


desk = make("desk", remember, instructions=with_a_step, hooks=None)
without_the_tool = make("desk", instructions=with_a_step, hooks=None)
