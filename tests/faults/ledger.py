"""The ledgers that the apps' tools, steps and workflows write to. They are outside the system under test."""

import contextlib
import json
import os
import random
import secrets
import time
from pathlib import Path

# Each worker imports the app for itself. Its process id would not do, since a long run uses those again.
_WORKER = secrets.token_hex(4)


def _write(entry, name="ledger"):
    with (Path(os.environ["SHOP_FOLDER"]) / name).open("a") as ledger:
        ledger.write(json.dumps(entry | {"at": time.monotonic()}) + "\n")


def note(entry):
    """Workflow code calls this in the runtime, so each attempt writes its own notes."""
    _write(entry, "notes")


def note_poison(kind, execution_id):
    """A poison turn's callback calls this just before it kills or blocks its runtime."""
    _write({"kind": kind, "execution_id": execution_id, "pid": os.getpid()}, "poisonings")


def read(path, containing=""):
    """During a run the last line may be only begun."""
    path.touch()
    with path.open() as lines:
        return [json.loads(line) for line in lines if containing in line and line.endswith("\n")]


@contextlib.contextmanager
def running(tool, call, key, pause=True, **arguments):
    """Gives a receipt that no other run has. Some runs are slow, and a few outlast two leases."""
    # This is a worker, and its pod leads the process group.
    run = {"tool": tool, "call": call, "key": key, "pid": os.getpgrp(), "worker": _WORKER} | arguments
    run["receipt"] = f"{call}@{secrets.token_hex(4)}"
    _write(run | {"event": "began"})
    if pause:
        time.sleep(random.Random(call).choices([0, 0.05, 0.3, 1, 7], weights=[20, 10, 10, 8, 2])[0])
    yield run["receipt"]
    _write(run | {"event": "ended"})
