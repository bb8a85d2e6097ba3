"""Imports an app for the runtime, the tool pod or a command, and calls its entrypoint."""

import importlib
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

import agents
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from agent_engine_sdk_openai_agents._app import App
from agent_engine_sdk_openai_agents._building import Build, current_build, host
from agent_engine_sdk_openai_agents._errors import UnsupportedDurableOpenAIAgentsError
from agent_engine_sdk_openai_agents._models import Registration
from agent_engine_sdk_openai_agents._tools import RegisteredTool
from agentengine._internal import placeholders
from agentengine._internal.errors import FailureCode, SetupError, TurnError, describe
from agentengine._internal.manifest import MANIFEST_FILE, Manifest
from agentengine._internal.specs import McpTool


@dataclass(frozen=True)
class Graph:
    """What one call of the entrypoint made."""

    first_agent: agents.Agent[Any]
    registrations: Mapping[str, Registration]


@dataclass(frozen=True)
class LoadedApp:
    app: App
    manifest: Manifest
    directory: Path

    @property
    def name(self) -> str:
        return self.manifest.name or self.app.name

    @property
    def version(self) -> str:
        return self.manifest.version or self.app._version

    @property
    def tools(self) -> Mapping[str, RegisteredTool]:
        return self.app._tools

    def build(self, mcp_tools: Sequence[McpTool] = ()) -> Graph:
        """Call the entrypoint, or raise `TurnError`."""
        assert self.app._entrypoint is not None
        build = Build(self.app, mcp_tools)
        token = current_build.set(build)
        try:
            agent = self.app._entrypoint()
        except UnsupportedDurableOpenAIAgentsError as error:
            raise TurnError(FailureCode.UNSUPPORTED_CONFIGURATION, str(error)) from error
        except (Exception, SystemExit) as error:
            message = f"The entrypoint of {self.name!r} raised {explain(error, self.directory)}"
            raise TurnError(FailureCode.AGENT_ERROR, message) from error
        finally:
            current_build.reset(token)
        if not isinstance(agent, agents.Agent):
            raise TurnError(
                FailureCode.UNSUPPORTED_CONFIGURATION,
                f"The entrypoint of {self.name!r} returned {type(agent).__name__}. Return an agents.Agent.",
            )
        return Graph(agent, build.registrations)


class _RunnerDuringImport(AgentRunner):
    """Otherwise a script's own last line would call its provider whenever a tool pod starts."""

    def run_sync(self, starting_agent: agents.Agent[Any], input: Any, **options: Any) -> NoReturn:
        raise UnsupportedDurableOpenAIAgentsError(
            f"Agent {starting_agent.name!r}: the module runs it as it is imported. "
            "Remove that call, and send messages with `agentengine invoke` or the client."
        )

    run_streamed = run_sync

    async def run(self, starting_agent: agents.Agent[Any], input: Any, **options: Any) -> NoReturn:
        self.run_sync(starting_agent, input)


def load_app(directory: Path, manifest: Manifest, role: Literal["aer", "tool"]) -> LoadedApp:
    """Import the app that the manifest names, or raise `SetupError`."""
    directory = directory.resolve()
    os.environ["RUNNER_MODE"] = role
    agents.set_tracing_disabled(True)
    agents.set_trace_processors([])
    sys.path[:0] = [str(directory), str(directory / "src")]
    host.loading = True
    host.agent_config = manifest.contents
    host.memory_on = manifest.memory_on

    module_name, _, attribute = manifest.entrypoint.partition(":")
    where = f"{directory / MANIFEST_FILE}: entrypoint {manifest.entrypoint}"
    package = module_name.partition(".")[0]
    if package in sys.modules and package in (*sys.stdlib_module_names, "agents", "openai"):
        raise SetupError(f"{where}: {package} is the name of a library. Rename the app's module.")
    runner = get_default_agent_runner()
    set_default_agent_runner(_RunnerDuringImport())
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise SetupError(
                f"{where}: there is no module {module_name} in that folder or its src/. Correct the name."
            ) from None
        raise SetupError(f"{where}: importing it raised {explain(error, directory)}") from error
    finally:
        set_default_agent_runner(runner)
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        if names := [name for name, value in vars(module).items() if isinstance(value, App)]:
            raise SetupError(f"{where}: that is not the App. Write `entrypoint: {module_name}:{names[0]}`.")
        raise SetupError(
            f'{where}: {module_name} has no App. Write `app = App(app_name="...")` there, '
            "importing App from agent_engine_sdk_openai_agents."
        )
    if app._entrypoint is None:
        raise SetupError(
            f"{where}: the App has no entrypoint. Build the agents in a function that is marked "
            "@app.entrypoint, and return the first."
        )
    return LoadedApp(app, manifest, directory)


def explain(error: BaseException, directory: Path) -> str:
    """An exception from the app's code, where it was raised, and the likely fix."""
    text = describe(error).rstrip(".")
    files = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    own = [
        (file, line)
        for file, line in files
        if file.is_relative_to(directory) and "site-packages" not in file.parts
    ]
    if own:
        text += f" ({own[-1][0].relative_to(directory)}, line {own[-1][1]})"
    if variable := placeholders.variable_in(text.encode()):
        return f"{text}. {placeholders.placeholder_advice(variable)}"
    raised_in = files[-1][0] if files else Path()
    if raised_in.parent == Path(__file__).parent:
        # One of this package's own refusals, which gives the fix itself.
        return f"{text}."
    if isinstance(error, KeyError) and raised_in.name in ("<frozen os>", "os.py"):
        return f"{text}. Set {error.args[0]} in the app's .env file."
    if "OPENAI_API_KEY" in text:
        return f"{text}. Set OPENAI_API_KEY in the app's .env file."
    if isinstance(error, ModuleNotFoundError):
        return f"{text}. Install the app's dependencies where agentengine is installed."
    return f"{text}. Correct the app's code."
