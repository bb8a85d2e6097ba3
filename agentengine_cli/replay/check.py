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

# The process is asked with an empty line, and answers with one line: this, and the JSON of its findings.
FINDINGS_PREFIX = "findings: "
_POLL_SECONDS = 1


class Finding(msgspec.Struct):
    text: str
    # False if the check could not tell.
    diverges: bool = False


class ReplayCheck:
    """Starts `replay_checker`, and asks it about the turns that it has yet to see."""

    def __init__(self, app_dir: Path, store_path: Path, environ: Mapping[str, str]) -> None:
        self._answers = queue.SimpleQueue[list[Finding]]()
        # Its first answer says that it has imported the app.
        self._is_busy, self._asked_at = True, 0.0
        self._has_ended = False
        arguments = ["agentengine_cli.replay.check_process", str(store_path), str(time.time())]
        self._process = ServiceProcess(arguments, app_dir, environ, self._on_line)

    def close(self) -> None:
        # Closing its input fails if a request could not be written.
        with contextlib.suppress(BrokenPipeError):
            self._process.kill()

    def wait_ready(self) -> None:
        self._wait()

    def run(self) -> list[Finding]:
        """Check the turns that have ended or suspended, and wait for the findings."""
        self._wait()
        self._ask()
        findings = self._wait()
        return [self._why_it_ended()] if self._is_busy else findings

    def poll(self) -> list[Finding]:
        """Keep it checking, without waiting. Gives the findings that have come since the last call."""
        if not self._answers.empty():
            return self._wait()
        if self._process.popen.poll() is not None and not self._has_ended:
            self._has_ended = True
            return [self._why_it_ended()]
        if not self._is_busy and time.monotonic() > self._asked_at + _POLL_SECONDS:
            self._ask()
        return []

    def _ask(self) -> None:
        self._is_busy, self._asked_at = True, time.monotonic()
        assert self._process.popen.stdin
        with contextlib.suppress(BrokenPipeError):
            print(file=self._process.popen.stdin, flush=True)

    def _wait(self) -> list[Finding]:
        """It stays busy if the process has ended."""
        while self._is_busy and (self._process.popen.poll() is None or not self._answers.empty()):
            with contextlib.suppress(queue.Empty):
                findings = self._answers.get(timeout=0.1)
                self._is_busy = False
                return findings
        return []

    def _on_line(self, line: str) -> None:
        if line.startswith(FINDINGS_PREFIX):
            self._answers.put(msgspec.json.decode(line.removeprefix(FINDINGS_PREFIX), type=list[Finding]))

    def _why_it_ended(self) -> Finding:
        status = self._process.popen.wait()
        self._process.wait_for_output()
        said = "".join(
            line for line in self._process.last_lines if not line.startswith(FINDINGS_PREFIX)
        ).strip()
        return Finding(
            f"The replay check {describe_exit(status)}, so no turn is checked until the runtime restarts. "
            f"{said}".strip()
        )


class ReplayCheckedServices(LocalServices):
    """With `check_replay`, each runtime that it starts has a `replay_check` on the same code."""

    def __init__(self, app_dir: Path, *, check_replay: bool, **options: Any) -> None:
        super().__init__(app_dir, **options)
        self._checks_replay = check_replay
        self.replay_check: ReplayCheck | None = None

    def close(self) -> None:
        self._end_check()
        super().close()

    def _spawn(self, role: str) -> ServiceProcess:
        if role == "runtime" and self._checks_replay:
            self._end_check()
            self.replay_check = ReplayCheck(self.app_dir, self.store_path, self._environments[role])
        return super()._spawn(role)

    def _end_check(self) -> None:
        if self.replay_check:
            self.replay_check.close()
            self.replay_check = None
