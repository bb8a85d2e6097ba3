"""An app whose tools evaluate the memory calls that a test chooses."""

import datetime
import json

import pydantic_core
from agents import Agent

from agent_engine_sdk_openai_agents import App
from tests.support.tools import block_until_open, note

app = App(app_name="notebook")


def _result(expression):
    names = {"memory": app.memory, "datetime": datetime, "note": note, "wait_for": block_until_open}
    try:
        return eval(expression, names)
    except (PermissionError, ValueError) as error:
        return f"{type(error).__name__}: {error}"


@app.tool()
def run(expressions: list[str]) -> str:
    """Give each expression's value, or its error."""
    results = pydantic_core.to_jsonable_python([_result(each) for each in expressions])
    note("run", results=results)
    return json.dumps(results)


@app.tool()
async def run_async(expressions: list[str]) -> str:
    """The same, on an event loop."""
    return run(expressions)


@app.entrypoint
def build():
    return Agent(name="notebook", model=app.llm("scripted"), tools=app.tools())
