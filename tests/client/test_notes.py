"""An answer's note is recorded for people, and reaches neither the model nor the runtime."""

import json

import jsonschema
import pytest

from agentengine.client import Client, errors
from agentengine_testing import Reply
from tests.graphs.parts import pay
from tests.policies.rules import put, review
from tests.support.proxy import Proxy
from tests.support.stack import Stack, outputs

NOTE = "Checked by phone \0 ✋"


class RecordingProxy(Proxy):
    sent = b""

    def _loses(self, link, answer):
        self.sent += link.request
        return super()._loses(link, answer)


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    """A stack, and the proxy through which its engine reaches its runtime."""
    stack = Stack(tmp_path_factory.mktemp("app"))
    with RecordingProxy(int(stack.services.addresses["runtime"].rpartition(":")[2])) as proxy:
        stack.services.engine_flags["runtime"] = f"127.0.0.1:{proxy.port}"
        with stack:
            yield stack, proxy


@pytest.fixture
def stack(proxied):
    proxied[0].reset()
    return proxied[0]


def test_the_note_of_an_approval_is_recorded_and_outlives_the_engine(stack):
    stack.script(pay(1), "Done.")
    with Client(stack.services.address) as client:
        [wait] = client.invoke("Pay").interrupts
        assert client.approve(wait, NOTE).response == "Done."
        stack.restart("engine")
        assert client.get_interrupt(wait.execution_id, wait.id).answer == {"confirmed": True, "note": NOTE}


def test_every_answer_takes_a_note_that_only_people_read(stack, proxied):
    answers = [
        {"decision": "approve", "reviewer_notes": "Fine.", "note": NOTE},
        {"confirmed": True, "note": NOTE},
        {"confirmed": False, "note": NOTE},
        {"confirmed": False, "rejection_message": "Over the limit.", "note": NOTE},
    ]
    stack.script(Reply("A risky plan.", pay(1), pay(2), pay(3)), "Done.")
    put(stack, review())
    turn = stack.invoke()
    put(stack)
    ids = []
    for given in (answers[:1], answers[1:]):
        resume_map = dict(zip((each["id"] for each in turn["interrupts"]), given, strict=True))
        jsonschema.validate(resume_map, turn["resume_schema"])
        ids += resume_map
        turn = stack.resume(turn, resume_map)

    route = f"/api/v1/executions/{turn['execution_id']}"
    assert [stack.get(f"{route}/interrupts/{each}")["interrupt"]["answer"] for each in ids] == answers
    waits = [
        each for each in stack.activities(turn["execution_id"]) if each["kind"] in ("approval", "review")
    ]
    assert [each["output"] for each in waits] == answers

    assert outputs(stack.requests[-1]) == ["paid 1", "Tool execution was not approved.", "Over the limit."]
    to_model, exported = [each.body for each in stack.requests], stack.get(f"{route}/recording")
    for text in (json.dumps(to_model), json.dumps(exported), proxied[1].sent.decode(errors="replace")):
        assert "Over the limit." in text
        assert "Checked by phone" not in text


def test_a_note_that_is_not_text_is_rejected_and_the_wait_stays_open(stack, client):
    stack.script(pay(1))
    [wait] = client.invoke("Pay").interrupts
    with pytest.raises(errors.ResumeInputInvalid, match="note"):
        client.approve(wait, 7)
    route = f"/api/v1/executions/{wait.execution_id}/interrupts/{wait.id}"
    assert (
        "Expected `str | null`, got `int` - at `$.note`"
        in stack.http.post(route, json={"confirmed": True, "note": 7}).text
    )
    assert client.get_execution(wait.execution_id).interrupts == (wait,)
