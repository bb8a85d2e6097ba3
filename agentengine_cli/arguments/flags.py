"""The flags that several commands share, and the flags that are made from the fields of a dataclass."""

import dataclasses
import getpass
import inspect
from pathlib import Path
from typing import Annotated, Any

from typer import Option

SaveFolder = Annotated[
    Path | None, Option(metavar="FOLDER", help="Write the answer's images and files into this folder.")
]
AsJson = Annotated[bool, Option("--json", help="Print the HTTP API's response.")]
NoWait = Annotated[bool, Option("--no-wait", help="Return at once, while the turn continues.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Also show the start of each tool's result.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask to confirm, even on a terminal.")]
Limit = Annotated[int, Option(min=1, max=1000, help="How many to show.")]
PageToken = Annotated[str, Option(help="The token that the previous page printed.")]


def flag_name(setting: str) -> str:
    """Return the flag for a field of the settings, such as `--tls-ca` for `tls_ca`."""
    return "--" + setting.replace("_", "-")


def variable_name(setting: str) -> str:
    """Return the environment variable for a field of the settings, such as `AGENTENGINE_TLS_CA`."""
    return f"AGENTENGINE_{setting.upper()}"


def flag_parameters(settings_type: type[Any]) -> list[inspect.Parameter]:
    """Return a Typer parameter for each field of a dataclass whose fields were made by `setting()`."""
    return [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            annotation=field.type,
            default=Option(
                field.default,
                flag_name(field.name),
                envvar=variable_name(field.name),
                help=field.metadata["help"],
            ),
        )
        for field in dataclasses.fields(settings_type)
    ]


def login_name() -> str:
    """Return the user's login name, which is the default for `--user-id`."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return ""
