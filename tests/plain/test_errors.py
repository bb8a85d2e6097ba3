"""The fourth rule of replay: an activity's error belongs to the code, and the platform's stop does not."""

import pytest

from agentengine_testing import Call, Fail, Reply
from tests.apps.turns import answer, failure
from tests.plain.scenario import pay
from tests.policies.rules import policy, put
from tests.support.stack import until

MODULE = "errors"

LOOKUP = Call("lookup", {"item": "tea"})


@pytest.mark.parametrize(
    ("step", "caught"),
    [
        (Fail(400), ["BadRequestError", 400]),
        (Fail(401), ["AuthenticationError", 401]),
        (Reply(refusal="I will not."), ["ModelRefusalError", None]),
        (LOOKUP, ["MaxTurnsExceeded", None]),
    ],
)
def test_code_catches_a_runs_error_and_gets_it_again_on_replay(stack, step, caught):
    stack.use("desk")
    stack.script(step, pay(), "Done.")

    assert answer(stack.resume(stack.invoke())) == "Done."

    assert [each["error"] for each in stack.seen("caught")] == [caught] * 2
    assert len(stack.requests) == 3


def test_an_apps_failed_judge_cannot_be_caught(app_stack):
    app_stack.script(Fail(400), "Done.")

    failure(app_stack.invoke(), "llm_invocation_failed")

    assert (app_stack.seen("caught"), len(app_stack.requests)) == ([], 1)


def test_code_catches_a_step_error_and_gets_it_again_on_replay(stack):
    stack.use("catching_a_step")
    stack.script(pay(), "Done.")
    turn = stack.invoke()
    stack.open_gate("road")

    assert answer(stack.resume(turn)) == "Done."

    assert [each["error"] for each in stack.seen("caught")] == [["ConnectionError", "the road is closed"]] * 2
    assert stack.ran() == ["ship tea", "pay 5"]


def assert_nothing_started(stack, turn):
    until(lambda: stack.seen("finally"))
    assert "note" not in dict(stack.statuses(turn, "step"))
    assert stack.effects("note") == []


@pytest.mark.parametrize(("gate", "code"), [("unknown", "outcome_unknown"), ("large", "too_large")])
def test_a_failure_of_the_platforms_cannot_be_caught(stack, gate, code):
    stack.use("stubborn")
    stack.open_gate(gate)

    turn = stack.invoke()

    failure(turn, code)
    assert_nothing_started(stack, turn)


def test_a_policys_denial_cannot_be_caught(stack):
    stack.use("stubborn")
    stack.script(LOOKUP)
    put(stack, policy("AUTHORIZED_TOOLS", ["pay"]))
    try:
        turn = stack.invoke()
    finally:
        put(stack)

    failure(turn, "policy_denied")
    assert_nothing_started(stack, turn)


def test_a_cancel_cannot_be_caught(stack):
    stack.use("stubborn")
    stack.open_gate("cancel")
    turn = stack.invoke(wait=False)
    until(stack.ran)

    stack.cancel(turn["execution_id"])

    assert_nothing_started(stack, turn)
    stack.open_gate("end")
    assert stack.settled(turn["execution_id"])["status"] == "cancelled"


def test_a_suspension_cannot_be_caught_and_finally_runs_in_its_place(stack):
    stack.use("stubborn")
    stack.script(pay(), "Paid.", "Done.")
    turn = stack.invoke()
    assert_nothing_started(stack, turn)

    assert answer(stack.resume(turn)) == "Done."

    assert stack.ran() == ["pay 5", "note finally"]


def retried(stack, turn):
    stack.retry(turn["execution_id"])
    return stack.settled(turn["execution_id"])


def test_a_retry_repeats_only_the_failures_that_the_code_did_not_act_on(stack):
    stack.use("shipping")
    stack.script(Fail(400), "Done.")
    turn = stack.invoke()
    assert "Step 'ship' (step:ship#1) raised ConnectionError" in failure(turn, "agent_error")
    stack.open_gate("road")

    failure(retried(stack, turn), "llm_invocation_failed")
    assert answer(retried(stack, turn)) == "Done."

    assert stack.ran() == ["note charged", "ship sample", "note no sample", "ship order", "ship order"]


def test_a_retry_is_refused_once_the_code_has_acted_on_the_error(stack):
    stack.use("refunding")
    turn = stack.invoke()
    failure(turn, "agent_error")
    stack.open_gate("road")

    refused = stack.http.post(f"/api/v1/executions/{turn['execution_id']}/retry", json={})

    assert refused.status_code == 400
    assert "the app's code has acted on that error" in refused.text
    assert stack.ran() == ["ship order", "note refunded"]
