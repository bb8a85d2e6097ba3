"""Finds out whether an app's models need OPENAI_API_KEY.

Only the app's code can tell, so this module is run as a process of its own, which imports the app.
"""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from agentengine._internal.errors import TurnError
from agentengine._internal.manifest import load_manifest
from agentengine_cli.lifeline import end_with_supervisor
from agentengine_cli.local_services import ServiceProcess

OPENAI_KEY = "OPENAI_API_KEY"

_KEY_NEEDED_STATUS = 3
_TIMEOUT_SECONDS = 30
# A model name with one of these prefixes goes to that library, which has its own keys.
_OTHER_PROVIDERS = ("litellm/", "any-llm/")


def models_lack_key(directory: Path, environ: Mapping[str, str]) -> bool:
    """Whether a model would fail for want of the key, in a tool pod with these variables.

    False for an app that cannot be imported, since the services report that themselves.
    """
    if environ.get(OPENAI_KEY):
        return False
    check = ServiceProcess([__name__], directory, environ, on_line=lambda line: None)
    try:
        return check.popen.wait(_TIMEOUT_SECONDS) == _KEY_NEEDED_STATUS
    except subprocess.TimeoutExpired:
        return False
    finally:
        check.kill()


def _needs_key(directory: Path) -> bool:
    from agents import OpenAIProvider
    from openai import OpenAIError

    from agent_engine_sdk_openai_agents._loader import load_app

    app = load_app(directory, load_manifest(directory), "tool")
    try:
        for registration in app.build().registrations.values():
            if isinstance(registration.model, str) and not registration.model.startswith(_OTHER_PROVIDERS):
                OpenAIProvider().get_model(registration.model)
    except (TurnError, OpenAIError) as error:
        return OPENAI_KEY in str(error)
    return False


if __name__ == "__main__":
    end_with_supervisor()
    status = 0
    try:
        status = _KEY_NEEDED_STATUS if _needs_key(Path.cwd()) else 0
    finally:
        # A plain exit would wait for any thread that the app has started.
        os._exit(status)
