"""What every client command shares: the flags that name an engine, and how its refusals are reported."""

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
    def is_read_only(self) -> bool:
        """Whether the token changes nothing, so that no command which does should be offered."""
        return self.client.list_apps().permissions == ("audit",)

    def command(self, *words: str) -> str:
        """A command that reaches this engine again. It never shows the token."""
        flags = []
        for each in fields(self):
            value = getattr(self, each.name)
            if each.name != "token" and value != (os.environ.get(variable_name(each.name)) or each.default):
                flags += [flag_name(each.name), value]
        return one_line(shlex.join(["agentengine", *words, *flags]))


def client_command(function: Callable[Concatenate[RemoteEngine, ...], int | None]) -> Callable[..., None]:
    """Adds the connection's flags to a command, which gets them as its first argument."""

    @functools.wraps(function)
    def command(**values: Any) -> None:
        from agentengine.client.errors import EngineError

        engine = RemoteEngine(**{each.name: values.pop(each.name) for each in fields(RemoteEngine)})
        _report_retries()
        try:
            with engine.client:
                raise typer.Exit(function(engine, **values) or 0)
        except EngineError as error:
            raise SetupError(explain_error(engine, error)) from None

    _, *parameters = *inspect.signature(function).parameters.values(), *flag_parameters(RemoteEngine)
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _report_retries() -> None:
    import logging

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            print_err(f"[{one_line(record.getMessage())}]")

    log = logging.getLogger("agentengine.client")
    log.setLevel(logging.INFO)
    log.addHandler(Notes())


def explain_error(engine: RemoteEngine, error: "EngineError") -> str:
    from agentengine.client import errors

    if isinstance(error, errors.Unauthenticated) and not engine.token:
        return f"This engine needs a token. Give it with --token or AGENTENGINE_TOKEN. ({error.code})"
    if isinstance(error, errors.SessionBusy):
        # The engine names the field of the API.
        return f"{str(error).replace('set on_busy to', 'give --on-busy')} ({error.code})"
    return str(error) if isinstance(error, errors.Unreachable) else f"{error} ({error.code})"


def warn_if_app_unknown(engine: RemoteEngine) -> None:
    """No error, since the store keeps the turns of an app that is no longer served."""
    served = [app.name for app in engine.client.list_apps().apps] if engine.app else []
    if served and engine.app not in served:
        print_err(one_line(f"The engine serves no app {engine.app!r}. It serves: {', '.join(served)}."))
