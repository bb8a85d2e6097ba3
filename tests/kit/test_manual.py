"""The testing guide's example apps, run by the tests that the page gives and by some more."""

import re

from tests.kit.authors import run_pytest, write_files
from tests.support.manual import manual_page

MORE_TESTS = """\
import pytest
from main import note_interest

from agentengine import durable
from agentengine.client.errors import LlmCredentialRejected
from agentengine_testing import Call, Fail, call_tool


@pytest.fixture
def agent_engine_env():
    return {"BRANCH": "Eastside"}


def test_an_approver_can_lower_the_amount(agent_engine):
    agent_engine.script(Call("waive_fine", {"amount": 40}), "A part is waived.")
    agent_engine.approve(agent_engine.invoke("Please waive my fine."), args={"amount": 4})
    assert "Waived 4.00 at Eastside." in agent_engine.requests[-1].tool_outputs[0]
    assert [each.decision for each in agent_engine.list_interrupts(status="answered")] == ["approved"]


def test_a_test_can_begin_in_the_middle_of_a_conversation(agent_engine):
    earlier = [{"role": "user", "content": "I lost a book."}, {"role": "assistant", "content": "Which one?"}]
    agent_engine.script("That is 12.00.")
    agent_engine.invoke("Emma.", session_id=agent_engine.import_session(earlier).session_id)
    assert agent_engine.requests[0].user_messages == ["I lost a book.", "Emma."]


def test_a_second_turn_has_the_first(agent_engine):
    agent_engine.script("Hello.", lambda request: f"You said {request.user_messages[0]}")
    first = agent_engine.invoke("Good morning.")
    second = agent_engine.invoke("What did I say?", session_id=first.session_id)
    assert second.response == "You said Good morning."


def test_a_tool_reports_its_progress(agent_engine):
    agent_engine.script(Call("note_interest", {"topic": "astronomy"}), "Noted.")
    events = [event for event in agent_engine.stream("I like astronomy.") if event.kind == "progress"]
    assert [(event.name, event.data) for event in events] == [("noting", {"topic": "astronomy"})]


def test_a_refused_key_fails_the_turn(agent_engine):
    agent_engine.script(Fail(401))
    with pytest.raises(LlmCredentialRejected):
        agent_engine.invoke("Hello.")


def test_an_interest_is_its_members_own(as_user):
    def interests():
        return [found.content for found in durable.current().memory.search_semantic("astronomy")]

    ada, bob = as_user("ada"), as_user("bob")
    assert ada.call(call_tool, note_interest, topic="astronomy")
    assert ada.call(interests) == ["Likes astronomy."]
    assert bob.call(interests) == []
"""


def test_the_example_apps_pass_the_example_tests(tmp_path):
    files = re.findall(r"^`([\w./]+)`:\n\n```\w+\n(.*?)^```", manual_page("testing.md"), re.M | re.S)
    write_files(tmp_path, {**dict(files), "test_more.py": MORE_TESTS})
    ran = run_pytest(tmp_path)
    assert ran.returncode == 0 and "10 passed" in ran.stdout, ran.stdout + ran.stderr
