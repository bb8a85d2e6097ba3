"""Starts and stops the three services as child processes on one machine."""

import contextlib
import http.client
import os
import random
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.config.user_files import read_text
from agentengine._internal.errors import SetupError
from agentengine._internal.rpc import service_tokens
from agentengine._internal.rpc.server import listening_socket, split_address
from agentengine_cli.arguments.flags import flag_name
from agentengine_cli.local.environments import split_environment

ROLES = ("engine", "runtime", "toolpod")
POLICY_FILE = "policies.yaml"

# These are below the ephemeral ports of Linux and macOS, so that no outgoing connection takes the port of a
# service that is restarting.
_PORTS = range(15_000, 32_000)
_STOP_SECONDS = 10
# The drain is short, so that a reload does not wait for a slow tool. The empty values override any TLS
# settings for a cluster that are in the shell.
_LOCAL_FLAGS = {"drain_seconds": 2, "tls_cert": "", "tls_key": "", "tls_ca": ""}


class ServiceProcess:
    """A child process that runs `python -m ARGUMENTS`, and passes each line of its output to `on_line`.

    It has a process group of its own, so that whatever its tools started is killed with it.
    """

    def __init__(
        self, arguments: list[str], cwd: Path, environ: Mapping[str, str], on_line: Callable[[str], None]
    ) -> None:
        self.popen = self._open(arguments, cwd, environ)
        self.last_lines: deque[str] = deque(maxlen=20)
        self._reader = threading.Thread(target=self._read, args=[on_line], daemon=True)
        self._reader.start()

    def _open(self, arguments: list[str], cwd: Path, environ: Mapping[str, str]) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", *arguments],
            cwd=cwd,
            env=environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )

    def _read(self, on_line: Callable[[str], None]) -> None:
        assert self.popen.stdout is not None
        with self.popen.stdout as output:
            for line in output:
                self.last_lines.append(line)
                on_line(line.removesuffix("\n"))

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        assert self.popen.stdin is not None
        self.popen.stdin.close()
        self.wait_for_output()

    def wait_for_output(self) -> None:
        # The wait has a timeout, because a daemon that a tool started may hold the pipe open.
        self._reader.join(timeout=2)


class LocalServices:
    """An engine, a runtime and a tool pod for one app, as child processes with a SQLite store.

    Entering it starts all three and waits until they are ready, and leaving it stops them. Their addresses
    stay the same across restarts. `engine_flags` maps fields of the engine's settings to values. `on_output`
    is called on another thread, with a role and a line of its output.
    """

    # The module that runs each service.
    launcher = "agentengine_cli.local.supervised"
    process_type = ServiceProcess

    def __init__(
        self,
        app_dir: Path,
        *,
        environ: Mapping[str, str] | None = None,
        data_dir: Path | None = None,
        listen: str | None = None,
        http_listen: str | None = None,
        engine_flags: Mapping[str, object] | None = None,
        on_output: Callable[[str, str], None] = lambda role, line: None,
    ) -> None:
        self.app_dir = app_dir.resolve()
        self.store_path = (data_dir or app_dir / ".agentengine").resolve() / "engine.db"
        self.engine_flags = dict(engine_flags or {})
        self._policy_copy: Path | None = None
        self._environ = os.environ if environ is None else environ
        self._on_output = on_output
        self._service_key = secrets.token_hex(32)
        self._processes: dict[str, ServiceProcess] = {}
        self._environments: dict[str, dict[str, str]] = {}
        self._port_reservations = contextlib.ExitStack()
        self.address = self._choose_address(listen)
        self._http_address = self._choose_address(http_listen)
        self.http_url = f"http://{self._http_address}"
        # The address that each role serves the others on. For the engine, that is its internal port.
        self.addresses = {role: self._choose_address() for role in ROLES}

    def __enter__(self) -> Self:
        try:
            self.start()
            self.wait_ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        with self._port_reservations:
            self.stop()

    def start(self, *roles: str) -> None:
        """Start those of the roles, by default all, that are not running. Read agent.yaml and .env again."""
        self.reap()
        starting = [role for role in roles or ROLES if role not in self._processes]
        # A restart of only the engine skips the app's files, so that it works while they are invalid.
        if starting != ["engine"] or not self._environments:
            manifest = load_manifest(self.app_dir, self._environ)
            self._environments = split_environment(self.app_dir, manifest, self._environ)
        if "engine" in starting:
            # Check that the ports are free. If another engine had them, its answer would look like ours being
            # ready.
            guarded = bool(self.engine_flags.get("tokens"))
            with listening_socket(self.address, "--listen", guarded=guarded):
                listening_socket(self._http_address, "--http-listen", guarded=guarded).close()
            if self._policy_copy is None:
                self.read_policies()
        for role in starting:
            self._processes[role] = self._spawn(role)

    def read_policies(self) -> None:
        """Copy the app's policy file, or note its absence, for the engine's next start.

        The engine is given a copy, so that it can restart while the app's file is invalid.
        """
        text = _next_policy_text(self.app_dir / POLICY_FILE, self.store_path.with_name(POLICY_FILE))
        self._policy_copy = self.write_beside_store(POLICY_FILE, text)

    def write_beside_store(self, name: str, text: str) -> Path:
        path = self.store_path.with_name(name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise SetupError(
                f"Cannot write {error.filename}: {error.strerror}. Check its permissions."
            ) from None
        return path

    def is_ready(self) -> bool:
        """Return whether the engine can reach a ready runtime and tool pod."""
        connection = http.client.HTTPConnection(
            *split_address(self._http_address, "--http-listen"), timeout=2
        )
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def wait_ready(self, timeout: float = 120) -> None:
        """Wait until the services are ready. If a process exits first, raise `SetupError` with its output."""
        deadline = time.monotonic() + timeout
        while True:
            processes = dict(self._processes)
            for role, status in self.reap().items():
                output = "".join(processes[role].last_lines)
                raise SetupError(f"The {role} {describe_exit(status)}.\n{output}".rstrip())
            if self.is_ready():
                return
            if time.monotonic() > deadline:
                raise SetupError(f"The services were not ready after {timeout:g} s. Read their output.")
            time.sleep(0.05)

    def reap(self) -> dict[str, int]:
        """Remove the processes that have exited by themselves, and return their exit statuses by role."""
        statuses = {role: process.popen.poll() for role, process in self._processes.items()}
        ended = {role: status for role, status in statuses.items() if status is not None}
        for role in ended:
            self.kill(role)
        return ended

    def credential(self, role: str) -> dict[str, str]:
        """Return the variables with which the role authenticates to the other services.

        They are not flags, because any user of the machine can read a command line.
        """
        no_keys = {"AGENTENGINE_SERVICE_KEY": "", "AGENTENGINE_SECOND_SERVICE_KEY": ""}
        if role == "engine":
            return no_keys | {"AGENTENGINE_SERVICE_KEY": self._service_key}
        token = service_tokens.issue(self._service_key, role)
        return no_keys | {"AGENTENGINE_SERVICE_TOKEN": token, "AGENTENGINE_STORE": ""}

    def pid(self, role: str) -> int:
        return self._processes[role].popen.pid

    def kill(self, role: str) -> None:
        self._processes.pop(role).kill()

    def stop(self, *roles: str) -> None:
        """Send SIGTERM to the given roles, by default all, and kill those that do not stop in time."""
        stopping = {role: self._processes[role].popen for role in roles or ROLES if role in self._processes}
        deadline = time.monotonic() + _STOP_SECONDS
        try:
            for popen in stopping.values():
                popen.terminate()
                popen.send_signal(signal.SIGCONT)
            for popen in stopping.values():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    popen.wait(deadline - time.monotonic())
        finally:
            for role in stopping:
                self.kill(role)

    def _spawn(self, role: str) -> ServiceProcess:
        settings: dict[str, object]
        if role == "engine":
            settings = {
                "store": f"sqlite:///{self.store_path}",
                "listen": self.address,
                "http_listen": self._http_address,
                "internal_listen": self.addresses["engine"],
                "runtime": self.addresses["runtime"],
                "toolpod": self.addresses["toolpod"],
                "policies": self._policy_copy,
                "config": "",
                **self.engine_flags,
            }
        else:
            settings = {
                "dir": self.app_dir,
                "listen": self.addresses[role],
                "engine": self.addresses["engine"],
            }
        arguments = [
            role,
            *(f"{flag_name(name)}={value}" for name, value in (_LOCAL_FLAGS | settings).items()),
        ]
        environ = self._environments[role] | self.credential(role)
        command = [self.launcher, *arguments]
        return self.process_type(command, self.app_dir, environ, lambda line: self._on_output(role, line))

    def _choose_address(self, requested: str | None = None) -> str:
        """Return the requested address. If there is none, or its port is 0, reserve a free port."""
        if requested and not requested.endswith(":0"):
            return requested
        host = requested.removesuffix(":0") if requested else "127.0.0.1"
        for port in random.SystemRandom().sample(_PORTS, 200):
            with contextlib.suppress(OSError), contextlib.ExitStack() as reservation:
                socket.create_server(("127.0.0.1", port)).close()
                # Holding the UDP port of the same number tells other instances that the TCP port is taken.
                reservation.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
                self._port_reservations.push(reservation.pop_all())
                return f"{host}:{port}"
        raise SetupError(f"No port from {_PORTS.start} to {_PORTS.stop} is free on 127.0.0.1. Free some.")


def describe_exit(status: int) -> str:
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"


def _next_policy_text(source: Path, copy: Path) -> str:
    """Return the text for `copy`, the engine's copy of the policy file `source`.

    Raise `SetupError` if the file is invalid, or if it is empty while the copy has policies.
    """
    last_text = read_text(copy) if copy.is_file() else ""
    if not source.exists():
        # Deleting the file removes its policies, which an empty copy would not do.
        return "guardrails: []\n" if last_text else ""

    # This is imported late because it is slow, and many apps have no policy file.
    from engine_svc.policies.document import EmptyFileError, read_file

    file = read_file(source)
    if not file.is_empty:
        return file.text
    if last_text and read_file(copy).policies.has_entries:
        raise EmptyFileError(source)
    # The engine does not apply the same text twice, so policies that a command applied stay in force.
    return last_text
