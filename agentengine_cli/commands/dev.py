"""`agentengine dev up`: keeps the three services running while their app is edited."""

import contextlib
import os
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import watchfiles

from agentengine._internal.config.manifest import MANIFEST_FILE
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import SetupError
from agentengine_cli.checks.requirements import requirement_warnings
from agentengine_cli.checks.secrets import secret_warnings
from agentengine_cli.commands.services import SETUP_ERROR_STATUS
from agentengine_cli.commands.tokens import TOKEN_FILE
from agentengine_cli.local.app_files import is_hidden_or_library
from agentengine_cli.local.services import POLICY_FILE, ROLES, describe_exit
from agentengine_cli.output.terminal import one_line, print_err
from agentengine_cli.replay.check import ReplayCheckedServices

_APP_ROLES = ("runtime", "toolpod")
# Seconds before each restart of a process that keeps dying. After the last it waits for an edit.
_RESTART_DELAYS = (0, 1, 2, 4)
_STABLE_SECONDS = 10


def dev_up(directory: Path, listen: str, http_listen: str, check_replay: bool, origins: list[str]) -> int:
    stopping = threading.Event()
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, lambda *_: stopping.set())
    services = ReplayCheckedServices(
        directory,
        check_replay=check_replay,
        listen=listen,
        http_listen=http_listen,
        engine_flags={"allow_origin": ",".join(origins)},
        on_output=_show,
    )
    with contextlib.closing(services):
        supervisor = _Supervisor(services)
        supervisor.follow_tokens()
        supervisor.start()
        # The store holds conversations, and an app that `create` did not make does not ignore it.
        services.write_beside_store(".gitignore", "*\n")
        # Filtered afterwards, so that the store's writes cannot hold back the ticks.
        for changes in watchfiles.watch(
            services.app_dir,
            watch_filter=None,
            debounce=300,
            rust_timeout=200,
            yield_on_timeout=True,
            stop_event=stopping,
            ignore_permission_denied=True,
        ):
            paths = sorted({Path(os.path.relpath(path, services.app_dir)) for _, path in changes})
            if Path(POLICY_FILE) in paths:
                supervisor.reload_policies()
            if Path(TOKEN_FILE) in paths and supervisor.follow_tokens():
                supervisor.restart_engine()
            if edited := next(filter(_is_source, paths), None):
                supervisor.reload(edited)
            if not supervisor.tend():
                return SETUP_ERROR_STATUS
    return 0


class _Supervisor:
    def __init__(self, services: ReplayCheckedServices) -> None:
        self._services = services
        self._has_been_up = False
        self._ready_since: float | None = None
        self._deaths = Counter[str]()
        self._restart_at: dict[str, float] = {}

    def start(self, check_key: bool = True) -> None:
        directory = self._services.app_dir
        warnings = [*requirement_warnings(directory), *secret_warnings(directory, needs_key=check_key)]
        self._services.start()
        for warning in warnings:
            _show("dev", f"Warning: {warning}")

    def reload(self, edited: Path) -> None:
        _show("dev", f"{edited} changed. Reloading.")
        self._ready_since = None
        self._deaths.clear()
        self._restart_at.clear()
        self._services.stop(*_APP_ROLES)
        try:
            # The check may import the app, which would slow down every edit of its code.
            self.start(check_key=edited.suffix != ".py")
        except SetupError as error:
            self._wait_for_edit(error)

    def reload_policies(self) -> None:
        try:
            self._services.read_policies()
        except SetupError as error:
            _show("dev", f"Error: {error} The policies are unchanged.")
            return
        _show("dev", f"{POLICY_FILE} changed.")
        self.restart_engine()

    def follow_tokens(self) -> bool:
        """Whether the token file has come or gone. The engine itself follows edits to it."""
        file, flags = self._services.app_dir / TOKEN_FILE, self._services.engine_flags
        if file.exists() == ("tokens" in flags):
            return False
        if flags.pop("tokens", None):
            _show("dev", f"{TOKEN_FILE} is gone, so clients need no token.")
        else:
            flags["tokens"] = file
            _show("dev", f"Clients need a token from {TOKEN_FILE}.")
        return True

    def restart_engine(self) -> None:
        self._ready_since = None
        self._services.stop("engine")
        self._restart_at["engine"] = time.monotonic()

    def tend(self) -> bool:
        """Restart what has died. False when there is no point in going on."""
        now = time.monotonic()
        if self._ready_since is not None and now - self._ready_since > _STABLE_SECONDS:
            self._deaths.clear()
        for role, status in self._services.reap().items():
            self._ready_since = None
            # After a fault in its set-up, the process has said what is wrong.
            if status != SETUP_ERROR_STATUS:
                _show("dev", f"The {role} {describe_exit(status)}.")
            if not self._has_been_up or (role == "engine" and status == SETUP_ERROR_STATUS):
                return False
            if status == SETUP_ERROR_STATUS and role == "toolpod":
                # The runtime imports nothing while it has no pod, and tells the engine of a syntax error.
                self._wait_for_edit(stopping=("toolpod",))
            elif status == SETUP_ERROR_STATUS or self._deaths[role] == len(_RESTART_DELAYS):
                self._wait_for_edit()
            else:
                self._restart_at[role] = now + _RESTART_DELAYS[self._deaths[role]]
                self._deaths[role] += 1
        for role in ROLES:
            if self._restart_at.get(role, now + 1) <= now:
                self._restart(role)
        if self._ready_since is None and self._services.is_ready():
            self._announce()
        if self._ready_since is not None and self._services.replay_check:
            for finding in self._services.replay_check.poll():
                _show("replay", one_line(finding.text))
        return True

    def _restart(self, role: str) -> None:
        del self._restart_at[role]
        _show("dev", f"Restarting the {role}.")
        try:
            self._services.start(role)
        except SetupError as error:
            self._wait_for_edit(error)

    def _wait_for_edit(self, error: SetupError | None = None, stopping: tuple[str, ...] = _APP_ROLES) -> None:
        if error:
            _show("dev", f"Error: {error}")
        # By default both stop, since both import the app and the other would only repeat the message.
        self._services.stop(*stopping)
        for role in _APP_ROLES:
            self._restart_at.pop(role, None)
        _show("dev", "Waiting for the next edit.")

    def _announce(self) -> None:
        self._ready_since = time.monotonic()
        address = self._services.address
        _show("dev", f"Ready: gRPC on {address}, HTTP on {self._services.http_url}")
        if not self._has_been_up:
            flag = "" if address == EngineSettings.listen else f" --address {address}"
            _show("dev", f"Open the console at {self._services.http_url}/")
            _show("dev", f"Or call it from another terminal with `agentengine invoke{flag}`. Ctrl-C stops.")
        self._has_been_up = True


def _is_source(path: Path) -> bool:
    """Other files are left out because tools write them, and a reload would cut those tools off."""
    if str(path) in (MANIFEST_FILE, ".env"):
        return True
    return path.suffix == ".py" and not any(map(is_hidden_or_library, path.parts))


def _show(role: str, line: str) -> None:
    print_err(f"{role:<7} | {line}")
