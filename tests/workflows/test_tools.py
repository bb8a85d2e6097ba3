"""Tools that are marked `@durable.workflow`."""

import pytest
from agents import function_tool

from agentengine import durable
from agentengine_testing import Call, Fail, Reply
from tests.apps.turns import answer, failure
from tests.policies.rules import readable
from tests.support.stack import TOOL_FAILURE, kinds, text_of
from tests.workflows.stack import echo

MODULE = "tools"


@pytest.fixture
def stack(stack):
    stack.use("main")
    return stack


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_chat_agent_asks_its_user(stack, is_cut):
    stack.script(Reply(Call("clarify", {"question": "vary"}), Call("lookup", {"item": "a"})), "Tea it is.")
    if is_cut:
        stack.cut_everywhere()
    turn = stack.invoke()

    turn = stack.resume(turn, {turn["interrupts"][0]["id"]: {"answer": "tea"}})

    assert answer(turn) == "Tea it is." and "output" not in turn
    told, looked_up = stack.requests[-1].tool_outputs
    assert told.startswith("tea (") and looked_up == "value of a"
    assert [each["content"] for each in stack.history(turn["session_id"])][2:4] == [told, looked_up]
    events = stack.watch(turn["execution_id"]).read_all()
    assert kinds(events) == [*["tool_call"] * 2, *["tool_result"] * 2, "text", "done"]
    assert stack.statuses(turn, "workflow", "question") == [("clarify", "completed"), ("", "completed")]
    [(context,)] = stack.sql("SELECT context FROM turns WHERE execution_id = ?", turn["execution_id"])
    assert b'"notes":["tea"]' in context


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_tool_starts_a_job_and_waits_for_its_callback(stack, is_cut):
    stack.script(Call("run_job", {"name": "build"}), echo, "Built.")
    if is_cut:
        stack.cut_everywhere()
    turn = stack.invoke()
    assert (stack.ran(), "waiting_for" in turn) == ([], False)

    turn = stack.resume(turn)
    assert [each["name"] for each in turn["waiting_for"]] == ["finished"]
    stack.restart()
    stack.signal(turn, "finished", "all green")

    assert answer(stack.ended(turn)) == "Built."
    assert stack.ran() == ["note started build"]
    assert stack.requests[-1].tool_outputs == ["{'summary': 're: all green'}"]
    events = stack.watch(turn["execution_id"]).read_all()
    assert text_of(events, "run_job#0/run:writer#0") == "re: all green"
    assert "run_job#0/writer#0" in {each["metadata"].get("source") for each in events}


def test_a_rejected_workflow_tool_does_not_begin(stack):
    stack.script(Call("run_job", {"name": "build"}), "Then not.")
    turn = stack.invoke()

    assert answer(stack.resume(turn, {turn["interrupts"][0]["id"]: {"confirmed": False}})) == "Then not."
    assert (stack.ran(), stack.statuses(turn, "workflow")) == ([], [("run_job", "rejected")])


def test_a_sync_tools_run_waits_for_its_own_approval(stack):
    stack.script(Call("settle"), Call("pay", {"amount": 3}), "Paid.", "Settled.")

    assert answer(stack.resume(stack.invoke())) == "Settled."
    assert (stack.ran(), stack.requests[-1].tool_outputs) == (["pay 3"], ["Paid."])


def test_two_questions_are_answered_one_at_a_time(stack):
    stack.script(Reply(*(Call("clarify", {"question": each}) for each in "AB")), "Thanks.")
    turn = stack.invoke()

    turn = stack.resume(turn, {turn["interrupts"][1]["id"]: {"answer": "b"}})

    assert answer(stack.answer(turn, "a")) == "Thanks."
    assert stack.requests[-1].tool_outputs == ["a", "b"]


def test_errors_and_timeouts_reach_the_model_as_under_the_sdk(stack):
    bad = Reply(Call("clarify", {"question": 5}), Call("clarify", "{not json"))
    stack.script(bad, Call("hurried"), Call("run_job", {"name": "slow"}), "Sorry.")

    turn = stack.skip(stack.resume(stack.skip(stack.invoke())))

    assert answer(turn) == "Sorry."
    timed_out = "Tool 'hurried' timed out after 3600 seconds."
    assert stack.requests[-1].tool_outputs == [TOOL_FAILURE, TOOL_FAILURE, timed_out, TOOL_FAILURE]
    assert "No signal 'finished' came in time" in stack.activities(turn["execution_id"])[-5]["error"]


def test_a_tools_guardrail_keeps_its_runs_text_from_callers(stack):
    stack.script(Call("gossip"), "It is 4471.", "Nothing.")

    events = stack.stream().read_all()

    assert "4471." not in str(events)
    assert stack.requests[-1].tool_outputs == ["Withheld."]


def test_the_next_turn_is_told_of_a_workflow_tool_that_ran_in_a_failed_one(stack):
    stack.script(Call("clarify", {"question": "Which?"}), Fail(400), "Tea, as you said.")
    turn = stack.answer(stack.invoke(), "tea")
    failure(turn, "llm_invocation_failed")
    assert [each["result"] for each in turn["completed_tool_calls"]] == ["tea"]

    stack.invoke("And?", session_id=turn["session_id"])

    assert stack.requests[-1].tool_outputs == ["tea"]


def test_an_ordinary_tool_that_waits_is_told_to_be_a_workflow(stack):
    stack.script(Call("unmarked"), "Sorry.")

    turn = stack.invoke()

    assert "Mark the tool @durable.workflow" in readable(stack, turn["execution_id"])
    [seen] = stack.seen("now")
    assert seen["year"] >= 2025 and (seen["version"], seen["patched"]) == (4, True)


def test_an_apps_workflow_tool_gives_canonical_json(stack):
    stack.use("app", version="2")
    stack.script(Call("count", {"things": 1}), Call("count", {"things": ["cups"]}), "Three.")

    assert answer(stack.answer(stack.invoke(), 3)) == "Three."
    assert stack.requests[-1].tool_outputs == [TOOL_FAILURE, '{"count":3,"things":["cups"]}']


def test_the_decorators_in_the_wrong_order_are_refused():
    with pytest.raises(TypeError, match="under @function_tool"):
        durable.workflow(function_tool(lambda: None, name_override="tool"))


async def test_outside_a_turn_time_and_random_values_work_and_waits_raise():
    began = durable.now()
    await durable.sleep(0.01)

    assert (durable.now() - began).total_seconds() >= 0.009
    assert durable.uuid4() != durable.uuid4() and durable.random().random() != durable.random().random()
    with pytest.raises(RuntimeError, match="outside a turn"):
        await durable.ask("Who?")
    with pytest.raises(ValueError, match="is no time"):
        await durable.sleep("1h")
    with pytest.raises(ValueError, match="name is 'a/b'"):
        await durable.wait_for_signal("a/b")
    with pytest.raises(TypeError, match="has no JSON form"):
        await durable.ask("Who?", Exception)
