"""The `agentengine` command. Each subcommand imports what it needs, so that the others start quickly."""

import sys

import typer

from agentengine._internal.errors import SetupError
from agentengine._internal.settings import EngineSettings, RuntimeSettings, ToolPodSettings
from agentengine_cli.service_commands import service_command
from agentengine_cli.terminal import note

SETUP_FAULT = 2

cli = typer.Typer(
    help="Run OpenAI Agents SDK apps durably.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

cli.command("engine", help="Serve the API, and record every call.")(
    service_command("engine_svc", EngineSettings)
)
cli.command("runtime", help="Run an app's agents.")(service_command("runtime_svc", RuntimeSettings))
cli.command("toolpod", help="Run an app's models and tools.")(service_command("toolpod_svc", ToolPodSettings))


def main() -> None:
    try:
        cli(prog_name="agentengine")
    except SetupError as error:
        note(f"Error: {error}")
        sys.exit(SETUP_FAULT)
