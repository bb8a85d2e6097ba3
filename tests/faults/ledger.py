"""The ledgers that the apps' tools, steps and workflows write to. They are outside the system under test."""

import contextlib
import json
import os
import random
import secrets
import time
from pathlib import Path


def _write(entry, name="ledger"):
    with (Path(os.environ["SHOP_FOLDER"]) / name).open("a") as ledger:
        ledger.write(json.dumps(entry | {"at": time.monotonic()}) + "\n")


def note(entry):
    """Workflow code calls this in the runtime, so each attempt writes its own notes."""
    _write(entry, "notes")


def notes(folder):
    return [json.loads(line) for line in (folder / "notes").read_text().splitlines()]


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
