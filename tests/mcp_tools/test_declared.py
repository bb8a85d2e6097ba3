"""The servers of agent.yaml under a plain Agent entrypoint, on the three real services."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from agentengine_testing import Call, Reply
from tests.apps.turns import answer, failure
from tests.mcp_tools.notebook import notebook
from tests.mcp_tools.servers import WITH_SESSIONS, unused_port
from tests.mcp_tools.test_turns import offered
from tests.plain.stack import PlainStack
from tests.support.stack import outputs, until

PROGRAM = {"command": sys.executable, "args": [str(Path(__file__).with_name("notebook.py"))]}
OPEN, READ = Call("notes__open", {"page": "a"}), Call("notes__read")


@pytest.fixture
def deploy(shared_stack):
    stack = shared_stack(PlainStack, module="mcp_servers")

    def with_servers(agent="desk", **servers):
        stack.use(agent, mcp={"servers": servers})
        return stack

    return with_servers


def test_the_entrypoint_gets_a_programs_tools_with_their_filters_and_approvals(deploy):
    stack = deploy(notes=PROGRAM | {"blocked_tools": ["exit"], "require_approval": ["erase"]})
    stack.script(OPEN, Call("notes__erase", {"page": "a"}), Reply(READ, Call("notes__sketch")), "Done.")
    turn = stack.invoke()
    assert turn["suspend_payload"]["tool_call"]["name"] == "notes__erase"
    stack.restart("runtime")

    assert answer(stack.resume(turn)) == "Done."
    assert {"notes__open", "pay"} <= offered(stack.requests[0]).keys()
    assert "notes__exit" not in offered(stack.requests[0])
    *texts, parts = [each["output"] for each in stack.requests[-1].body["input"] if "output" in each]
    assert texts == ["opened a", '{"lines":3}', "text of a"]
    assert parts == [
        {"type": "input_text", "text": "The sketch:"},
        {"type": "input_image", "image_url": "data:image/png;base64,c2tldGNo"},
    ]


def test_a_server_can_name_the_agents_that_get_its_tools(deploy, serve):
    stack = deploy("front", notes={"url": serve(notebook()).url, "agents": ["desk", "dsek"]})
    stack.script(Call("transfer_to_desk"), OPEN, "Done.")

    assert answer(stack.invoke()) == "Done."
    assert ["notes__open" in offered(each) for each in stack.requests] == [False, True, True]
    assert any("agents has 'dsek', which names no agent" in line for line in stack.logs["runtime"])


def test_the_model_is_told_when_a_session_was_lost(deploy, serve):
    stack = deploy(notes={"url": serve(notebook(), intercept=WITH_SESSIONS).url})
    stack.script(OPEN, READ, Call("pay", {"amount": 1}), READ, OPEN, Call("pay", {"amount": 2}), "Done.")
    turn = stack.invoke()
    stack.restart("toolpod")

    assert answer(stack.resume(stack.resume(turn))) == "Done."
    opened, read, _, lost, opened_again, _ = outputs(stack.requests[-1])
    assert (opened, read, opened_again) == ("opened a", "text of a", "opened a")
    assert lost.startswith("[The session with this tool's server was lost")
    assert lost.endswith("No page is open")


def test_while_a_server_is_down_only_the_turns_that_need_it_fail(deploy, serve):
    port = unused_port()
    stack = deploy(notes={"url": f"http://127.0.0.1:{port}/mcp"}, lib={"url": serve().url})
    assert any("'notes' cannot be reached" in line for line in stack.logs["runtime"])
    stack.script(Call("lib__find", {"title": "Emma"}), "Shelf 4.")
    assert answer(stack.invoke()) == "Shelf 4."
    assert "unavailable" in offered(stack.requests[0])["notes__unavailable"]["description"]

    for call in (Call("notes__unavailable"), OPEN):
        stack.script(Reply(Call("lookup", {"item": "a"}), call))
        assert "MCP server 'notes' cannot be reached" in failure(stack.invoke(), "unavailable")
    assert stack.ran() == []

    serve(notebook(), port=port)

    def has_its_tools():
        stack.script("Hello.")
        stack.invoke()
        return "notes__open" in offered(stack.requests[-1])

    until(has_its_tools)
    assert "notes__unavailable" not in offered(stack.requests[-1])


@pytest.mark.parametrize("how", ["kill", "stop"])
@pytest.mark.parametrize("where", ["agent.yaml", "Agent.mcp_servers"])
def test_a_program_and_its_children_never_outlive_the_pod(deploy, where, how):
    stack, prefix = (deploy(notes=PROGRAM), "notes__") if where == "agent.yaml" else (deploy("writer"), "")
    stack.script(Reply(Call(f"{prefix}about"), Call(f"{prefix}start_helper")), "Done.")
    stack.invoke()
    about, helper = (
        json.loads(told if prefix else told[0]["text"])
        for told in (each["output"] for each in stack.requests[1].body["input"] if "output" in each)
    )
    assert "OPENAI_API_KEY" not in about["env"]
    processes = [psutil.Process(about["pid"]), psutil.Process(helper)]

    getattr(stack.services, how)("toolpod")
    until(lambda: not any(each.is_running() for each in processes))
    stack.services.start()
    stack.services.wait_ready()
