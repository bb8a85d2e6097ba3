"""Runs a service for `LocalServices`, and ends it when the process that started it is gone."""

import os
import signal
import threading

from agentengine_cli.main import run_command


def _end_with_supervisor(lifeline: int) -> None:
    # Nothing is ever written: the read returns when the supervisor dies, however it dies.
    os.read(lifeline, 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_supervisor, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    run_command()
