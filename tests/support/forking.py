"""Starts runtimes and pods as forks of a process that has imported them, which saves seconds each.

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

from agentengine_cli.local.services import LocalServices, ServiceProcess

# As the command does, before it imports gRPC.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *(__name__, "agentengine_cli.main", "runtime_svc.service", "toolpod_svc.service"),
        *("toolpod_svc.mcp_tools", "jsonschema", "openai.resources.chat", "openai.resources.responses"),
    ]
)
# An exit status can be read only once, and each start reads all of them.
_LOCK = threading.Lock()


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
        with _LOCK, its_stdin, its_output:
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
        # An engine is quick to start, and must do without what the others import.
        if arguments[1] == "engine":
            return super()._open(arguments, cwd, environ)
        return _Fork(arguments, cwd, environ)


class ForkedServices(LocalServices):
    process_type = ForkedProcess
