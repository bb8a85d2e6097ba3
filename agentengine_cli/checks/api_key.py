"""Finds out whether an app's models need OPENAI_API_KEY.

Only the app's code can tell, so this module is run as a process of its own, which imports the app.
"""

import os
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.errors import TurnError
from agentengine_cli.local.parent_watch import exit_with_parent
from agentengine_cli.local.services import ServiceProcess

if TYPE_CHECKING:
    from agents import Model, ModelProvider

    from agentengine_adapter.loader import Graph

OPENAI_KEY = "OPENAI_API_KEY"

_KEY_NEEDED_STATUS = 3
_TIMEOUT_SECONDS = 30
# A model name with one of these prefixes goes to that library, which has its own keys.
_OTHER_PROVIDERS = ("litellm/", "any-llm/")


def models_lack_key(directory: Path, environ: Mapping[str, str]) -> bool:
    """Return whether a model would fail because the key is missing, in a tool pod with these variables.

    The result is False for an app that cannot be imported, because the services report that themselves.
    """
    if environ.get(OPENAI_KEY):
        return False
    check = ServiceProcess([__name__], directory, environ, on_line=lambda line: None)
    try:
        return check.popen.wait(_TIMEOUT_SECONDS) == _KEY_NEEDED_STATUS
    except subprocess.TimeoutExpired:
        return False
    finally:
        check.kill()


def _needs_key(directory: Path) -> bool:
    from agents import Model

    from agentengine_adapter.loader import load_app

    try:
        graph = load_app(directory, load_manifest(directory), "tool").build()
    except TurnError as error:
        return OPENAI_KEY in str(error)
    for provider, model in _models(graph):
        if isinstance(model, Model) or (model or "").startswith(_OTHER_PROVIDERS):
            continue
        try:
            provider.get_model(model)
        except Exception as error:
            # Any other error is left for the turn that runs into it to report.
            if OPENAI_KEY in str(error):
                return True
    return False


def _models(graph: "Graph") -> Iterator[tuple["ModelProvider", "str | Model | None"]]:
    """Yield each model that the app names, with the provider that would resolve it."""
    from agents import Agent, FunctionTool, MultiProvider, OpenAIProvider

    from agentengine_adapter import sdk_internals

    yield from ((OpenAIProvider(), each.model) for each in graph.registrations.values())
    with_run_config = set()
    for tool in graph.catalog.all(FunctionTool):
        agent, config = sdk_internals.nested_agent(tool), sdk_internals.nested_run_config(tool)
        if agent and config:
            with_run_config.add(id(agent))
            yield config.model_provider, config.model or agent.model
    for agent in graph.catalog.all(Agent):
        if id(agent) not in with_run_config:
            yield MultiProvider(), agent.model


if __name__ == "__main__":
    exit_with_parent()
    status = 0
    try:
        status = _KEY_NEEDED_STATUS if _needs_key(Path.cwd()) else 0
    finally:
        # A plain exit would wait for any thread that the app has started.
        os._exit(status)
