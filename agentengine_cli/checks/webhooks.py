"""What is wrong with an app's webhooks, given the variables that its tool pod would have on this machine."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.config.webhooks import MAKE_SECRET
from agentengine._internal.errors import SetupError
from agentengine_cli.local.environments import split_environment

# The least that Standard Webhooks allows.
_MIN_KEY_BYTES = 24


def webhook_warnings(directory: Path) -> Iterator[str]:
    """A wrong value raises `SetupError`. A missing one is only a warning, since CI has no secrets."""
    manifest = load_manifest(directory)
    pod = split_environment(directory, manifest, os.environ)["toolpod"]
    for webhook in manifest.webhooks:
        try:
            url, keys = urlsplit(webhook.read_url(pod)), webhook.read_keys(pod)
        except SetupError as error:
            if all(pod.get(name, "").strip() for name in webhook.variables):
                raise
            yield str(error)
            continue
        if min(map(len, keys)) < _MIN_KEY_BYTES:
            yield f"Webhook {webhook.name} has a secret of under {_MIN_KEY_BYTES} bytes. {MAKE_SECRET}"
        if url.scheme == "http" and url.hostname not in ("localhost", "127.0.0.1", "::1"):
            yield f"Webhook {webhook.name} would send users' text over plain http. Use https in its url."
