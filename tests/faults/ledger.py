"""The ledger that both apps' tools and steps write to. It is outside the system under test."""

import contextlib
import json
import os
import random
import secrets
import time
from pathlib import Path


def _write(entry):
    with (Path(os.environ["SHOP_FOLDER"]) / "ledger").open("a") as ledger:
        ledger.write(json.dumps(entry | {"at": time.monotonic()}) + "\n")


@contextlib.contextmanager
def running(tool, call, key):
    """Gives a receipt that no other run has. Some runs are slow, and a few outlast two leases."""
    # This is a worker, and its pod leads the process group.
    run = {"tool": tool, "call": call, "key": key, "pid": os.getpgrp()}
    run["receipt"] = f"{call}@{secrets.token_hex(4)}"
    _write(run | {"event": "began"})
    time.sleep(random.Random(call).choices([0, 0.05, 0.3, 1, 7], weights=[20, 10, 10, 8, 2])[0])
    yield run["receipt"]
    _write(run | {"event": "ended"})
