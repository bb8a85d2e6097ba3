"""The first three rules of replay: the order of completion, divergence, and that the record wins."""

import pytest

from agentengine_testing import Call, Reply
from tests.apps.turns import answer, failure
from tests.plain.scenario import pay
from tests.support.stack import until

MODULE = "replay"


def start(stack, agent, *script):
    stack.use(agent)
    stack.script(*script)
    return stack.invoke(wait=False)


def approve(stack, turn):
    """Its code runs again from the start, with every recorded outcome ready at once."""
    assert answer(stack.resume(stack.suspended(turn))) == "Done."


def ended_steps(stack, turn):
    return sum(status == "completed" for _, status in stack.statuses(turn, "step"))


@pytest.mark.parametrize(("agent", "steps_per_gate"), [("gathering", 2), ("as_completed", 1)])
@pytest.mark.parametrize("order", ["cab", "bca"])
def test_outcomes_are_replayed_in_their_order_of_completion(stack, agent, steps_per_gate, order):
    turn = start(stack, agent, pay(), "Done.")
    for count, gate in enumerate(order, 1):
        stack.open_gate(gate)
        until(lambda count=count: ended_steps(stack, turn) == count * steps_per_gate)

    approve(stack, turn)

    assert [each["order"] for each in stack.seen("order")] == [list(order)] * 2
    assert len(stack.ran()) == 3 * steps_per_gate + 1


def test_a_sleep_keeps_its_place_in_the_order(stack):
    turn = start(stack, "sleeping", pay(), "Done.")
    until(lambda: ended_steps(stack, turn))
    stack.open_gate("a")

    approve(stack, turn)

    assert [each["order"] for each in stack.seen("order")] == [["slept", "a"]] * 2


def test_a_timeout_fires_again_on_replay_though_the_step_has_ended(stack):
    turn = start(stack, "timing_out", pay(), "Done.")
    until(lambda: stack.seen("result"))
    stack.open_gate("a")

    approve(stack, turn)

    assert [each["result"] for each in stack.seen("result")] == ["timed out"] * 2


def test_a_step_that_code_cancels_before_a_pod_claims_it_never_starts(stack):
    stack.use("timing_out")
    stack.services.kill("toolpod")
    turn = start(stack, "timing_out", pay(), "Done.")
    until(lambda: stack.seen("result"))
    stack.open_gate("a")
    stack.services.start()

    approve(stack, turn)

    assert stack.ran() == ["pay 5"]


def test_a_claimed_step_that_code_cancels_is_settled_before_the_turn_ends(stack):
    turn = start(stack, "cancelling_a_step", "Done.")
    until(lambda: len(stack.ran()) == 2)
    stack.open_gate("cancel")
    until(lambda: stack.statuses(turn, "model") == [("scripted", "completed")])
    assert stack.execution(turn["execution_id"])["status"] == "running"

    stack.open_gate("slow")

    assert answer(stack.settled(turn["execution_id"])) == "Done."
    assert stack.statuses(turn, "step") == [("wait_for", "completed")] * 2


def test_a_wait_that_code_cancels_is_withdrawn(stack):
    turn = start(stack, "cancelling_a_wait", pay(1, "withdrawn"), pay(2), "Done.")
    until(lambda: stack.statuses(turn, "tool"))
    stack.open_gate("cancel")

    assert [each["value"]["tool_call"]["call_id"] for each in stack.suspended(turn)["interrupts"]] == ["pay"]
    approve(stack, turn)
    assert stack.ran() == ["wait_for cancel", "pay 2"]


@pytest.mark.parametrize(
    ("change", "where"),
    [
        ("adds a step", "step:note#0"),
        ("drops a step", "step:note#0"),
        ("changes arguments", "step:note#0"),
        ("changes an input", "run:helper#0/model:0"),
    ],
)
def test_code_that_diverges_fails_before_any_new_effect_and_can_be_restored(stack, change, where):
    turn = stack.suspended(start(stack, "desk", "Helped.", pay(), "Done."))
    stack.open_gate(change)

    assert where in failure(stack.resume(turn), "nondeterministic")
    assert (stack.ran(), len(stack.requests)) == (["note first"], 2)

    (stack.folder / "gates" / change).unlink()
    stack.retry(turn["execution_id"])
    assert answer(stack.settled(turn["execution_id"])) == "Done."
    assert stack.ran() == ["note first", "pay 5"]


def test_the_time_in_instructions_and_a_random_on_handoff_survive_an_approval(either_stack):
    stack = either_stack
    stack.cut_everywhere()

    approve(stack, start(stack, "drawing", Call("transfer_to_dated"), Call("board"), "Done."))

    [boarded] = stack.effects()
    assert [each.instructions.split()[-1] for each in stack.requests[1:]] == [f"{boarded['seat']}."] * 2
    assert {each["replaying"] for each in stack.seen("instructions")} == {False}


def test_a_replay_keeps_the_recorded_tools_and_need_for_approval(either_stack):
    stack = either_stack
    calls = [Call(name, {"name": name}, id=name) for name in ("by_day", "asks_by_night", "asks_by_day")]
    turn = stack.suspended(start(stack, "by_the_hour", Reply(*calls), "Done."))
    stack.open_gate("night")

    [asked] = turn["interrupts"]
    assert answer(stack.resume(turn, {asked["id"]: {"confirmed": False}})) == "Done."

    assert sorted(stack.ran()) == ["act asks_by_night", "act by_day"]
    assert ["by_day" in each.tool_names for each in stack.requests] == [True, False]


def test_a_replay_keeps_a_guardrails_verdict_and_gives_its_output_info_as_json(either_stack):
    stack = either_stack
    turn = stack.suspended(start(stack, "reading_a_verdict", "Come in.", pay(), "Done."))
    stack.open_gate("night")

    approve(stack, turn)

    assert [each["info"] for each in stack.seen("verdict")] == [
        "{'since': datetime.date(2031, 5, 4)}",
        "{'since': '2031-05-04'}",
    ]
    assert (len(stack.seen("guardrail")), stack.ran()) == (1, ["note checked", "pay 5"])


def test_a_hook_that_runs_again_is_told_so_and_its_log_is_muted(stack):
    approve(stack, start(stack, "logging_", pay(), "Done."))
    assert [each["replaying"] for each in stack.seen("hook")] == [False, True]

    # Once the runtime has stopped, all of its log has been read.
    stack.services.stop("runtime")
    assert sum("The hook has started." in line for line in stack.logs["runtime"]) == 1
