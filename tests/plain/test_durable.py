"""`agentengine.durable` in plain agents, what callers and callbacks get of results, and turns at once."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentengine_testing import Call, Reply
from tests.apps.turns import answer, failure
from tests.plain.scenario import pay
from tests.policies.rules import CARD, guardrail, put, readable
from tests.support.stack import until

MODULE = "platform_use"


@pytest.fixture
def stack(stack):
    yield stack
    put(stack)


def test_current_is_the_same_turn_in_a_hook_a_step_and_a_tool(stack):
    stack.use("desk")
    stack.script(Call("identify"), Call("identify"), "Done.")

    turn = stack.invoke(user_id="ada", context={"name": "Ada"})

    ids = ["ada", turn["session_id"], turn["execution_id"]]
    assert [(each["where"], each["ids"], each["name"]) for each in stack.seen("current")] == [
        (where, ids, "Ada") for where in ("hook", "step", "tool", "tool")
    ]
    assert len(set(stack.requests[-1].tool_outputs)) == 2


def progress(stack, turn):
    events = stack.watch(turn["execution_id"]).read_all()
    told = [each["metadata"] for each in events if each["chunk_type"] == "progress"]
    return [(each["name"], each["data"]) for each in told]


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_hook_and_a_tool_emit_once_across_replays(stack, is_cut):
    stack.use("emitting")
    stack.script(Call("report", {"text": "halfway"}), pay(), "Done.")
    if is_cut:
        stack.cut_everywhere()

    turn = stack.resume(stack.invoke())

    assert answer(turn) == "Done."
    assert progress(stack, turn) == [
        ("hook", {"text": "guest"}),
        ("tool", {"text": "halfway"}),
        ("after", "report"),
        ("after", "pay"),
    ]


def test_an_output_policy_redacts_what_is_emitted(stack):
    stack.use("emitting")
    put(stack, guardrail("modify", "llm_output"))
    stack.script(Call("report", {"text": CARD}), "Done.")

    turn = stack.invoke(context={"name": CARD})

    assert progress(stack, turn)[:2] == [("hook", {"text": "[CARD]"}), ("tool", {"text": "[CARD]"})]


@pytest.mark.parametrize("action", ["block", "require_review"])
def test_an_output_policy_stops_a_turn_for_what_it_emits(stack, action):
    stack.use("emitting")
    put(stack, guardrail(action, "llm_output"))

    turn = stack.invoke(context={"name": CARD})

    failure(turn, "policy_denied")
    assert (progress(stack, turn), stack.requests) == ([], [])


def test_a_guardrail_and_dynamic_instructions_call_steps_once(stack):
    stack.use("with_steps")
    stack.script(pay(), "Done.")
    stack.cut_everywhere()

    assert answer(stack.resume(stack.invoke(context={"name": "Ada"}))) == "Done."
    failure(stack.invoke(context={"name": "Mallory"}), "policy_denied")

    assert [each.instructions for each in stack.requests] == ["The card ends in 1111."] * 2
    assert stack.ran() == [*["account_of Ada"] * 2, "pay 5", "account_of Ada", "account_of Mallory"]


def test_a_result_is_redacted_for_the_model_and_for_callbacks(stack):
    stack.use("with_results")
    put(stack, guardrail("modify", "tool_output"))
    stack.script(Call("account"), pay(), "Done.")

    turn = stack.resume(stack.invoke())

    told = stack.requests[-1].tool_outputs[0]
    assert told == "card='[CARD]' is_blocked=False"
    results = [each["result"] for each in stack.seen("on_tool_end") if each["tool"] == "account"]
    assert results == [f"str {told!r}"] * 2
    assert "5500000000000004" not in readable(stack, turn["execution_id"])
    assert b"5500000000000004" not in stack.stored_bytes()


def results_for_callers(stack, turn):
    """A turn that has been cancelled lists its calls, so that a caller knows what has happened."""
    stack.cancel(turn["execution_id"])
    execution = stack.settled(turn["execution_id"])
    assert "dear diary" not in json.dumps(stack.watch(turn["execution_id"]).read_all())
    return [(each["name"], each["result"]) for each in execution["completed_tool_calls"]]


def test_callers_get_no_result_while_its_tools_guardrail_runs(stack):
    stack.use("with_results")
    stack.script(Call("diary"))
    turn = stack.invoke(wait=False)
    until(stack.ran)

    results = results_for_callers(stack, turn)

    stack.open_gate("screen")
    assert results == [("diary", "")]


@pytest.mark.parametrize(
    ("name", "told", "shown"), [("Ada", "dear diary", "dear diary"), ("Mallory", "Not for you.", "")]
)
def test_callers_get_a_result_only_if_its_tools_guardrail_passes(stack, name, told, shown):
    stack.use("with_results")
    stack.open_gate("screen")
    stack.script(Call("diary"), pay())

    turn = stack.invoke(context={"name": name})

    assert stack.requests[-1].tool_outputs == [told]
    assert results_for_callers(stack, turn) == [("diary", shown)]


def test_a_streamed_runs_events_are_the_same_on_replay_and_cut_as_the_provider_cut_them(stack):
    stack.use("streaming")
    stack.script(Reply("Un ", "mômen", "t 🙂.", Call("lookup", {"item": "tea"})), Reply("Go", "t it."))
    stack.script(pay(), "Done.")

    assert answer(stack.resume(stack.invoke())) == "Done."

    live, replayed = stack.seen("events")
    assert replayed == live | {"replaying": True}
    deltas = [delta for kind, delta in live["events"] if kind == "response.output_text.delta"]
    assert deltas == ["Un ", "mômen", "t 🙂.", "Go", "t it."]
    assert ["run_item_stream_event", "tool_output"] in live["events"]


def test_a_hook_that_blocks_does_not_stall_another_turn(stack):
    stack.use("blocking")
    stack.script("First.", "Second.")
    blocked = stack.invoke(context={"name": "blocks"}, wait=False)
    until(lambda: stack.seen("blocking"))

    assert answer(stack.invoke()) == "First."

    stack.open_gate("hook")
    assert answer(stack.settled(blocked["execution_id"])) == "Second."


def test_twelve_turns_at_once_on_the_same_agents_do_not_mix(stack):
    stack.use("busy")
    names = [f"user {number:02}" for number in range(12)]

    def echo(request):
        return f"{request.instructions} {request.tool_outputs}"

    for number, name in enumerate(names):
        # Every turn has the same call ids, and no judge answers until all turns have begun.
        for each in "ab":
            stack.script(
                lambda request: until(all_have_begun) and request.user_messages[0], when=f"{name} {each}"
            )
        stack.script(Call("ask", {"input": "Go"}, id="ask"), echo, when=f"desk of {name}")
        steps = [Call("remember", {"note": name}, id="note"), pay(number), echo]
        stack.script(*steps, when=f"clerk of {name}")

    def all_have_begun():
        return sum("You are the desk" in each.instructions for each in stack.requests) >= 12

    def play(name):
        return answer(stack.resume(stack.invoke(context={"name": name})))

    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(play, names))

    for number, name in enumerate(names):
        of_clerk = f"You are the clerk of {name}, with {[name]}. {[f'{name} has 1 notes', f'paid {number}']}"
        assert answers[number] == f"You are the desk of {name}, with {[name]}. {[of_clerk]}"
    assert (len(stack.ran()), stack.provider.faults()) == (24, [])
