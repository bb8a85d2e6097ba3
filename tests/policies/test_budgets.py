"""Allow-lists and budgets."""

import time

import pytest
from agents import Agent

from agentengine_testing import Call, Fail, Pause, Reply
from tests.graphs.parts import SAFE, Ruling, agent, ask, guarded, judged_by, lookup, nested, pay
from tests.policies.rules import matches, policy, put
from tests.support.stack import until


def denied_by(stack, turn):
    assert turn["error_code"] == "policy_denied"
    [name] = {name for _, name, _, _ in matches(stack, turn["execution_id"])}
    assert name in turn["error"]
    return name


def spend(tokens, *parts):
    return Reply(*parts, usage={"input_tokens": tokens - 1, "output_tokens": 1})


def test_a_tool_that_is_not_listed_never_runs_and_asks_nobody(stack):
    stack.deploy(lambda kit: agent(kit, "desk", nested(kit, "clerk", "lookup", "pay")))
    put(stack, policy("AUTHORIZED_TOOLS", ["lookup"]))
    stack.script(ask("clerk", "tea"), lookup("a"), pay(1))

    assert denied_by(stack, stack.invoke()) == "AUTHORIZED_TOOLS"
    assert [each["tool"] for each in stack.effects()] == ["lookup"]


@pytest.mark.parametrize(("allowed", "requests"), [(["scripted"], 1), (["chat", "__default__"], 0), ([], 0)])
def test_a_model_that_is_not_listed_by_its_own_name_gets_no_request(stack, allowed, requests):
    stack.deploy(
        lambda kit: agent(kit, "desk", kit.as_tool(agent(kit, "clerk", model=kit.chat_model), "clerk"))
    )
    put(stack, policy("AUTHORIZED_MODELS", allowed))
    stack.script(ask("clerk", "tea"))

    assert denied_by(stack, stack.invoke()) == "AUTHORIZED_MODELS"
    assert len(stack.requests) == requests


@pytest.mark.parametrize(
    ("entry", "requests"),
    [(policy("AUTHORIZED_MODELS", ["scripted"]), 0), (policy("MAX_LLM_CALLS_PER_EXECUTION", 1), 1)],
)
def test_a_judge_is_subject_to_the_model_allow_list_and_the_call_limit(stack, entry, requests):
    stack.deploy(
        lambda kit: guarded(
            kit, inputs=[judged_by(agent(kit, "judge", model=kit.chat_model, output_type=Ruling))]
        )
    )
    put(stack, entry)
    stack.script(SAFE, "Unreached.")

    assert (denied_by(stack, stack.invoke()), len(stack.requests)) == (entry["type"], requests)


def test_tool_calls_are_counted_exactly_also_in_parallel(stack):
    put(stack, policy("MAX_TOOL_CALLS_PER_EXECUTION", 3))
    stack.script(lookup("a"), Reply(*map(lookup, "bcde")))

    assert denied_by(stack, stack.invoke()) == "MAX_TOOL_CALLS_PER_EXECUTION"
    assert sorted(each["item"] for each in stack.effects()) == ["a", "b", "c"]


def test_model_calls_are_counted_exactly_across_parallel_nested_agents(stack):
    stack.deploy(lambda kit: agent(kit, "desk", nested(kit, "clerk")))
    put(stack, policy("MAX_LLM_CALLS_PER_EXECUTION", 3))
    stack.script(Reply(*(ask("clerk", item) for item in "abcd")), "Yes.", "Yes.")

    assert denied_by(stack, stack.invoke()) == "MAX_LLM_CALLS_PER_EXECUTION"
    assert len(stack.requests) == 3


@pytest.mark.parametrize(
    ("tools", "models", "status"), [(2, 3, "completed"), (1, 3, "error"), (2, 2, "error")]
)
def test_calls_from_before_a_wait_are_counted_once(stack, tools, models, status):
    put(stack, policy("MAX_TOOL_CALLS_PER_EXECUTION", tools), policy("MAX_LLM_CALLS_PER_EXECUTION", models))
    stack.script(lookup("a"), pay(1), "Paid.")
    assert stack.resume(stack.invoke())["status"] == status


def test_a_looping_nested_agent_stops_at_the_token_budget_despite_a_crash(stack):
    stack.deploy(lambda kit: agent(kit, "desk", nested(kit, "clerk", "ping", "hold")))
    put(stack, policy("MAX_TOKENS_PER_EXECUTION", 1000))
    calls = [ask("clerk", "tea"), Call("ping"), Call("hold", {"gate": "half"}), *[Call("ping")] * 5]
    stack.script(*(spend(200, call) for call in calls))
    turn = stack.invoke(wait=False)
    until(lambda: stack.effects("hold"))
    stack.restart("engine")
    stack.open_gate("half")
    turn = stack.settled(turn["execution_id"])

    assert denied_by(stack, turn) == "MAX_TOKENS_PER_EXECUTION"
    assert (turn["usage"]["total_tokens"], len(stack.requests)) == (1000, 5)


def test_a_sessions_tokens_add_up_over_its_turns(stack):
    put(stack, policy("MAX_TOKENS_PER_SESSION", 500))
    stack.script(spend(300, "One."), spend(300, "Two."), "Elsewhere.")
    session_id = stack.invoke()["session_id"]

    assert stack.invoke(session_id=session_id)["response"] == "Two."
    assert denied_by(stack, stack.invoke(session_id=session_id)) == "MAX_TOKENS_PER_SESSION"
    assert stack.invoke()["response"] == "Elsewhere."


def test_no_call_is_sent_after_the_duration_limit(stack):
    put(stack, policy("MAX_EXECUTION_DURATION_MS", 2000))
    stack.script(Reply(pause := Pause(), lookup("a")))
    turn = stack.invoke(wait=False)
    pause.wait_reached()
    time.sleep(2)
    pause.release()

    assert denied_by(stack, stack.settled(turn["execution_id"])) == "MAX_EXECUTION_DURATION_MS"
    assert stack.effects() == []


def test_time_spent_suspended_or_failed_does_not_count_toward_the_duration_limit(stack):
    def an_hour_passes():
        stack.sql(
            "UPDATE executions SET created_at = created_at - 3600000000, "
            "updated_at = updated_at - 3600000000 WHERE id = ?",
            turn["execution_id"],
        )

    put(stack, policy("MAX_EXECUTION_DURATION_MS", 600_000))
    stack.script(pay(1), Fail(400), "Paid.")
    turn = stack.invoke()
    an_hour_passes()
    assert stack.resume(turn)["error_code"] == "llm_invocation_failed"
    an_hour_passes()
    assert stack.retry(turn["execution_id"])["response"] == "Paid."


@pytest.mark.parametrize("model", ["model", "chat_model"])
@pytest.mark.parametrize("limit", [("MAX_LLM_CALLS_PER_EXECUTION", 1), ("MAX_TOKENS_PER_EXECUTION", 500)])
def test_a_failed_call_counts_toward_a_budget_also_after_a_retry(stack, model, limit):
    stack.deploy(lambda kit: Agent(name="desk", model=getattr(kit, model)))
    put(stack, policy(*limit))
    stack.script(Reply(finish="length", usage={"input_tokens": 5000}), "Unreached.")
    failed = stack.invoke()

    assert (failed["error_code"], failed["usage"]["input_tokens"]) == ("llm_invocation_failed", 5000)
    assert denied_by(stack, stack.retry(failed["execution_id"])) == limit[0]
    assert len(stack.requests) == 1
