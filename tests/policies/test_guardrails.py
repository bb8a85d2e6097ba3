"""Guardrails that log, redact and block, at each stage."""

import json

import pytest
from agents import Agent

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Pause, Reply
from tests.graphs.parts import SAFE, Ruling, agent, ask, guarded, judged_by, lookup, nested, no_word, pay
from tests.policies.rules import CARD, guardrail, matches, put, readable
from tests.support.stack import kinds, outputs, text_of, until

# A tool call whose result holds a number that its arguments do not, and that no other test stores.
SECRET = "7" * 16
LEAK = Call("evaluate", {"expression": "'card ' + '7' * 16"})


def test_a_match_that_is_split_across_deltas_is_redacted_and_sent_whole(stack):
    put(stack, guardrail("modify", "llm_output"))
    stack.script(Reply("Yours is ", CARD[:8], pause := Pause(), CARD[8:], "."), "Bye.")
    stream = stack.stream()
    pause.wait_reached()
    pause.release()
    events = stream.read_all()

    assert [(each["chunk_type"], each["content"]) for each in events] == [
        ("text", "Yours is [CARD]."),
        ("done", "Yours is [CARD]."),
    ]
    assert CARD[:8] not in readable(stack, stream.execution_id)
    assert matches(stack, stream.execution_id) == [("model:0", "modify", "modify", "llm_output")]
    [activity] = stack.grpc.ListActivities(
        api.ListActivitiesRequest(execution_id=stream.execution_id)
    ).activities
    assert list(activity.policy_matches) == [
        api.PolicyMatch(name="modify", action="modify", stage="llm_output")
    ]


def test_the_apps_own_code_gets_a_response_only_once_it_is_redacted(stack):
    stack.deploy(lambda kit: guarded(kit, outputs=[no_word(CARD)]))
    stack.script(*[f"It is {CARD}."] * 2)
    assert stack.invoke()["error_code"] == "policy_denied"

    put(stack, guardrail("modify", "llm_output"))
    assert stack.invoke()["response"] == "It is [CARD]."


def test_a_match_that_spans_two_messages_is_redacted(stack):
    put(stack, guardrail("modify", "llm_output"))
    stack.script(Reply(CARD[:8], Call("ping"), CARD[8:]), "")
    assert text_of(stack.stream().read_all()) == "[CARD]"


def test_an_open_ended_match_that_spans_two_messages_is_redacted_whole(stack):
    put(stack, guardrail("modify", "llm_output", pattern=r"sk-\w+", to="[KEY]"))
    stack.script(Reply("key sk-ab", Call("ping"), "cdef end"), "")
    assert text_of(stack.stream().read_all()) == "key [KEY] end"


def test_a_replacement_that_matches_its_own_pattern_is_made_once(stack):
    put(stack, guardrail("modify", pattern="secret", to="[SECRET]"))
    stack.script(Call("evaluate", {"expression": "{'a': 'sec' + 'ret\\n'}"}), "Done.")
    stack.invoke()
    assert stack.requests[-1].body["input"][-1]["output"] == r'{"a":"[SECRET]\n"}'


def test_a_denial_beside_an_earlier_failure_cannot_be_retried(stack):
    def two_helpers(kit):
        helpers = [Agent(name=name, instructions=name, model=kit.model) for name in ("first", "second")]
        return Agent(name="desk", model=kit.model, tools=[kit.as_tool(each, each.name) for each in helpers])

    stack.deploy(two_helpers)
    put(stack, guardrail("block", "llm_output"))
    pauses = Pause(), Pause()
    stack.script(Reply(Call("first", {"input": "x"}), Call("second", {"input": "x"})))
    stack.script(Reply("Hm", pauses[0], cut=True), when="first")
    stack.script(Reply(pauses[1], CARD), when="second")
    execution_id = stack.invoke(wait=False)["execution_id"]
    for pause in pauses:
        pause.wait_reached()
    for pause in pauses:
        pause.release()
    stack.settled(execution_id)

    assert "a denial stands" in stack.http.post(f"/api/v1/executions/{execution_id}/retry").json()["error"]


def test_text_still_streams_when_responses_are_only_logged(stack):
    put(stack, guardrail("log_only"), guardrail("block", "tool_input", "tool_output"))
    stack.script(Reply(f"It is {CARD}", pause := Pause(), "."))
    stream = stack.stream()
    stream.read_text(f"It is {CARD}")
    pause.release()

    assert stream.read_all()[-1]["content"] == f"It is {CARD}."
    assert matches(stack, stream.execution_id) == [("model:0", "log_only", "log_only", "llm_output")]


@pytest.mark.parametrize("reply", [Reply("It is ", CARD), Reply("Fine.", lookup(f"card\n{CARD}"))])
def test_a_blocked_response_fails_the_turn_and_reaches_nobody(stack, reply):
    put(stack, guardrail("log_only"), guardrail("block", "llm_output", name="cards"))
    stack.script(reply)
    stream = stack.stream()
    [error] = stream.read_all()

    assert error["content"] == "The project's guardrail 'cards' blocked the model's response."
    assert error["metadata"] == {"error_code": "policy_denied", "reason": error["content"]}
    assert CARD not in readable(stack, stream.execution_id)
    assert stack.effects() == []
    assert stack.http.post(f"/api/v1/executions/{stream.execution_id}/retry").status_code == 400


def test_the_text_of_a_models_refusal_is_redacted(stack):
    put(stack, guardrail("modify", "llm_output"))
    stack.script(Reply(refusal=f"I cannot use {CARD}."))
    assert "I cannot use [CARD]." in stack.invoke()["error"]


def test_model_input_is_redacted_for_the_provider_alone(stack):
    stack.deploy(lambda kit: agent(kit, "desk", "lookup", "pay").clone(instructions=f"Ours is {CARD}."))
    stack.script(lookup(CARD), f"Noted {CARD}.", pay(1), "Paid.")
    first = stack.invoke(f"Mine is {CARD}")
    put(stack, guardrail("modify", "llm_input"))
    second = stack.resume(stack.invoke(f"Use {CARD}", session_id=first["session_id"]))

    assert second["response"] == "Paid."
    for request in stack.requests[2:]:
        sent = json.dumps(request.body)
        assert (CARD in sent, sent.count("[CARD]")) == (False, 6)
    assert json.dumps(stack.history(first["session_id"])).count(CARD) == 5
    assert [path for path, *_ in matches(stack, second["execution_id"])] == ["model:0", "model:1"]


def test_blocked_model_input_is_never_sent(stack):
    put(stack, guardrail("block", "llm_input"))
    turn = stack.invoke(f"Mine is {CARD}")
    assert (turn["error_code"], stack.requests) == ("policy_denied", [])


def test_interrupts_and_events_show_the_arguments_that_the_tool_gets(stack):
    def graph(kit):
        [tool] = kit.tools("lookup")
        tool.needs_approval = True
        return agent(kit, "desk", tool)

    stack.deploy(graph)
    put(stack, guardrail("modify", "tool_input", to='"\\1"'))
    stack.script(lookup(f"card {CARD}"), "Done.")
    stream = stack.stream()
    call, _ = stream.read_all()
    turn = stack.execution(stream.execution_id)

    assert call["metadata"]["args"] == turn["suspend_payload"]["tool_call"]["args"] == {"item": 'card "\\1"'}
    assert stack.resume(turn)["response"] == "Done."
    assert [each["item"] for each in stack.effects()] == ['card "\\1"']


def test_blocked_tool_input_runs_nothing_and_asks_nobody(stack):
    put(stack, guardrail("block", "tool_input"))
    stack.script(Reply(pay(1), lookup(CARD)))
    stream = stack.stream()

    assert kinds(stream.read_all()) == ["error"]
    assert stack.effects() == []
    assert [each["status"] for each in stack.activities(stream.execution_id)] == [
        "completed",
        "skipped",
        "blocked",
    ]


def test_redacted_tool_output_is_never_stored(stack):
    put(stack, guardrail("modify", "tool_output"))
    as_json = Call("evaluate", {"expression": "{'note': 'card:\\n' + '7' * 16}"})
    raising = Call("evaluate", {"expression": "int('x ' + '7' * 16)"})
    stack.script(Reply(LEAK, as_json, raising), "Done.")
    turn = stack.invoke()

    assert outputs(stack.requests[1])[:2] == ["card [CARD]", '{"note":"card:\\n[CARD]"}']
    assert "x [CARD]" in stack.activities(turn["execution_id"])[3]["error"]
    assert SECRET.encode() not in stack.stored_bytes()


def test_blocked_tool_output_is_never_stored_and_the_call_is_listed_as_run(stack):
    put(stack, guardrail("block", "tool_output"))
    stack.script(LEAK)
    turn = stack.invoke()

    assert (turn["error_code"], len(stack.requests)) == ("policy_denied", 1)
    assert [(each["name"], each["result"]) for each in turn["completed_tool_calls"]] == [("evaluate", "")]
    assert SECRET.encode() not in stack.stored_bytes()


def test_an_outcome_that_outlives_its_engine_is_screened_by_the_next(stack):
    put(stack, guardrail("modify", "tool_output", pattern="pas+ed outlived", to="[GONE]"))
    stack.script(Call("hold", {"gate": "outlived"}), "Done.")
    turn = stack.invoke(wait=False)
    until(stack.effects)
    stack.services.kill("engine")
    stack.open_gate("outlived")
    stack.services.start()
    stack.services.wait_ready()

    assert stack.settled(turn["execution_id"])["response"] == "Done."
    assert (outputs(stack.requests[1]), len(stack.effects())) == (["[GONE]"], 1)
    assert matches(stack, turn["execution_id"]) == [("model:0/call:0", "modify", "modify", "tool_output")]
    assert b"passed outlived" not in stack.stored_bytes()


def test_guardrails_ignore_case_and_each_reads_the_output_of_the_one_before(stack):
    put(
        stack,
        guardrail("modify", pattern="cat", to="dog", name="first"),
        guardrail("block", pattern="cat"),
        guardrail("modify", pattern="DOG", to="eel", name="second"),
    )
    stack.script("A Cat 🐈.")
    assert stack.invoke()["response"] == "A eel 🐈."


def test_a_guardrail_applies_only_when_active_and_to_its_apps_and_tools(stack):
    put(
        stack,
        guardrail("block", name="off", status="inactive"),
        guardrail("block", name="elsewhere", workspace_ids=["bank"]),
        guardrail("modify", "tool_output", workspace_ids=["shop"], tools=["evaluate"]),
    )
    stack.script(Reply(lookup(CARD), LEAK), "Done.")

    assert stack.invoke()["response"] == "Done."
    assert outputs(stack.requests[1]) == [f"value of {CARD}", "card [CARD]"]


def test_nested_agents_and_judges_are_under_the_policies(stack):
    stack.deploy(
        lambda kit: guarded(
            kit, nested(kit, "clerk"), inputs=[judged_by(agent(kit, "judge", output_type=Ruling))]
        )
    )
    put(stack, guardrail("modify"))
    stack.script(SAFE, ask("clerk", "tea"), f"Clerk has {CARD}", "Done.")
    events = stack.stream(f"Mine is {CARD}").read_all()

    assert (text_of(events, "tea"), text_of(events)) == ("Clerk has [CARD]", "Done.")
    assert len(stack.requests) == 4
    assert CARD not in json.dumps([request.body for request in stack.requests])


def test_a_turn_keeps_the_policies_that_it_began_with(stack):
    put(stack, guardrail("modify"))
    stack.script(pay(1), f"Paid by {CARD}.", f"It was {CARD}.")
    turn = stack.invoke()
    put(stack)

    assert stack.resume(turn)["response"] == "Paid by [CARD]."
    assert stack.invoke(session_id=turn["session_id"])["response"] == f"It was {CARD}."


def test_a_guardrail_that_cannot_be_evaluated_fails_the_call(stack):
    put(stack, guardrail("modify", "llm_output", pattern="z", to="!" * 100_000))
    stack.script("z" * 200)
    turn = stack.invoke()

    assert turn["error_code"] == "policy_denied"
    assert "could not be evaluated on the model's response" in turn["error"]
    assert "zzzzzz" not in readable(stack, turn["execution_id"])
