"""The project's policies cover a workflow's runs, steps, questions and output."""

from datetime import UTC, datetime, timedelta

import pytest

from agentengine_testing import Call
from tests.apps.turns import answer, failure
from tests.policies.rules import APPROVE, CARD, DENY, agree, guardrail, matches, policy, put, readable, review
from tests.workflows.stack import output

MODULE = "tools"
# These workflows reverse their input, so that only what they write holds the text that a policy seeks.
BACKWARDS = CARD[::-1]


def test_output_is_redacted_or_blocked(stack):
    put(stack, guardrail("modify", "llm_output", pattern=CARD))
    turn = stack.start("saying", input=BACKWARDS)
    assert output(turn)["said"] == "[CARD]"
    assert matches(stack, turn["execution_id"]) == [("output", "modify", "modify", "llm_output")]
    assert CARD not in readable(stack, turn["execution_id"])

    put(stack, guardrail("block", "llm_output", pattern=CARD))
    turn = stack.start(input=BACKWARDS)

    failure(turn, "policy_denied")
    assert CARD not in readable(stack, turn["execution_id"])


@pytest.mark.parametrize("decision", [APPROVE, DENY])
def test_output_waits_for_its_review_and_is_what_the_reviewer_saw(stack, decision):
    put(stack, review())
    turn = stack.start("saying", input="yksir")
    [wait] = turn["interrupts"]
    held = stack.get(f"/api/v1/executions/{turn['execution_id']}/interrupts/{wait['id']}")["interrupt"]
    assert "risky" not in readable(stack, turn["execution_id"])

    turn = stack.resume(turn, {wait["id"]: decision})

    if decision == APPROVE:
        assert answer(turn) == held["held_response"]["text"] and output(turn)["said"] == "risky"
    else:
        failure(turn, "policy_denied")
        assert "risky" not in readable(stack, turn["execution_id"])


def test_a_question_is_redacted_blocked_or_reviewed(stack):
    put(stack, guardrail("modify", "llm_output", pattern=CARD), review())
    turn = stack.start("asking", input=BACKWARDS)
    assert turn["interrupts"][0]["value"]["question"]["prompt"] == "[CARD]"
    assert output(stack.answer(turn, "no")) == "no"
    assert CARD not in readable(stack, turn["execution_id"])

    turn = stack.start(input="yksir")
    assert "risky" not in readable(stack, turn["execution_id"])
    turn = stack.resume(turn, agree(turn))
    assert turn["interrupts"][0]["value"]["question"]["prompt"] == "risky"
    assert output(stack.answer(turn, "no")) == "no"

    put(stack, guardrail("block", "llm_output", pattern=CARD))
    turn = stack.start(input=BACKWARDS)
    failure(turn, "policy_denied")
    assert CARD not in readable(stack, turn["execution_id"])


@pytest.mark.parametrize("decision", [APPROVE, DENY])
def test_a_runs_response_is_reviewed_while_other_work_runs(stack, decision):
    put(stack, review())
    stack.script("risky")
    turn = stack.when(stack.start("beside_a_step", wait=False), lambda latest: latest.get("interrupts"))
    assert turn["status"] == "running"

    stack.reply(turn, turn["interrupts"][0], decision, wait=False)
    stack.open_gate("gate")

    turn = stack.ended(turn)
    assert output(turn) == [5, "gate"] if decision == APPROVE else failure(turn, "policy_denied")


def test_a_step_is_screened_as_a_tool_is(stack):
    put(stack, guardrail("modify", "tool_input", "tool_output", pattern=CARD))

    stack.start("fetching", input=[CARD, BACKWARDS])

    assert stack.ran() == ["fetch [CARD]", f"fetch {BACKWARDS}"]
    assert [each["text"] for each in stack.seen("fetched")] == ["]DRAC[", "[CARD]"]


@pytest.mark.parametrize(
    ("rule", "ran"),
    [
        (policy("AUTHORIZED_TOOLS", ["note"]), []),
        (policy("MAX_TOOL_CALLS_PER_EXECUTION", 2), ["fetch a", "fetch b"]),
        (guardrail("block", "tool_input", pattern="c"), ["fetch a", "fetch b"]),
    ],
)
def test_a_denied_step_cannot_be_caught(stack, rule, ran):
    put(stack, rule)
    stack.cut_everywhere()

    failure(stack.start("fetching", input=["a", "b", "c"]), "policy_denied")

    assert stack.ran() == ran


def test_a_budget_counts_every_run(stack):
    put(stack, policy("MAX_LLM_CALLS_PER_EXECUTION", 3))
    stack.echo()

    assert output(stack.start("writing", input=3)) == 3
    failure(stack.start(input=4), "policy_denied")


def test_a_workflow_tool_is_screened_and_counted_as_a_tool_is(stack):
    stack.use("main")
    put(stack, guardrail("modify", "tool_input", "tool_output"), policy("MAX_TOOL_CALLS_PER_EXECUTION", 1))
    stack.script(Call("clarify", {"question": f"Is it {CARD}?"}), Call("clarify", {"question": "Sure?"}))
    turn = stack.invoke()
    assert turn["interrupts"][0]["value"]["question"]["prompt"] == "Is it [CARD]?"

    assert "MAX_TOOL_CALLS" in failure(stack.answer(turn, f"Yes, {CARD}"), "policy_denied")
    assert stack.requests[-1].tool_outputs == ["Yes, [CARD]"]

    put(stack, policy("AUTHORIZED_TOOLS", ["lookup"]))
    stack.script(Call("clarify", {"question": "Who?"}))
    failure(stack.invoke(), "policy_denied")


def test_a_held_question_shows_its_choices_and_is_held_again_after_a_retry(stack):
    put(stack, review())
    turn = stack.start("asking_beside_a_signal", input="yksir")
    stack.signal(turn, "first")

    for is_last in (False, True):
        turn = stack.suspended(turn)
        [wait] = turn["interrupts"]
        held = stack.get(f"/api/v1/executions/{turn['execution_id']}/interrupts/{wait['id']}")["interrupt"]
        assert "risky" in held["held_response"]["text"]
        released = datetime.now(UTC)
        turn = stack.resume(turn, agree(turn))
        until = datetime.fromisoformat(turn["interrupts"][0]["value"]["question"]["until"])
        assert until >= released + timedelta(hours=1)
        if not is_last:
            failure(stack.skip(turn), "timeout")
            stack.retry(turn["execution_id"])

    assert output(stack.answer(turn, "other")) == "other"


def test_nothing_else_is_asked_once_the_output_is_held(stack):
    put(stack, review())
    turn = stack.start("racing_to_an_output")

    stack.signal(turn, "go", "yksir")

    turn = stack.suspended(turn)
    assert [list(each["value"]) for each in turn["interrupts"]] == [["guardrail_review"]]
    assert output(stack.resume(turn, agree(turn))) == "risky"


def test_an_answer_that_code_puts_in_the_history_is_screened(stack):
    put(stack, guardrail("modify", "llm_output", pattern=CARD))
    turn = stack.start("writing_history", input=BACKWARDS)
    assert [each["content"] for each in stack.history(turn["session_id"])] == ["[CARD]"]

    put(stack, guardrail("block", "llm_output", pattern=CARD))

    failure(stack.start(input=BACKWARDS), "policy_denied")
