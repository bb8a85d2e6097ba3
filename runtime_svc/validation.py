"""Checks an app as the runtime does before each attempt, with no service running."""

import dataclasses
from pathlib import Path

from agents import Agent

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.errors import SetupError, TurnError
from agentengine_adapter.loader import load_app
from runtime_svc.checks import agent_graph
from runtime_svc.runner import durable_runner


def validate_app(directory: Path, manifest: Manifest, max_agent_depth: int) -> list[str]:
    """Return the names of the app's agents, or raise `SetupError` with every problem that is found."""
    durable_runner.install()
    app = load_app(directory, manifest, "aer")
    try:
        built = app.build()
    except TurnError as error:
        raise SetupError(str(error)) from error
    # There is no way to tell which agents a workflow runs, so each agent in its modules is checked as if a
    # turn started with it.
    roots = built.catalog.all(Agent) if app.workflow else []
    graphs = [built, *(dataclasses.replace(built, first_agent=agent) for agent in roots)]
    problems = list(
        dict.fromkeys(
            found for each in graphs for found in agent_graph.problems(each, app.app_object, max_agent_depth)
        )
    )
    if len(problems) > 1:
        raise SetupError("\n- ".join([f"The app has {len(problems)} things to change:", *problems]))
    if problems:
        raise SetupError(problems[0])
    return [agent.name for agent in roots or agent_graph.all_agents(built)]
