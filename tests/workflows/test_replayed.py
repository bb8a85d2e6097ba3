"""What workflow code holds is the same after a replay, and its errors keep their meaning."""

import pytest

from agentengine_testing import Call, Fail
from tests.apps.turns import answer, failure
from tests.workflows.stack import output

MODULE = "replayed"


@pytest.mark.parametrize(
    ("name", "expected", "requests", "ran"),
    [
        ("main", "re: why", 1, ["note re: why"]),
        ("contexts", ["gold", "gold"], 2, []),
        ("sessions_side_by_side", 8, 8, []),
        ("a_hook_that_sleeps", "re: hello", 1, []),
        ("a_lock_between_threads", ["re: a", "re: b"], 2, []),
        ("a_step_in_an_executor", "once", 0, ["note once"]),
        ("a_thread_under_a_timeout", "parsed", 0, ["note parsed"]),
    ],
)
def test_a_replayed_workflow_ends_as_it_would_without_a_replay(stack, name, expected, requests, ran):
    stack.echo()

    turn = stack.start(name)
    while turn["status"] == "suspended":
        turn = stack.skip(turn)

    assert (output(turn), len(stack.requests), stack.ran()) == (expected, requests, ran)


def test_a_later_sleep_may_take_the_path_of_one_that_a_deploy_has_removed(stack):
    turn = stack.start("a_sleep_that_moves")
    stack.open_gate("deployed")

    assert (output(stack.skip(turn)), stack.ran()) == ("second", ["note first", "note second"])


def test_a_context_that_cannot_reach_a_tool_is_refused_only_for_a_tool_that_takes_it(stack):
    stack.script(Call("lookup", {"item": "a"}), Call("tier"))

    error = failure(stack.start("a_plain_context_for_a_tool"), "unsupported_configuration")

    assert error.startswith("Tool 'tier': it takes the run context, and a Plain cannot cross")
    assert stack.ran() == ["lookup a"]


def test_an_error_in_a_task_group_keeps_its_code_and_can_be_retried(stack):
    stack.script(Fail(400), "Hello.")
    turn = stack.start("failing_in_a_group")

    failure(turn, "llm_invocation_failed")
    assert stack.retry(turn["execution_id"])["status"] == "completed"


def test_an_uncaught_asyncio_timeout_says_what_to_write(stack):
    assert "a timeout= of its own" in failure(stack.skip(stack.start("timing_out")), "timeout")


def test_a_streamed_run_past_max_turns_has_failed(stack):
    stack.script(Call("lookup", {"item": "a"}))
    turn = stack.start("streaming_too_long")

    assert "raise max_turns on its run" in failure(turn, "max_turns_exceeded")
    [run] = [each for each in stack.activities(turn["execution_id"]) if each["kind"] == "run"]
    assert (run["status"], run["error"]) == ("failed", "It raised MaxTurnsExceeded.")


def test_a_workflow_tool_that_raises_has_failed_until_a_retry_completes_it(stack):
    stack.use("desk")
    stack.script(Call("strict"), "Done.")
    turn = stack.invoke()
    assert "Step 'fragile'" in stack.activities(turn["execution_id"])[1]["error"]

    stack.open_gate("fixed")

    assert answer(stack.retry(turn["execution_id"])) == "Done."
    assert (stack.requests[-1].tool_outputs, stack.statuses(turn, "workflow")) == (
        ["whole"],
        [("strict", "completed")],
    )
