"""`agentengine agent validate`."""

import os
from pathlib import Path

from agentengine._internal.manifest import load_manifest
from agentengine_cli.environments import split_environment
from agentengine_cli.local_services import POLICY_FILE
from agentengine_cli.terminal import note, say
from engine_svc.policies.document import read_file


def validate_command(directory: Path) -> None:
    directory = directory.resolve()
    manifest = load_manifest(directory)
    for warning in manifest.warnings:
        note(f"Warning: {warning}")
    if (directory / POLICY_FILE).exists():
        read_file(directory / POLICY_FILE)
    # The app sees what it would see in the runtime.
    os.environ.update(split_environment(directory, manifest, os.environ)["runtime"])
    os.chdir(directory)

    from runtime_svc.validation import validate_app

    say(f"The app is valid. Its agents: {', '.join(validate_app(directory, manifest))}.")
