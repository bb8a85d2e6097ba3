"""Starts a service or a command as a fork of a process that has imported it, to save its start-up time.

A fork is a process of its own in every way but these. The system shows the command line and the environment
of its fork server, which is also its parent. And it finds modules already imported, with the server's hash
seed.
"""

import atexit
import contextlib
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import namedtuple
from multiprocessing.connection import Connection
from pathlib import Path

from agentengine_cli.local.services import LocalServices, ServiceProcess

# This quiets gRPC's own log. The `agentengine` command sets the same before it imports gRPC.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")

Request = namedtuple("Request", "arguments cwd environ servers")

_REPOSITORY = str(Path(__file__).parents[2])
_SUITE_ENVIRON = dict(os.environ)
# What each fork server imports. An engine has its own, because it must work without what the others import.
_PRELOADED = {
    "engine": ["agentengine_cli.main", "engine_svc.service"],
    "app": [
        *("agentengine_cli.main", "runtime_svc.service", "toolpod_svc.service", "toolpod_svc.mcp_tools"),
        # A runtime or a pod would import these at its first call.
        *("openai.resources.chat.completions.completions", "openai.resources.responses.responses"),
        *("genai_prices.data", "httpcore2", "jsonschema"),
        *(f"agentengine_cli.commands.{name}" for name in ("create", "dev", "invoke", "replay", "validate")),
    ],
}
# The address of each fork server that has been started.
_servers = {}
_starting = threading.Lock()
_open_interpreter = ServiceProcess._open


def can_fork(environ):
    """Return False if `environ` has a setting of Python's that only a new interpreter would read."""
    return environ.get("PYTHONPATH", _REPOSITORY) == _REPOSITORY and all(
        environ.get(name) == _SUITE_ENVIRON.get(name) for name in ("PYTHONHASHSEED", "PYTHONIOENCODING")
    )


def fork_own_children(servers):
    """Have this fork start its own services, as `dev up` does, from the same fork servers."""
    _servers.update(servers)
    ServiceProcess._open = ForkedProcess._open


def fork_children(monkeypatch):
    """Have the product's code start forks, in place of new interpreters, for the rest of this test."""
    monkeypatch.setattr(ServiceProcess, "_open", ForkedProcess._open)


def _start_server(modules):
    address = f"{tempfile.mkdtemp(prefix='forks-')}/socket"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-m", "tests.support.fork_server", str(listener.fileno()), *modules],
            cwd=_REPOSITORY,
            env=_SUITE_ENVIRON,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    atexit.register(server.communicate)
    return address


class Fork:
    """Runs `python -m ARGUMENTS` on three file descriptors, with as much of `subprocess.Popen` as is used."""

    def __init__(self, arguments, cwd, environ, streams):
        arguments = [os.fspath(each) for each in arguments]
        with _starting:
            if not _servers:
                _servers.update({name: _start_server(modules) for name, modules in _PRELOADED.items()})
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(_servers["engine" if arguments[1:2] == ["engine"] else "app"])
            socket.send_fds(client, [b"."], streams)
            self._server = Connection(client.detach())
        self._server.send(Request(arguments, Path(cwd or ".").absolute(), dict(environ), _servers))
        self.pid = self._server.recv()
        self.returncode = None
        self._reading = threading.Lock()

    def poll(self):
        with self._reading:
            if self.returncode is None and self._server.poll():
                with self._server:
                    self.returncode = self._server.recv()
        return self.returncode

    def wait(self, timeout=None):
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkedProcess(ServiceProcess):
    def _open(self, arguments, cwd, environ):
        if not can_fork(environ):
            return _open_interpreter(self, arguments, cwd, environ)
        (its_stdin, stdin), (output, its_output) = os.pipe(), os.pipe()
        process = Fork(arguments, cwd, environ, [its_stdin, its_output, its_output])
        os.close(its_stdin)
        os.close(its_output)
        process.stdin, process.stdout = os.fdopen(stdin, "w"), os.fdopen(output, errors="replace")
        return process


class ForkedServices(LocalServices):
    process_type = ForkedProcess
