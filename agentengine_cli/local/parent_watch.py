"""Ends a `ServiceProcess` when the process that started it is gone."""

import os
import signal
import threading


def exit_with_parent() -> None:
    """Kill this process's group when its standard input, a pipe from the parent, closes.

    The app gets an empty standard input in place of the pipe.
    """
    threading.Thread(target=_wait_and_kill, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def _wait_and_kill(parent_pipe: int) -> None:
    # The parent never writes, so the read returns only when the parent has ended, for any reason.
    os.read(parent_pipe, 1)
    os.killpg(os.getpid(), signal.SIGKILL)
