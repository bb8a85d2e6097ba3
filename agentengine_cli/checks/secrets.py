"""Checks the variables and secrets that an app's tool pod would get on this machine."""

import contextlib
import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

from agentengine._internal.config.manifest import MANIFEST_FILE, load_manifest
from agentengine._internal.config.placeholders import takes_placeholder
from agentengine._internal.config.user_files import read_dotenv
from agentengine._internal.config.webhooks import MAKE_SECRET
from agentengine._internal.errors import SetupError
from agentengine_cli.checks.api_key import OPENAI_KEY, models_lack_key
from agentengine_cli.local.app_files import python_files
from agentengine_cli.local.environments import split_environment

_DATABASE_URI = "MONGODB_URI"
# The shortest key that the Standard Webhooks specification allows.
_MIN_KEY_BYTES = 24


def secret_warnings(directory: Path, *, needs_key: bool) -> Iterator[str]:
    """Yield a warning for each secret that is not granted to the tool pod, or is needed and not set.

    With `needs_key`, it also checks whether a model lacks OpenAI's key. That is slow, as it imports the app.
    """
    environments = split_environment(directory, load_manifest(directory), os.environ)
    pod_environ, dotenv_file = environments["toolpod"], directory / ".env"
    dotenv = read_dotenv(dotenv_file, os.environ)
    lacks_key = needs_key and models_lack_key(directory, pod_environ)

    def is_set(name: str) -> bool:
        return bool(os.environ.get(name) or dotenv.get(name))

    # A missing grant can do harm: a pod without OPENAI_BASE_URL sends its key to OpenAI.
    not_granted = set(filter(takes_placeholder, environments["runtime"].keys() - pod_environ.keys()))
    if not (lacks_key or dotenv.get(OPENAI_KEY)):
        # Many shells have this key, whichever provider the app uses.
        not_granted.discard(OPENAI_KEY)
    if not_granted:
        yield (
            f"{MANIFEST_FILE} does not grant {', '.join(sorted(not_granted))}. "
            "Add those that models and tools need to sandboxes.tool.secrets."
        )
    if lacks_key and not is_set(OPENAI_KEY):
        yield f"{OPENAI_KEY} is not set. To use OpenAI's models, set it in {dotenv_file}."
    if not is_set(_DATABASE_URI) and (file := _first_file_mentioning(_DATABASE_URI, directory)):
        yield (
            f"{file} names {_DATABASE_URI}, which has no value. Atlas supplies a MongoDB database, and this "
            f"project does not. If the app's tools use one, set {_DATABASE_URI} in {dotenv_file}, "
            "as docs/guides/porting.md shows."
        )


def _first_file_mentioning(variable: str, directory: Path) -> Path | None:
    """Return the first of the app's Python files, agent.yaml and .env that contains the variable's name."""
    for path in chain(python_files(directory), [directory / MANIFEST_FILE, directory / ".env"]):
        with contextlib.suppress(OSError):
            if path.is_file() and re.search(rf"\b{variable}\b".encode(), path.read_bytes()):
                return path
    return None


def webhook_warnings(directory: Path) -> Iterator[str]:
    """Yield a warning for each webhook that has a missing variable, a short secret or a plain http URL.

    An invalid value raises `SetupError`. A missing one is only a warning, because CI has no secrets.
    """
    manifest = load_manifest(directory)
    pod_environ = split_environment(directory, manifest, os.environ)["toolpod"]
    for webhook in manifest.webhooks:
        try:
            url, keys = urlsplit(webhook.read_url(pod_environ)), webhook.read_keys(pod_environ)
        except SetupError as error:
            if all(pod_environ.get(name, "").strip() for name in webhook.variables):
                raise
            yield str(error)
            continue
        if min(map(len, keys)) < _MIN_KEY_BYTES:
            yield f"Webhook {webhook.name} has a secret of under {_MIN_KEY_BYTES} bytes. {MAKE_SECRET}"
        if url.scheme == "http" and url.hostname not in ("localhost", "127.0.0.1", "::1"):
            yield f"Webhook {webhook.name} would send users' text over plain http. Use https in its url."
