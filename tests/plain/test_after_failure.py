"""`after_failure`: what the next turn's model is told of a turn that failed after a tool had run."""

import pytest

from agentengine_testing import Call, Fail, Pause, Reply
from tests.apps.turns import answer, failure
from tests.plain.scenario import pay
from tests.support.stack import until

MODULE = "sessions"

PAID = ["Pay", 'pay {"amount": 5}', "paid 5"]


def told(request):
    """The request's conversation, with one text for each item."""
    return [_text(item) for item in request.body["input"]]


def _text(item):
    if item.get("type") == "function_call":
        return f"{item['name']} {item['arguments']}"
    text = item.get("output") or item["content"]
    return text if isinstance(text, str) else text[0]["text"]


def next_turn(stack, turn, message="Next"):
    stack.script("Done.")
    assert answer(stack.invoke(message, session_id=turn["session_id"])) == "Done."
    return told(stack.requests[-1])


def pays_and_fails(stack):
    stack.script(pay(), Fail(400))
    turn = stack.resume(stack.invoke("Pay"))
    failure(turn, "llm_invocation_failed")
    return turn


def test_an_agent_remembers_a_payment_and_an_app_forgets_it(either_stack):
    stack = either_stack
    stack.use("desk")

    assert next_turn(stack, pays_and_fails(stack)) == (["Next"] if stack.in_app else [*PAID, "Next"])


def test_after_failure_makes_an_agent_forget_and_an_app_remember(either_stack):
    stack = either_stack
    stack.use("desk", durability={"after_failure": "remember" if stack.in_app else "forget"})

    assert next_turn(stack, pays_and_fails(stack)) == ([*PAID, "Next"] if stack.in_app else ["Next"])


@pytest.fixture
def stack(stack):
    stack.use("desk")
    return stack


def test_what_is_remembered_is_committed_with_the_next_turn_and_only_once(stack):
    turn = pays_and_fails(stack)
    assert stack.history(turn["session_id"]) == []
    stack.cut_everywhere()

    next_turn(stack, turn)

    assert [each["content"] for each in stack.history(turn["session_id"]) if each["role"] == "user"] == [
        "Pay",
        "Next",
    ]
    assert next_turn(stack, turn, "Last") == [*PAID, "Next", "Done.", "Last"]


def test_a_turn_in_which_no_tool_ran_is_not_remembered(stack):
    stack.script(pay())
    turn = stack.invoke("Pay")
    stack.cancel(turn["execution_id"])

    assert next_turn(stack, turn) == ["Next"]


def test_a_cancelled_turn_is_remembered(stack):
    pause = Pause()
    stack.script(pay(), Reply(pause, "Paid."))
    turn = stack.resume(stack.invoke("Pay"), wait=False)
    pause.wait_reached()
    stack.cancel(turn["execution_id"])

    assert next_turn(stack, turn) == [*PAID, "Next"]


def test_a_call_that_is_still_running_says_so_even_if_it_ends_during_the_next_turn(stack):
    stack.script(Call("stall"), pay(), "Done.")
    cancelled = stack.invoke("Stall", wait=False)
    until(stack.ran)
    stack.cancel(cancelled["execution_id"])
    turn = stack.invoke("Next", session_id=cancelled["session_id"])
    stack.open_gate("end")
    until(lambda: stack.statuses(cancelled, "tool") != [("stall", "running")])

    assert answer(stack.resume(turn)) == "Done."

    assert ["is still running" in each.tool_outputs[0] for each in stack.requests[1:]] == [True, True]


def test_a_call_whose_output_was_blocked_says_only_that_it_ran(stack):
    stack.script(Call("diary"))
    turn = stack.invoke("Read")
    failure(turn, "policy_denied")

    assert next_turn(stack, turn) == ["Read", "diary {}", "The tool ran. Its result cannot be shown.", "Next"]


def test_two_failures_in_a_row_are_both_remembered_with_their_changes_to_the_context(stack):
    stack.script(*(step for note in ("tea", "jam") for step in (Call("remember", {"note": note}), Fail(400))))
    turn = stack.invoke("One", context={"name": "Ada"})
    failure(stack.invoke("Two", session_id=turn["session_id"]), "llm_invocation_failed")

    assert next_turn(stack, turn) == [
        *("One", 'remember {"note": "tea"}', "Ada has 1 notes"),
        *("Two", 'remember {"note": "jam"}', "Ada has 2 notes"),
        "Next",
    ]
    next_turn(stack, turn)
    assert [each.instructions.count("notes=['tea', 'jam'])") for each in stack.requests[-2:]] == [1, 1]


def test_a_call_whose_outcome_is_unknown_says_so(stack):
    stack.use("desk", tools={"stall": {"timeout": 0.1, "on_unknown_outcome": "fail"}})
    stack.script(Call("stall"))
    turn = stack.invoke("Stall")
    failure(turn, "timeout")

    assert "its outcome is unknown" in next_turn(stack, turn)[2]
    stack.open_gate("end")
