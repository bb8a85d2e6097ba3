"""What every client command shares: the flags that name an engine, and how its refusals are reported."""

import functools
import inspect
import json
import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Concatenate

import typer
from typer import Option

from agentengine._internal.config.settings import EngineSettings, setting
from agentengine._internal.errors import SetupError
from agentengine_cli.commands.services import as_flags, flag, variable
from agentengine_cli.output.terminal import note, one_line, say

if TYPE_CHECKING:
    from agentengine.client import Client, Listing, Page
    from agentengine.client.errors import EngineError

SaveFolder = Annotated[
    Path | None, Option(metavar="FOLDER", help="Write the answer's images and files into this folder.")
]
AsJson = Annotated[bool, Option("--json", help="Print the HTTP API's response.")]
NoWait = Annotated[bool, Option("--no-wait", help="Return at once, while the turn goes on.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Also show the start of each tool's result.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first, even on a terminal.")]
Limit = Annotated[int, Option(min=1, max=1000, help="How many to show.")]
PageToken = Annotated[str, Option(help="Where the last page ended.")]


@dataclass
class Connection:
    """Each field is a flag of every client command, and `AGENTENGINE_<FLAG>`."""

    address: str = setting(EngineSettings.listen, "The engine's gRPC address, or any gRPC target.")
    app: str = setting("", "The app to run turns in, or to list, when the engine serves several.")
    token: str = setting("", "The token, if the engine needs one.")
    tls_ca: str = setting("", "The PEM authority of the engine's certificate, or `system`. Turns TLS on.")

    def open(self, **patience: float) -> "Client":
        from agentengine.client import Client

        return Client(self.address, app=self.app, token=self.token, tls_ca=self.tls_ca, **patience)

    @functools.cached_property
    def client(self) -> "Client":
        return self.open()

    @functools.cached_property
    def only_audits(self) -> bool:
        """Whether the token changes nothing, so that no command which does should be offered."""
        return self.client.list_apps().permissions == ("audit",)

    def command(self, *words: str) -> str:
        """A command that reaches this engine again. It never shows the token."""
        flags = []
        for each in fields(self):
            value = getattr(self, each.name)
            if each.name != "token" and value != (os.environ.get(variable(each.name)) or each.default):
                flags += [flag(each.name), value]
        return one_line(shlex.join(["agentengine", *words, *flags]))


def client_command(function: Callable[Concatenate[Connection, ...], int | None]) -> Callable[..., None]:
    """Adds the connection's flags to a command, which gets them as its first argument."""

    @functools.wraps(function)
    def command(**values: Any) -> None:
        from agentengine.client.errors import EngineError

        engine = Connection(**{each.name: values.pop(each.name) for each in fields(Connection)})
        _report_retries()
        try:
            with engine.client:
                raise typer.Exit(function(engine, **values) or 0)
        except EngineError as error:
            raise SetupError(explain(engine, error)) from None

    _, *parameters = *inspect.signature(function).parameters.values(), *as_flags(Connection)
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _report_retries() -> None:
    import logging

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(f"[{one_line(record.getMessage())}]")

    log = logging.getLogger("agentengine.client")
    log.setLevel(logging.INFO)
    log.addHandler(Notes())


def explain(engine: Connection, error: "EngineError") -> str:
    from agentengine.client import errors

    if isinstance(error, errors.Unauthenticated) and not engine.token:
        return f"This engine needs a token. Give it with --token or AGENTENGINE_TOKEN. ({error.code})"
    if isinstance(error, errors.SessionBusy):
        # The engine names the field of the API.
        return f"{str(error).replace('set on_busy to', 'give --on-busy')} ({error.code})"
    return str(error) if isinstance(error, errors.Unreachable) else f"{error} ({error.code})"


def mention_unknown_app(engine: Connection) -> None:
    """No error, since the store keeps the turns of an app that is no longer served."""
    served = [app.name for app in engine.client.list_apps().apps] if engine.app else []
    if served and engine.app not in served:
        note(one_line(f"The engine serves no app {engine.app!r}. It serves: {', '.join(served)}."))


def confirm(question: str, yes: bool) -> None:
    """Only a person at a terminal is asked."""
    if not yes and sys.stdin.isatty():
        typer.confirm(one_line(question), abort=True, err=True)


def say_json(shown: dict[str, Any]) -> None:
    say(json.dumps(shown, indent=2))


def full_page(listing: "Listing[Any]", limit: int, page_token: str) -> "Page[Any]":
    """Read on until there are `limit` entries or the list ends, since the engine may end a page early."""
    page = listing.page(limit, page_token)
    items = list(page.items)
    while page.next_page_token and len(items) < limit:
        page = listing.page(limit - len(items), page.next_page_token)
        items += page.items
    return replace(page, items=items)


def say_page(
    page: "Page[Any]", name: str, as_json: bool, show: Callable[[list[Any]], None], **more_json: object
) -> None:
    if as_json:
        entries = [each.to_dict() for each in page.items]
        shown = {"success": True, "count": len(entries), name: entries}
        say_json({**shown, "next_page_token": page.next_page_token, **more_json})
        return
    if page.items:
        show(page.items)
    else:
        note(f"There are no {name}.")
    if page.next_page_token:
        note(f"For more, add: --page-token {page.next_page_token}")
