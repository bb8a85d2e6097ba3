"""Imports an app for the runtime, the tool pod or a command, and calls its entrypoint."""

import difflib
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NoReturn

import agents
import msgspec
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from agentengine._internal.config import placeholders
from agentengine._internal.config.manifest import MANIFEST_FILE, Manifest, check_folder_name
from agentengine._internal.config.schedules import Schedule
from agentengine._internal.errors import FailureCode, SetupError, TurnError, describe
from agentengine._internal.specs import McpTool
from agentengine_adapter import run_context, tracing
from agentengine_adapter.app import App, Build, current_build
from agentengine_adapter.catalog import Catalog, catalog_of_modules
from agentengine_adapter.errors import UnsupportedDurableOpenAIAgentsError
from agentengine_adapter.host_service import host
from agentengine_adapter.models import RegisteredModel
from agentengine_adapter.tools import RegisteredTool
from agentengine_adapter.workflow import Workflow

Entrypoint = App | agents.Agent[Any] | Workflow


@dataclass(frozen=True)
class Graph:
    """The agents of one attempt: the entrypoint itself, or what one call of an App's entrypoint made."""

    # None for a workflow, whose code chooses its agents.
    first_agent: agents.Agent[Any] | None
    registrations: Mapping[str, RegisteredModel]
    catalog: Catalog


@dataclass(frozen=True)
class LoadedApp:
    """An app that has been imported. Its entrypoint is an `App`, a plain `Agent` or a function."""

    entrypoint: Entrypoint
    manifest: Manifest
    directory: Path
    # The objects that were found in the app's modules.
    catalog: Catalog
    # The class that `context:` names in agent.yaml.
    context_type: type | None = None

    @property
    def app_object(self) -> App | None:
        return self.entrypoint if isinstance(self.entrypoint, App) else None

    @property
    def workflow(self) -> Workflow | None:
        return self.entrypoint if isinstance(self.entrypoint, Workflow) else None

    @property
    def name(self) -> str:
        return self.manifest.name or (self.app_object.name if self.app_object else self.directory.name)

    @property
    def version(self) -> str:
        return self.manifest.version or (self.app_object._version if self.app_object else "")

    @property
    def tools(self) -> Mapping[str, RegisteredTool]:
        """The functions that are marked `@app.tool`."""
        return self.app_object._tools if self.app_object else {}

    def build(self, mcp_tools: Sequence[McpTool] = ()) -> Graph:
        """Return the agents for one attempt.

        For an `App` this calls the entrypoint, and may raise `TurnError`.
        """
        if not isinstance(self.entrypoint, App):
            return Graph(None if isinstance(self.entrypoint, Workflow) else self.entrypoint, {}, self.catalog)
        assert self.entrypoint._entrypoint is not None
        build = Build(self.app_object, mcp_tools)
        token = current_build.set(build)
        try:
            agent = self.entrypoint._entrypoint()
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
        return Graph(agent, build.registrations, Catalog([("entrypoint", agent)], parent=self.catalog))


class _RunnerDuringImport(AgentRunner):
    """Rejects any run while the app is being imported.

    Otherwise a script that ends by running its agent would call the provider whenever a tool pod starts.
    """

    def run_sync(self, starting_agent: agents.Agent[Any], input: Any, **options: Any) -> NoReturn:
        raise UnsupportedDurableOpenAIAgentsError(
            f"Agent {starting_agent.name!r}: the module runs it as it is imported. "
            "Remove that call, and send messages with `agentengine invoke` or the client. To keep it, move "
            "it into a function, and name that as the entrypoint."
        )

    run_streamed = run_sync

    async def run(self, starting_agent: agents.Agent[Any], input: Any, **options: Any) -> NoReturn:
        self.run_sync(starting_agent, input)


def load_app(directory: Path, manifest: Manifest, role: Literal["aer", "tool"]) -> LoadedApp:
    """Import the app that the manifest names, or raise `SetupError`."""
    directory = directory.resolve()
    os.environ["RUNNER_MODE"] = role
    tracing.install()
    sys.path[:0] = [str(directory), str(directory / "src")]
    host.loading = True
    host.agent_config = manifest.contents
    host.memory_on = manifest.memory_on

    module_name, _, attribute = manifest.entrypoint.partition(":")
    where = f"{manifest.entrypoint_source(directory)}: entrypoint {manifest.entrypoint}"
    entrypoint = _entrypoint_in(_import(module_name, directory, where), attribute, where)
    if not manifest.name and not isinstance(entrypoint, App):
        check_folder_name(directory)
    context_type = _context_type(manifest.context, directory) if manifest.context else None
    for schedule in manifest.schedules:
        _check_schedule(schedule, entrypoint, context_type, directory)
    return LoadedApp(
        entrypoint, manifest, directory, catalog_of_modules(directory, module_name), context_type
    )


def _import(module_name: str, directory: Path, where: str) -> ModuleType:
    package = module_name.partition(".")[0]
    if package in sys.modules and package in (*sys.stdlib_module_names, "agents", "openai"):
        raise SetupError(f"{where}: {package} is the name of a library. Rename the app's module.")
    runner = get_default_agent_runner()
    set_default_agent_runner(_RunnerDuringImport())
    try:
        return importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise SetupError(
                f"{where}: there is no module {module_name} in that folder or its src/. Correct the name."
            ) from None
        raise SetupError(f"{where}: importing it raised {explain(error, directory)}") from error
    finally:
        set_default_agent_runner(runner)


def _entrypoint_in(module: ModuleType, attribute: str, where: str) -> Entrypoint:
    """Return the module's entrypoint, or raise `SetupError` with a guess at what was meant."""
    entrypoint = getattr(module, attribute, None)
    apps = [name for name, value in vars(module).items() if isinstance(value, App)]
    # Any function is a workflow, except the one that builds an App's agents.
    if inspect.isroutine(entrypoint) and not any(
        vars(module)[name]._entrypoint is entrypoint for name in apps
    ):
        return Workflow(entrypoint, where)
    if type(entrypoint).__module__.startswith(("agents.realtime", "agents.voice")):
        raise SetupError(
            f"{where}: a {type(entrypoint).__name__} needs live audio, which cannot be recorded. "
            "Name a plain agents.Agent, and turn speech into text in the client."
        )
    if not isinstance(entrypoint, App | agents.Agent):
        functions = [
            name
            for name, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        # Suggest a function whose name is close to the given one, or to `main` if none was given.
        close = difflib.get_close_matches(attribute or "main", functions, 1, 0.75)
        # Suggest the last agent, since a module defines the targets of handoffs before the first agent.
        agent = [name for name, value in vars(module).items() if isinstance(value, agents.Agent)][-1:]
        if likely := [*apps, *close, *agent]:
            raise SetupError(
                f"{where}: that is not an Agent, a function or an App. "
                f"Did you mean {module.__name__}:{likely[0]}?"
            )
        raise SetupError(
            f"{where}: {module.__name__} has no Agent and no App. Make the agent at module level, as in "
            '`agent = Agent(name="...")`, and name that, or name the function that runs your agents.'
        )
    if isinstance(entrypoint, App) and entrypoint._entrypoint is None:
        raise SetupError(
            f"{where}: the App has no entrypoint. Build the agents in a function that is marked "
            "@app.entrypoint, and return the first."
        )
    return entrypoint


def _context_type(name: str, directory: Path) -> type:
    """Import and check the run context's class, or raise `SetupError`."""
    module_name, _, attribute = name.partition(":")
    where = f"{directory / MANIFEST_FILE}: context {name}"
    kind = getattr(_import(module_name, directory, where), attribute, None)
    if not isinstance(kind, type):
        raise SetupError(f"{where}: {module_name} has no class {attribute}. Name the run context's class.")
    try:
        problems = list(run_context.problems(kind))
    except NameError as error:
        problems = [f"its annotations cannot be read ({error}). Import that type at module level."]
    if problems:
        raise SetupError(f"{where}: {' '.join(problems)}")
    return kind


def _check_schedule(
    schedule: Schedule, entrypoint: Entrypoint, context_type: type | None, directory: Path
) -> None:
    """Raise `SetupError` if each of the schedule's turns would fail at its start."""
    where = f"{directory / MANIFEST_FILE}: schedule {schedule.name}"
    if not isinstance(entrypoint, Workflow) and not schedule.message:
        fault = "has no message" if schedule.input is None else "has input, which only a workflow takes"
        raise SetupError(f"{where} {fault}. Give it a `message` to send to the agent.")
    try:
        if isinstance(entrypoint, Workflow):
            input = b"" if schedule.input is None else msgspec.json.encode(schedule.input)
            entrypoint.bind(input, schedule.message, b"")
        given = run_context.by_field_name(context_type, schedule.context)
        run_context.load(context_type, given, check=given)
    except TurnError as problem:
        raise SetupError(f"{where}: {problem}") from None
    except run_context.ContextError as error:
        raise SetupError(
            f"{where}: its context does not fit the app's class ({error}). Correct the schedule's `context`."
        ) from None
    except Exception as error:
        raise SetupError(
            f"{where}: checking its input and context raised {explain(error, directory)}"
        ) from error


def explain(error: BaseException, directory: Path, fix: str = "Correct the app's code.") -> str:
    """Describe an exception from the app's code: its message, where it was raised, and the likely fix."""
    text = describe(error).removesuffix(": ").rstrip(".")
    files = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    app_frames = [
        (file, line)
        for file, line in files
        if file.is_relative_to(directory) and "site-packages" not in file.parts
    ]
    if app_frames:
        text += f" ({app_frames[-1][0].relative_to(directory)}, line {app_frames[-1][1]})"
    if variable := placeholders.variable_in(text.encode()):
        return f"{text}. {placeholders.placeholder_advice(variable)}"
    raised_in = files[-1][0] if files else Path()
    if raised_in.is_relative_to(Path(__file__).parent):
        # This package raised the error, so its message already has the fix.
        return f"{text}."
    if isinstance(error, KeyError) and raised_in.name in ("<frozen os>", "os.py"):
        return f"{text}. Set {error.args[0]} in the app's .env file."
    if "OPENAI_API_KEY" in text:
        return f"{text}. Set OPENAI_API_KEY in the app's .env file."
    if isinstance(error, AttributeError) and str(error).startswith("'dict' object has no attribute"):
        return f"{text}. If that is the run context, name its class in agent.yaml: `context: module:Class`."
    if isinstance(error, EOFError):
        return f"{text}. A turn has no terminal, so ask a person with `await durable.ask(...)`."
    if isinstance(error, ModuleNotFoundError):
        if app_frames and (app_frames[-1][0].parent / f"{error.name}.py").is_file():
            return f"{text}. To import the files beside it, name {app_frames[-1][0].parent} with --dir."
        return f"{text}. Install the app's dependencies where agentengine is installed."
    return f"{text}. {fix}"
