"""Launches a service whose event loop is stuck from SIGUSR1 until the gate `loop` opens."""

import os
import runpy
import signal
import time
from pathlib import Path


def _stall(*_):
    # Python runs a handler on the main thread, which is the loop's. Every other thread goes on.
    print("The loop is stuck", flush=True)
    while not Path(os.environ["SHOP_FOLDER"], "gates", "loop").exists():
        time.sleep(0.01)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, _stall)
    runpy.run_module("agentengine_cli.local.supervised", run_name="__main__")
