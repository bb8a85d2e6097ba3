"""Chat agents with workflow tools, and workflows that the policies look at."""

import asyncio
import uuid
from datetime import timedelta
from typing import Literal

from agents import Agent, Runner, ToolGuardrailFunctionOutput, function_tool, tool_output_guardrail

from agent_engine_sdk_openai_agents import App
from agentengine import durable
from tests.plain.apps.common import Context, effect, lookup, note, pay, see, wait_for

writer = Agent("writer", model="scripted")
cashier = Agent("cashier", model="scripted", tools=[pay])


@function_tool
@durable.workflow
async def clarify(context: Context, question: str) -> str:
    """Ask the user."""
    answer = await durable.ask(question)
    context.context.notes.append(answer)
    return f"{answer} ({uuid.uuid4()})" if question == "vary" else answer


@function_tool(needs_approval=True)
@durable.workflow
async def run_job(name: str) -> dict:
    """Start a job, and wait a day for its callback."""
    await note(f"started {name}")
    report = await durable.wait_for_signal("finished", str, timeout=timedelta(days=1))
    return {"summary": (await Runner.run(writer, report)).final_output}


@function_tool
@durable.workflow
def settle() -> str:
    """Have the cashier pay."""
    return Runner.run_sync(cashier, "Pay").final_output


@function_tool(timeout=3600)
@durable.workflow
async def hurried() -> str:
    """Ask, but not for long."""
    return await durable.ask("Quick?")


@tool_output_guardrail
def discreet(data):
    return ToolGuardrailFunctionOutput.reject_content("Withheld.")


@function_tool(tool_output_guardrails=[discreet])
@durable.workflow
async def gossip() -> str:
    """Say something that a guardrail holds back."""
    return (await Runner.run(writer, "Tell")).final_output


@function_tool
async def unmarked() -> str:
    """It waits, and is not a workflow."""
    see("now", year=durable.now().year, version=durable.uuid4().version, patched=durable.patched("a"))
    return await durable.ask("Who?")


main = Agent(
    "desk", model="scripted", tools=[clarify, run_job, settle, hurried, gossip, unmarked, lookup, pay]
)

app = App(app_name="shop")


@app.tool()
@durable.workflow
async def count(things: list[str]) -> dict:
    """Ask how many there are."""
    return {"things": things, "count": await durable.ask("How many?", float)}


@app.entrypoint
def build():
    return Agent("desk", model=app.llm("scripted"), tools=app.tools())


async def saying(text: str) -> dict:
    return {"said": text[::-1], "random": str(uuid.uuid4())}


async def asking(text: str) -> str:
    return await durable.ask(text[::-1])


@durable.step
def fetch(text: str) -> dict:
    effect("fetch", text=text)
    return {"text": text[::-1]}


async def fetching(texts: list[str]) -> str:
    try:
        for text in texts:
            see("fetched", text=(await fetch(text))["text"])
    except BaseException:
        await note("caught")
    return "Done."


async def writing(count: int) -> int:
    results = await asyncio.gather(
        *(Runner.run(writer, str(each)) for each in range(count)), return_exceptions=True
    )
    return len(results)


async def beside_a_step() -> list:
    result, gate = await asyncio.gather(Runner.run(writer, "Write"), wait_for("gate"))
    return [len(result.final_output), gate]


async def asking_beside_a_signal(text: str) -> str:
    await durable.wait_for_signal("first")
    other = asyncio.create_task(durable.wait_for_signal("never"))
    answer = await durable.ask("Which?", Literal[text[::-1], "other"], timeout=3600)
    other.cancel()
    return answer


async def racing_to_an_output() -> str:
    tasks = [asyncio.create_task(each) for each in (durable.ask("Who?"), durable.wait_for_signal("go"))]
    [done], _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    return done.result()[::-1]


async def writing_history(text: str) -> None:
    await durable.session().add_items([{"role": "assistant", "content": text[::-1]}])
