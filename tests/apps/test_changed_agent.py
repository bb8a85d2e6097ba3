"""A deploy lands while a turn is waiting."""

import pytest
from agents import ModelSettings

from agentengine_testing import Call, Reply
from tests.apps.graphs import agent, changed, consulting
from tests.apps.turns import answer, failure
from tests.support.stack import TOOL_FAILURE, outputs
from tests.support.tools import Size


def paying(kit, **options):
    return agent(kit, **{"tools": kit.tools("pay"), **options})


CHANGES = [
    ("instructions", lambda kit: paying(kit, instructions="Be brief.")),
    ("tools", lambda kit: paying(kit, tools=kit.tools("pay", "ping"))),
    ("tools", lambda kit: paying(kit, tools=[changed(*kit.tools("pay"), description="Settle up.")])),
    ("tools", lambda kit: paying(kit, handoffs=[agent(kit, "billing")])),
    ("settings", lambda kit: paying(kit, model_settings=ModelSettings(max_tokens=9))),
    ("settings", lambda kit: paying(kit, model=kit.tuned_model)),
    ("instructions and tools", lambda kit: paying(kit, instructions="Be brief.", tools=kit.tools())),
]


def waiting(stack):
    stack.deploy(paying)
    stack.script(Call("pay", {"amount": 5}), "done")
    turn = stack.invoke()
    assert turn["status"] == "suspended"
    return turn


@pytest.mark.parametrize(
    ("part", "graph"), [*CHANGES, ("settings", lambda kit: paying(kit, output_type=Size))]
)
def test_a_changed_agent_fails_the_replay_and_the_part_is_named(stack, part, graph):
    turn = waiting(stack)
    stack.deploy(graph)
    error = failure(stack.resume(turn), "nondeterministic")
    assert f"activity model:0 of agent 'desk' differs from its record in its {part}." in error
    assert "on_changed_agent: continue" in error
    assert (stack.effects(), len(stack.requests)) == ([], 1)


def test_the_turn_can_be_retried_once_the_agent_is_restored(stack):
    turn = waiting(stack)
    stack.deploy(CHANGES[0][1])
    failure(stack.resume(turn), "nondeterministic")
    stack.deploy(paying)
    assert answer(stack.retry(turn["execution_id"])) == "done"
    assert len(stack.effects("pay")) == 1


def test_a_schema_with_its_keys_in_another_order_is_no_change(stack):
    def reordered(kit):
        [pay] = kit.tools("pay")
        return paying(
            kit, tools=[changed(pay, params_json_schema=dict(reversed(pay.params_json_schema.items())))]
        )

    turn = waiting(stack)
    stack.deploy(reordered)
    assert answer(stack.resume(turn)) == "done"


@pytest.mark.parametrize("graph", [graph for _, graph in CHANGES])
def test_with_continue_the_turn_goes_on_with_the_new_agent(configured_stack, graph):
    stack = configured_stack
    turn = waiting(stack)
    stack.deploy(graph)
    assert answer(stack.resume(turn)) == "done"
    before, after = ({**request.body, "input": None} for request in stack.requests)
    assert before != after
    assert (outputs(stack.requests[1]), len(stack.effects())) == (["paid 5"], 1)


def test_with_continue_a_rejection_stands_although_the_tool_no_longer_asks(configured_stack):
    stack = configured_stack
    turn = waiting(stack)
    stack.deploy(lambda kit: paying(kit, tools=[changed(*kit.tools("pay"), needs_approval=False)]))
    assert answer(stack.resume(turn, {turn["interrupts"][0]["id"]: {"confirmed": False}})) == "done"
    assert stack.effects() == []


def test_with_continue_the_same_calls_wait_although_other_arguments_now_fit(configured_stack):
    def asking(kit, **options):
        return agent(kit, tools=[kit.as_tool(agent(kit, "clerk"), "ask", needs_approval=True, **options)])

    stack = configured_stack
    stack.deploy(asking)
    stack.script(Reply(Call("ask", {"input": "fits now"}), Call("ask", {"width": 1})), "done")
    turn = stack.invoke()
    stack.deploy(lambda kit: asking(kit, parameters=Size))
    [wait] = turn["interrupts"]

    assert (
        answer(stack.resume(turn, {wait["id"]: {"confirmed": False, "rejection_message": "No."}})) == "done"
    )
    assert outputs(stack.requests[1]) == [TOOL_FAILURE, "No."]


def test_with_continue_an_approved_call_to_a_tool_that_is_gone_waits_for_the_tool_to_return(configured_stack):
    stack = configured_stack
    turn = waiting(stack)
    stack.deploy(agent)
    assert "'pay'" in failure(stack.resume(turn), "nondeterministic")
    assert (len(stack.requests), stack.effects()) == (1, [])

    stack.deploy(lambda kit: agent(kit, tools=kit.tools("pay")))
    assert answer(stack.retry(turn["execution_id"])) == "done"
    assert len(stack.effects("pay")) == 1


@pytest.mark.parametrize("which", ["stack", "configured_stack"])
def test_a_changed_input_fails_the_replay_in_either_mode(request, which):
    stack = request.getfixturevalue(which)
    stack.deploy(lambda kit: consulting(kit, input_builder=lambda _: "before"))
    stack.script(Call("ask", {"input": "go"}), Call("pay", {"amount": 5}))
    turn = stack.invoke()
    stack.deploy(lambda kit: consulting(kit, input_builder=lambda _: "after"))
    error = failure(stack.resume(turn), "nondeterministic")
    assert "activity ask#0/model:0 of agent 'clerk' differs from its record in its input." in error
    assert (stack.effects(), len(stack.requests)) == ([], 2)
