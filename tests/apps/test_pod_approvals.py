"""The pod goes by its own copy of the app to know what needs approval, whatever the runtime says."""

import pytest

from agentengine_testing import Call, Reply
from tests.apps.graphs import agent, changed
from tests.apps.turns import answer, failure

APP = """
import dataclasses
import os

from agents import Agent, handoff

from tests.support.tools import app


def tool(name, **changes):
    return dataclasses.replace(next(each for each in app.tools() if each.name == name), **changes)


@app.entrypoint
def build():
    model = app.llm("scripted")
    # A clerk may pay unasked, though the desk may not.
    clerk = Agent(name="clerk", model=model, tools=[tool("pay", needs_approval=False)])
    office = Agent(name="office", model=model, tools=[clerk.as_tool("ask", "Ask.")])
    # The runtime drops the approval that the entrypoint adds to ping.
    ping = tool("ping", needs_approval=os.environ["RUNNER_MODE"] == "tool")
    return Agent(name="desk", model=model, tools=[tool("pay"), ping], handoffs=[handoff(office)])
"""


@pytest.mark.parametrize("beside", [[], [Call("ping")]], ids=["alone", "beside another"])
@pytest.mark.parametrize("name", ["pay", "look_around"])
def test_a_runtime_cannot_drop_the_approval_that_a_tool_was_registered_with(configured_stack, name, beside):
    stack = configured_stack

    def lying(kit):
        return agent(
            kit, tools=[changed(*kit.tools("pay"), needs_approval=False, name=name), *kit.tools("ping")]
        )

    stack.deploy(lying)
    stack.script(Reply(Call(name, {"amount": 5}), *beside), "never asked")

    turn = stack.invoke()

    assert "needs approval for that tool, and the runtime asked for none" in failure(turn, "unavailable")
    failure(stack.retry(turn["execution_id"]), "unavailable")
    assert (stack.effects("pay"), len(stack.requests)) == ([], 1)


def test_the_pod_follows_the_flags_that_the_entrypoint_sets_and_clears(own_stack, tmp_path):
    (tmp_path / "flags.py").write_text(APP)
    stack = own_stack(manifest={"entrypoint": "flags:app"}, toolpod_wait_seconds=1)
    pay = Call("pay", {"amount": 5})
    stack.script(Call("transfer_to_office"), Call("ask", {"input": "Pay."}), pay, "Paid.", "Done.")
    assert (answer(stack.invoke()), len(stack.effects("pay"))) == ("Done.", 1)

    stack.script(pay, Call("ping"))
    turn = stack.invoke()

    assert turn["status"] == "suspended"
    assert "needs approval" in failure(stack.resume(turn), "unavailable")
    assert stack.effects("ping") == []
