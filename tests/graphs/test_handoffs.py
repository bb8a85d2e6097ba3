"""Handoffs between agents, within a turn and across a session."""

import dataclasses

import agents
from agents import Agent, ComputerTool, handoff

from agentengine_testing import Call, Reply
from tests.graphs.parts import agent, lookup, pay, transfer
from tests.support.stack import kinds, outputs, text_of


def front_and_back(kit):
    back = agent(kit, "back", "pay", model=kit.chat_model)
    front = agent(kit, "front", "lookup", handoffs=[back])
    back.handoffs = [agents.handoff(front, tool_name_override="go_back", tool_description_override="Return.")]
    return front


def speaker(request):
    return request.body.get("instructions") or request.body["messages"][0]["content"]


def test_agents_hand_off_in_a_cycle_within_one_execution(stack):
    stack.deploy(front_and_back)
    stack.script(Reply("Over. ", transfer("back")), Call("go_back"), "Front again.")
    stream = stack.stream()

    events = stream.read_all()

    front, back, _ = stack.requests
    assert [tool["name"] for tool in front.body["tools"]] == ["lookup", "transfer_to_back"]
    offered = {tool["function"]["name"]: tool["function"]["description"] for tool in back.body["tools"]}
    assert offered == {"pay": "Pay an amount.", "go_back": "Return."}
    assert kinds(events) == ["text", "handoff", "handoff", "text", "done"]
    assert [event["metadata"] for event in events if event["chunk_type"] == "handoff"] == [
        {"source": "", "from_agent": "front", "to_agent": "back"},
        {"source": "", "from_agent": "back", "to_agent": "front"},
    ]
    assert (text_of(events), events[-1]["content"]) == ("Over. Front again.", "Front again.")
    assert stack.get("/api/v1/executions", session_id=stream.session_id)["count"] == 1
    calls = [call["name"] for each in stack.history(stream.session_id) for call in each.get("tool_calls", ())]
    assert calls == ["transfer_to_back", "go_back"]


def test_an_agent_cannot_use_the_tools_of_the_one_that_handed_off(stack):
    stack.deploy(front_and_back)
    stack.script(transfer("back"), lookup("tea"), "Sorry.")

    assert stack.invoke()["response"] == "Sorry."
    assert outputs(stack.requests[-1])[-1] == "Tool 'lookup' not found."
    assert stack.effects() == []


def test_an_agent_that_is_only_handed_to_is_checked_before_any_call(stack):
    def graph(kit):
        far = Agent(name="far", tools=[ComputerTool(id)])
        return agent(kit, "front", handoffs=[agent(kit, "back", handoffs=[far])])

    stack.deploy(graph)
    turn = stack.invoke()

    assert turn["error_code"] == "unsupported_configuration"
    assert "'far'" in turn["error"]
    assert stack.requests == []


def test_the_agent_that_answered_gets_the_next_message_also_after_a_restart(stack):
    stack.deploy(front_and_back)
    stack.script(transfer("back"), "Back here.", "Still back.", "Front here.")
    session_id = stack.invoke()["session_id"]

    stack.restart("engine", "runtime")
    stack.invoke(session_id=session_id)
    stack.invoke("A new session")

    assert list(map(speaker, stack.requests[2:])) == ["You are back.", "You are front."]


def test_a_handoff_in_a_turn_that_is_cancelled_is_forgotten(stack):
    stack.deploy(front_and_back)
    stack.script(transfer("back"), pay(1), "Front here.")
    turn = stack.invoke()
    stack.cancel(turn["execution_id"])

    stack.invoke(session_id=turn["session_id"])

    assert speaker(stack.requests[-1]) == "You are front."


def test_an_approval_suspends_and_resumes_in_the_agent_that_was_handed_to(stack):
    stack.deploy(front_and_back)
    stack.script(transfer("back"), pay(1), "Paid.")
    turn = stack.invoke()

    assert stack.resume(turn)["response"] == "Paid."
    assert list(map(speaker, stack.requests)) == ["You are front.", "You are back.", "You are back."]
    assert [(each["kind"], each["agent"]) for each in stack.activities(turn["execution_id"])] == [
        *(("model", "front"), ("handoff", "front")),
        *(("model", "back"), ("tool", "back"), ("approval", "back"), ("model", "back")),
    ]


def test_a_handoff_is_taken_whatever_arguments_the_model_gives_it(stack):
    stack.deploy(front_and_back)
    stack.script(Call("transfer_to_back", '{"why": '), Call("go_back", {"why": "done"}), "Front again.")

    assert stack.invoke()["response"] == "Front again."
    assert list(map(speaker, stack.requests)) == ["You are front.", "You are back.", "You are front."]


def test_a_call_id_that_the_next_provider_could_reject_is_replaced(stack):
    stack.deploy(front_and_back)
    stack.script(Reply(lookup("tea", "x" * 41), Call("transfer_to_back", id="functions.go:0")), "Back.")
    stack.invoke()

    call_ids = [
        each["tool_call_id"] for each in stack.requests[-1].body["messages"] if each["role"] == "tool"
    ]
    assert [len(each) <= 40 and each.isidentifier() for each in call_ids] == [True, True]


def test_a_session_continues_with_the_agent_of_a_handoff_that_was_copied(stack):
    def graph(kit):
        copied = dataclasses.replace(handoff(agent(kit, "billing")), tool_description="Bills.")
        return agent(kit, "desk", handoffs=[copied])

    stack.deploy(graph)
    stack.script(transfer("billing"), "Billing here.", "Still billing.")

    assert stack.invoke(session_id=stack.invoke()["session_id"])["response"] == "Still billing."
    assert "billing" in stack.requests[-1].instructions
