"""Checks an app as the runtime does before each attempt, with no service running."""

from pathlib import Path

from agent_engine_sdk_openai_agents._loader import load_app
from agentengine._internal.errors import SetupError, TurnError
from agentengine._internal.manifest import Manifest
from runtime_svc import graph, runner


def validate_app(directory: Path, manifest: Manifest, max_agent_depth: int) -> list[str]:
    """The names of the app's agents, or `SetupError` with all that a turn would be refused for."""
    runner.install()
    app = load_app(directory, manifest, "aer")
    try:
        built = app.build()
    except TurnError as error:
        raise SetupError(str(error)) from error
    problems = list(dict.fromkeys(graph.problems(built, app.app, max_agent_depth)))
    if len(problems) > 1:
        raise SetupError("\n- ".join([f"The app has {len(problems)} things to change:", *problems]))
    if problems:
        raise SetupError(problems[0])
    return [agent.name for agent in graph.all_agents(built)]
