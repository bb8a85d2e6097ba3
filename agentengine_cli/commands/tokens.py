"""`agentengine tokens`: makes credentials for clients and services."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from agentengine._internal.errors import SetupError
from agentengine_cli.output.terminal import print_err, print_out

TOKEN_FILE = "tokens.yaml"

tokens = typer.Typer(help="Make credentials for clients and services.", no_args_is_help=True)


@tokens.command()
def create(
    name: Annotated[str, Argument(help="The token's holder. Answers to waits are recorded under this name.")],
    permission: Annotated[
        list[str], Option(help="invoke, approve, review, audit or admin. May be repeated.")
    ],
    app: Annotated[
        list[str] | None, Option(help="An app that it may use; all by default. May be repeated.")
    ] = None,
    file: Annotated[
        Path, Option(envvar="AGENTENGINE_TOKENS", help="The file that the engine's --tokens names.")
    ] = Path(TOKEN_FILE),
    expires_in: Annotated[
        str | None, Option(metavar="TIME", help="Its lifetime, as in 90d or 12h; unlimited by default.")
    ] = None,
) -> None:
    """Print a new token for a client, and add its hash to the token file."""
    from engine_svc.access import expiry, token_file

    expires_at = None if expires_in is None else expiry.from_duration(expires_in)
    print_out(token_file.add(file, name, permission, app or [], expires_at))
    until = f", until {expires_at:%Y-%m-%d %H:%M:%S} UTC" if expires_at else ""
    print_err(f"Added {name} to {file}{until}. Save the token now: the file holds only its hash.")


@tokens.command()
def service(
    role: Annotated[Literal["runtime", "toolpod"], Option(help="The service that will hold it.")],
    app: Annotated[str, Option(help="The app's name in the engine's --config, if it has one.")] = "",
) -> None:
    """Print a service's AGENTENGINE_SERVICE_TOKEN, made from the engines' AGENTENGINE_SERVICE_KEY.

    If AGENTENGINE_SECOND_SERVICE_KEY is set, the service also accepts calls from engines that use that key.
    """
    from agentengine._internal.rpc.service_tokens import issue

    if not (key := os.environ.get("AGENTENGINE_SERVICE_KEY")):
        raise SetupError("AGENTENGINE_SERVICE_KEY is not set. Set it to the key that the engines have.")
    print_out(issue(key, role, app, os.environ.get("AGENTENGINE_SECOND_SERVICE_KEY", "")))
