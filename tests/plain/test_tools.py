"""Function tools, against the plain Runner."""

from agentengine_testing import Call, Reply
from tests.plain.scenario import Say, Scenario, check, each_of, pay

MODULE = "tools"

FORECAST = Call("forecast", {"city": "Oslo"})


def echo(text, name="echo"):
    return Call(name, {"text": text}, id=text.replace(" ", "_"))


SCENARIOS = {
    "results of each type": Scenario(
        "desk",
        [
            Reply(FORECAST, Call("route", {"start": {"x": 1, "y": 2}}), Call("count")),
            Reply(Call("nothing"), Call("unannotated"), pay()),
            "Done.",
            "Bye.",
        ],
        [Say(), Say("Bye")],
    ),
    "a result in parts": Scenario("in_parts", [Call("parts"), pay(), "Done.", "Bye."], [Say(), Say("Bye")]),
    "error functions": Scenario(
        "fragile",
        [
            Reply(Call("by_default", {"part": 1}), Call("politely", {"part": 2})),
            Reply(Call("by_default", {"part": "x"}), Call("politely", {})),
            pay(),
            Call("unhandled", {"part": 3}),
        ],
        [Say(error="agent_error", context={"name": "Ada"})],
    ),
    "hand-built tools": Scenario(
        "hand_built",
        [Call("move", {"seat": 4}), Call("upgrade", {"seat": 1}), "Done.", Call("jam", {"seat": 0})],
        [Say(), Say("Again", error="agent_error")],
    ),
    "timeouts": Scenario(
        "slow",
        [Reply(Call("by_default"), Call("politely"), Call("by_hand")), pay(), Call("raising")],
        [Say(error="timeout")],
    ),
    "tool guardrails": Scenario(
        "screened",
        [
            Reply(echo("fine"), echo("refuse input"), echo("refuse output")),
            Reply(echo("all is fine", "announce"), echo("refuse input too", "announce")),
            "Done.",
            echo("trip input"),
        ],
        [Say(), Say("Again", error="policy_denied")],
    ),
    "a tool's output guardrail trips": Scenario(
        "screened", [pay(), echo("trip output")], [Say(error="policy_denied")]
    ),
    "tool guardrails change the context": Scenario(
        "counting", [Call("double_the_seat"), pay(), Call("double_the_seat"), "Done."]
    ),
    "callable needs_approval": Scenario(
        "careful",
        [
            Reply(*(Call("refund", {"amount": n}, id=f"refund_{n}") for n in (5, 500, 600, 700))),
            "Done.",
        ],
        answers={
            "refund_600": {"confirmed": False},
            "refund_700": {"confirmed": False, "rejection_message": "Too much."},
        },
    ),
    "a default argument needs approval, whatever the callable says": Scenario(
        "careful",
        [Call("wire", {"amount": 5}), Call("wire", id="by_default"), "Done."],
        answers={"by_default": {"confirmed": False}},
    ),
    "callable is_enabled": Scenario(
        "changing", [Call("remember", {"note": "tea"}), pay(), Call("forget"), pay(6, "again"), "Done."]
    ),
    "stop_on_first_tool": Scenario("stops_at_first", [FORECAST, pay()], [Say(), Say("Pay")]),
    "StopAtTools": Scenario(
        "stops_at_named",
        [pay(), Reply(Call("lookup", {"item": "tea"}), Call("count")), "Bye."],
        [Say(), Say("Bye")],
    ),
    "a function as tool_use_behavior": Scenario("stops_by_function", [pay(), FORECAST]),
    "tool_choice is reset": Scenario("forced", [Call("lookup", {"item": "tea"}), pay(), "Done."]),
    "tool_choice is kept": Scenario("always_forced", [pay(), "Done."]),
}


@each_of(SCENARIOS)
def test_function_tools_run_as_under_the_plain_runner(stack, scenario):
    check(stack, scenario)


# An App runs the other scenarios through the same code as a plain agent.
@each_of(
    SCENARIOS,
    "results of each type",
    "error functions",
    "timeouts",
    "tool guardrails",
    "callable needs_approval",
)
def test_in_an_app_function_tools_run_as_under_the_plain_runner(app_stack, scenario):
    check(app_stack, scenario)
