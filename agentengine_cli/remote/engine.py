"""The engine that a client command talks to: the flags that name it, and how its errors are reported."""

import functools
import inspect
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Concatenate

import typer

from agentengine._internal.config.settings import EngineSettings, setting
from agentengine._internal.errors import SetupError
from agentengine_cli.arguments.flags import flag_name, flag_parameters, variable_name
from agentengine_cli.output.terminal import one_line, print_err

if TYPE_CHECKING:
    from agentengine.client import Client
    from agentengine.client.errors import EngineError


@dataclass
class RemoteEngine:
    """A running engine, and the client for it.

    Each field is a flag of every client command, and also the variable `AGENTENGINE_<FLAG>`.
    """

    address: str = setting(EngineSettings.listen, "The engine's gRPC address, or any gRPC target.")
    app: str = setting("", "The app to run turns in, or to list, when the engine serves several.")
    token: str = setting("", "The token, if the engine needs one.")
    tls_ca: str = setting("", "The PEM authority of the engine's certificate, or `system`. Turns TLS on.")

    def open(self, **timeouts: float) -> "Client":
        """Return a new client, which the caller must close. `timeouts` are arguments of `Client`."""
        from agentengine.client import Client

        return Client(self.address, app=self.app, token=self.token, tls_ca=self.tls_ca, **timeouts)

    @functools.cached_property
    def client(self) -> "Client":
        return self.open()

    @functools.cached_property
    def is_read_only(self) -> bool:
        """Whether the token may only read, in which case no command that makes a change is suggested."""
        return self.client.list_apps().permissions == ("audit",)

    def command(self, *words: str) -> str:
        """Return a shell command with the flags that reach this engine again. The token is left out."""
        flags = []
        for each in fields(self):
            value = getattr(self, each.name)
            if each.name != "token" and value != (os.environ.get(variable_name(each.name)) or each.default):
                flags += [flag_name(each.name), value]
        return one_line(shlex.join(["agentengine", *words, *flags]))


def client_command(function: Callable[Concatenate[RemoteEngine, ...], int | None]) -> Callable[..., None]:
    """Add `RemoteEngine`'s flags to a command, which gets a `RemoteEngine` as its first argument.

    What the command returns is its exit status, and an `EngineError` becomes a `SetupError`.
    """

    @functools.wraps(function)
    def command(**values: Any) -> None:
        from agentengine.client.errors import EngineError

        engine = RemoteEngine(**{each.name: values.pop(each.name) for each in fields(RemoteEngine)})
        _print_client_log()
        try:
            with engine.client:
                raise typer.Exit(function(engine, **values) or 0)
        except EngineError as error:
            raise SetupError(explain_error(engine, error)) from None

    _, *parameters = *inspect.signature(function).parameters.values(), *flag_parameters(RemoteEngine)
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _print_client_log() -> None:
    """Print the client's log on standard error, so that the user sees its retries."""
    import logging

    class StderrHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            print_err(f"[{one_line(record.getMessage())}]")

    log = logging.getLogger("agentengine.client")
    log.setLevel(logging.INFO)
    log.addHandler(StderrHandler())


def explain_error(engine: RemoteEngine, error: "EngineError") -> str:
    """Return the error's message, in terms of the command's flags where they differ from the API."""
    from agentengine.client import errors

    if isinstance(error, errors.Unauthenticated) and not engine.token:
        return f"This engine needs a token. Give it with --token or AGENTENGINE_TOKEN. ({error.code})"
    if isinstance(error, errors.SessionBusy):
        # The engine's message names the API's field, so the flag is put in its place.
        return f"{str(error).replace('set on_busy to', 'give --on-busy')} ({error.code})"
    return str(error) if isinstance(error, errors.Unreachable) else f"{error} ({error.code})"


def warn_if_app_unknown(engine: RemoteEngine) -> None:
    """Warn if the engine does not serve the app that `--app` names.

    It is not an error, because the store retains the turns of an app that is no longer served.
    """
    served = [app.name for app in engine.client.list_apps().apps] if engine.app else []
    if served and engine.app not in served:
        print_err(one_line(f"The engine serves no app {engine.app!r}. It serves: {', '.join(served)}."))
