"""Handoffs, against the plain Runner."""

from agentengine_testing import Call, Reply
from tests.plain.scenario import Say, Scenario, check, each_of, pay

MODULE = "handoffs"

LOOKUP, TRANSFER = Call("lookup", {"item": "tea"}), Call("transfer_to_billing")
TWO_TURNS = [Say(), Say("Bye")]
THREE_TURNS = [Say(), Say("Pay"), Say("Bye")]
PAYS_IN_BILLING = ["Hello.", LOOKUP, TRANSFER, pay(), "Done.", "Bye."]

SCENARIOS = {
    "there and back": Scenario(
        "desk", [Reply(LOOKUP, TRANSFER), pay(), "Done.", Call("transfer_to_desk"), "Bye."], TWO_TURNS
    ),
    "beside an approval": Scenario("desk", [Reply(pay(), TRANSFER), "Done."]),
    "on_handoff": Scenario("calling_back", [Call("escalate"), pay(), "Done.", "Bye."], TWO_TURNS),
    "input_type": Scenario(
        "with_input", [Call("transfer_to_billing", {"why": "a refund", "urgent": True}), pay(), "Done."]
    ),
    "input that does not fit input_type": Scenario(
        "with_input", [pay(), Call("transfer_to_billing", {"why": 1})], [Say(error="agent_error")]
    ),
    "an input filter": Scenario("filtering", PAYS_IN_BILLING, THREE_TURNS),
    "the filter that removes tools": Scenario("without_tools", PAYS_IN_BILLING, THREE_TURNS),
    "nested history": Scenario("nesting", PAYS_IN_BILLING, THREE_TURNS),
    "failure_error_function": Scenario("closed", [TRANSFER, pay(), "Done.", "Bye."], TWO_TURNS),
    "is_enabled": Scenario("gated", [Call("remember", {"note": "tea"}), TRANSFER, pay(), "Done."]),
    "a hand-built Handoff": Scenario("by_hand", [Call("route"), pay(), "Done.", "Bye."], TWO_TURNS),
}


@each_of(SCENARIOS)
def test_a_handoff_runs_as_under_the_plain_runner(stack, scenario):
    check(stack, scenario)


# An App runs the other scenarios through the same code as a plain agent.
@each_of(SCENARIOS, "there and back", "beside an approval")
def test_in_an_app_a_handoff_runs_as_under_the_plain_runner(app_stack, scenario):
    check(app_stack, scenario)
