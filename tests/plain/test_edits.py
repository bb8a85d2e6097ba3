"""What callbacks change outside their return value survives a replay, and breaks no later turn."""

import pytest

from agentengine_testing import Call
from tests.plain.scenario import pay
from tests.support.stack import outputs, until

MODULE = "edits"


def test_an_answer_that_a_guardrail_redacts_stays_redacted_on_replay(stack):
    stack.use("edits_answer", context=None)
    stack.script('{"text": "card 4111"}')
    stack.cut_everywhere()

    assert stack.invoke()["response"] == '{"text":"card [card]"}'


def test_an_input_that_a_guardrail_redacts_is_the_same_after_an_approval(stack):
    stack.use("edits_input", context=None)
    stack.script(pay(), "Done.")

    assert stack.resume(stack.invoke("card 4111"))["response"] == "Done."
    assert [request.user_messages for request in stack.requests] == [["scrubbed"]] * 2


def test_an_object_in_a_dict_context_keeps_its_type_and_its_value_across_an_approval(stack):
    stack.use("keeps_a_date", context=None)
    stack.script(pay(), "Done.")

    assert stack.resume(stack.invoke())["response"] == "Done."
    assert stack.requests[0].instructions == stack.requests[1].instructions


def test_a_hook_that_skips_its_events_on_replay_still_sends_the_new_ones(stack):
    stack.use("emits", context=None)
    stack.script(pay(), "Done.")

    events = stack.watch(stack.resume(stack.invoke())["execution_id"]).read_all()

    assert [each["metadata"]["data"] for each in events if each["chunk_type"] == "progress"] == [0, 1]


def test_a_timeout_around_work_in_a_thread_fires(stack):
    stack.use("times_out", context=None)
    stack.script("Done.")
    try:
        assert stack.invoke()["response"] == "Done."
    finally:
        stack.open_gate("thread")


def test_a_cancelled_step_that_ends_after_the_code_still_changes_the_sessions_context(stack):
    stack.use("gives_up", context=None)
    stack.script("Done.", "Again.")
    turn = stack.invoke(wait=False)
    until(lambda: [each for each in stack.activities(turn["execution_id"]) if each["kind"] == "model"])
    stack.open_gate("charge")
    assert stack.settled(turn["execution_id"])["response"] == "Done."

    assert stack.invoke(session_id=turn["session_id"])["response"] == "Again."
    assert stack.seen("context")[-1]["held"] == {"charged": True}


@pytest.mark.parametrize("kind", ["Loose", "LooseModel"])
def test_a_context_whose_own_values_do_not_fit_their_annotations_goes_on(stack, kind):
    stack.use("halves", context=f"tests.plain.apps.edits:{kind}")
    stack.script(Call("add_half"), "One.", Call("add_half"), "Two.")

    assert stack.invoke(session_id=stack.invoke()["session_id"])["response"] == "Two."
    assert outputs(stack.requests[-1]) == ["None 0.5", "None 1.0"]
    assert stack.invoke(context={"count": 0.5})["error_code"] == "invalid_input"


def test_a_resume_whose_context_does_not_fit_keeps_its_approval_for_a_retry(stack):
    stack.use("desk", context="tests.plain.apps.edits:Loose")
    stack.script(pay(), "Done.")
    turn = stack.resume(stack.invoke(), context={"count": "many"})
    assert (turn["error_code"], stack.effects("pay")) == ("invalid_input", [])

    assert stack.retry(turn["execution_id"])["response"] == "Done."
    assert len(stack.effects("pay")) == 1


def test_setting_a_field_of_a_dict_context_says_to_name_its_class(stack):
    stack.use("sets_a_field", context=None)

    assert "`context: module:Class`" in stack.invoke()["error"]


@pytest.mark.parametrize("kind", ["Loose", "LooseModel"])
def test_a_misspelled_field_of_a_requests_context_is_named_in_the_log(stack, kind):
    stack.use("desk", context=f"tests.plain.apps.edits:{kind}")
    stack.script("Done.")

    assert stack.invoke(context={"name": "Ada", "cuont": 2})["response"] == "Done."
    until(lambda: any(f"['cuont'], since {kind} has no" in line for line in stack.logs["runtime"]))
