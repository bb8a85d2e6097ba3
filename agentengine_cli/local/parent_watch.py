"""Ends a `ServiceProcess` when the process that started it is gone."""

import os
import signal
import threading


def exit_with_parent() -> None:
    """Kill this process's group when its standard input closes. The app gets an empty input instead."""
    threading.Thread(target=_wait_and_kill, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def _wait_and_kill(lifeline: int) -> None:
    # Nothing is ever written: the read returns when the supervisor dies, however it dies.
    os.read(lifeline, 1)
    os.killpg(os.getpid(), signal.SIGKILL)
