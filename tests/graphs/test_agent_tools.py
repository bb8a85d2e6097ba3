"""Agents as tools: their order, streams, waits and failures."""

import asyncio
import functools
import itertools
import json
import sys
from unittest.mock import ANY

import pydantic
import pytest
from agents import Agent, ComputerTool, Runner

from agentengine_testing import Call, Fail, Pause, Reply
from tests.graphs.census import NOTHING, left_in_the_runtime
from tests.graphs.parts import agent, ask, lookup, nested, pay, transfer
from tests.support.stack import TOOL_FAILURE, approve_all, kinds, outputs, text_of, until
from tests.support.tools import folder


def desk_and_clerk(kit):
    return agent(kit, "desk", "pay", "hold", nested(kit, "clerk", "lookup", "pay"))


def clerk_with(**options):
    return lambda kit: agent(kit, "desk", nested(kit, "clerk", "lookup", "pay", **options))


def paths(stack, turn, kind):
    return [each["path"] for each in stack.activities(turn["execution_id"]) if each["kind"] == kind]


def test_agent_tools_nest_as_deep_as_the_limit(stack):
    def chain(kit):
        last = nested(kit, "level16", "pay")
        inner = functools.reduce(lambda tool, n: nested(kit, f"level{n}", tool), range(15, 0, -1), last)
        return agent(kit, "desk", inner)

    stack.deploy(chain)
    stack.script(*(ask(f"level{n}", f"q{n}") for n in range(1, 17)), pay(1), *["Up."] * 16, "Done.")
    turn = stack.invoke()

    scope = "/".join(f"level{n}#0" for n in range(1, 17))
    assert paths(stack, turn, "approval") == [f"{scope}/model:0/call:0/approval"]
    assert stack.resume(turn)["response"] == "Done."
    assert len(stack.effects("pay")) == 1


def test_a_nested_agent_is_checked_before_any_call(stack):
    stack.deploy(
        lambda kit: agent(kit, "desk", kit.as_tool(Agent(name="clerk", tools=[ComputerTool(id)]), "clerk"))
    )
    turn = stack.invoke()

    assert turn["error_code"] == "unsupported_configuration"
    assert "'clerk'" in turn["error"]
    assert stack.requests == []


def test_invocations_are_numbered_and_answered_in_model_order_whichever_ends_first(stack):
    stack.deploy(desk_and_clerk)
    slow = Pause()
    stack.script(Reply(ask("clerk", "tea"), ask("clerk", "jam")), Reply(ask("clerk", "oil"), pay(1)), "Done.")
    stack.script(Reply(slow, lookup("leaves")), "Tea.", when="tea")
    stack.script("Jam.", when="jam")
    stack.script("Oil.", when="oil")
    stream = stack.stream()
    stream.read_until(lambda _: "subagent_end" in kinds(stream.seen))
    slow.release()
    stream.read_all()

    turn = stack.resume(stack.execution(stream.execution_id))

    invocations = [each for each in stack.activities(stream.execution_id) if each["kind"] == "agent"]
    assert [(each["path"], each["output"]) for each in invocations] == [
        *(("clerk#0", "Tea."), ("clerk#1", "Jam."), ("clerk#2", "Oil."))
    ]
    assert paths(stack, turn, "tool")[0] == "clerk#0/model:0/call:0"
    assert outputs(stack.requests[-1]) == ["Tea.", "Jam.", "Oil.", "paid 1"]
    assert (len(stack.requests), len(stack.effects("lookup"))) == (7, 1)


def clerks_led_by(leader):
    """Return a graph in which, of two parallel invocations, the other waits until `leader` has answered."""

    def graph(kit):
        answered = asyncio.Event()

        async def build_input(given):
            if leader not in (None, given["params"]["input"]):
                await answered.wait()
            return given["params"]["input"]

        def extract(result):
            with (folder() / "ledger").open("a") as ledger:
                print(json.dumps({"tool": "clerk", "answer": result.final_output}), file=ledger)
            answered.set()
            return result.final_output

        clerk = nested(kit, "clerk", "lookup", input_builder=build_input, custom_output_extractor=extract)
        return agent(kit, "desk", "pay", clerk)

    return graph


@pytest.mark.parametrize(("first", "second"), [("tea", "jam"), ("jam", "tea")])
def test_invocations_end_in_their_recorded_order_on_replay_and_keep_their_activities(stack, first, second):
    stack.deploy(clerks_led_by(first))
    stack.script(Reply(ask("clerk", "tea"), ask("clerk", "jam")), pay(1), "Done.")
    for item in ("tea", "jam"):
        stack.script(lookup(item), f"Some {item}", when=item)
    turn = stack.invoke()

    def nested_work():
        return [each for each in stack.activities(turn["execution_id"]) if each["path"].startswith("clerk")]

    recorded = nested_work()
    # Nothing holds either back now, so only the record can decide their order.
    stack.deploy(clerks_led_by(None))
    assert stack.resume(turn)["response"] == "Done."

    endings = [each["answer"].removeprefix("Some ") for each in stack.effects("clerk")]
    assert endings == [first, second, first, second]
    assert nested_work() == recorded
    assert {each["path"]: each["output"] for each in recorded if each["kind"] == "tool"} == {
        "clerk#0/model:0/call:0": "value of tea",
        "clerk#1/model:0/call:0": "value of jam",
    }
    assert outputs(stack.requests[-1]) == ["Some tea", "Some jam", "paid 1"]
    assert (len(stack.requests), len(stack.effects("lookup"))) == (7, 2)


def test_the_caller_and_the_conversation_get_only_the_nested_answer(stack):
    stack.deploy(desk_and_clerk)
    stack.script(ask("clerk", "tea"), Reply("Private musing. ", lookup("leaves")), "Tea.", "Done.", "Bye.")
    session_id = stack.invoke("Hi")["session_id"]
    stack.invoke("Bye", session_id=session_id)

    assert stack.requests[1].body["input"] == [{"role": "user", "content": "tea"}]
    assert [each["content"] for each in stack.history(session_id)] == [
        "Hi",
        "",
        "Tea.",
        "Done.",
        "Bye",
        "Bye.",
    ]
    later = json.dumps(stack.requests[-1].body)
    assert "musing" not in later
    assert "leaves" not in later


def test_nested_text_streams_live_between_its_start_and_end(stack):
    stack.deploy(lambda kit: agent(kit, "desk", kit.as_tool(agent(kit, "clerk"), "consult")))
    pause = Pause()
    stack.script(Reply("Asking. ", ask("consult", "tea")), Reply("Te", pause, "a."), "Done.")
    stream = stack.stream()

    stream.read_text("Te", "tea")
    pause.release()
    events = stream.read_all()

    assert kinds(events) == [
        *("text", "tool_call", "subagent_start", "text", "subagent_end", "tool_result", "text", "done")
    ]
    tag = {"source": "consult", "tool_call_id": "tea"}
    assert [event["metadata"] for event in events if event["chunk_type"].startswith("subagent")] == [
        tag | {"subagent_name": "clerk"}
    ] * 2
    assert [event["metadata"] for event in events if event["content"] == "Te"] == [tag | {"message_id": ANY}]
    assert (text_of(events), text_of(events, "tea")) == ("Asking. Done.", "Tea.")


def test_a_nested_stream_starts_again_after_a_wait_with_only_its_remaining_text(stack):
    stack.deploy(desk_and_clerk)
    stack.script(ask("clerk", "tea"), Reply("Paying. ", pay(1)), "Paid.", "Done.")
    stream = stack.stream()
    before = stream.read_all()

    answers = approve_all(before[-1]["metadata"]["suspend_context"])
    after = stack.stream(None, session_id=stream.session_id, resume_map=answers).read_all()

    assert kinds(before) == ["tool_call", "subagent_start", "text", "tool_call", "done"]
    assert kinds(after) == [
        "subagent_start",
        "tool_result",
        "text",
        "subagent_end",
        "tool_result",
        "text",
        "done",
    ]
    assert (text_of(before, "tea"), text_of(after, "tea"), text_of(after)) == ("Paying. ", "Paid.", "Done.")


def test_a_nested_failure_fails_the_turn_once_the_calls_beside_it_have_ended(stack):
    stack.deploy(desk_and_clerk)

    def refuse_once_held(request):
        until(lambda: stack.effects("hold"))
        return Fail(400, "No clerks today.")

    stack.script(Reply(ask("clerk", "tea"), Call("hold", {"gate": "slow"})), refuse_once_held)
    turn = stack.invoke(wait=False)
    until(lambda: "clerk#0/model:0" in paths(stack, turn, "model"))
    stack.open_gate("slow")

    turn = stack.settled(turn["execution_id"])

    assert turn["error_code"] == "llm_invocation_failed"
    assert "No clerks today." in turn["error"]
    assert [call["result"] for call in turn["completed_tool_calls"]] == ["passed slow"]
    assert (len(stack.requests), stack.history(turn["session_id"])) == (2, [])

    stack.script("Tea.", "Done.")
    assert stack.retry(turn["execution_id"])["response"] == "Done."
    assert outputs(stack.requests[-1]) == ["Tea.", "passed slow"]


def test_all_waits_are_answered_together_even_when_their_call_ids_collide(stack):
    stack.deploy(desk_and_clerk)
    stack.script(Reply(ask("clerk", "tea"), Call("pay", {"amount": 2}, "same"), ask("clerk", "jam")), "Done.")
    stack.script(Call("pay", {"amount": 1}, "same"), "Tea.", when="tea")
    stack.script(Call("pay", {"amount": 3}, "same"), "Jam.", when="jam")
    turn = stack.invoke()

    calls = [each["value"]["tool_call"] for each in turn["interrupts"]]
    assert [call["args"]["amount"] for call in calls] == [1, 2, 3]
    assert len({call["call_id"] for call in calls}) == 3
    assert paths(stack, turn, "approval") == [
        *("clerk#0/model:0/call:0/approval", "model:0/call:1/approval", "clerk#1/model:0/call:0/approval")
    ]
    answers = approve_all(turn) | {turn["interrupts"][0]["id"]: {"confirmed": False}}
    assert stack.resume(turn, answers)["response"] == "Done."
    assert sorted(effect["amount"] for effect in stack.effects("pay")) == [2, 3]


def test_an_agent_tool_that_needs_approval_does_not_start_without_it(stack):
    stack.deploy(clerk_with(needs_approval=True))
    stack.script(ask("clerk", "tea"), "Then not.")
    turn = stack.invoke()
    [wait] = turn["interrupts"]

    done = stack.resume(turn, {wait["id"]: {"confirmed": False, "rejection_message": "Too dear."}})

    assert wait["value"]["tool_call"] == {"name": "clerk", "args": {"input": "tea"}, "call_id": "tea"}
    assert (done["response"], outputs(stack.requests[-1])) == ("Then not.", ["Too dear."])
    assert "subagent_start" not in kinds(stack.watch(turn["execution_id"]).read_all())


def test_arguments_that_do_not_fit_an_agent_tool_start_nothing(stack):
    stack.deploy(clerk_with(needs_approval=True))
    stack.script(Reply(Call("clerk", {"question": "tea"}), Call("clerk", "[]")), "Sorry.")

    events = stack.stream().read_all()

    assert (events[-1]["content"], outputs(stack.requests[-1])) == ("Sorry.", [TOOL_FAILURE, TOOL_FAILURE])
    assert "subagent_start" not in kinds(events)


def test_a_nested_agents_max_turns_counts_across_a_wait(stack):
    stack.deploy(clerk_with(max_turns=2))
    stack.script(ask("clerk", "tea"), pay(1), lookup("more"), "Never asked for.")

    turn = stack.resume(stack.invoke())

    assert (turn["error_code"], len(stack.requests)) == ("max_turns_exceeded", 3)


class Price(pydantic.BaseModel):
    item: str
    euros: float


def test_a_nested_structured_answer_reaches_the_caller_as_json(stack):
    stack.deploy(lambda kit: agent(kit, "desk", kit.as_tool(agent(kit, "clerk", output_type=Price), "clerk")))
    stack.script(ask("clerk", "tea"), '{"item": "tea", "euros": 2.0}', "Done.")
    stack.invoke()

    assert outputs(stack.requests[-1]) == ['{"euros":2,"item":"tea"}']


def extracting(value):
    async def extract(result):
        return value()

    return clerk_with(custom_output_extractor=extract)


def test_an_extractor_that_gives_none_still_ends_its_agent_tool(stack):
    stack.deploy(extracting(lambda: None))
    stack.script(ask("clerk", "tea"), "Tea.", "Done.")

    events = stack.stream().read_all()

    assert outputs(stack.requests[-1]) == ["null"]
    assert "subagent_end" in kinds(events)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (extracting(lambda: 1 / 0), "ZeroDivisionError"),
        (extracting(sys.exit), "Agent tool 'clerk' raised SystemExit"),
        (extracting(object), "Agent tool 'clerk'"),
        (clerk_with(input_builder=lambda options: 1 / 0), "ZeroDivisionError"),
        (clerk_with(input_builder=lambda options: 7), "input_builder"),
    ],
)
def test_a_broken_extractor_or_input_builder_fails_the_turn_and_says_why(stack, graph, cause):
    stack.deploy(graph)
    stack.script(ask("clerk", "tea"), "Tea.", "Done.")

    turn = stack.invoke()

    assert turn["error_code"] == "agent_error"
    assert cause in turn["error"]


def counting():
    """Return a different text at each call, so that a replay differs from the first run."""
    return f"number {next(_numbers)}"


_numbers = itertools.count()


@pytest.mark.parametrize(
    ("graph", "activity"),
    [(extracting(counting), "model:1"), (clerk_with(input_builder=lambda _: counting()), "clerk#0/model:0")],
)
def test_an_impure_extractor_or_input_builder_is_caught_on_replay(stack, graph, activity):
    stack.deploy(graph)
    stack.script(ask("clerk", "tea"), "Tea.", ask("clerk", "jam"), pay(1))

    turn = stack.resume(stack.invoke())

    assert turn["error_code"] == "nondeterministic"
    assert f"activity {activity} " in turn["error"]
    assert stack.effects() == []


def test_an_extractor_can_run_an_agent_of_its_own_and_that_run_is_recorded(stack):
    def graph(kit):
        async def summarise(result):
            return (await Runner.run(agent(kit, "editor"), result.final_output)).final_output

        return agent(kit, "desk", "pay", nested(kit, "clerk", custom_output_extractor=summarise))

    stack.deploy(graph)
    stack.script(ask("clerk", "tea"), "Tea.", "Edited.", pay(1), "Done.")

    turn = stack.resume(stack.invoke())

    assert turn["response"] == "Done."
    assert (len(stack.requests), outputs(stack.requests[-1])) == (5, ["Edited.", "paid 1"])
    assert "run:editor#0/model:0" in [each["path"] for each in stack.activities(turn["execution_id"])]


def test_suspended_turns_leave_nothing_in_the_runtime(stack):
    def graph(kit):
        cashier = agent(kit, "cashier", "pay")
        clerk = kit.as_tool(agent(kit, "clerk", "pay", handoffs=[cashier]), "clerk")
        return agent(kit, "desk", "pay", nested(kit, "manager", clerk))

    stack.deploy(graph)
    for _ in range(2):
        stack.script(
            Reply(ask("manager", "tea"), pay(1)), ask("clerk", "jam"), pay(2), transfer("cashier"), pay(3)
        )
        assert stack.resume(stack.invoke())["status"] == "suspended"

    assert left_in_the_runtime(stack) == NOTHING
