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
# The seconds before each restart of a process that keeps crashing. After the last, it waits for an edit.
_RESTART_DELAYS = (0, 1, 2, 4)
# Once the services have been ready for this long, their earlier crashes are forgotten.
_STABLE_SECONDS = 10


def dev_up(directory: Path, listen: str, http_listen: str, check_replay: bool, origins: list[str]) -> int:
    """Run the services until SIGINT or SIGTERM, reload them on edits, and return the exit status."""
    stop_requested = threading.Event()
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, lambda *_: stop_requested.set())
    services = ReplayCheckedServices(
        directory,
        check_replay=check_replay,
        listen=listen,
        http_listen=http_listen,
        engine_flags={"allow_origin": ",".join(origins)},
        on_output=_log,
    )
    with contextlib.closing(services):
        supervisor = _Supervisor(services)
        supervisor.sync_token_flag()
        supervisor.start()
        # Keep the store out of git. It holds conversations, and only an app from `create` already ignores it.
        services.write_beside_store(".gitignore", "*\n")
        # The watcher also yields on a timeout, which paces `poll`. The changes are filtered here and not by
        # `watch_filter`, so that the store's constant writes cannot delay `poll`.
        for changes in watchfiles.watch(
            services.app_dir,
            watch_filter=None,
            debounce=300,
            rust_timeout=200,
            yield_on_timeout=True,
            stop_event=stop_requested,
            ignore_permission_denied=True,
        ):
            paths = sorted({Path(os.path.relpath(path, services.app_dir)) for _, path in changes})
            if Path(POLICY_FILE) in paths:
                supervisor.reload_policies()
            if Path(TOKEN_FILE) in paths and supervisor.sync_token_flag():
                supervisor.restart_engine()
            if edited := next(filter(_is_source, paths), None):
                supervisor.reload(edited)
            if not supervisor.poll():
                return SETUP_ERROR_STATUS
    return 0


class _Supervisor:
    """Reloads the services when the app's files change, and restarts those that crash."""

    def __init__(self, services: ReplayCheckedServices) -> None:
        self._services = services
        self._was_ever_ready = False
        self._ready_since: float | None = None
        self._crashes = Counter[str]()
        self._restart_at: dict[str, float] = {}

    def start(self, check_key: bool = True) -> None:
        directory = self._services.app_dir
        warnings = [*requirement_warnings(directory), *secret_warnings(directory, needs_key=check_key)]
        self._services.start()
        for warning in warnings:
            _log("dev", f"Warning: {warning}")

    def reload(self, edited: Path) -> None:
        """Restart the runtime and the tool pod, so that they import the edited app."""
        _log("dev", f"{edited} changed. Reloading.")
        self._ready_since = None
        self._crashes.clear()
        self._restart_at.clear()
        self._services.stop(*_APP_ROLES)
        try:
            # The key check may import the app, which would slow down every edit of its code.
            self.start(check_key=edited.suffix != ".py")
        except SetupError as error:
            self._wait_for_edit(error)

    def reload_policies(self) -> None:
        try:
            self._services.read_policies()
        except SetupError as error:
            _log("dev", f"Error: {error} The policies are unchanged.")
            return
        _log("dev", f"{POLICY_FILE} changed.")
        self.restart_engine()

    def sync_token_flag(self) -> bool:
        """Give the engine `--tokens` only while the token file exists, and return whether that changed.

        Edits to the file need no restart, because the engine reloads it.
        """
        file, flags = self._services.app_dir / TOKEN_FILE, self._services.engine_flags
        if file.exists() == ("tokens" in flags):
            return False
        if flags.pop("tokens", None):
            _log("dev", f"{TOKEN_FILE} was removed, so clients need no token.")
        else:
            flags["tokens"] = file
            _log("dev", f"Clients need a token from {TOKEN_FILE}.")
        return True

    def restart_engine(self) -> None:
        """Stop the engine, and have the next `poll` start it again."""
        self._ready_since = None
        self._services.stop("engine")
        self._restart_at["engine"] = time.monotonic()

    def poll(self) -> bool:
        """Restart the services that have exited, and print readiness and the replay check's findings.

        Return False if `dev up` should exit: the first start failed, or the engine has a setup error.
        """
        now = time.monotonic()
        if self._ready_since is not None and now - self._ready_since > _STABLE_SECONDS:
            self._crashes.clear()
        for role, status in self._services.reap().items():
            self._ready_since = None
            # After a setup error, the process has already printed what is wrong.
            if status != SETUP_ERROR_STATUS:
                _log("dev", f"The {role} {describe_exit(status)}.")
            if not self._was_ever_ready or (role == "engine" and status == SETUP_ERROR_STATUS):
                return False
            if status == SETUP_ERROR_STATUS and role == "toolpod":
                # The runtime can stay up. It imports nothing while it has no pod, and it reports a syntax
                # error to the engine.
                self._wait_for_edit(roles=("toolpod",))
            elif status == SETUP_ERROR_STATUS or self._crashes[role] == len(_RESTART_DELAYS):
                self._wait_for_edit()
            else:
                self._restart_at[role] = now + _RESTART_DELAYS[self._crashes[role]]
                self._crashes[role] += 1
        for role in ROLES:
            if self._restart_at.get(role, now + 1) <= now:
                self._restart(role)
        if self._ready_since is None and self._services.is_ready():
            self._announce_ready()
        if self._ready_since is not None and self._services.replay_check:
            for finding in self._services.replay_check.poll():
                _log("replay", one_line(finding.text))
        return True

    def _restart(self, role: str) -> None:
        del self._restart_at[role]
        _log("dev", f"Restarting the {role}.")
        try:
            self._services.start(role)
        except SetupError as error:
            self._wait_for_edit(error)

    def _wait_for_edit(self, error: SetupError | None = None, roles: tuple[str, ...] = _APP_ROLES) -> None:
        """Stop the roles, and leave them stopped until the app is edited."""
        if error:
            _log("dev", f"Error: {error}")
        # By default both stop, since both import the app and the other would only repeat the message.
        self._services.stop(*roles)
        for role in _APP_ROLES:
            self._restart_at.pop(role, None)
        _log("dev", "Waiting for the next edit.")

    def _announce_ready(self) -> None:
        self._ready_since = time.monotonic()
        address = self._services.address
        _log("dev", f"Ready: gRPC on {address}, HTTP on {self._services.http_url}")
        if not self._was_ever_ready:
            flag = "" if address == EngineSettings.listen else f" --address {address}"
            _log("dev", f"Open the console at {self._services.http_url}/")
            _log("dev", f"Or call it from another terminal with `agentengine invoke{flag}`. Ctrl-C stops.")
        self._was_ever_ready = True


def _is_source(path: Path) -> bool:
    """Return whether an edit to this file reloads the app.

    Only Python files and settings do. Tools may write other files, and a reload would end those tools.
    """
    if str(path) in (MANIFEST_FILE, ".env"):
        return True
    return path.suffix == ".py" and not any(map(is_hidden_or_library, path.parts))


def _log(role: str, line: str) -> None:
    print_err(f"{role:<7} | {line}")
