"""The real clients of the protocols, pointed at a stack."""

import json
import os
import subprocess
from pathlib import Path

import openai

from tests.support.manual import code_blocks
from tests.support.programs import require_program, skip_unless_ci

CLIENTS = Path(__file__).parent / "clients"


def base_url(stack):
    return str(stack.http.base_url).rstrip("/")


def openai_client(stack, token="none", url=None, **options):
    """It checks every response against openai's types, and shares the stack's connections."""
    return openai.OpenAI(
        base_url=f"{url or base_url(stack)}/v1",
        api_key=token,
        http_client=stack.http,
        _strict_response_validation=True,
        **options,
    )


def start_node(source, **environ):
    """Runs an ES module that can import the JavaScript clients."""
    node = require_program("node", "Install Node 22 or later.")
    if not (CLIENTS / "node_modules").exists():
        skip_unless_ci("The JavaScript clients are not installed. Run `make clients`.")
    return subprocess.Popen(
        [node, "--input-type=module", "--eval", source],
        cwd=CLIENTS,
        env={"PATH": os.environ["PATH"], **environ},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def node_output(process):
    with process:
        try:
            output, errors = process.communicate(timeout=90)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    return output


def run_node(source, **environ):
    """What the module printed, as one JSON value for each line."""
    return [json.loads(line) for line in node_output(start_node(source, **environ)).splitlines()]


def recipes(page, language, stack):
    """The manual's code blocks, with this stack's address in place of the default one."""
    return [block.replace("http://127.0.0.1:8000", base_url(stack)) for block in code_blocks(page, language)]
