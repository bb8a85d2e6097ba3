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
    """Return the whole environment of each role. As with `load_dotenv()`, `environ` wins over .env.

    A secret is a variable of .env, or one of `environ` that OpenAI or agent.yaml names. The tool pod gets the
    values of those that are granted, the runtime gets placeholders, and the engine gets none. Those under
    `runtime_env` go to both the runtime and the tool pod.
    """
    dotenv = read_dotenv(directory / ".env", environ)
    secret_patterns = [
        "OPENAI_*",
        *manifest.granted_secrets,
        *manifest.webhook_variables,
        *_mcp_variables(manifest),
    ]
    inherited = {
        name: value
        for name, value in environ.items()
        if takes_placeholder(name) and (name in dotenv or _matches(name, secret_patterns))
    }
    secrets = {name: environ.get(name) or value for name, value in (inherited | dotenv).items()}
    shared = {name: value for name, value in environ.items() if name not in inherited}
    # All three services export telemetry, so all need the collector's settings.
    shared |= {name: value for name, value in secrets.items() if name.startswith("OTEL_")}
    shared |= {"PYTHON_DOTENV_DISABLED": "1", "PYTHONUNBUFFERED": "1"}
    # This is a client's credential, which the app's code must not see.
    shared.pop("AGENTENGINE_TOKEN", None)

    def secrets_matching(patterns: list[str]) -> dict[str, str]:
        return {name: value for name, value in secrets.items() if _matches(name, patterns)}

    placeholders = {name: placeholder(name) for name in secrets if takes_placeholder(name)}
    return {
        "engine": shared,
        "runtime": shared | placeholders | secrets_matching(manifest.runtime_env),
        "toolpod": shared | secrets_matching([*(manifest.granted_secrets or ["*"]), *manifest.runtime_env]),
    }


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _mcp_variables(manifest: Manifest) -> Iterable[str]:
    """Return the variables that the MCP servers' settings use, except for the usual ones of a shell.

    They count as secrets even when they come from the shell and the manifest grants nothing.
    """
    named = (name for server in manifest.mcp.servers.values() for name in server.variables)
    return (
        name for name in named if name not in ("HOME", "LOGNAME", "PATH", "PWD", "SHELL", "TMPDIR", "USER")
    )


def enter_runtime_environment(directory: Path, manifest: Manifest) -> None:
    """Give this process the runtime's folder and variables, for a command that imports the app itself."""
    environment = split_environment(directory, manifest, os.environ)["runtime"]
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
