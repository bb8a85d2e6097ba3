"""Runs the `agentengine` command as a user does.

To save start-up time, the command is a fork (see tests/support/forking.py), and so are the services that it
starts. With `forked=False`, all are new interpreters.
"""

import contextlib
import os
import re
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.forking import Fork, can_fork
from tests.support.stack import until

AGENTENGINE = Path(sys.executable).with_name("agentengine")
REPOSITORY = Path(__file__).parents[2]
FREE_PORTS = ("--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0")
# The line of `dev up` that gives the engine's address.
READY = r"Ready: gRPC on (\S+),"
_FORKABLE_MODULES = ("agentengine_cli", "pytest", "scripts.demo")


def clean_environment(**more):
    """Without the developer's own key and settings."""
    own = ("OPENAI_", "AGENTENGINE_", "PYTHONPATH", "COLUMNS", "PYTEST_")
    names = [name for name in os.environ if not name.startswith(own)]
    return {name: os.environ[name] for name in names} | more


def _environment(program, more):
    """The command runs this checkout's code, even if another one is installed."""
    checkout = {"PYTHONPATH": str(REPOSITORY)} if program in (AGENTENGINE, sys.executable) else {}
    return clean_environment(**checkout | more)


def _forkable(program, arguments, environ):
    """Return the module and its arguments, if a fork can stand in for this command."""
    if not can_fork(environ):
        return None
    if program == AGENTENGINE:
        return ["agentengine_cli", *arguments]
    if program == sys.executable and arguments[:2] in [("-m", name) for name in _FORKABLE_MODULES]:
        return arguments[1:]
    return None


def run(*arguments, program=AGENTENGINE, cwd=None, stdin="", forked=True, **environ):
    environ = _environment(program, environ)
    module = forked and _forkable(program, arguments, environ)
    if not module:
        text = {"input": stdin, "capture_output": True, "errors": "surrogateescape"}
        return subprocess.run([program, *arguments], cwd=cwd, env=environ, **text)
    with contextlib.ExitStack() as opened:
        files = [
            opened.enter_context(tempfile.TemporaryFile("w+", errors="surrogateescape")) for _ in range(3)
        ]
        files[0].write(stdin)
        files[0].seek(0)
        process = Fork(module, cwd, environ, [file.fileno() for file in files])
        opened.callback(process.kill)
        status = process.wait()
        for file in files:
            file.seek(0)
        return subprocess.CompletedProcess(module, status, files[1].read(), files[2].read())


def the_error(result):
    """The one line that a command which cannot go on prints."""
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    [line] = result.stderr.splitlines()
    return line


class Terminal:
    """A command on a pseudo-terminal of its own, where Ctrl-C and Ctrl-D work."""

    # A suite that a script started in the background would pass on that Ctrl-C is to be ignored.
    _LOGIN = (
        "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); "
        "os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"
    )

    def __init__(self, *arguments, program=AGENTENGINE, cwd=None, forked=True, **environ):
        self._keyboard, screen = os.openpty()
        environ = _environment(program, {"TERM": "dumb"} | environ)
        if module := forked and _forkable(program, arguments, environ):
            self.process = Fork(module, cwd, environ, [screen] * 3)
        else:
            command = [sys.executable, "-c", self._LOGIN, program, *arguments]
            self.process = subprocess.Popen(command, cwd=cwd, env=environ, stdin=screen)
        os.close(screen)
        self._bytes, self._matched = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        os.close(self._keyboard)
        self.process.wait()

    @property
    def output(self):
        return self._bytes.decode(errors="replace").replace("\r\n", "\n")

    def type(self, keys):
        if keys == "\x03":
            # Python's readline misses a Ctrl-C that comes after its prompt and before it waits for a key.
            until(lambda: psutil.Process(self.process.pid).status() != psutil.STATUS_RUNNING)
        os.write(self._keyboard, keys.encode(errors="surrogateescape"))

    def expect(self, pattern):
        """Wait for `pattern` after what was last matched."""
        deadline = time.monotonic() + 120
        while not (match := re.compile(pattern).search(self.output, self._matched)):
            assert self._read(deadline), f"No {pattern!r} in:\n{self.output}"
        self._matched = match.end()
        return match

    def exit_status(self):
        deadline = time.monotonic() + 120
        while self._read(deadline):
            pass
        return self.process.wait(timeout=10)

    def _read(self, deadline):
        chunk = b""
        if select.select([self._keyboard], [], [], max(deadline - time.monotonic(), 0))[0]:
            with contextlib.suppress(OSError):  # Linux's way to say that the command has ended.
                chunk = os.read(self._keyboard, 65536)
        self._bytes += chunk
        return bool(chunk)


def point_at(provider, app_dir):
    (app_dir / ".env").write_text(f"OPENAI_API_KEY=sk-test\nOPENAI_BASE_URL={provider.base_url}\n")
