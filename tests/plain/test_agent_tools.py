"""`Agent.as_tool`, against the plain Runner."""

from agentengine_testing import Call, Reply
from tests.plain.scenario import Say, Scenario, check, each_of, pay

MODULE = "nested"

LOOKUP, REMEMBER = Call("lookup", {"item": "tea"}), Call("remember", {"note": "jam"})
ORDER = Call("ask", {"item": "tea", "count": 2})


def ask(input="Get tea", id="ask"):
    return Call("ask", {"input": input}, id=id)


ASKS, PAYS = (ask(), "Done."), (LOOKUP, pay(), "Got it.")


def with_clerk(agent, script=ASKS, steps=PAYS, **more):
    return Scenario(agent, list(script), asides={"You are the clerk": list(steps)}, **more)


SCENARIOS = {
    "the context and usage are shared": with_clerk(
        "desk", [REMEMBER, ask(), "Done.", "Bye."], [REMEMBER, pay(), "Got it."], turns=[Say(), Say("Bye")]
    ),
    "two levels": Scenario(
        "two_levels",
        [ask(), "Done."],
        asides={
            "You are the manager": [Call("delegate", {"input": "Pay"}), "It is paid."],
            "You are the clerk": [pay(), "Paid."],
        },
    ),
    "two at once, each with an approval": Scenario(
        "both",
        [Reply(ask("Get tea", "one"), ask("Get jam", "two")), "Done."],
        asides={"Get tea": [LOOKUP, pay(1, "tea"), "Tea."], "Get jam": [pay(2, "jam"), "No jam."]},
        answers={"jam": {"confirmed": False}},
    ),
    "a handoff inside": Scenario(
        "handing_off",
        [ask(), "Done.", "Bye."],
        [Say(), Say("Bye")],
        {"You are the receptionist": [Call("transfer_to_clerk")], "You are the clerk": [pay(), "Paid."]},
    ),
    "custom_output_extractor": with_clerk("extracting"),
    "on_stream": with_clerk(
        "streaming", steps=[Reply("One ", "moment.", LOOKUP), pay(), Reply("Got ", "it.")]
    ),
    "hooks": with_clerk("hooked"),
    "run_config": with_clerk("configured", answers={"pay": {"confirmed": False}}),
    "max_turns and failure_error_function": with_clerk(
        "limited", [ask(), pay(), "Done."], [LOOKUP], error_in_app="max_turns_exceeded"
    ),
    "no failure_error_function": with_clerk(
        "unforgiving", [pay(), ask()], [LOOKUP], turns=[Say(error="max_turns_exceeded")]
    ),
    "needs_approval": with_clerk(
        "approved",
        [ask(), ask("A risky one", "yes"), ask("Another risky one", "no"), "Done."],
        ["One.", pay(), "Two."],
        answers={"no": {"confirmed": False}},
    ),
    "is_enabled": with_clerk("gated", [REMEMBER, ask(), "Done."]),
    "parameters and include_input_schema": with_clerk("with_schema", [ORDER, "Done."]),
    "input_builder": with_clerk("with_builder", [ORDER, "Done."]),
    "guardrails that pass": with_clerk("guarded"),
    "guardrails that trip": with_clerk(
        "guarded",
        [ask("A rude one", "rude"), ask(), pay(), "Done."],
        ["It is a secret."],
        error_in_app="policy_denied",
    ),
}


@each_of(SCENARIOS)
def test_an_agent_tool_runs_as_under_the_plain_runner(either_stack, scenario):
    check(either_stack, scenario)
