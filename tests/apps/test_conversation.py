"""What a turn commits, what the next one is given, and what readers see."""

import json

import pytest
import yaml

from agentengine_testing import Call, Fail, Reply
from tests.apps.graphs import agent, consulting, handing_off
from tests.apps.turns import answer, failure, said
from tests.support.stack import outputs

STATE_PROPERTY = "__agent_engine_openai_agents__"
USER = {"role": "user", "content": "hello"}


def call(call_id):
    return {"type": "function_call", "call_id": call_id, "name": "ping", "arguments": "{}"}


def output(call_id, value="pong"):
    return {"type": "function_call_output", "call_id": call_id, "output": value}


def stored_turns(stack, session):
    rows = stack.sql("SELECT items FROM turns WHERE session_id = ? ORDER BY number", session)
    return [json.loads(items) for (items,) in rows]


def test_the_next_turn_continues_from_the_committed_list_with_the_last_agent(stack):
    stack.deploy(handing_off)
    stack.script(Call("ping"), Call("transfer_to_billing"), "one", "two")
    session = stack.invoke("first")["session_id"]
    [(state,)] = stack.sql("SELECT state FROM sessions WHERE id = ?", session)
    assert json.loads(state) == {STATE_PROPERTY: {"app": "shop", "session_id": session, "agent": "billing"}}

    [committed] = stored_turns(stack, session)
    assert committed[:-1] == stack.requests[-1].body["input"]
    assert answer(stack.invoke("second", session_id=session)) == "two"
    assert stack.requests[-1].body["input"] == [*committed, {"role": "user", "content": "second"}]
    assert stack.requests[-1].body["instructions"] == "You are billing."


def test_a_turn_stores_only_what_it_adds(stack):
    def size(turn):
        [[activities]], [[items]] = (
            stack.sql(f"SELECT sum({columns}) FROM {table} WHERE execution_id = ?", turn["execution_id"])
            for table, columns in [
                ("activities", "length(input) + length(output)"),
                ("turns", "length(items)"),
            ]
        )
        return activities + items

    stack.script(*["y" * 1000] * 10)
    first = stack.invoke("x" * 1000)
    later = [stack.invoke("x" * 1000, session_id=first["session_id"]) for _ in range(9)]
    assert len(said(stack.requests[-1])) == 19
    assert size(later[-1]) == size(first) > 2000


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([USER, call("a")], "'a' is not followed by its output"),
        ([USER, call("a"), USER, output("a")], "'a' is not followed by its output"),
        ([USER, call("a"), call("b"), output("a")], "'b' is not followed"),
        ([USER, output("a")], "follows no such call"),
        ([USER, call("a"), output("a"), output("a")], "follows no such call"),
        ([USER, call("a"), output("a"), call("a"), output("a")], "two calls have the id"),
        ({"not": "a list"}, "not in the form"),
    ],
)
def test_a_turn_on_malformed_items_fails_before_any_work(stack, items, words):
    stack.script("one")
    session = stack.invoke()["session_id"]
    stack.sql("UPDATE turns SET items = ? WHERE session_id = ?", json.dumps(items).encode(), session)
    error = failure(stack.invoke(session_id=session), "invalid_state")
    assert all(part in error for part in (session, words, "start a new session"))
    assert len(stack.requests) == 1


@pytest.mark.parametrize(
    ("state_property", "change", "words"),
    [
        (STATE_PROPERTY, {"app": "bank"}, "of app 'bank'"),
        (STATE_PROPERTY, {"session_id": "other"}, "belongs to session other"),
        ("another_framework", {}, "not in the form"),
    ],
)
def test_a_turn_on_someone_elses_state_fails_before_any_work(stack, state_property, change, words):
    stack.script("one")
    session = stack.invoke()["session_id"]
    state = {state_property: {"app": "shop", "session_id": session, "agent": "desk"} | change}
    stack.sql("UPDATE sessions SET state = ? WHERE id = ?", json.dumps(state).encode(), session)
    assert words in failure(stack.invoke(session_id=session), "invalid_state")
    assert len(stack.requests) == 1


@pytest.mark.parametrize(
    "without",
    [agent, lambda kit: agent(kit, tools=[kit.as_tool(agent(kit, "billing"), "ask")])],
    ids=["removed", "only an agent tool"],
)
def test_a_session_whose_agent_is_gone_fails_until_it_is_back(stack, without):
    stack.deploy(handing_off)
    stack.script(Call("transfer_to_billing"), "one", "two")
    session = stack.invoke()["session_id"]
    stack.deploy(without)
    assert "agent 'billing'" in failure(stack.invoke(session_id=session), "invalid_state")
    stack.deploy(handing_off)
    assert answer(stack.invoke(session_id=session)) == "two"


def test_history_shows_messages_calls_and_outputs_but_no_nested_work(stack):
    stack.deploy(lambda kit: consulting(kit).clone(handoffs=[agent(kit, "billing")]))
    ask, transfer = Call("ask", {"input": "look"}, id="a"), Call("transfer_to_billing", id="t")
    stack.script(Reply("Asking.", ask), Call("lookup", {"item": "x"}), "found", transfer, "done")
    turn = stack.invoke()
    history = stack.history(turn["session_id"])
    assert len({message.pop("id") for message in history}) == len(history)
    assert all(message.pop("timestamp") and message.pop("execution_id") for message in history)
    assert history == [
        {"role": "user", "content": "hello"},
        {
            "role": "assistant",
            "content": "Asking.",
            "tool_calls": [{"id": "a", "name": "ask", "args": ask.arguments}],
        },
        {"role": "tool", "content": "found", "tool_call_id": "a", "name": "ask"},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "t", "name": transfer.name, "args": {}}]},
        {"role": "tool", "content": '{"assistant": "billing"}', "tool_call_id": "t", "name": transfer.name},
        {"role": "assistant", "content": "done"},
    ]
    paths = {each["path"]: each["name"] for each in stack.activities(turn["execution_id"])}
    assert paths["ask#0/model:0/call:0"] == "lookup"


def test_the_history_window_gives_whole_turns_and_keeps_the_rest(configured_stack):
    stack, session = configured_stack, {}
    for number in range(4):
        stack.script(Call("lookup", {"item": str(number)}, id="same"), f"a{number}")
        session = {"session_id": stack.invoke(f"q{number}", **session)["session_id"]}
    assert said(stack.requests[-1]) == ["q1", "a1", "q2", "a2", "q3"]
    assert outputs(stack.requests[-1]) == ["value of 1", "value of 2", "value of 3"]
    assert [len(turn) for turn in stored_turns(stack, session["session_id"])] == [4] * 4
    assert len(stack.history(session["session_id"])) == 16


def test_a_session_that_outgrew_the_context_window_works_again_with_history_turns(configured_stack):
    def small_model(request):
        too_long = Fail(400, "Your input exceeds the context window.", code="context_length_exceeded")
        return too_long if len(said(request)) > 5 else "fits"

    stack = configured_stack
    with_window = yaml.safe_load((stack.folder / "agent.yaml").read_text())
    stack.write_manifest(with_window | {"durability": {}})
    try:
        stack.restart("runtime")
        stack.script(*[small_model] * 5)
        session = stack.invoke()["session_id"]
        assert [answer(stack.invoke(session_id=session)) for _ in range(2)] == ["fits"] * 2
        assert "history_turns" in failure(stack.invoke(session_id=session), "llm_invocation_failed")
        assert len(stack.requests) == 4
    finally:
        stack.write_manifest(with_window)
        stack.restart("runtime")
    assert answer(stack.invoke(session_id=session)) == "fits"


def test_stored_items_of_any_type_reach_the_model_whole_and_history_shows_their_text(stack):
    picture = {"type": "input_image", "image_url": "data:,"}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Look."}, picture]},
        {"type": "compaction", "id": "cmp_1", "encrypted_content": "opaque"},
        call("a"),
        output("a", [picture]),
    ]
    stack.script("one", "two")
    session = stack.invoke()["session_id"]
    stack.sql("UPDATE turns SET items = ? WHERE session_id = ?", json.dumps(items).encode(), session)

    assert answer(stack.invoke("Next", session_id=session)) == "two"
    assert stack.requests[-1].body["input"][:-1] == items
    assert [each["content"] for each in stack.history(session)] == ["Look.", "", "", "Next", "two"]
