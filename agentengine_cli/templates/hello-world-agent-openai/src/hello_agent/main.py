"""An agent that works with dates, and remembers its user's preferences."""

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


@app.tool()
def remember_preference(topic: str, preference: str) -> str:
    """Remember one of the user's preferences for later conversations.

    Args:
        topic: A word or two, such as "date format". It replaces the earlier preference on that topic.
        preference: What the user prefers, as a sentence.
    """
    saved = app.memory.save_semantic(label=f"{topic} preference", text=preference)
    return "Remembered." if saved.acknowledged else "Not remembered: memory is off, or there is no user."


@app.tool()
def recall_preferences(topic: str) -> list[str]:
    """Find what the user has said that they prefer.

    Args:
        topic: A few words, such as "date format". Leave it empty for every preference.
    """
    return [found.content for found in app.memory.search_semantic(topic or "preference")]


@app.entrypoint
def build() -> Agent:
    return Agent(
        name="assistant",
        instructions=(
            "Answer briefly. Use your tools for anything about dates and times. "
            "Recall the user's preferences before your first answer, and remember each new one."
        ),
        model=app.llm(os.environ.get("OPENAI_MODEL") or "{{model}}"),
        tools=app.tools(),
    )
