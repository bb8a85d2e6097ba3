"""The commands `engine`, `runtime` and `toolpod`, whose flags are the fields of their settings."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

from agentengine._internal.errors import SetupError
from agentengine_cli.arguments.flags import flag_name, flag_parameters

# The exit status after a `SetupError`. Typer uses the same one for a mistake in the flags.
SETUP_ERROR_STATUS = 2


def service_command(package: str, settings_type: type[Any]) -> Callable[..., None]:
    """Return the command that runs the service in `package`, with a flag for each of its settings."""

    def command(**values: Any) -> None:
        from agentengine._internal.service.process import run_service

        for name, value in values.items():
            # A number must be above zero or be the default, because zero turns off a setting that is off by
            # default.
            if (
                type(value) in (int, float)
                and not 0 < value < 2**63
                and value != getattr(settings_type, name)
            ):
                raise SetupError(f"{flag_name(name)} is {value}. Give a finite number above zero.")
        service = importlib.import_module(f"{package}.service")
        settings = settings_type(**values)
        # A service may have work to do while the process has no threads, event loop or signal handlers.
        prepared = [service.prepare()] if hasattr(service, "prepare") else []
        role = package.removesuffix("_svc")
        run_service(role, settings.log_format, lambda: service.serve(settings, *prepared))

    command.__signature__ = inspect.Signature(flag_parameters(settings_type))  # type: ignore[attr-defined]
    return command
