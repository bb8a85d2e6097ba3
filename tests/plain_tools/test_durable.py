"""`agentengine.durable` in the pod: steps, progress, and the turn that a tool serves."""

import pytest

from agentengine_testing import Call
from tests.apps.turns import answer, failure, run_call
from tests.support.stack import TOOL_FAILURE, kinds, outputs, until


def instructions_with(stack, **context):
    stack.script("done")
    assert answer(stack.invoke(context=context)) == "done"
    return stack.requests[-1].body["instructions"]


def test_a_tool_knows_its_turn(stack):
    stack.script(Call("whoami"), "done")
    turn = stack.invoke(user_id="ada", context={"plan": 3})
    expected = ("ada", turn["session_id"], turn["execution_id"], True, {"plan": 3}, "Memory", False)
    assert outputs(stack.requests[-1]) == [repr(expected)]


def test_progress_arrives_in_order_while_the_tool_runs(stack):
    stack.script(Call("count_aloud", {"to": 50, "size": 0, "gate": "g"}), "done")
    stream = stack.stream()
    events = stream.read_until(lambda _: kinds(stream.seen).count("progress") == 50)
    numbers = [each["metadata"]["data"]["number"] for each in events if each["chunk_type"] == "progress"]
    assert (numbers, "tool_result" in kinds(events)) == (list(range(50)), False)
    stack.open_gate("g")
    assert kinds(stream.read_all())[-1] == "done"


def test_all_progress_comes_before_the_result(stack):
    stack.open_gate("g")
    stack.script(Call("count_aloud", {"to": 50, "size": 0, "gate": "g"}), "done")
    seen = [kind for kind in kinds(stack.stream().read_all()) if kind in ("progress", "tool_result")]
    assert seen == ["progress"] * 50 + ["tool_result"]


def test_an_event_past_the_size_limit_raises_in_the_tool(stack):
    told, record = run_call(stack, Call("count_aloud", {"to": 1, "size": 6000, "gate": "g"}))
    assert told == TOOL_FAILURE
    assert record["error"].startswith("ValueError: durable.emit('counted'): its data is 6,0")


@pytest.mark.parametrize(
    ("failures", "result"),
    [(2, "Quote(price=1.0, due=datetime.date(2030, 1, 2)) after 3"), (3, "ConnectionError: try 3 failed")],
)
def test_a_step_is_tried_as_often_as_it_asks_under_one_key(stack, failures, result):
    assert instructions_with(stack, step="flaky", failures=failures) == result
    keys = [each["key"] for each in stack.effects()]
    assert keys[0] and keys == [keys[0]] * 3


def test_a_step_that_times_out_raises_in_its_caller(stack):
    assert instructions_with(stack, step="endless").startswith("TimeoutError: It did not end within")


def test_a_step_whose_result_has_no_json_form_fails_the_turn(stack):
    error = failure(stack.invoke(context={"step": "shapeless"}), "unsupported_configuration")
    assert "Step 'shapeless' ran, and its result, a lock, has no JSON form" in error


def test_a_sync_step_in_a_tool_just_runs_off_the_loop(stack):
    stack.script(Call("use_step"), "done")
    turn = stack.invoke()
    assert outputs(stack.requests[-1]) == ["False"]
    assert "step" not in [each["kind"] for each in stack.activities(turn["execution_id"])]


def test_a_runner_in_a_tool_is_part_of_that_call_and_warns_once(stack):
    stack.script(Call("consult"), "Yes.", Call("consult"), "No.", Call("fail", {"count": 1}), "done")
    turn = stack.invoke()
    assert outputs(stack.requests[-1])[:2] == ["Yes.", "No."]
    assert [each["kind"] for each in stack.activities(turn["execution_id"])].count("model") == 4
    # The last call's traceback shows that the log has been read to its end.
    until(lambda: any("it broke" in line for line in stack.logs["toolpod"]))
    [warning] = [line for line in stack.logs["toolpod"] if "Runner of its own" in line]
    assert "outside the journal, usage and policies" in warning and "Agent.as_tool" in warning
