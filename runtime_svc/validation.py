"""Checks an app as the runtime does before each attempt, with no service running."""

from pathlib import Path

from agents.run import set_default_agent_runner

from agent_engine_sdk_openai_agents._loader import load_app
from agentengine._internal.errors import SetupError, TurnError
from agentengine._internal.manifest import Manifest
from runtime_svc.graph import check_graph
from runtime_svc.judges import CheckingRunner
from runtime_svc.refusals import gathering


def validate_app(directory: Path, manifest: Manifest, max_agent_depth: int) -> list[str]:
    """The names of the app's agents, or `SetupError` with all that a turn would be refused for."""
    set_default_agent_runner(CheckingRunner())
    app = load_app(directory, manifest, "aer")
    try:
        graph = app.build()
    except TurnError as error:
        raise SetupError(str(error)) from error
    with gathering() as refusals:
        checked = check_graph(graph, app.app, max_agent_depth)
    if len(refusals) > 1:
        raise SetupError("\n- ".join([f"The app has {len(refusals)} things to change:", *refusals]))
    if refusals:
        raise SetupError(refusals[0])
    return list(checked)
