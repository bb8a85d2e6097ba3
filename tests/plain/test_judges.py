"""Guardrails that run other agents."""

from agentengine_testing import Call, Pause, Reply
from tests.apps.turns import answer, failure
from tests.plain.scenario import Say, Scenario, check, each_of, pay
from tests.support.stack import text_of, until

MODULE = "judges"

GOOD, BAD = '{"is_bad": false}', '{"is_bad": true}'
LOOKUP = Call("lookup", {"item": "tea"})
CHAINS = {f"<{start}>": [f"{start}2"] for start in "abcd"} | {f"<{each}2>": [f"{each}3"] for each in "abcd"}


def judged(script, rulings, *turns):
    return Scenario("desk", script, list(turns or [Say()]), {"You are the judge": rulings})


SCENARIOS = {
    "judges with tools": judged([pay(), "Done."], [LOOKUP, GOOD, Call("remember", {"note": "seen"}), GOOD]),
    "a judge changes the context": judged([pay(), "Done."], [Call("remember", {"note": "seen"}), GOOD, GOOD]),
    "guardrails change the context": Scenario(
        "noting", [Call("remember", {"note": "tea"}), pay(), "Done.", "Bye."], [Say(), Say("Bye")]
    ),
    "a judge trips on the answer": judged([pay(), "Done."], [GOOD, BAD], Say(error="policy_denied")),
    "a judge trips on the next message": judged(
        [pay(), "Done."], [GOOD, GOOD, BAD], Say(), Say("Again", error="policy_denied")
    ),
    "a judge and the main run use the same call id": judged(
        [pay(id="same"), "Done."], [Call("lookup", {"item": "tea"}, id="same"), GOOD] * 2
    ),
    "two guardrails gather chains of judges": Scenario("chained", [pay(), "Done."], asides=CHAINS),
    "a streamed judge": Scenario(
        "with_a_stream", [pay(), "Done."], asides={"Think aloud": [Reply("It ", "is ", "fine.")]}
    ),
}


@each_of(SCENARIOS)
def test_guardrails_that_run_agents_work_as_under_the_plain_runner(either_stack, scenario):
    check(either_stack, scenario)


def test_chains_of_judges_survive_a_crash_in_the_middle_and_an_approval(stack):
    stack.use("chained")
    pauses = {"<a>": Pause(), "<d2>": Pause()}
    for when, [text] in CHAINS.items():
        stack.script(Reply(*filter(None, [pauses.get(when)]), text), when=when)
    stack.script(pay(), "Done.")
    stream = stack.stream()
    until(lambda: len(stack.requests) == 8)

    stack.restart("runtime")
    for pause in pauses.values():
        pause.release()
    stream.read_all()
    turn = stack.resume(stack.suspended({"execution_id": stream.execution_id}))

    assert answer(turn) == "Done."
    assert sorted(each["ends"] for each in stack.seen("chains")) == [["a3", "b3"], ["c3", "d3"]]
    assert (len(stack.requests), stack.provider.faults(), stack.ran()) == (10, [], ["pay 5"])


def held_by_a_judge(stack, ruling):
    """Starts a turn whose model has answered while its judge has not."""
    stack.use("beside_the_model")
    pause = Pause()
    stack.script(Reply(pause, ruling), when="You are the judge")
    stack.script(Reply("One moment.", LOOKUP), "Done.")
    stream = stack.stream()
    pause.wait_reached()
    turn = {"execution_id": stream.execution_id}
    until(lambda: stack.statuses(turn, "tool"))
    assert (stack.statuses(turn, "tool"), stack.ran()) == ([("lookup", "pending")], [])
    pause.release()
    return stream.read_all(), stack.execution(stream.execution_id)


def test_no_tool_or_text_leaves_if_a_guardrail_beside_the_model_trips(stack):
    events, turn = held_by_a_judge(stack, BAD)

    failure(turn, "policy_denied")
    assert [each["chunk_type"] for each in events] == ["error"]
    assert stack.ran() == []


def test_tools_and_text_follow_once_a_guardrail_beside_the_model_passes(stack):
    events, turn = held_by_a_judge(stack, GOOD)

    assert (answer(turn), text_of(events), stack.ran()) == ("Done.", "One moment.Done.", ["lookup tea"])


def test_an_app_asks_its_model_only_after_its_guardrails(app_stack):
    app_stack.use("beside_the_model")
    app_stack.script(LOOKUP, BAD, when="You are the judge")

    failure(app_stack.invoke(), "policy_denied")
    assert [each.instructions for each in app_stack.requests] == ["You are the judge."] * 2


def test_a_guardrails_run_is_never_in_the_callers_stream(stack):
    stack.use("desk")
    stack.script(Reply("Let me see.", LOOKUP), GOOD, GOOD, when="You are the judge")
    stack.script("Done.")

    stream = stack.stream()

    for events in (stream.read_all(), stack.watch(stream.execution_id).read_all()):
        assert [(each["chunk_type"], each["content"]) for each in events] == [("done", "Done.")]
    assert stack.ran() == ["lookup tea"]


def test_a_judge_can_wait_for_an_approval_of_its_own(either_stack):
    stack = either_stack
    stack.use("desk")
    stack.script(LOOKUP, pay(1, "judges"), GOOD, GOOD, when="You are the judge")
    stack.script(pay(2), "Done.")
    stack.cut_everywhere()

    assert answer(stack.resume(stack.resume(stack.invoke()))) == "Done."

    assert (stack.ran(), stack.provider.faults()) == (["lookup tea", "pay 1", "pay 2"], [])
