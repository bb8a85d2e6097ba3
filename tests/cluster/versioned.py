"""An app whose newer version has one more tool and one more model."""

import os

from agents import Agent

from agent_engine_sdk_openai_agents import App

app = App(app_name=os.environ.get("VERSIONED_NAME", "versioned"))
NEWER = bool(os.environ.get("VERSIONED_NEWER"))


@app.tool()
def where() -> str:
    """Say which pod this is."""
    return str(os.getpgrp())


if NEWER:
    app.tool(name_override="added")(where)


@app.entrypoint
def build():
    return Agent(name="desk", model=app.llm("scripted", llm_id=f"newer-{NEWER}"), tools=app.tools())
