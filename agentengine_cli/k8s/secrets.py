"""Chooses a Secret's keys by glob, which Kubernetes cannot, so that a tool pod never holds the others.

An init container gets every key and runs `choose FILE GLOB...`. The tool pod starts by `run FILE COMMAND...`.
Deployed manifests name this module: keep its path and arguments.
"""

import json
import os
import sys
from fnmatch import fnmatchcase
from pathlib import Path

# Tells the Secret's keys from the image's variables, and keeps them from configuring the init container.
SECRET_PREFIX = "AGENTENGINE_SECRET_"


def choose(file: str, *globs: str) -> None:
    keys = {
        name.removeprefix(SECRET_PREFIX): value
        for name, value in os.environ.items()
        if name.startswith(SECRET_PREFIX)
    }
    granted = {name: value for name, value in keys.items() if any(fnmatchcase(name, each) for each in globs)}
    Path(file).write_text(json.dumps(granted))


def run(file: str, *command: str) -> None:
    os.execvpe(command[0], command, json.loads(Path(file).read_text()) | dict(os.environ))


if __name__ == "__main__":
    (choose if sys.argv[1] == "choose" else run)(*sys.argv[2:])
