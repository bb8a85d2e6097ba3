"""Looks inside a running engine, through a `sitecustomize.py` that prints a count on SIGUSR2."""

import os
import signal

from tests.support.stack import until


def probe_engine(stack, folder, label):
    """Restart the engine with this folder on its path. Return a function that reads the labelled count."""

    def count():
        stack.logs["engine"].clear()
        os.kill(stack.services.pid("engine"), signal.SIGUSR2)
        (line,) = until(lambda: [each for each in stack.logs["engine"] if label in each])
        return int(line.split()[-1])

    stack.services.stop("engine")
    stack.services._environments["engine"]["PYTHONPATH"] += f"{os.pathsep}{folder}"
    stack.services.start()
    stack.services.wait_ready()
    return count
