"""The receiver and the settings that the manual gives for webhooks work together."""

import contextlib
import re
import subprocess
import sys

import yaml

from agentengine_testing import Call
from tests.cli.commands import clean_environment
from tests.support.manual import manual_page
from tests.support.postgres import reserved_port
from tests.webhooks.receiver import SECRET

PAGE = manual_page("webhooks.md")


def example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_manuals_receiver_gets_an_event(tmp_path, own_stack):
    (tmp_path / "receiver.py").write_text(example("python"))
    with contextlib.ExitStack() as running:
        port = str(running.enter_context(reserved_port()))
        receiver = running.enter_context(
            subprocess.Popen(
                [sys.executable, "-m", "uvicorn", "receiver:app", "--port", port, "--log-level", "error"],
                cwd=tmp_path,
                env=clean_environment(HOOK_SECRET=SECRET),
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        running.callback(receiver.kill)
        manifest = yaml.safe_load(example("yaml").replace("9000", port))
        stack = own_stack(manifest=manifest, env=f"HOOK_SECRET={SECRET}")
        stack.script(Call("pay", {"amount": 1}))
        turn = stack.invoke()

        assert receiver.stdout.readline() == f"execution.suspended {turn['execution_id']} 1\n"
