"""Scenarios under policies. The plain Runner has none, so each gives its last request's input."""

import pytest
from agents import ModelSettings

from agentengine_testing import Call, Reply
from tests.graphs.parts import agent, ask, lookup, nested, pay
from tests.policies import rules
from tests.policies.rules import CARD, guardrail, policy, review
from tests.scenarios.durable import play, play_cut_everywhere
from tests.scenarios.scenario import APPROVE, Say, Scenario, called, output, said, user


def desk(kit):
    return agent(kit, "desk", "lookup", "pay", "evaluate", nested(kit, "clerk", "lookup", "pay"))


def front_and_back(kit):
    back = agent(kit, "back", "lookup", model_settings=ModelSettings(tool_choice="lookup"))
    return agent(kit, "front", handoffs=[back])


def looked_up(item, call_id, got=None):
    return called(call_id, "lookup", f'{{"item": "{item}"}}'), output(call_id, f"value of {got or item}")


SCENARIOS = {
    "redaction at all four stages": (
        [
            guardrail("modify", "llm_input", pattern="ada", to="[NAME]", name="names"),
            guardrail("modify", "tool_input", pattern="tea", to="jam", name="orders"),
            guardrail("modify", "llm_output", "tool_output"),
        ],
        Scenario(
            desk,
            [Reply("Card ", CARD[:8], CARD[8:], lookup("tea", "a"), lookup(CARD, "b")), "Found.", "Bye."],
            [Say("I am Ada", "Found."), Say("Bye", "Bye.")],
            ["lookup jam", f"lookup {CARD}"],
            literal_input=[
                *(
                    user("I am [NAME]"),
                    said("Card [CARD]"),
                    looked_up("tea", "a")[0],
                    looked_up(CARD, "b")[0],
                ),
                *(output("a", "value of jam"), output("b", "value of [CARD]"), said("Found."), user("Bye")),
            ],
        ),
    ),
    "blocked output, a denied review, and the turn after": (
        [guardrail("block", "llm_output", "tool_output"), review()],
        Scenario(
            desk,
            [
                *(lookup("a"), CARD, lookup("c"), Call("evaluate", {"expression": "'4' * 16"})),
                *(lookup("b"), "Risky.", "Fine."),
            ],
            [*[Say("Try", error="policy_denied")] * 3, Say("Again", "Fine.")],
            ["lookup a", "lookup b", "lookup c"],
            answers={"risk": rules.DENY},
            literal_input=[user("Again")],
        ),
    ),
    "reviews beside approvals, in the caller and in nested agents": (
        [review()],
        Scenario(
            desk,
            [Reply("Risky. ", ask("clerk", "tea"), pay(1), ask("clerk", "jam")), "Risky, but done.", "Bye."],
            [Say("Go", "Risky, but done."), Say("Bye", "Bye.")],
            ["pay 1", "pay 2", "lookup a"],
            asides={"tea": [Reply("Risky too. ", pay(2)), "Tea."], "jam": [lookup("a"), "Risky jam."]},
            answers={"risk": rules.APPROVE, "pay_1": APPROVE, "pay_2": APPROVE},
            literal_input=[
                *(user("Go"), said("Risky. "), called("tea", "clerk", '{"input": "tea"}')),
                *(called("pay_1", "pay", '{"amount": 1}'), called("jam", "clerk", '{"input": "jam"}')),
                *(output("jam", "Risky jam."), output("tea", "Tea."), output("pay_1", "paid 1")),
                *(said("Risky, but done."), user("Bye")),
            ],
        ),
    ),
    "a held handoff, and a held call under a tool choice": (
        [review()],
        Scenario(
            front_and_back,
            [Reply("Risky. ", Call("transfer_to_back", id="over")), lookup("risky", "a"), "Found."],
            [Say("Go", "Found.")],
            ["lookup risky"],
            answers={"risk": rules.APPROVE},
            literal_input=[
                *(user("Go"), said("Risky. "), called("over", "transfer_to_back", "{}")),
                *(output("over", '{"assistant": "back"}'), *looked_up("risky", "a")),
            ],
        ),
    ),
    "budgets that are just enough, and then not": (
        [policy("MAX_TOOL_CALLS_PER_EXECUTION", 2), policy("MAX_TOKENS_PER_EXECUTION", 45)],
        Scenario(
            desk,
            [
                *(lookup("a"), lookup("b"), "Enough."),
                Reply(lookup("c"), lookup("d"), lookup("e")),
                *(ask("clerk", "tea"), lookup("f", "f"), lookup("g")),
            ],
            [Say("Two", "Enough."), Say("Three", error="policy_denied"), Say("Loop", error="policy_denied")],
            [f"lookup {item}" for item in "abcdfg"],
            literal_input=[user("tea"), *looked_up("f", "f")],
        ),
    ),
}


@pytest.fixture(scope="module", params=SCENARIOS)
def scenario(request, cut_stack):
    policies, scenario = SCENARIOS[request.param]
    rules.put(cut_stack, *policies)
    yield scenario
    rules.put(cut_stack)


@pytest.fixture(scope="module")
def undisturbed(cut_stack, scenario):
    return play(cut_stack, scenario)


def test_a_scenario_has_its_answers_effects_and_requests(scenario, undisturbed):
    assert undisturbed.results == [(say.answer, say.error) for say in scenario.turns], undisturbed.executions
    assert undisturbed.effects == sorted(scenario.effects)
    assert len(undisturbed.requests) == len(scenario.script) + sum(map(len, scenario.asides.values()))
    assert undisturbed.requests[-1]["input"] == scenario.literal_input


def test_losing_the_runtime_after_every_activity_changes_nothing(cut_stack, scenario, undisturbed):
    cut = play_cut_everywhere(cut_stack, scenario, undisturbed)

    for execution, calm in zip(cut.executions, undisturbed.executions, strict=True):
        assert execution["attempts"] > calm["attempts"]
        assert execution["usage"] == calm["usage"]
        assert rules.matches(cut_stack, execution["execution_id"]) == rules.matches(
            cut_stack, calm["execution_id"]
        )
