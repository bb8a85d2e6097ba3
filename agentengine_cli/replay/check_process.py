"""The process behind `ReplayCheck`. It has the runtime's folder and variables, and reads the local store."""

import asyncio
import contextlib
import importlib.util
import os
import queue
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode, RequestError, describe
from agentengine_cli.replay.check import FINDINGS_PREFIX, Finding
from agentengine_cli.replay.verdicts import judge
from engine_svc.operations.inspection.exports import read_recording
from engine_svc.store import open_database, reads
from engine_svc.store.database import Database
from runtime_svc.local_runtime import LocalRuntime

# There is no limit on depth here, because a stored turn has already passed its own engine's limit.
_SETTINGS = EngineSettings(max_agent_depth=2**31 - 1)
_DIVERGENCE_ADVICE = (
    "The code has not changed, so look for what differs between two runs of it, such as a set's order."
)
_PSEUDO_FILESYSTEMS = ("/dev/", "/proc/", "/sys/")


class FileReadTracker:
    """Records the files that replayed code reads.

    If one was edited, such as a prompt or a module that is imported late, a mismatch is not a divergence.
    """

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._is_tracking = False
        sys.addaudithook(self._on_event)

    @contextlib.contextmanager
    def tracking(self) -> Iterator[None]:
        """Record the files that are read in the block.

        The last replay's files are forgotten, except for modules, because Python reads those only once.
        """
        self._paths = {each for each in self._paths if each.endswith(".py")}

        # `os.stat` is patched, because checking whether a file exists raises no audit event.
        def recording_stat(path: Any, **options: Any) -> os.stat_result:
            self._record(path)
            return stat(path, **options)

        stat, os.stat, self._is_tracking = os.stat, recording_stat, True
        try:
            yield
        finally:
            os.stat, self._is_tracking = stat, False

    def changed_since(self, time: float) -> Path | None:
        """Return a recorded file that was written, created or deleted after this time, if there is one."""
        for path in map(Path, sorted(self._paths)):
            with contextlib.suppress(OSError, ValueError):
                # Deleting a file changes its folder.
                if not path.is_dir() and (path if path.exists() else path.parent).stat().st_ctime > time:
                    return path
        return None

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and self._is_tracking and not arguments[2] & os.O_WRONLY:
            self._record(arguments[0])

    def _record(self, path: object) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            return
        name = os.fsdecode(path)
        with contextlib.suppress(ValueError):
            name = importlib.util.source_from_cache(name)
        if not name.startswith(_PSEUDO_FILESYSTEMS):
            self._paths.add(name)


class Checker:
    """Imports the app, and replays the turns of the local store on it.

    Turns that began before the time `since` are skipped, because they may have run on other code.
    """

    def __init__(self, store: str, since: float) -> None:
        self._store, self._since = store, since
        self._runtime = LocalRuntime(Path.cwd(), load_manifest(Path.cwd()))
        self._files = FileReadTracker()
        self._db: Database | None = None
        # A turn is checked once for each epoch, and so again after it resumes. It is reported only once.
        self._checked: set[tuple[str, int]] = set()
        self._reported: set[str] = set()

    async def check_new_turns(self) -> list[Finding]:
        self._db = self._db or await open_database(f"sqlite:///{self._store}")
        findings = []
        for execution_id, epoch in await reads.inactive_executions(self._db, int(self._since * 1e6)):
            if (execution_id, epoch) in self._checked or execution_id in self._reported:
                continue
            self._checked.add((execution_id, epoch))
            if finding := await self._check(self._db, execution_id):
                self._reported.add(execution_id)
                findings.append(finding)
        return findings

    async def _check(self, db: Database, execution_id: str) -> Finding | None:
        try:
            recording = await read_recording(db, execution_id, _SETTINGS, with_context=True)
        except RequestError:
            return None  # It has just been deleted.
        # A turn that has already failed by diverging has told its caller so.
        if not recording.activities or recording.error_code == FailureCode.NONDETERMINISTIC:
            return None
        with self._files.tracking():
            verdict = await judge(recording, self._runtime, record_only=True)
        if verdict.verdict == "ok":
            return None
        if changed := self._files.changed_since(self._since):
            cause = f"its code reads {changed}, which has changed since the runtime started."
            return Finding(f"Execution {execution_id} was not checked: {cause}")
        if verdict.code != FailureCode.NONDETERMINISTIC:
            return Finding(f"Execution {execution_id} was not checked: {verdict.reason}")
        problem = f"Execution {execution_id} would fail with nondeterministic after a wait or a restart."
        return Finding(f"{problem} {verdict.reason} {_DIVERGENCE_ADVICE}", diverges=True)


def _read_requests(descriptor: int, requests: queue.SimpleQueue[bytes]) -> None:
    """Queue each request, and kill this process's group when the input closes, as the parent has ended."""
    while request := os.read(descriptor, 1):
        requests.put(request)
    os.killpg(os.getpid(), signal.SIGKILL)


def main(store: str, since: float) -> None:
    requests = queue.SimpleQueue[bytes]()
    threading.Thread(target=_read_requests, args=[os.dup(0), requests], daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    # The app's output is discarded, because the runtime has already shown it.
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)

    def reply(line: bytes) -> None:
        replies.write(line + b"\n")
        replies.flush()

    try:
        checker = Checker(store, since)
        reply(f"{FINDINGS_PREFIX}[]".encode())
        with asyncio.Runner() as loop:
            while requests.get():
                reply(FINDINGS_PREFIX.encode() + msgspec.json.encode(loop.run(checker.check_new_turns())))
    except Exception as error:
        reply(describe(error).encode(errors="replace"))
    finally:
        # A thread of the app's must not keep the process alive.
        os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
