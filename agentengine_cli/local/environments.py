"""Splits an app's secrets between the three services on one machine."""

import os
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.config.placeholders import placeholder, takes_placeholder
from agentengine._internal.config.user_files import read_dotenv


def split_environment(
    directory: Path, manifest: Manifest, environ: Mapping[str, str]
) -> dict[str, dict[str, str]]:
    """The whole environment of each role. As with `load_dotenv()`, `environ` wins over .env."""
    dotenv = read_dotenv(directory / ".env", environ)
    marked = ["OPENAI_*", *manifest.granted_secrets, *manifest.webhook_variables, *_mcp_variables(manifest)]
    inherited = {
        name: value
        for name, value in environ.items()
        if takes_placeholder(name) and (name in dotenv or _matches(name, marked))
    }
    secrets = {name: environ.get(name) or value for name, value in (inherited | dotenv).items()}
    shared = {name: value for name, value in environ.items() if name not in inherited}
    # All three export, so all three need the collector's settings.
    shared |= {name: value for name, value in secrets.items() if name.startswith("OTEL_")}
    shared |= {"PYTHON_DOTENV_DISABLED": "1", "PYTHONUNBUFFERED": "1"}
    # A client's, and so nothing that the app's code should find.
    shared.pop("AGENTENGINE_TOKEN", None)

    def values(patterns: list[str]) -> dict[str, str]:
        return {name: value for name, value in secrets.items() if _matches(name, patterns)}

    placeholders = {name: placeholder(name) for name in secrets if takes_placeholder(name)}
    return {
        "engine": shared,
        "runtime": shared | placeholders | values(manifest.runtime_env),
        "toolpod": shared | values([*(manifest.granted_secrets or ["*"]), *manifest.runtime_env]),
    }


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _mcp_variables(manifest: Manifest) -> Iterable[str]:
    """Credentials are secrets even when they come from the shell and the manifest grants nothing."""
    named = (name for server in manifest.mcp.servers.values() for name in server.variables)
    return (
        name for name in named if name not in ("HOME", "LOGNAME", "PATH", "PWD", "SHELL", "TMPDIR", "USER")
    )


def enter_runtime_environment(directory: Path, manifest: Manifest) -> None:
    """Give this process the runtime's folder and variables, so that the app sees what it would see there."""
    environment = split_environment(directory, manifest, os.environ)["runtime"]
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
