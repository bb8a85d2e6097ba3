"""Starts what is measured, each on loopback in processes of its own."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from agentengine_cli.local.services import ROLES, LocalServices

REPOSITORY = Path(__file__).parents[2]
STORES = ("SQLite", "PostgreSQL")


@dataclass(frozen=True)
class System:
    """A running system under test: its URL and its processes. The other fields are set for ours only."""

    url: str
    processes: Mapping[str, psutil.Process]
    store: Path = Path()
    grpc_address: str = ""
    folder: Path = Path()
    store_url: str = ""

    def cpu_seconds(self) -> float:
        return sum(self.cpu_by_process().values())

    def cpu_by_process(self) -> dict[str, float]:
        return {name: _cpu_seconds(process) for name, process in self.processes.items()}

    def resident_mb(self) -> dict[str, float]:
        return {name: _resident_bytes(process) / 1e6 for name, process in self.processes.items()}


def _resident_bytes(process: psutil.Process) -> int:
    """Return the process's resident memory, plus what its children, such as workers, do not share with it."""
    size: int = process.memory_info().rss
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            size += child.memory_full_info().uss
    return size


def _cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of the process and its children, including those that have ended."""
    seconds = 0.0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(each.cpu_times()[:4])
    return seconds


def environment(provider: System | None = None) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    openai = {"OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": f"{provider.url}/v1"} if provider else {}
    return inherited | openai | {"PYTHONPATH": str(REPOSITORY)}


@contextlib.contextmanager
def server(command: Sequence[object], port: int, **options: Any) -> Iterator[psutil.Process]:
    """Run the command, wait until it listens on the port, and kill it afterwards."""
    with psutil.Popen(list(map(str, command)), **options) as process:
        try:
            while not _listening(port):
                if process.poll() is not None:
                    raise subprocess.CalledProcessError(process.returncode, process.args)
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def module_server(
    module: str, provider: System | None = None, *arguments: str, python: str = sys.executable
) -> Iterator[System]:
    port = free_port()
    with server([python, "-m", module, port, *arguments], port, env=environment(provider)) as process:
        yield System(f"http://127.0.0.1:{port}", {module: process})


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def _listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Return a temporary folder in the checkout, because /tmp may be in memory."""
    return tempfile.TemporaryDirectory(dir=REPOSITORY, prefix=".bench-")


@contextlib.contextmanager
def services(app: str, provider: System, manifest: str = "", **engine_flags: object) -> Iterator[System]:
    """Run the three services on an app of `apps.py`, with default settings except for `engine_flags`."""
    with scratch_folder() as folder:
        (Path(folder) / "agent.yaml").write_text(f"entrypoint: benchmarks.harness.apps:{app}\n{manifest}")
        with LocalServices(Path(folder), environ=environment(provider), engine_flags=engine_flags) as running:
            yield System(
                running.http_url,
                {role: psutil.Process(running.pid(role)) for role in ROLES},
                running.store_path,
                running.address,
                running.app_dir,
                str(engine_flags.get("store", f"sqlite:///{running.store_path}")),
            )


@contextlib.contextmanager
def postgres(**settings: object) -> Iterator[System]:
    """Run a PostgreSQL server of its own, with the default settings that make its commits durable."""
    from tests.support.postgres import Postgres

    with Postgres(wal_segment_mb=16, fsync="on", shared_buffers="128MB", **settings) as running:
        yield System(running.create_database(), {"postgres": psutil.Process(running.process.pid)})


@contextlib.contextmanager
def services_on(store: str, app: str, provider: System, manifest: str = "") -> Iterator[System]:
    """Run the services on `SQLite` or `PostgreSQL`. The database server counts as one of their processes."""
    if store == "SQLite":
        with services(app, provider, manifest) as ours:
            yield ours
        return
    with postgres() as database, services(app, provider, manifest, store=database.url) as ours:
        yield replace(ours, processes={**ours.processes, **database.processes})
