"""The `agentengine` command: its tree of subcommands, and its entry point.

Each subcommand imports what it needs only when it runs, so that `--help` and the other subcommands start
quickly. That is why `create`, `dev up`, `invoke`, `agent validate` and `replay`, whose modules are slow to
import, have their flags declared here.
"""

import io
import os
import sys
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from agentengine._internal.config.settings import EngineSettings, RuntimeSettings, ToolPodSettings
from agentengine._internal.errors import SetupError
from agentengine._internal.executions import OnBusy
from agentengine_cli.arguments.flags import AsJson, NoWait, SaveFolder, Verbose
from agentengine_cli.commands.executions import executions
from agentengine_cli.commands.interrupts import interrupts
from agentengine_cli.commands.k8s import k8s
from agentengine_cli.commands.memory import memory, users
from agentengine_cli.commands.policies import policies
from agentengine_cli.commands.services import SETUP_ERROR_STATUS, service_command
from agentengine_cli.commands.sessions import sessions
from agentengine_cli.commands.tokens import tokens
from agentengine_cli.commands.usage import usage
from agentengine_cli.commands.webhooks import webhooks
from agentengine_cli.installation import DISTRIBUTION, adapter_clash
from agentengine_cli.output.terminal import print_err, print_out
from agentengine_cli.remote.engine import RemoteEngine, client_command

cli = typer.Typer(
    help="Run OpenAI Agents SDK apps durably.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
dev = typer.Typer(help="Run an app on this machine.", no_args_is_help=True)
agent = typer.Typer(help="Check an app.", no_args_is_help=True)
cli.add_typer(dev, name="dev")
cli.add_typer(agent, name="agent")
cli.add_typer(k8s, name="k8s")
cli.add_typer(executions, name="executions")
cli.add_typer(interrupts, name="interrupts")
cli.add_typer(sessions, name="sessions")
cli.add_typer(memory, name="memory")
cli.add_typer(users, name="users")
cli.add_typer(webhooks, name="webhooks")
cli.add_typer(policies, name="policies")
cli.add_typer(tokens, name="tokens")
cli.command()(client_command(usage))

AppFolder = Annotated[
    Path, Option("--dir", help="The app's folder, which holds its code and any agent.yaml.")
]
_ENTRYPOINT_HELP = "The agent, function or App to run, as in support:triage; by default agent.yaml's."
Entrypoint = Annotated[str | None, Argument(metavar="MODULE:NAME", help=_ENTRYPOINT_HELP)]


@cli.callback(invoke_without_command=True)
def _print_version(version: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print_out(f"{DISTRIBUTION} {metadata.version(DISTRIBUTION)}")
        raise typer.Exit


@cli.command()
def create(
    template: Annotated[
        str | None,
        Option(
            help="bookshop-agent-openai (the default), hello-world-agent-openai, insurance-agent-openai "
            "or newsletter-workflow-openai."
        ),
    ] = None,
    name: Annotated[str | None, Option(help="The app's name.")] = None,
    directory: Annotated[
        Path | None, Option("--dir", help="The folder to create it in; ./NAME by default.")
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Use the defaults, and ask no questions.")] = False,
) -> None:
    """Make a working app from a template."""
    from agentengine_cli.commands.create import create_command

    create_command(template, name, directory, ask=not yes and sys.stdin.isatty())


@dev.command()
def up(
    entrypoint: Entrypoint = None,
    directory: AppFolder = Path(),
    listen: Annotated[
        str, Option(envvar="AGENTENGINE_LISTEN", help="The address of the gRPC API.")
    ] = EngineSettings.listen,
    http_listen: Annotated[
        str, Option(envvar="AGENTENGINE_HTTP_LISTEN", help="The address of the HTTP API.")
    ] = EngineSettings.http_listen,
    check_replay: Annotated[
        bool, Option("--check-replay", help="Replay each turn, and report code that would diverge.")
    ] = False,
    allow_origin: Annotated[
        list[str] | None,
        Option(
            envvar="AGENTENGINE_ALLOW_ORIGIN",
            help="An origin whose pages may call the HTTP API. May be repeated.",
        ),
    ] = None,
) -> None:
    """Run the three services until Ctrl-C, and reload on edits."""
    from agentengine_cli.arguments.entrypoints import use_entrypoint
    from agentengine_cli.commands.dev import dev_up

    directory = use_entrypoint(entrypoint, directory)
    raise typer.Exit(dev_up(directory, listen, http_listen, check_replay, allow_origin or []))


@cli.command()
@client_command
def invoke(
    engine: RemoteEngine,
    message: Annotated[
        str | None,
        Argument(
            help="The message to send. Without it, a terminal starts a chat, and a pipe is read. "
            "A workflow that has no parameter needs none."
        ),
    ] = None,
    input: Annotated[
        str | None, Option(metavar="JSON", help="A workflow's input, in place of a message.")
    ] = None,
    session: Annotated[str, Option(help="The session to continue; a new one by default.")] = "",
    user_id: Annotated[str | None, Option(help="The user to act as; your login name by default.")] = None,
    stream: Annotated[
        bool, Option("--stream", help="Show text, tool calls and progress as they come.")
    ] = False,
    resume: Annotated[
        str | None,
        Option(metavar="JSON", help='Answer waits: {"ID": {"confirmed": true}, "ID2": {"answer": 7}}.'),
    ] = None,
    context: Annotated[
        str | None, Option(metavar="JSON", help='Fields of the run context: {"language": "Spanish"}.')
    ] = None,
    attach: Annotated[
        list[Path] | None, Option(metavar="FILE", help="An image or a file to send. May be repeated.")
    ] = None,
    save: SaveFolder = None,
    on_busy: Annotated[
        OnBusy,
        Option(help="If the session has an open turn: fail, wait behind it, or cancel it."),
    ] = "reject",
    no_wait: NoWait = False,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> int:
    """Run one turn, or chat."""
    from agentengine_cli.commands.invoke import invoke_command

    return invoke_command(
        engine,
        message,
        resume,
        input=input,
        context=context,
        attach=attach or [],
        save=save,
        session=session,
        user_id=user_id,
        on_busy=on_busy,
        no_wait=no_wait,
        stream=stream,
        verbose=verbose,
        as_json=as_json,
    )


@agent.command()
def validate(
    entrypoint: Entrypoint = None,
    directory: AppFolder = Path(),
    max_agent_depth: Annotated[
        int, Option(envvar="AGENTENGINE_MAX_AGENT_DEPTH", min=1, help="As the engine's --max-agent-depth.")
    ] = EngineSettings.max_agent_depth,
) -> None:
    """Check the app's files, its entrypoint and its agents, with no service running."""
    from agentengine_cli.arguments.entrypoints import use_entrypoint
    from agentengine_cli.commands.validate import validate_command

    validate_command(use_entrypoint(entrypoint, directory), max_agent_depth)


@cli.command()
@client_command
def replay(
    engine: RemoteEngine,
    executions_or_files: Annotated[
        list[str] | None,
        Argument(metavar="EXECUTION", help="Ids, or saved files or folders; all suspended turns by default."),
    ] = None,
    directory: AppFolder = Path(),
    entrypoint: Annotated[str | None, Option(metavar="MODULE:NAME", help=_ENTRYPOINT_HELP)] = None,
    save: Annotated[Path | None, Option(help="Also write each recording to this folder.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print each execution's verdict as JSON.")] = False,
) -> int:
    """List the executions that deploying the app would break. It calls no model and changes nothing."""
    from agentengine_cli.arguments.entrypoints import use_entrypoint
    from agentengine_cli.commands.replay import replay_command

    return replay_command(
        engine, executions_or_files or [], use_entrypoint(entrypoint, directory), save, as_json
    )


for role, settings, summary in (
    ("engine", EngineSettings, "Serve the API, and record every call."),
    ("runtime", RuntimeSettings, "Run an app's agents."),
    ("toolpod", ToolPodSettings, "Run an app's models and tools."),
):
    cli.command(role, help=summary)(service_command(f"{role}_svc", settings))


def run_command() -> None:
    """Run the subcommand that the arguments name. A `SetupError` is printed without a traceback."""
    # This stops gRPC from logging a line whenever another service stops. gRPC reads it at import.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    try:
        cli(prog_name="agentengine")
    except SetupError as error:
        print_err(f"Error: {error}")
        sys.exit(SETUP_ERROR_STATUS)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if isinstance(sys.stdin, io.TextIOWrapper):
        # A backspace can leave half of a multi-byte character, and that must not make a prompt fail.
        sys.stdin.reconfigure(errors="surrogateescape")
    if clash := adapter_clash():
        print_err(f"Warning: {clash}")
    run_command()
