"""Responses that a policy holds until a person has decided."""

import json

import pytest
from agents import ModelSettings

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Reply
from tests.graphs.parts import SAFE, Ruling, agent, ask, guarded, judged_by, lookup, nested, pay
from tests.policies.rules import APPROVE, CARD, DENY, agree, guardrail, put, readable, review
from tests.support.stack import kinds, outputs, text_of


@pytest.fixture(autouse=True)
def review_risky_responses(stack):
    put(stack, review())


def route(turn, index=0):
    return f"/api/v1/executions/{turn['execution_id']}/interrupts/{turn['interrupts'][index]['id']}"


def test_a_held_response_is_shown_to_the_reviewer_alone(stack):
    put(stack, guardrail("modify"), review())
    stack.script(Reply("A ris", f"ky plan for {CARD}. ", lookup("hidden", "one")))
    stream = stack.stream()
    assert kinds(stream.read_all()) == ["done"]
    turn = stack.execution(stream.execution_id)

    assert turn["status"] == "suspended"
    value = turn["suspend_payload"]
    assert value == {
        "guardrail_review": {
            "review_id": value["guardrail_review"]["review_id"],
            "allowed_decisions": ["approve", "deny"],
            "reason": "A response of agent 'desk' matched 'risk'.",
            "guardrails": [{"id": "risk", "name": "risk", "category": "output_validation"}],
        }
    }
    assert [each["required"] for each in turn["resume_schema"]["properties"].values()] == [["decision"]]
    assert stack.get(route(turn))["interrupt"]["held_response"] == {
        "text": "A risky plan for [CARD]. ",
        "tool_calls": [{"name": "lookup", "args": {"item": "hidden"}, "call_id": "one"}],
    }
    shown = readable(stack, stream.execution_id)
    assert ("risky" in shown, "hidden" in shown, stack.effects()) == (False, False, [])
    activities = [(each["kind"], each["status"]) for each in stack.activities(stream.execution_id)]
    assert activities == [("model", "held"), ("review", "pending")]


def test_an_approval_continues_from_the_held_copy_and_leaves_no_trace(stack):
    stack.script(Reply("A risky plan. ", lookup("a")), "Done.", "Bye.")
    turn = stack.invoke()
    stack.restart("engine")
    answers = {turn["interrupts"][0]["id"]: APPROVE | {"reviewer_notes": "Looks right."}}
    events = stack.stream(None, session_id=turn["session_id"], resume_map=answers).read_all()
    stack.invoke(session_id=turn["session_id"])

    assert kinds(events) == ["text", "tool_call", "tool_result", "text", "done"]
    assert text_of(events) == "A risky plan. Done."
    assert (len(stack.requests), len(stack.effects())) == (3, 1)
    later = json.dumps([[each.body for each in stack.requests], stack.history(turn["session_id"])])
    assert ("Looks right" in later, "rev_" in later) == (False, False)
    assert stack.get(route(turn))["interrupt"]["answer"]["reviewer_notes"] == "Looks right."


def test_a_denial_fails_the_turn_with_the_response_undisclosed(stack):
    stack.script(Reply("A risky plan.", lookup("a")), "A new start.")
    turn = stack.invoke()
    denied = stack.grpc.AnswerInterrupt(
        api.AnswerInterruptRequest(
            execution_id=turn["execution_id"],
            interrupt_id=turn["interrupts"][0]["id"],
            answer=api.Answer(decision="deny", reviewer_notes="No."),
        )
    )

    assert (denied.error_code, stack.effects()) == ("policy_denied", [])
    assert "risky" not in readable(stack, turn["execution_id"])
    assert stack.invoke(session_id=turn["session_id"])["response"] == "A new start."


def test_a_match_in_arguments_starts_a_review_and_a_block_overrides_a_review(stack):
    put(stack, review(), guardrail("block", "llm_output"))
    stack.script(lookup("risky"), f"A risky {CARD}")

    assert stack.invoke()["status"] == "suspended"
    assert stack.invoke()["error_code"] == "policy_denied"


@pytest.mark.parametrize("answer", [{"confirmed": True}, {"decision": "maybe"}, APPROVE | {"notes": "x"}, {}])
def test_a_malformed_decision_changes_nothing(stack, answer):
    stack.script("A risky plan.")
    turn = stack.invoke()
    response = stack.http.post(route(turn), json=answer)

    assert (response.status_code, response.json()["code"]) == (409, "RESUME_INPUT_INVALID")
    assert stack.post(route(turn), **APPROVE)["response"] == "A risky plan."


@pytest.mark.parametrize(("decision", "status", "payments"), [(APPROVE, "completed", 1), (DENY, "error", 0)])
def test_a_nested_review_is_answered_before_the_approval_beside_it(stack, decision, status, payments):
    stack.deploy(lambda kit: agent(kit, "desk", "pay", nested(kit, "clerk")))
    stack.script(Reply(ask("clerk", "tea"), pay(1)), "It is risky.", "Settled.")
    turn = stack.invoke()
    [held] = turn["interrupts"]
    assert "guardrail_review" in held["value"]

    turn = stack.resume(turn, {held["id"]: decision})
    assert stack.effects("pay") == []
    turn = stack.resume(turn) if turn["status"] == "suspended" else turn

    assert (turn["status"], len(stack.effects("pay"))) == (status, payments)


def test_a_review_changes_no_later_tool_choice(stack):
    stack.deploy(
        lambda kit: agent(kit, "desk", "lookup", model_settings=ModelSettings(tool_choice="required"))
    )
    stack.script(lookup("risky"), "Also risky.")
    turn = stack.invoke()
    turn = stack.resume(turn, agree(turn))

    assert stack.resume(turn, agree(turn))["response"] == "Also risky."
    assert [each.body.get("tool_choice") for each in stack.requests] == ["required", None]


def test_a_review_adds_no_item_to_the_result_that_the_apps_code_gets(stack):
    async def list_items(result):
        return json.dumps([item.type for item in result.new_items])

    stack.deploy(lambda kit: agent(kit, "desk", nested(kit, "clerk", custom_output_extractor=list_items)))
    stack.script(ask("clerk", "tea"), "It is risky.", "Done.")
    turn = stack.invoke()

    assert stack.resume(turn, agree(turn))["response"] == "Done."
    assert json.loads(outputs(stack.requests[-1])[0]) == ["message_output_item"]


def test_a_review_does_not_count_toward_max_turns(stack):
    stack.deploy(lambda kit: agent(kit, "desk", nested(kit, "clerk", "lookup", max_turns=2)))
    stack.script(ask("clerk", "tea"), lookup("risky"), "Found.", "Done.")
    turn = stack.invoke()
    assert stack.resume(turn, agree(turn))["response"] == "Done."


def test_a_judges_response_is_held_like_any_other_and_never_streamed(stack):
    stack.deploy(lambda kit: guarded(kit, inputs=[judged_by(agent(kit, "judge", output_type=Ruling))]))
    stack.script(SAFE.replace("{", '{"note": "risky", ', 1), "Hello.")
    turn = stack.invoke()
    assert turn["status"] == "suspended"
    assert "risky" not in readable(stack, turn["execution_id"])

    assert stack.resume(turn, agree(turn))["response"] == "Hello."
    assert text_of(stack.watch(turn["execution_id"]).read_all()) == "Hello."


def test_a_held_response_stays_hidden_after_a_cancel_and_is_erased_with_its_user(stack):
    stack.script("A risky plan, 5521.")
    turn = stack.invoke(user_id="held-and-gone")
    stack.cancel(turn["execution_id"])

    assert "risky plan" not in readable(stack, turn["execution_id"])
    assert stack.http.delete("/api/v1/users/held-and-gone").status_code == 200
    assert stack.sql("SELECT 1 FROM activities WHERE execution_id = ?", turn["execution_id"]) == []
