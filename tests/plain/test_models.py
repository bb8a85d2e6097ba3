"""Models, settings, instructions and the run context, against the plain Runner."""

from agentengine_testing import Call, Fail, Pause, Reply
from tests.apps.turns import failure
from tests.plain.scenario import Say, Scenario, check, each_of, pay

MODULE = "models"

PAYS = [pay(), "Done."]


def remember(note):
    return Call("remember", {"note": note})


SCENARIOS = {
    "the default model": Scenario("unnamed", PAYS),
    "a name with a prefix": Scenario("prefixed", PAYS),
    "a Responses model": Scenario("own_responses", [*PAYS, "Bye."], [Say(), Say("Bye")]),
    "a Chat Completions model": Scenario("own_chat", [*PAYS, "Bye."], [Say(), Say("Bye")]),
    "settings": Scenario("tuned", [Call("lookup", {"item": "tea"}), *PAYS]),
    "retries in the settings": Scenario("retrying", [Fail(400), Fail(400), pay(), Fail(400), "Done."]),
    "usage": Scenario(
        "desk",
        [
            Reply(remember("tea"), usage={"input_tokens": 70, "cached_tokens": 30, "cache_write_tokens": 20}),
            Reply(pay(), usage={"output_tokens": 90, "reasoning_tokens": 40}),
            "Done.",
            "Bye.",
        ],
        [Say(), Say("Bye")],
    ),
    "raw usage from Responses": Scenario("raw_responses", PAYS),
    "raw usage from Chat Completions": Scenario("raw_chat", PAYS),
    "raw usage from a subclass": Scenario("raw_subclass", PAYS),
    "raw usage in a stream": Scenario(
        "raw_streamed", [Call("ask", {"input": "In stock?"}), *PAYS], asides={"In stock?": ["Yes."]}
    ),
    "dynamic instructions": Scenario("dynamic", [remember("tea"), *PAYS], [Say(context={"name": "Ada"})]),
    "dynamic instructions that change the context": Scenario("counted", [remember("tea"), *PAYS]),
    "a hosted prompt": Scenario("prompted", PAYS),
    "a dynamic hosted prompt": Scenario("dynamically_prompted", [remember("tea"), *PAYS]),
    "the context is kept with the session and a branch": Scenario(
        "tallying",
        [remember("tea"), *PAYS, remember("jam"), "Noted.", "Bye."],
        [Say(context={"name": "Ada"}), Say("More", context={"seat": 10}), Say("Bye", in_branch=True)],
    ),
    "an output type": Scenario("structured", [pay(), '{"total": 5}']),
}


@each_of(SCENARIOS)
def test_models_and_their_settings_work_as_under_the_plain_runner(stack, scenario):
    check(stack, scenario)


# An App runs the other scenarios through the same code as a plain agent.
@each_of(
    SCENARIOS,
    "the default model",
    "a Chat Completions model",
    "retries in the settings",
    "the context is kept with the session and a branch",
    "an output type",
)
def test_in_an_app_models_and_their_settings_work_as_under_the_plain_runner(app_stack, scenario):
    check(app_stack, scenario)


def test_the_timeout_in_the_settings_ends_each_of_an_apps_tries(app_stack):
    app_stack.use("with_a_timeout")
    app_stack.script(*(Reply(Pause(), "Too late.") for _ in range(3)))

    error = failure(app_stack.invoke(), "llm_invocation_failed")

    assert "after 3 tries" in error and "did not finish within 0.2 s" in error


def test_the_timeout_in_the_settings_ends_a_plain_agents_call_at_once_as_under_the_sdk(stack):
    stack.use("with_a_timeout")
    stack.script(Reply(Pause(), "Too late."), "In time.")

    error = failure(stack.invoke(), "llm_invocation_failed")

    assert "did not finish within 0.2 s" in error and len(stack.requests) == 1


def test_a_sequential_turn_sends_the_engine_one_batch_for_each_activity(stack):
    stack.use("desk")
    stack.script(remember("tea"), "Done.")

    assert stack.invoke()["response"] == "Done."
    asked = [[command.schedule.kind for command in batch.commands] for batch in stack.cutter.batches]
    assert asked == [["model"], ["tool"], ["model"]]
