"""The check for code that would diverge, as `dev up` and the testing kit use it.

A second process imports the app whenever the runtime does, and replays the turns that began after that.
"""

import contextlib
import queue
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from agentengine_cli.local.services import LocalServices, ServiceProcess, describe_exit

# The protocol: a request is an empty line on the process's input. Its reply is one line, with this prefix and
# then the JSON of its findings.
FINDINGS_PREFIX = "findings: "
_POLL_SECONDS = 1


class Finding(msgspec.Struct):
    """A message about a turn that would diverge, or that could not be checked."""

    text: str
    # This is False if the check could not tell.
    diverges: bool = False


class ReplayCheck:
    """Starts `check_process`, and asks it to replay the turns that it has not checked yet."""

    def __init__(self, app_dir: Path, store_path: Path, environ: Mapping[str, str]) -> None:
        self._replies = queue.SimpleQueue[list[Finding]]()
        # The process sends its first reply unasked, once it has imported the app.
        self._awaits_reply, self._requested_at = True, 0.0
        self._exit_reported = False
        arguments = ["agentengine_cli.replay.check_process", str(store_path), str(time.time())]
        self._process = ServiceProcess(arguments, app_dir, environ, self._on_line)

    def close(self) -> None:
        # Closing its input fails if a request could not be written.
        with contextlib.suppress(BrokenPipeError):
            self._process.kill()

    def wait_ready(self) -> None:
        self._wait_for_reply()

    def run(self) -> list[Finding]:
        """Check the turns that have ended or suspended, and wait for the findings."""
        self._wait_for_reply()
        self._send_request()
        findings = self._wait_for_reply()
        return [self._exit_finding()] if self._awaits_reply else findings

    def poll(self) -> list[Finding]:
        """Return the findings that have arrived, without waiting, and request a check about once a second."""
        if not self._replies.empty():
            return self._wait_for_reply()
        if self._process.popen.poll() is not None and not self._exit_reported:
            self._exit_reported = True
            return [self._exit_finding()]
        if not self._awaits_reply and time.monotonic() > self._requested_at + _POLL_SECONDS:
            self._send_request()
        return []

    def _send_request(self) -> None:
        self._awaits_reply, self._requested_at = True, time.monotonic()
        assert self._process.popen.stdin
        with contextlib.suppress(BrokenPipeError):
            print(file=self._process.popen.stdin, flush=True)

    def _wait_for_reply(self) -> list[Finding]:
        """Wait for the reply that is due, if any. If the process exits first, `_awaits_reply` stays true."""
        while self._awaits_reply and (self._process.popen.poll() is None or not self._replies.empty()):
            with contextlib.suppress(queue.Empty):
                findings = self._replies.get(timeout=0.1)
                self._awaits_reply = False
                return findings
        return []

    def _on_line(self, line: str) -> None:
        if line.startswith(FINDINGS_PREFIX):
            self._replies.put(msgspec.json.decode(line.removeprefix(FINDINGS_PREFIX), type=list[Finding]))

    def _exit_finding(self) -> Finding:
        status = self._process.popen.wait()
        self._process.wait_for_output()
        output = "".join(
            line for line in self._process.last_lines if not line.startswith(FINDINGS_PREFIX)
        ).strip()
        return Finding(
            f"The replay check {describe_exit(status)}, so no turn is checked until the runtime restarts. "
            f"{output}".strip()
        )


class ReplayCheckedServices(LocalServices):
    """Local services that, with `check_replay`, start a `ReplayCheck` whenever they start the runtime.

    The two therefore import the same version of the app's code.
    """

    def __init__(self, app_dir: Path, *, check_replay: bool, **options: Any) -> None:
        super().__init__(app_dir, **options)
        self._checks_replay = check_replay
        self.replay_check: ReplayCheck | None = None

    def close(self) -> None:
        self._close_check()
        super().close()

    def _spawn(self, role: str) -> ServiceProcess:
        if role == "runtime" and self._checks_replay:
            self._close_check()
            self.replay_check = ReplayCheck(self.app_dir, self.store_path, self._environments[role])
        return super()._spawn(role)

    def _close_check(self) -> None:
        if self.replay_check:
            self.replay_check.close()
            self.replay_check = None
