import re
import subprocess
import sys

import pytest

from agentengine_testing import Call, Reply
from tests.support.manual import manual_page
from tests.support.stack import Stack

PAGE = manual_page("mcp.md")
PLAIN, _, MANIFEST, APP = re.findall(r"```(?:yaml|python)\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize(
    ("manifest", "code", "prefix"),
    [("entrypoint: app:desk", PLAIN, ""), (MANIFEST, APP, "library__")],
    ids=["Agent.mcp_servers", "agent.yaml"],
)
def test_the_example_in_the_manual_validates_and_runs(serve, tmp_path, manifest, code, prefix):
    served = serve()
    stack = Stack(tmp_path, env=f"LIBRARY_URL={served.url}\nLIBRARY_TOKEN=card-1\n")
    (tmp_path / "agent.yaml").write_text(manifest)
    (tmp_path / "app.py").write_text(code)

    validate = [sys.executable, "-m", "agentengine_cli", "agent", "validate", "--dir", tmp_path]
    assert "The app is valid" in subprocess.check_output(validate, text=True)
    assert served.requests == []

    with stack:
        book = {"title": "Emma"}
        stack.script(Reply(Call(f"{prefix}find", book), Call(f"{prefix}lend", book)), "Enjoy it.")
        turn = stack.invoke("Lend me Emma.")
        assert [each["value"]["tool_call"]["name"] for each in turn["interrupts"]] == [f"{prefix}lend"]
        assert stack.resume(turn)["response"] == "Enjoy it."
        assert stack.requests[1].tool_outputs == ["Emma is on shelf 4.", "Emma is yours."]
    assert {each.headers["authorization"] for each in served.requests} == {"Bearer card-1"}
