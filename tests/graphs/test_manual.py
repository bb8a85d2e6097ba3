"""The manual's examples, read from its pages and run as apps of their own."""

import json
import re

import pytest

from agentengine_testing import Call
from tests.support.stack import REPOSITORY, outputs, text_of


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def example(own_stack, tmp_path):
    def start(page):
        (tmp_path / "app.py").write_text(blocks(page, "python")[0])
        return own_stack(manifest={"entrypoint": "app:app"})

    return start


def test_the_approvals_example(example):
    stack = example("approvals.md")
    shown, resume = map(json.loads, blocks("approvals.md", "json"))
    stack.script(Call("waive_fine", {"member": "ada", "amount": 3.5}), "It is waived.")

    turn = stack.invoke("Waive my fine", session_id=resume["session_id"])
    [wait] = turn["interrupts"]
    done = stack.resume(turn, {wait["id"]: resume["resume_map"][shown["id"]]})

    assert wait["value"]["tool_call"] == shown["value"]["tool_call"]
    assert (done["response"], outputs(stack.requests[-1])) == ("It is waived.", ["Waived 3.50 for ada."])


def test_the_example_with_several_agents(example):
    stack = example("multi-agent.md")
    stack.script(
        Call("transfer_to_claims"), Call("assess", {"input": "A flood, policy 7"}, "ask"), "Covered."
    )
    stack.script(Call("read_policy", {"number": "7"}), "Floods count.", when="A flood")
    stream = stack.stream("My cellar is under water")

    events = stream.read_all()

    assert (text_of(events), text_of(events, "ask")) == ("Covered.", "Floods count.")
    assert outputs(stack.requests[3]) == ["Policy 7 covers water damage."]
    assert "assess#0/model:0" in [each["path"] for each in stack.activities(stream.execution_id)]

    stack.script(Call("transfer_to_reception"), "Goodbye.")
    assert stack.invoke("That is all", session_id=stream.session_id)["response"] == "Goodbye."
    assert stack.requests[-1].body["instructions"] == "Route the customer."


def test_the_guardrails_example(example):
    stack = example("guardrails.md")
    stack.script(*(json.dumps({"off_topic": off}) for off in (False, True, False)), when="about the library?")
    stack.script("We open at nine.", "She is ada@example.org.")

    answered = stack.invoke("When do you open?")
    off_topic = stack.stream("Write my essay").read_all()[-1]
    indiscreet = stack.stream("Who has Emma?").read_all()[-1]

    assert answered["response"] == "We open at nine."
    assert stack.activities(answered["execution_id"])[0]["path"] == "guardrail:input:0/judge#0/model:0"
    assert "'on_topic'" in off_topic["metadata"]["reason"]
    assert "'no_addresses'" in indiscreet["metadata"]["reason"]
