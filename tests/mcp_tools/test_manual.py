import re
import subprocess
import sys

from agentengine_testing import Call, Reply
from tests.support.stack import REPOSITORY, Stack, outputs


def test_the_example_in_the_manual_validates_and_runs(serve, tmp_path):
    page = (REPOSITORY / "docs" / "mcp.md").read_text()
    blocks = dict(re.findall(r"```(yaml|python)\n(.*?)```", page, re.DOTALL))
    served = serve()
    stack = Stack(tmp_path, env=f"LIBRARY_URL={served.url}\nLIBRARY_TOKEN=card-1\n")
    (tmp_path / "agent.yaml").write_text(blocks["yaml"])
    (tmp_path / "app.py").write_text(blocks["python"])

    validate = [sys.executable, "-m", "agentengine_cli", "agent", "validate", "--dir", tmp_path]
    assert "The app is valid" in subprocess.check_output(validate, text=True)
    assert served.requests == []

    with stack:
        book = {"title": "Emma"}
        stack.script(Reply(Call("library__find", book), Call("library__lend", book)), "Enjoy it.")
        turn = stack.invoke("Lend me Emma.")
        assert [each["value"]["tool_call"]["name"] for each in turn["interrupts"]] == ["library__lend"]
        assert stack.resume(turn)["response"] == "Enjoy it."
        assert outputs(stack.requests[1]) == ["Emma is on shelf 4.", "Emma is yours."]
    assert {each.headers["authorization"] for each in served.requests} == {"Bearer card-1"}
