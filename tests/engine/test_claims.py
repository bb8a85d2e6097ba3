"""A pod claims a response's only call along with the response. Here the test stands for the engine."""

import contextlib
import queue

import grpc
import msgspec
import pytest
from agents import Agent

from agentengine._internal.service_tokens import Identity, ServiceKey
from agentengine._internal.specs import CallSettings, ModelSpec
from agentengine._internal.wire.toolpod_pb2 import ToPod
from agentengine._internal.wire.toolpod_pb2_grpc import ToolPodServiceStub
from agentengine_testing import Call, Pause, Reply
from tests.support.stack import TOOL_FAILURE, outputs, until

SPEC = msgspec.json.encode(ModelSpec("desk", "__default__", "Help.", [], CallSettings()))
ASK = ToPod(model={"spec": SPEC, "input": b"[]", "heartbeat_seconds": 60, "silence_seconds": 60})


@pytest.fixture
def say(stack):
    """Sends the pod a message on one stream, and gives its answer."""
    key = ServiceKey(stack.services.credential("engine")["AGENTENGINE_SERVICE_KEY"])
    metadata = [("authorization", f"Bearer {key.shown_to(Identity('toolpod'))}")]
    outbox = queue.Queue()
    with grpc.insecure_channel(stack.services.addresses["toolpod"]) as channel:
        answers = ToolPodServiceStub(channel).RunCalls(iter(outbox.get, None), metadata=metadata)
        with contextlib.ExitStack() as ending:
            ending.callback(outbox.put, None)
            yield lambda message: outbox.put(message) or next(answers)


def offer(tool, claimant, heartbeat_seconds=60):
    return ToPod(
        offer={
            "tool_try": {"execution_id": "exec_unknown", "path": "model:0/call:0", "number": 1},
            "tool": tool,
            "arguments": b'{"gate": "open"}',
            "context": b"{}",
            "claimant": claimant,
            "rerunnable_by_default": True,
            "heartbeat_seconds": heartbeat_seconds,
            "max_result_bytes": 1000,
        }
    )


@pytest.fixture
def claimant(stack, say):
    stack.open_gate("open")
    stack.script(Call("hold", {"gate": "open"}), "Done.")
    return say(ASK).model.claimant


def test_a_fresh_claim_starts_the_call_and_the_next_call_acknowledges_its_outcome(stack, say, claimant):
    report = say(offer("hold", claimant)).report

    assert (report.claimant, report.outcome.output) == (claimant, "passed open")
    assert say(ASK).model.WhichOneof("kind") in ("delta", "output")


def test_a_claim_that_may_have_lapsed_is_made_again_before_anything_runs(stack, say, claimant):
    # Long enough for the pod to write, but not for a turn's round trips since the response.
    stack.invoke()
    report = say(offer("hold", claimant, heartbeat_seconds=0.005)).report

    assert (report.WhichOneof("kind"), report.claimant, stack.effects()) == ("claim", claimant, [])


def test_so_is_one_that_was_made_on_another_stream(stack, say, claimant):
    report = say(offer("hold", "another")).report

    assert (report.WhichOneof("kind"), report.claimant, stack.effects()) == ("claim", "another", [])


def test_a_tool_that_must_not_run_twice_says_so_before_it_starts(stack, say, claimant):
    report = say(offer("charge", claimant)).report

    assert (report.WhichOneof("kind"), report.claim.rerunnable, stack.effects()) == ("claim", False, [])


def test_a_lone_call_is_not_claimed_again_but_those_beside_another_are(stack):
    stack.script(Call("ping"), Reply(Call("ping"), Call("ping")), "Done.")

    turn = stack.invoke()

    claims = "SELECT renewals FROM activities WHERE execution_id = ? AND kind = 'tool' ORDER BY position"
    assert [count for (count,) in stack.sql(claims, turn["execution_id"])] == [0, 1, 1]
    assert len(stack.effects()) == 3


def test_a_lone_call_whose_arguments_do_not_fit_is_not_shown_as_begun(stack):
    stack.script(Call("lookup", {"item": 7}), "Sorry.")

    turn = stack.invoke()

    call = stack.activities(turn["execution_id"])[1]
    assert (call["status"], call["started_at"]) == ("failed", None)
    assert call["error"] == "The arguments do not fit the tool's schema: item: Input should be a valid string"
    assert (outputs(stack.requests[1]), stack.effects()) == ([TOOL_FAILURE], [])


def test_a_response_that_comes_after_the_turn_has_failed_starts_no_call(stack):
    def graph(kit):
        clerks = [Agent(name=name, instructions=name, model=kit.model, tools=kit.tools()) for name in "ab"]
        return Agent(name="desk", model=kit.model, tools=[kit.as_tool(each, each.name) for each in clerks])

    stack.deploy(graph)
    slow, failing = Pause(), Pause()
    stack.script(Reply(slow, Call("ping")), when="first")
    stack.script(Reply(failing, Call("agent_engine_guardrail_review")), when="second")
    stack.script(Reply(Call("a", {"input": "first"}), Call("b", {"input": "second"})))
    execution_id = stack.invoke(wait=False)["execution_id"]
    until(lambda: len(stack.requests) == 3)
    failing.release()
    until(lambda: any(each["status"] == "failed" for each in stack.activities(execution_id)))

    slow.release()

    assert (stack.settled(execution_id)["error_code"], stack.effects()) == ("agent_error", [])
