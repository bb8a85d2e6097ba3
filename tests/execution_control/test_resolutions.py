"""An operator says how a call of unknown outcome ended."""

import pytest

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Reply
from tests.apps.turns import answer, calls, failure
from tests.policies.rules import CARD, guardrail, put
from tests.support.stack import kinds, outputs, until

CALL = "model:0/call:0"


@pytest.fixture
def stack(desk_stack):
    yield desk_stack
    for gate in ("a", "b", "seat"):
        desk_stack.open_gate(gate)


def turn_with_unknown_calls(stack, *gates):
    """A turn whose calls have had their effects, and have run out of time."""
    stack.script(Reply(*(Call("charge", {"gate": gate}) for gate in gates)), "Done.")
    turn = stack.invoke()
    failure(turn, "timeout")
    return turn


def refusal(stack, turn, **body):
    response = stack.http.post(f"/api/v1/executions/{turn['execution_id']}/retry", json=body)
    assert response.status_code in (400, 413), response.text
    assert stack.execution(turn["execution_id"])["status"] == "error"
    return response.json()["error"]


@pytest.mark.parametrize(
    ("given", "told", "status"),
    [
        ({"output": "It went through."}, "It went through.", "completed"),
        ({"output": {"id": 2**63 + 1}}, f'{{"id":{2**63 + 1}}}', "completed"),
        ({"output": None}, "null", "completed"),
        ({"error": "The bank never got it."}, "The bank never got it.", "failed"),
    ],
)
def test_a_turn_goes_on_with_the_resolved_outcome_and_the_call_does_not_run_again(stack, given, told, status):
    turn = turn_with_unknown_calls(stack, "a")

    assert answer(stack.retry(turn["execution_id"], resolved={CALL: given})) == "Done."
    assert (outputs(stack.requests[1]), stack.ran()) == ([told], ["charge a"])
    [call] = calls(stack, turn)
    assert (call["status"], call["resolved_by"]) == (status, "local")
    assert kinds(stack.watch(turn["execution_id"]).read_all()) == ["tool_call", "tool_result", "text", "done"]


def test_each_unknown_call_needs_a_decision(stack):
    turn = turn_with_unknown_calls(stack, "a", "b")
    resolved = {CALL: {"output": "paid"}}
    assert "or say how model:0/call:1 ended in resolved" in refusal(stack, turn, resolved=resolved)

    stack.retry(turn["execution_id"], resolved=resolved, rerun_unknown=True)

    assert sorted(stack.ran()) == ["charge a", "charge b", "charge b"]
    first, second = calls(stack, turn)
    assert (first["output"], second["status"], len(second["earlier_tries"])) == ("paid", "unknown", 1)


def test_a_call_whose_late_result_has_arrived_cannot_be_resolved(stack):
    turn = turn_with_unknown_calls(stack, "a")
    stack.open_gate("a")
    until(lambda: calls(stack, turn)[0]["status"] == "completed")

    assert "which is completed" in refusal(stack, turn, resolved={CALL: {"error": "It failed."}})
    assert answer(stack.retry(turn["execution_id"])) == "Done."
    assert outputs(stack.requests[1]) == ["{'charged': 'a'}"]


def test_a_bad_resolution_changes_nothing(stack):
    turn = turn_with_unknown_calls(stack, "a")
    for resolved, cause in [
        ({"model:9": {"output": 1}}, f"Name only calls whose outcome is unknown: {CALL}"),
        ({CALL: {}}, "either output or error"),
        ({CALL: {"output": 1, "error": "No."}}, "either output or error"),
        ({CALL: {"error": " "}}, "is malformed"),
        ({CALL: {"result": 1}}, "unknown field `result`"),
        ({CALL: {"output": "x" * 100_001}}, "--max-tool-bytes"),
    ]:
        assert cause in refusal(stack, turn, resolved=resolved)

    assert calls(stack, turn)[0]["status"] == "unknown"


def test_the_policies_on_a_tools_output_apply_to_a_resolved_output(stack):
    put(stack, guardrail("modify", "tool_output"), guardrail("block", "tool_output", pattern="secret"))
    turn = turn_with_unknown_calls(stack, "a")

    assert "guardrail 'block' blocked" in refusal(stack, turn, resolved={CALL: {"output": "a secret"}})
    stack.retry(turn["execution_id"], resolved={CALL: {"output": f"Charged {CARD}"}})
    assert outputs(stack.requests[1]) == ["Charged [CARD]"]


@pytest.mark.parametrize(
    ("given", "output"),
    [({"output_json": '{"seat": 7}'}, '{"seat":7}'), ({"error": "Sold out."}, '"not booked: Sold out."')],
)
def test_a_resolved_step_returns_the_output_or_raises_the_error(stack, given, output):
    turn = stack.start("booking")
    failure(turn, "timeout")
    [step] = stack.activities(turn["execution_id"])

    resolved = {step["path"]: api.Resolution(**given)}
    done = stack.grpc.RetryExecution(
        api.RetryExecutionRequest(execution_id=turn["execution_id"], resolved=resolved)
    )

    assert (done.output_json, stack.ran()) == (output, ["book seat"])


def test_a_step_that_runs_again_is_no_longer_shown_as_resolved(stack):
    turn = stack.start("careless_booking")
    [step] = stack.activities(turn["execution_id"])
    # This makes it look like a rerunnable step that has lost its pod on every try.
    stack.sql("UPDATE activities SET rerunnable = 1 WHERE execution_id = ?", turn["execution_id"])
    failure(stack.retry(turn["execution_id"], resolved={step["path"]: {"error": "Sold out."}}), "agent_error")
    stack.open_gate("seat")

    assert stack.retry(turn["execution_id"])["output"] == {"seat": 1}
    [step] = stack.activities(turn["execution_id"])
    assert (step["earlier_tries"][0]["error"], step.get("resolved_by")) == ("Sold out.", None)
