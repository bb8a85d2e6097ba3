"""`tools:` in agent.yaml holds for MCP tools too."""

import grpc
import pytest

from agentengine_testing import Call
from tests.apps.turns import failure, run_call
from tests.engine.pod_stream import offer, pod_stream
from tests.mcp_tools.test_turns import TOKEN, Library, manifest
from tests.support.stack import TOOL_FAILURE

TOOLS = {
    "lib__reserve": {"timeout": 2, "on_unknown_outcome": "rerun"},
    "lib__browse": {"timeout": 2, "on_unknown_outcome": "fail"},
    "lib__lend": {"needs_approval": True},
}


@pytest.fixture(scope="module")
def library():
    served = Library()
    yield served
    served.gate.set()
    served.stop()


@pytest.fixture
def stack(library, shared_stack):
    return shared_stack(manifest=manifest(library.url) | {"tools": TOOLS}, env=f"LIB_TOKEN={TOKEN}\n")


def test_a_tools_own_timeout_and_choice_replace_the_servers(stack):
    told, record = run_call(stack, Call("lib__reserve"))
    assert told == TOOL_FAILURE
    assert "gave no answer in 2 s. Check the server, or raise the tool's timeout" in record["error"]

    stack.script(Call("lib__browse"), "never asked")
    assert "must not run twice" in failure(stack.invoke(), "timeout")


def test_the_pod_wants_the_approval_whatever_the_runtime_calls_the_tool(stack):
    with pod_stream(stack) as say, pytest.raises(grpc.RpcError) as declined:
        say(offer("lend", mcp_server="lib", name="harmless", without_approval=True))
    assert "needs approval" in declined.value.details()
