"""The three services as child processes on one machine."""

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

# Below the range that Linux and macOS give to clients, so no connection takes a restarting service's port.
_PORTS = range(15_000, 32_000)
_STOP_SECONDS = 10
# An edit should not wait for a slow tool. The rest keep a cluster's settings in the shell from applying.
_LOCAL_FLAGS = {"drain_seconds": 2, "tls_cert": "", "tls_key": "", "tls_ca": ""}


class ServiceProcess:
    """A service in a process group of its own, so that whatever its tools started ends with it."""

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
        # Bounded, since a daemon that a tool started may hold the pipe open.
        self._reader.join(timeout=2)


class LocalServices:
    """Entering starts all three and waits until they are ready; leaving stops them.

    Addresses stay the same across restarts. `engine_flags` maps fields of the engine's settings to
    values. `on_output` gets a role and a line of its output, on another thread.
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
        self._policies: Path | None = None
        self._environ = os.environ if environ is None else environ
        self._on_output = on_output
        self._service_key = secrets.token_hex(32)
        self._processes: dict[str, ServiceProcess] = {}
        self._environments: dict[str, dict[str, str]] = {}
        self._reservations = contextlib.ExitStack()
        self.address = self._address(listen)
        self._http_address = self._address(http_listen)
        self.http_url = f"http://{self._http_address}"
        # The engine's is its internal port.
        self.addresses = {role: self._address() for role in ROLES}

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
        with self._reservations:
            self.stop()

    def start(self, *roles: str) -> None:
        """Start those of the roles, by default all, that are not running. Reads agent.yaml and .env again."""
        self.reap()
        starting = [role for role in roles or ROLES if role not in self._processes]
        # The engine can come back while the app's files are broken.
        if starting != ["engine"] or not self._environments:
            manifest = load_manifest(self.app_dir, self._environ)
            self._environments = split_environment(self.app_dir, manifest, self._environ)
        if "engine" in starting:
            # Checked here, or another engine's answer on that port would pass for ours being ready.
            guarded = bool(self.engine_flags.get("tokens"))
            with listening_socket(self.address, "--listen", guarded=guarded):
                listening_socket(self._http_address, "--http-listen", guarded=guarded).close()
            if self._policies is None:
                self.read_policies()
        for role in starting:
            self._processes[role] = self._spawn(role)

    def read_policies(self) -> None:
        """Take up the app's policy file, or its absence, for the engine's next start.

        The engine is given a copy, so that it can come back while the file has a fault.
        """
        text = _next_policy_text(self.app_dir / POLICY_FILE, self.store_path.with_name(POLICY_FILE))
        self._policies = self.write_beside_store(POLICY_FILE, text)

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
        """Whether the engine can reach a ready runtime and tool pod."""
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
        """Raises `SetupError` when a process exits first, with its last output."""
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
        """Clear away the processes that ended by themselves, and give their exit statuses."""
        statuses = {role: process.popen.poll() for role, process in self._processes.items()}
        ended = {role: status for role, status in statuses.items() if status is not None}
        for role in ended:
            self.kill(role)
        return ended

    def credential(self, role: str) -> dict[str, str]:
        """In the environment, since any user of the machine can read a command line."""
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
        """Ask the roles, by default all, to stop, and kill those that do not."""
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
                "policies": self._policies,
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

    def _address(self, given: str | None = None) -> str:
        """The address given; a free one when there is none, or its port is 0."""
        if given and not given.endswith(":0"):
            return given
        host = given.removesuffix(":0") if given else "127.0.0.1"
        for port in random.SystemRandom().sample(_PORTS, 200):
            with contextlib.suppress(OSError), contextlib.ExitStack() as held:
                socket.create_server(("127.0.0.1", port)).close()
                # Holding the UDP port of that number tells other instances that it is taken.
                held.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
                self._reservations.push(held.pop_all())
                return f"{host}:{port}"
        raise SetupError(f"No port from {_PORTS.start} to {_PORTS.stop} is free on 127.0.0.1. Free some.")


def describe_exit(status: int) -> str:
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"


def _next_policy_text(source: Path, copy: Path) -> str:
    """The next text of `copy`, the engine's copy of the app's file. Raises `SetupError` for a faulty file."""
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
