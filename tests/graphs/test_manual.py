"""The manual's examples, read from its pages and run as apps of their own."""

import json

import pytest
import yaml

from agentengine_testing import Call, ScriptedProvider
from tests.support.manual import code_blocks
from tests.support.stack import outputs, text_of


@pytest.fixture
def example(own_stack, tmp_path):
    def start(page, entrypoint="desk", index=0, manifest=None):
        (tmp_path / "app.py").write_text(code_blocks(page, "python")[index])
        return own_stack(manifest=manifest or {"entrypoint": f"app:{entrypoint}"})

    return start


def test_the_readmes_example_waits_through_a_restart(example):
    stack = example("README.md")
    stack.script(Call("waive_fine", {"member": "ada", "amount": 3.5}), "It is waived.")

    turn = stack.invoke("Waive my fine")
    stack.restart()

    assert stack.resume(turn)["response"] == "It is waived."
    assert outputs(stack.requests[-1]) == ["Waived 3.50 for ada."]


def test_the_plain_agent_example_calls_its_tool(example):
    manifest = yaml.safe_load(code_blocks("writing-an-app.md", "yaml")[0].replace("main:", "app:"))
    stack = example("writing-an-app.md", manifest=manifest)
    stack.script(Call("find_fine", {"member": "ada"}), "You owe 4.")

    assert stack.invoke("What do I owe?")["response"] == "You owe 4."
    assert outputs(stack.requests[-1]) == ["ada owes 4.00."]


def test_the_own_client_example_uses_its_own_url_and_key(own_stack, tmp_path):
    (tmp_path / "app.py").write_text(code_blocks("models.md", "python")[0])
    with ScriptedProvider() as provider:
        env = f"MODEL_URL={provider.base_url}\nMODEL_KEY=key-of-the-gateway\n"
        stack = own_stack(manifest={"entrypoint": "app:desk"}, env=env)
        provider.script("Hello.")

        assert stack.invoke("Hi")["response"] == "Hello."
        assert provider.requests[0].headers["authorization"] == "Bearer key-of-the-gateway"


def test_the_app_example_calls_its_tool(example):
    stack = example("writing-an-app.md", "app", index=3)
    stack.script(Call("find_fine", {"member": "ada"}), "You owe 4.")

    assert stack.invoke("What do I owe?")["response"] == "You owe 4."
    assert outputs(stack.requests[-1]) == ['{"amount":4,"member":"ada"}']


def test_the_run_context_example_keeps_its_changes_across_turns(example):
    stack = example(
        "hooks-and-context.md", manifest=yaml.safe_load(code_blocks("hooks-and-context.md", "yaml")[0])
    )
    stack.script(Call("lend", {"title": "Emma"}), "Enjoy it.", "Only Emma.")

    turn = stack.invoke(**json.loads(code_blocks("hooks-and-context.md", "json")[0]))
    stack.invoke("What do I have?", session_id=turn["session_id"], context={"name": "Ada L."})

    assert [each.body["instructions"] for each in stack.requests] == [
        "Help Ada, who has borrowed [].",
        "Help Ada, who has borrowed ['Emma'].",
        "Help Ada L., who has borrowed ['Emma'].",
    ]
    assert stack.invoke("Who am I?")["error_code"] == "invalid_input"


def test_the_callbacks_example_reports_progress_and_records_its_steps(example):
    stack = example("hooks-and-context.md", index=1)
    stack.script(Call("waive_fine", {"amount": 3.5}), "It is waived.")

    turn = stack.invoke("Waive my fine", user_id="ada")
    assert stack.resume(turn, user_id="ada")["response"] == "It is waived."

    events = stack.watch(turn["execution_id"]).read_all()
    progress = [each["metadata"]["data"] for each in events if each["chunk_type"] == "progress"]
    steps = [each["name"] for each in stack.activities(turn["execution_id"]) if each["kind"] == "step"]
    assert (progress, steps) == ([{"call": 1}, {"call": 2}], ["read_plan"] * 2)
    assert ["on the gold plan" in each.body["instructions"] for each in stack.requests] == [True, True]


def test_the_approvals_example_asks_only_for_large_amounts_and_takes_an_edit(example):
    stack = example("approvals.md")
    shown, resume, edit = map(json.loads, code_blocks("approvals.md", "json"))
    stack.script(Call("waive_fine", {"member": "ada", "amount": 3.5}), "It is waived.")

    turn = stack.invoke("Waive my fine", session_id=resume["session_id"])
    [wait] = turn["interrupts"]
    done = stack.resume(turn, {wait["id"]: resume["resume_map"][shown["id"]]})

    assert wait["value"]["tool_call"] == shown["value"]["tool_call"]
    assert (done["response"], outputs(stack.requests[-1])) == ("It is waived.", ["Waived 3.50 for ada."])

    stack.script(Call("waive_fine", {"member": "ada", "amount": 1.5}), "So is that.")
    assert stack.invoke("And this small one")["response"] == "So is that."

    stack.script(Call("waive_fine", {"member": "ada", "amount": 40}), "A part is waived.")
    turn = stack.invoke("And this large one")
    stack.resume(turn, {turn["interrupts"][0]["id"]: edit})
    assert outputs(stack.requests[-1])[0].endswith("Waived 2.00 for ada.")


def test_the_several_agents_example_hands_off_and_consults(example):
    stack = example("writing-an-app.md", "reception", index=1)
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


def test_the_guardrails_example_stops_an_input_and_an_output(example):
    stack = example("writing-an-app.md", index=2)
    stack.script(*(json.dumps({"off_topic": off}) for off in (False, True, False)), when="about the library?")
    # The desk's model call starts beside its input guardrail, so each message has an answer of its own.
    stack.script("We open at nine.", when="When do you open?")
    stack.script("Here it is.", when="Write my essay")
    stack.script("She is ada@example.org.", when="Who has Emma?")

    answered = stack.invoke("When do you open?")
    off_topic = stack.stream("Write my essay").read_all()
    indiscreet = stack.stream("Who has Emma?").read_all()

    assert answered["response"] == "We open at nine."
    paths = [each["path"] for each in stack.activities(answered["execution_id"])]
    assert sorted(paths) == ["guardrail:input:0/judge#0/model:0", "model:0"]
    assert "'on_topic'" in off_topic[-1]["metadata"]["reason"]
    assert "'no_addresses'" in indiscreet[-1]["metadata"]["reason"]
    assert text_of(off_topic) == text_of(indiscreet) == ""
