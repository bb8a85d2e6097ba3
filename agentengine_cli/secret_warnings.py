"""What an app's tool pod would lack on this machine."""

import os
from collections.abc import Iterator
from pathlib import Path

from agentengine._internal.manifest import MANIFEST_FILE, load_manifest
from agentengine._internal.placeholders import takes_placeholder
from agentengine_cli.environments import split_environment


def secret_warnings(directory: Path, *, needs_key: bool) -> Iterator[str]:
    """A missing grant can do harm: a pod without OPENAI_BASE_URL sends its key to OpenAI."""
    environments = split_environment(directory, load_manifest(directory), os.environ)
    pod = environments["toolpod"]
    withheld = sorted(filter(takes_placeholder, environments["runtime"].keys() - pod.keys()))
    if withheld:
        yield (
            f"{MANIFEST_FILE} does not grant {', '.join(withheld)}. "
            "Add those that models and tools need to sandboxes.tool.secrets."
        )
    if needs_key and not pod.get("OPENAI_API_KEY") and "OPENAI_API_KEY" not in withheld:
        yield f"OPENAI_API_KEY is not set. To use OpenAI's models, set it in {directory / '.env'}."
