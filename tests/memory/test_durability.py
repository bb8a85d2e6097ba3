"""Writes to memory when a service or an answer is lost, or the user is deleted meanwhile."""

import grpc
import msgspec
import pytest

from agentengine._internal.memory_requests import Body, Save
from agentengine._internal.rpc.channels import with_bearer_token
from agentengine._internal.rpc.service_tokens import ServiceToken
from agentengine._internal.wire.engine_pb2 import MemoryRequest
from agentengine._internal.wire.engine_pb2_grpc import EngineServiceStub
from agentengine_testing import Call
from tests.memory.people import MANIFEST, Person, fact, matches
from tests.scenarios.cutter import CutStack
from tests.support.stack import outputs, until

EPISODE = "memory.save_episode(title='Call', content='Rang the bank.').acknowledged"


def test_a_write_waits_for_an_unavailable_engine_and_then_survives_its_crash(stack, ann):
    turn = ann.begin("note('started')", "wait_for('gone')", "note('saving')", EPISODE)
    until(lambda: stack.effects("started"))
    stack.services.kill("engine")
    stack.open_gate("gone")
    until(lambda: stack.effects("saving"))
    stack.services.start()

    assert until(lambda: stack.effects("run"))[0]["results"][-1] is True
    stack.restart("engine")
    assert stack.settled(turn["execution_id"])["status"] == "completed"
    assert matches(ann("memory.search('bank')")) == ["Rang the bank."]


def test_a_write_is_live_so_a_tool_that_is_run_again_writes_again(stack, ann):
    turn = ann.begin(EPISODE, "note('saved')", "wait_for('again')")
    until(lambda: stack.effects("saved"))
    assert len(ann.owned()) == 1
    stack.restart("toolpod")
    stack.open_gate("again")

    assert stack.settled(turn["execution_id"])["status"] == "completed"
    assert len(ann.owned()) == 2
    assert [each["kind"] for each in stack.activities(turn["execution_id"])] == ["model", "tool", "model"]


@pytest.mark.parametrize(
    ("name", "replace", "count"), [("", False, 2), ("home", False, 2), ("home", True, 1)]
)
def test_a_write_whose_answer_was_lost_can_be_sent_again(stack, ann, name, replace, count):
    ann(fact("home", "Oslo"))
    body = Body("Lima", {"label": name}, {})
    save = Save(f"mem_0000{ann.id[-25:]}", "semantic", "private", body, name, replace)
    request = MemoryRequest(execution_id=ann.turn["execution_id"], operation=msgspec.json.encode(save))
    token = ServiceToken(stack.services.credential("toolpod")["AGENTENGINE_SERVICE_TOKEN"], "toolpod")
    with grpc.insecure_channel(stack.services.addresses["engine"]) as channel:
        first, second = (
            EngineServiceStub(with_bearer_token(token.client_credential, channel)).UseMemory(request)
            for _ in range(2)
        )
    assert first == second
    assert len(ann.owned()) == count
    assert matches(ann("memory.search('Lima')")) == ["Lima"]


def test_a_tool_that_outlives_its_erased_user_saves_nothing(stack, ann):
    turn = ann.begin("note('started')", "wait_for('erased')", EPISODE)
    until(lambda: stack.effects("started"))
    stack.cancel(turn["execution_id"])
    stack.http.delete(f"/api/v1/users/{ann.id}").raise_for_status()
    stack.open_gate("erased")

    assert "its user has been deleted" in until(lambda: stack.effects("run"))[0]["results"][-1]
    assert ann.owned() == []


def test_losing_the_runtime_after_every_activity_writes_once_and_replays_what_was_read(tmp_path):
    stack = CutStack(tmp_path)
    stack.write_manifest(MANIFEST)
    with stack:
        stack.cutter.cut_at = lambda number: True
        count = Call("run", {"expressions": ["len(memory.list_episodes())"]})
        stack.script(count, Call("run", {"expressions": [EPISODE]}), count, "Done.")
        turn = stack.invoke(user_id="ann")

        # The runtime is cut off at each of four responses and three results, and at the commit.
        assert (turn["status"], turn["attempts"]) == ("completed", 9)
        assert outputs(stack.requests[-1]) == ["[0]", "[true]", "[1]"]
        assert len(Person(stack, "ann").owned()) == 1
