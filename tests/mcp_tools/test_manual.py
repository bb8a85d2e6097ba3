"""The examples in the manual's page on MCP are valid, and run."""

import re

import pytest

from agentengine_testing import Call, Reply
from tests.cli.commands import run
from tests.support.manual import manual_page
from tests.support.stack import Stack

PAGE = manual_page("mcp.md")
PLAIN, MANIFEST = re.findall(r"```(?:yaml|python)\n(.*?)```", PAGE, re.DOTALL)
WITHOUT_SERVERS = 'from agents import Agent\ndesk = Agent(name="desk", model="gpt-5.6-luna")'
# This app asks for the approval in its code, so its agent.yaml does not.
APP_MANIFEST = MANIFEST.replace("app:desk", "app:app").replace("require_approval: [lend]", "")
APP = """\
from agents import Agent

from agent_engine_sdk_openai_agents import App

app = App(app_name="desk")


@app.entrypoint
def build() -> Agent:
    tools = [tool for tool in app.tools() if tool.name.startswith("library__")]
    for tool in tools:
        tool.needs_approval = tool.name == "library__lend"
    return Agent(
        name="desk", instructions="Help library members.", model=app.llm("gpt-5.6-luna"), tools=tools
    )
"""


@pytest.mark.parametrize(
    ("manifest", "code", "prefix"),
    [
        ("entrypoint: app:desk", PLAIN, ""),
        (MANIFEST, WITHOUT_SERVERS, "library__"),
        (APP_MANIFEST, APP, "library__"),
    ],
    ids=["Agent.mcp_servers", "agent.yaml", "App"],
)
def test_the_example_in_the_manual_validates_and_runs(serve, tmp_path, manifest, code, prefix):
    served = serve()
    stack = Stack(tmp_path, env=f"LIBRARY_URL={served.url}\nLIBRARY_TOKEN=card-1\n")
    (tmp_path / "agent.yaml").write_text(manifest)
    (tmp_path / "app.py").write_text(code)

    validated = run("agent", "validate", "--dir", tmp_path)
    assert (validated.returncode, "The app is valid" in validated.stdout) == (0, True), validated.stderr
    assert served.requests == []

    with stack:
        book = {"title": "Emma"}
        stack.script(Reply(Call(f"{prefix}find", book), Call(f"{prefix}lend", book)), "Enjoy it.")
        turn = stack.invoke("Lend me Emma.")
        assert [each["value"]["tool_call"]["name"] for each in turn["interrupts"]] == [f"{prefix}lend"]
        assert stack.resume(turn)["response"] == "Enjoy it."
        assert stack.requests[1].tool_outputs == ["Emma is on shelf 4.", "Emma is yours."]
    assert {each.headers["authorization"] for each in served.requests} == {"Bearer card-1"}
