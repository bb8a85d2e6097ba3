"""For the commands that import an app themselves."""

import os
from pathlib import Path

from agentengine._internal.config.manifest import Manifest
from agentengine_cli.local.environments import split_environment


def become_runtime(directory: Path, manifest: Manifest) -> None:
    """Give this process the runtime's folder and variables, so that the app sees what it would see there."""
    environment = split_environment(directory, manifest, os.environ)["runtime"]
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
