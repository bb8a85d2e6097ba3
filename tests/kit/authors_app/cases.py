"""An author's tests, in the order in which they run. Those called `test_wrong_*` are meant to fail."""

import contextlib
import json

import pytest
from main import app, remember, request

from agentengine import durable
from agentengine.client.errors import TurnFailed
from agentengine_testing import Call

pods = []


@pytest.fixture
def agent_engine_env():
    return {"BANK_URL": "given"}


def output_of(agent_engine, tool):
    agent_engine.script(Call(tool), "Done.")
    agent_engine.invoke("Go.")
    return agent_engine.requests[-1].tool_outputs[0]


def test_the_app_has_no_secret_but_those_given(agent_engine):
    output = output_of(agent_engine, "variables")
    assert "planted" not in output
    seen = json.loads(output)
    assert (seen["BANK_URL"], seen["REGION"]) == ("given", "north")
    assert seen["BANK_KEY"] == "BANK_KEY.not-in-agent-engine-env.invalid"


def test_every_model_is_scripted_on_its_own_api(agent_engine):
    agent_engine.script(Call("helper", {"input": "Well?"}), "Yes.", "It says yes.")
    agent_engine.invoke("Ask.")
    _, nested, last = agent_engine.requests
    assert (nested.path, nested.body["model"]) == ("/v1/responses", "plain-model")
    assert (nested.instructions, nested.user_messages, nested.tool_names) == ("Assist.", ["Well?"], [])
    assert (last.path, last.body["model"]) == ("/v1/chat/completions", "other-model")
    assert (last.instructions, last.user_messages, last.tool_outputs) == ("Help.", ["Ask."], ["Yes."])
    assert last.tool_names[-2:] == ["request", "helper"]


def test_one_leaves_things_behind(agent_engine):
    pods.append(output_of(agent_engine, "pod"))
    agent_engine.script(Call("remember", {"text": "tea"}), Call("remember", {"text": "cake"}))
    assert agent_engine.approve(agent_engine.invoke("Go.", session_id="same")).status == "suspended"
    assert len(list(agent_engine.list_memories())) == 1
    agent_engine.apply_policies({"policies": [{"type": "AUTHORIZED_TOOLS", "string_list": ["remember"]}]})


def test_the_next_finds_none_of_them_on_the_same_services(agent_engine):
    assert agent_engine.requests == list(agent_engine.list_sessions()) == []
    assert list(agent_engine.list_memories()) == []
    assert [output_of(agent_engine, "pod")] == pods


def test_one_leaves_a_tool_running(agent_engine):
    agent_engine.script(Call("dawdle"))
    with agent_engine.stream("Go.") as events:
        assert next(events).name == "dawdle"


def test_the_next_has_a_new_pod(agent_engine):
    assert output_of(agent_engine, "pod") not in pods


def test_wrong_short_script(agent_engine):
    agent_engine.script(Call("pod"))
    agent_engine.invoke("Go.")


def test_wrong_short_script_unnoticed(agent_engine):
    with contextlib.suppress(TurnFailed):
        agent_engine.invoke("Anyone there?")


def test_wrong_long_script(agent_engine):
    agent_engine.script("Hello.", Call("pod"), "Done.")
    agent_engine.script("Never.", when="Assist.")
    agent_engine.invoke("Go.")


def test_a_tool_is_called_as_a_user(as_user):
    ada = as_user("ada", session_id="s1", context={"plan": "gold"})
    assert as_user("bob").call(remember, "tea")
    user, session, key, context, found = ada.call(request)
    assert (user, session, context, found) == ("ada", "s1", {"plan": "gold"}, ["tea"])
    assert ada.call(request)[2] != key
    with pytest.raises(PermissionError, match="the running request is for 'ada'"):
        ada.call(app.memory.search_semantic, "tea", user_id="bob")


def test_a_step_knows_its_user_and_shares_the_run_context(as_user):
    ada = as_user("ada", context={"visits": 1})
    assert [ada.call(visit), ada.call(visit)] == [("ada", 2), ("ada", 3)]


@durable.step
def visit():
    now = durable.current()
    durable.emit("visited")
    now.context["visits"] += 1
    return now.user_id, now.context["visits"]


def test_the_scratch_memory_is_new(as_user):
    assert as_user("ada").call(request)[-1] == []


def test_memory_is_off_again():
    assert not remember("tea")
