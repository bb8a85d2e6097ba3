"""Starts each service as a fork of a process that has imported it, which saves most of its start-up time.

Such a service is a process of its own in every way but two: the system shows the command line and the
environment of the one that it was forked from.
"""

import contextlib
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from multiprocessing import forkserver
from unittest import mock

from agentengine_cli.local.services import LocalServices, ServiceProcess

# As the command does, before it imports gRPC.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
_CONTEXT = multiprocessing.get_context("forkserver")
# An exit status can be read only once, and each start reads all of them.
_LOCK = threading.Lock()


def _fork_server(*modules):
    """It starts at its first use."""
    server = forkserver.ForkServer()
    server.set_forkserver_preload([__name__, "agentengine_cli.main", *modules, "tests.support.freeze_heap"])
    return server


# An engine has a server of its own, because it must work without what the others import.
_ENGINES = _fork_server("engine_svc.service")
_APP_SERVICES = _fork_server(
    *("runtime_svc.service", "toolpod_svc.service", "toolpod_svc.mcp_tools"),
    # A runtime or a pod would import these at its first call.
    *("openai.resources.chat.completions.completions", "openai.resources.responses.responses"),
    *("genai_prices.data", "httpcore2", "jsonschema"),
)


def _become(arguments, cwd, environ, stdin, output):
    os.setsid()
    # Tools may use multiprocessing, which must find the process as it finds a new interpreter.
    multiprocessing.current_process().daemon = False
    multiprocessing.set_start_method(None, force=True)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environ)
    for connection, number in ((stdin, 0), (output, 1), (output, 2)):
        os.dup2(connection.fileno(), number)
    output.send_bytes(b"")
    stdin.close()
    output.close()
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__")


class _Fork:
    """As much of `subprocess.Popen` as is used."""

    def __init__(self, arguments, cwd, environ):
        (its_stdin, self.stdin), (output, its_output) = _CONTEXT.Pipe(False), _CONTEXT.Pipe(False)
        given = (arguments, cwd, dict(environ), its_stdin, its_output)
        self._process = _CONTEXT.Process(target=_become, args=given, daemon=True)
        server = _ENGINES if arguments[1] == "engine" else _APP_SERVICES
        # multiprocessing has no public way to choose among fork servers.
        chosen = mock.patch.object(forkserver, "connect_to_new_process", server.connect_to_new_process)
        with _LOCK, chosen, its_stdin, its_output:
            self._process.start()
        self.pid = self._process.pid
        with output:
            output.recv_bytes()  # it now has a process group, by which it is killed
            self.stdout = os.fdopen(os.dup(output.fileno()), errors="replace")

    def poll(self):
        with _LOCK:
            return self._process.exitcode

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.005)
        return status

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


class ForkedProcess(ServiceProcess):
    def _open(self, arguments, cwd, environ):
        # Only a new interpreter reads a longer path, or a `sitecustomize.py` on it.
        if os.pathsep in environ.get("PYTHONPATH", ""):
            return super()._open(arguments, cwd, environ)
        return _Fork(arguments, cwd, environ)


class ForkedServices(LocalServices):
    process_type = ForkedProcess
