"""What can come between a model's response and the start of its call."""

import json
import os
import signal

import pytest

from agentengine_testing import Call, Pause, Reply
from tests.engine.tap import TappedStack
from tests.support.relay import Cut
from tests.support.stack import outputs, until


@pytest.fixture
def stack(shared_stack):
    return shared_stack(TappedStack)


def test_a_pods_stream_speaks_only_for_the_try_that_it_was_offered(stack):
    def name_the_other_call(message):
        if message.HasField("report"):
            named = message.report.tool_try
            named.path = "model:0/call:1" if named.path == "model:0/call:0" else "model:0/call:0"

    stack.tap.from_pod = name_the_other_call
    stack.script(Reply(Call("lookup", {"item": "a"}), Call("lookup", {"item": "b"})), "Done.")

    calls = stack.activities(stack.invoke()["execution_id"])[1:3]

    assert [call["output"] for call in calls] == outputs(stack.requests[1]) == ["value of a", "value of b"]


def test_a_claim_that_is_made_after_a_cancel_starts_nothing(stack):
    def cancel_first(message):
        if message.HasField("offer"):
            stack.cancel(message.offer.tool_try.execution_id)

    claims = []
    stack.tap.to_pod = cancel_first
    stack.tap.from_pod = lambda message: message.report.HasField("claim") and claims.append(message)
    stack.open_gate("a")
    stack.script(Call("charge", {"gate": "a"}))

    execution_id = stack.invoke()["execution_id"]
    # A pod that stops has first settled every offer that it was sent.
    until(lambda: claims)
    stack.services.stop("toolpod")

    assert (stack.effects(), stack.execution(execution_id)["completed_tool_calls"]) == ([], [])


def test_a_pod_that_is_stopping_leaves_the_call_of_its_last_response_to_another(stack):
    pause = Pause()
    stack.script(Reply(pause, Call("ping")), "Done.")
    execution_id = stack.invoke(wait=False)["execution_id"]
    until(lambda: stack.requests)
    os.kill(stack.services.pid("toolpod"), signal.SIGTERM)
    until(lambda: any("Stopping within" in line for line in stack.logs["toolpod"]))
    pause.release()
    until(stack.services.reap)
    stack.services.start()

    assert stack.settled(execution_id)["response"] == "Done."
    assert (stack.activities(execution_id)[1]["tries"], len(stack.effects())) == (1, 1)


def test_a_call_that_no_pod_takes_fails_the_turn_and_a_retry_runs_it_once(own_stack):
    stack, pause = own_stack(toolpod_wait_seconds=1), Pause()
    stack.script(Reply(pause, Call("ping")), "Done.")
    execution_id = stack.invoke(wait=False)["execution_id"]
    pause.wait_reached()
    os.kill(stack.services.pid("toolpod"), signal.SIGTERM)
    until(lambda: any("Stopping within" in line for line in stack.logs["toolpod"]))
    pause.release()

    assert stack.settled(execution_id)["error_code"] == "unavailable"
    call = stack.activities(execution_id)[1]
    assert (call["status"], call["started_at"], stack.effects()) == ("skipped", None, [])

    stack.restart("toolpod")
    assert (stack.retry(execution_id)["response"], len(stack.effects())) == ("Done.", 1)


def test_a_call_whose_claim_is_lost_with_its_stream_runs_once_and_is_recorded_as_scheduled(stack):
    lost = []

    def lose_the_first_claim(message):
        if message.report.HasField("claim") and not lost:
            lost.append(message)
            raise Cut

    stack.tap.from_pod = lose_the_first_claim
    stack.open_gate("a")
    stack.script(Call("charge", {"gate": "a"}), "Done.")

    turn = stack.invoke()

    assert (turn["response"], len(lost), len(stack.effects())) == ("Done.", 1, 1)
    [(detail,)] = stack.sql(
        "SELECT detail FROM activities WHERE execution_id = ? AND kind = 'tool'", turn["execution_id"]
    )
    assert json.loads(detail)["after"] == 1
