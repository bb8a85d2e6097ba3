"""The run context between requests and parallel tools, the last agent, and `tools:` in agent.yaml."""

import json

import pytest

from agentengine_testing import Call, Reply
from tests.access.guarded import GuardedStack
from tests.apps.turns import answer, calls, failure
from tests.plain.scenario import pay
from tests.plain.stack import CUSTOMER
from tests.support.stack import approve_all, until

MODULE = "sessions"


def contexts(stack):
    """The context that each model call's instructions show."""
    return [each.instructions.split(" ", 2)[2] for each in stack.requests]


def customer(name="guest", seat=0, notes=()):
    return f"Customer(name={name!r}, seat={seat}, notes={list(notes)})"


def remember(note):
    return Call("remember", {"note": note})


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_resumes_context_holds_for_all_that_has_yet_to_run(either_stack, is_cut):
    stack = either_stack
    stack.use("desk")
    stack.script(remember("tea"), pay(), remember("jam"), pay(6, "again"), "Done.", "Bye.")
    if is_cut:
        stack.cut_everywhere()

    turn = stack.resume(stack.invoke(context={"name": "Ada", "seat": 1}), context={"name": "Bo"})
    assert answer(stack.resume(turn, context={"seat": 2})) == "Done."
    stack.invoke(session_id=turn["session_id"])

    assert contexts(stack) == [
        customer("Ada", 1),
        customer("Ada", 1, ["tea"]),
        customer("Bo", 1, ["tea"]),
        customer("Bo", 1, ["tea", "jam"]),
        *[customer("Bo", 2, ["tea", "jam"])] * 2,
    ]
    assert stack.requests[-1].tool_outputs[::2] == ["Ada has 1 notes", "Bo has 2 notes"]


def test_a_branch_has_a_context_of_its_own(stack):
    stack.use("desk")
    stack.script(remember("tea"), "Noted.", remember("jam"), "Noted.", "Bye.")
    session_id = stack.invoke()["session_id"]

    stack.invoke(session_id=stack.branch(session_id))
    stack.invoke(session_id=session_id)

    assert contexts(stack)[-2:] == [customer(notes=["tea", "jam"]), customer(notes=["tea"])]


def test_a_context_that_does_not_fit_fails_the_turn_and_the_session_goes_on(stack):
    stack.use("desk")
    stack.script("Hello.", "Bye.")
    session_id = stack.invoke(context={"seat": 1})["session_id"]

    error = failure(stack.invoke(session_id=session_id, context={"seat": "aisle"}), "invalid_input")

    assert "does not fit Customer: seat: " in error
    assert answer(stack.invoke(session_id=session_id)) == "Bye."
    assert contexts(stack) == [customer(seat=1)] * 2


def test_a_resumes_context_that_does_not_fit_fails_the_turn_before_the_tool_runs(stack):
    stack.use("desk")
    stack.script(pay())

    error = failure(stack.resume(stack.invoke(), context={"seat": "aisle"}), "invalid_input")

    assert error.startswith("The resume's context") and "does not fit Customer: seat: " in error
    assert stack.ran() == []


def test_parallel_tools_keep_both_appends_and_the_later_value_with_a_note(stack):
    stack.use("desk")
    stack.script(Reply(Call("held", {"gate": "late"}), Call("held", {"gate": "early"})), pay(), "Done.")
    turn = stack.invoke(wait=False)
    until(lambda: len(stack.ran()) == 2)
    stack.open_gate("early")
    until(lambda: ("held", "completed") in stack.statuses(turn, "tool"))
    stack.open_gate("late")

    assert answer(stack.resume(stack.suspended(turn))) == "Done."

    assert contexts(stack)[1:] == [customer("late", notes=["early", "late"])] * 2
    late, early, _ = calls(stack, turn)
    assert (len(late["notes"]), early["notes"]) == (1, [])
    assert "name" in late["notes"][0] and "replaced" in late["notes"][0]


def test_a_session_whose_agent_has_left_the_graph_goes_on_from_the_entrypoint(either_stack):
    stack = either_stack
    stack.use("desk")
    stack.script(Call("transfer_to_billing"), "Hello.", "Bye.")
    session_id = stack.invoke()["session_id"]
    stack.use("without_billing")

    turn = stack.invoke(session_id=session_id)

    if stack.in_app:
        assert "'billing', which the app no longer has" in failure(turn, "invalid_state")
    else:
        assert answer(turn) == "Bye."
        assert [each.instructions.split(":")[0] for each in stack.requests] == ["desk", "billing", "desk"]


def test_without_a_context_class_an_agent_keeps_a_dict_and_an_app_keeps_nothing(either_stack):
    stack = either_stack
    stack.use("desk", context=None)
    stack.script(pay(), "Done.", "Bye.")

    turn = stack.resume(stack.invoke(context={"name": "Ada"}), context={"name": "Bo"})
    stack.invoke(session_id=turn["session_id"], context={"tier": "gold"})

    kept = [{"name": "Ada"}, {"name": "Bo"}, {"name": "Bo", "tier": "gold"}]
    not_kept = [{"name": "Ada"}, {"name": "Ada"}, {"tier": "gold"}]
    assert contexts(stack) == list(map(repr, not_kept if stack.in_app else kept))


TOOLS = {
    "sign_in": {"needs_approval": True, "redact_fields": ["password"]},
    "pay": {"needs_approval": False},
    "stall": {"timeout": 0.1, "on_unknown_outcome": "fail"},
}


def test_agent_yaml_adds_an_approval_and_hides_a_field_but_removes_no_approval(stack):
    stack.use("desk", tools=TOOLS)
    stack.script(Reply(Call("sign_in", {"user": "ada", "password": "hunter2"}), pay()), "Done.")

    turn = stack.invoke()

    assert (len(turn["interrupts"]), stack.ran()) == (2, [])
    assert answer(stack.resume(turn)) == "Done."
    assert calls(stack, turn)[0]["input"]["user"] == "ada"
    assert "hunter2" not in json.dumps(stack.activities(turn["execution_id"]))
    assert sorted(stack.ran()) == ["pay 5", "sign_in ada hunter2"]


def test_agent_yaml_gives_a_tool_a_timeout_and_a_rule_for_an_unknown_outcome(stack):
    stack.use("desk", tools=TOOLS)
    stack.script(Call("stall"))

    turn = stack.invoke()
    stack.open_gate("end")

    failure(turn, "timeout")
    assert stack.statuses(turn, "tool") == [("stall", "unknown")]


class GuardedPlainStack(GuardedStack):
    def write_manifest(self, keys):
        entrypoint = "tests.plain.apps.sessions:desk"
        super().write_manifest({"name": "shop", "entrypoint": entrypoint, "context": CUSTOMER})


def test_a_resume_needs_invoke_to_change_the_context(shared_stack):
    stack = shared_stack(GuardedPlainStack)
    stack.script(pay(), "Done.")
    turn = stack.invoke()
    resume = {"session_id": turn["session_id"], "resume_map": approve_all(turn)}

    refused = stack.send_as("approve", "POST", "/invoke", resume | {"context": {"name": "Bo"}})

    assert (refused.code, stack.effects()) == ("PERMISSION_DENIED", [])
    assert stack.send_as("approve", "POST", "/invoke", resume).code == "OK"
    assert answer(stack.settled(turn["execution_id"])) == "Done."
    assert contexts(stack) == [customer()] * 2
