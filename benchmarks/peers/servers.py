"""Installs the peers in a folder of their own, and starts them on loopback with their telemetry off."""

import contextlib
import json
import platform
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import systems
from benchmarks.harness.systems import REPOSITORY, System

_FOLDER = REPOSITORY / ".bench-peers"
_PYTHON = str(_FOLDER / "venv/bin/python")
_PACKAGES = ["dbos==3.9.0", "dbos-openai-agents==0.3.0", "restate-sdk[serde]==1.5.5", "hypercorn==0.18.0"]
_MACHINE = "x64" if platform.machine() == "x86_64" else "arm64"
# This is the package for one platform, because the general one reports its installs.
_RESTATE = f"@restatedev/restate-server-{sys.platform}-{_MACHINE}"
_RESTATE_VERSION = "1.8.1"


def install() -> None:
    """Install the peers, unless they are installed. The SDK and the OpenAI client get our own versions."""
    constraints = (REPOSITORY / "constraints.txt").read_text().split()
    packages = [*_PACKAGES, *(each for each in constraints if each.startswith(("openai", "aiohttp==")))]
    done, wanted = _FOLDER / "installed", " ".join([*packages, _RESTATE_VERSION])
    if done.exists() and done.read_text() == wanted:
        return
    npm = ["npm", "install", "--prefix", str(_FOLDER), "--ignore-scripts", "--no-audit", "--no-fund"]
    for command in (
        [sys.executable, "-m", "venv", str(_FOLDER / "venv")],
        [_PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *packages],
        [*npm, f"{_RESTATE}@{_RESTATE_VERSION}"],
    ):
        subprocess.run(command, check=True, stdout=sys.stderr)
    done.write_text(wanted)


@contextlib.contextmanager
def dbos(store: str, provider: System) -> Iterator[System]:
    with contextlib.ExitStack() as running:
        if store == "SQLite":
            database = System(f"sqlite:///{running.enter_context(systems.scratch_folder())}/dbos.db", {})
        else:
            database = running.enter_context(systems.postgres())
        worker = running.enter_context(
            systems.module_server("benchmarks.peers.dbos_worker", provider, database.url, python=_PYTHON)
        )
        yield replace(worker, processes={**worker.processes, **database.processes})


@contextlib.contextmanager
def restate(provider: System) -> Iterator[System]:
    ingress, admin, node = (systems.free_port() for _ in range(3))
    command = [
        *(_FOLDER / "node_modules" / _RESTATE / "bin/restate-server", "-c", "restate.toml"),
        *("--base-dir", "data", "--listen-mode", "tcp", "--bind-ip", "127.0.0.1", "--bind-port", node),
        *("--advertised-host", "127.0.0.1"),
    ]
    quiet = {"RESTATE_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
    with contextlib.ExitStack() as running:
        folder = Path(running.enter_context(systems.scratch_folder()))
        (folder / "restate.toml").write_text(
            f'disable-telemetry = true\n[ingress]\nbind-address = "127.0.0.1:{ingress}"\n'
            f'[admin]\nbind-address = "127.0.0.1:{admin}"\ndisable-web-ui = true\n'
        )
        log = running.enter_context((folder / "log").open("w"))
        server = running.enter_context(
            systems.server(
                command, admin, cwd=folder, env=systems.environment() | quiet, stdout=log, stderr=log
            )
        )
        worker = running.enter_context(
            systems.module_server("benchmarks.peers.restate_worker", provider, python=_PYTHON)
        )
        body, headers = json.dumps({"uri": worker.url}).encode(), {"content-type": "application/json"}
        registration = urllib.request.Request(f"http://127.0.0.1:{admin}/deployments", body, headers)
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(registration).close()
        yield System(f"http://127.0.0.1:{ingress}/bench", {**worker.processes, "server": server})
