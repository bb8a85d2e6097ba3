"""Gives a tool pod only the keys of a Secret that match some globs, which Kubernetes itself cannot do.

An init container gets every key and runs `choose FILE GLOB...`. The tool pod starts by `run FILE COMMAND...`.
Deployed manifests name this module: keep its path and arguments.
"""

import json
import os
import sys
from fnmatch import fnmatchcase
from pathlib import Path

# The init container gets each key with this prefix. That separates the keys from the image's variables, and
# stops them from configuring the init container itself.
SECRET_PREFIX = "AGENTENGINE_SECRET_"


def choose(file: str, *globs: str) -> None:
    """Write the keys that match a glob, with their values, to the file."""
    keys = {
        name.removeprefix(SECRET_PREFIX): value
        for name, value in os.environ.items()
        if name.startswith(SECRET_PREFIX)
    }
    granted = {name: value for name, value in keys.items() if any(fnmatchcase(name, each) for each in globs)}
    Path(file).write_text(json.dumps(granted))


def run(file: str, *command: str) -> None:
    """Replace this process with the command, adding the file's variables. Those already set win."""
    os.execvpe(command[0], command, json.loads(Path(file).read_text()) | dict(os.environ))


if __name__ == "__main__":
    (choose if sys.argv[1] == "choose" else run)(*sys.argv[2:])
