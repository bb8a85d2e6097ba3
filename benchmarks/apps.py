"""The apps that the services run in the benchmarks."""

from agents import Agent

from agent_engine_sdk_openai_agents import App
from benchmarks.workload import INSTRUCTIONS, MODEL, confirm, lookup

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
