"""The kit's check for code that would diverge, and its workflow methods, used by workflow_app/cases.py."""

import shutil
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from tests.kit.authors import run_pytest, write_files

DIVERGING = {
    "test_varying[random_input]": "which is the same call with other input",
    "test_varying[new_id]": "which is the same call with other arguments",
    "test_varying[clock]": "which is the same call with other arguments",
    "test_varying[set_order]": "does not ask for activity step:note#",
    "test_varying[random_prompt]": "which is the same call with another prompt",
    "test_varying_elsewhere_is_still_found": "which is the same call with other arguments",
    "test_varying_in_a_turn_that_fails": "which is the same call with other arguments",
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    app = shutil.copytree(Path(__file__).with_name("workflow_app"), tmp_path_factory.mktemp("kit") / "app")
    # The check finds code that depends on a set's order only if each process has its own hash seed.
    result = run_pytest(app, "cases.py", "--junit-xml=report.xml", forked=False, PYTHONHASHSEED="random")
    cases = list(ElementTree.parse(app / "report.xml").iter("testcase"))
    faults = {case.get("name"): fault.text for case in cases for fault in case}
    return SimpleNamespace(app=app, output=result.stdout, cases=cases, faults=faults)


def test_only_the_tests_of_code_that_diverges_fail(ran):
    assert ran.faults.keys() == DIVERGING.keys(), ran.output
    assert len(ran.cases) == 20


@pytest.mark.parametrize("name", DIVERGING)
def test_a_failure_says_where_the_code_diverges_and_what_to_do(ran, name):
    for text in (DIVERGING[name], "durable.now(), uuid4() and random()", "agent_engine_check_replay"):
        assert text in ran.faults[name]


def test_a_replay_repeats_no_step_and_no_guarded_or_final_effect(ran):
    effects = (ran.app / "effects").read_text().split()
    assert sorted(effects) == ["anywhere", "anywhere", "final", "guarded", "step"]


def test_turns_that_could_not_be_checked_are_listed(ran):
    summary = ran.output.partition("= replay check =")[2]
    assert "test_a_prompt_is_edited_between_turns" in summary
    assert "its code reads prompt.txt, which has changed" in summary
    assert "its code reads flag, which has changed" in summary
    assert "test_the_check_dies: The replay check exited with status 7" in summary


def test_an_app_is_checked_with_the_user_and_context_that_its_export_leaves_out(tmp_path):
    main = """
import random
from agents import Agent, handoff
from agent_engine_sdk_openai_agents import App
from agentengine import durable
app = App("desk")

@app.entrypoint
def build():
    back = Agent("back", model="scripted")
    return Agent("desk", model="scripted", handoffs=[handoff(back, input_filter=sign)])

def sign(data):
    turn = durable.current()
    mark = random.random() if turn.user_id == "gambler" else turn.context["mark"]
    return data.clone(input_history=f"{turn.user_id} {mark}")
"""
    tests = """
import pytest
from agentengine_testing import Call

@pytest.mark.parametrize("user", ["ada", "gambler"])
def test_it(agent_engine, user):
    agent_engine.script(Call("transfer_to_back"), "Hello.")
    agent_engine.invoke("Hi", user_id=user, context={"mark": 1})
"""
    write_files(tmp_path, {"agent.yaml": "entrypoint: main:app", "main.py": main, "test_it.py": tests})
    output = run_pytest(tmp_path).stdout
    assert "1 failed, 1 passed" in output and "FAILED test_it.py::test_it[gambler]" in output, output
    assert "activity model:1 of agent 'back' differs from its record in its input" in output
    assert "not checked" not in output
