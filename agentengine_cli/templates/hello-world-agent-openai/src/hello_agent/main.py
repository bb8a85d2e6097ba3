"""An agent with two tools."""

import os
from datetime import UTC, date, datetime

from agents import Agent

from agent_engine_sdk_openai_agents import App

app = App(app_name="{{name}}")


@app.tool()
def current_time() -> str:
    """Give the date and time now, in UTC."""
    return datetime.now(UTC).isoformat(timespec="seconds")


@app.tool()
def days_between(start: date, end: date) -> int:
    """Count the days from one date to another.

    Args:
        start: The first date.
        end: The second date.
    """
    return (end - start).days


@app.entrypoint
def build() -> Agent:
    return Agent(
        name="assistant",
        instructions="Answer briefly. Use your tools for anything about dates and times.",
        model=app.llm(os.environ.get("OPENAI_MODEL") or "gpt-4.1"),
        tools=app.tools(),
    )
