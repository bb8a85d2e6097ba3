"""A program that runs an MCP server, and ends it and all its children once its own parent is gone.

Its arguments are that parent's process id and the server's command. The mcp client starts it as the leader
of a new process group. It imports only the standard library, so that it starts quickly and stays small.
"""

import contextlib
import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path

# This variable holds the server's environment as JSON, because Python adds to the one that it starts with.
ENVIRONMENT = "AGENTENGINE_MCP_SERVER_ENVIRONMENT"

_POLL_SECONDS = 0.05
_EXIT_SECONDS = 1.0
_PR_SET_CHILD_SUBREAPER = 36


def supervise(parent: int, command: list[str]) -> None:
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    if sys.platform == "linux":
        # A descendant that leaves the group, as a browser does, then becomes our child when its parent ends.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    environment = json.loads(os.environ[ENVIRONMENT])
    os.environ["PATH"] = environment.get("PATH", os.defpath)
    server = os.posix_spawnp(command[0], command, environment, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    try:
        # The client learns of the server's end from its pipes, so this process must not hold them open.
        os.close(0)
        os.close(1)
        while os.getppid() == parent and not signals:
            if _reap(server):
                return
            time.sleep(_POLL_SECONDS)
        os.killpg(os.getpid(), signal.SIGTERM)
        deadline = time.monotonic() + _EXIT_SECONDS
        while not _reap(server) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    finally:
        _kill_all()


def _reap(server: int) -> bool:
    """Collect the children that have ended, and say whether the server is one."""
    while pid := os.waitpid(-1, os.WNOHANG)[0]:
        if pid == server:
            return True
    return False


def _kill_all() -> None:
    while sys.platform == "linux" and (children := _children()):
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    os.killpg(os.getpid(), signal.SIGKILL)


def _children() -> list[int]:
    children = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(process.name))
    return children


if __name__ == "__main__":
    supervise(int(sys.argv[1]), sys.argv[2:])
