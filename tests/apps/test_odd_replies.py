"""Models send bad arguments, bad call ids, nothing at all, or a refusal."""

import re

import msgspec
import pytest

from agentengine_testing import Call, RawEvents, Reply
from tests.apps.graphs import agent, on_chat_api
from tests.apps.turns import answer, calls, failure, run_call, said
from tests.models.calling import chunk
from tests.support.stack import TOOL_FAILURE, outputs


def pairs(request, own_id=None):
    """Each call's id and its output, on either API. Every id but the model's own is one that any takes."""
    items = request.body.get("messages") or request.body["input"]
    made = [call["id"] for item in items for call in item.get("tool_calls") or ()]
    made += [item["call_id"] for item in items if item.get("type") == "function_call"]
    answered = {item["tool_call_id"]: item["content"] for item in items if item.get("role") == "tool"}
    answered |= {item["call_id"]: item["output"] for item in items if "output" in item}
    assert len(set(made)) == len(made)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call_id) for call_id in made if call_id != own_id)
    return [(call_id, answered[call_id]) for call_id in made]


def lookup(item, call_id):
    return Call("lookup", {"item": item}, id=call_id)


@pytest.mark.parametrize(
    "call",
    [
        Call("ping", '{"id": '),
        Call("ping", "[]"),
        Call("lookup", ""),
        Call("lookup", {"item": 7}),
        Call("pay", '{"amount": '),
        Call("pay", '{"amount": NaN}'),
        Call("pay", {"amount": "plenty"}),
    ],
    ids=repr,
)
def test_bad_arguments_run_nothing_and_ask_nobody(either_api, call):
    stack = either_api
    stack.script(call, Call("lookup", {"item": "a"}), "done", "again")
    turn = stack.invoke()
    assert answer(turn) == "done"
    assert answer(stack.invoke(session_id=turn["session_id"])) == "again"
    assert outputs(stack.requests[-1]) == [TOOL_FAILURE, "value of a"]
    assert [effect["tool"] for effect in stack.effects()] == ["lookup"]
    assert "The arguments" in calls(stack, turn)[0]["error"]
    # Some providers reject a history whose arguments are not a JSON object.
    items = stack.requests[-1].body.get("messages") or stack.requests[-1].body["input"]
    made = [each["function"] for item in items for each in item.get("tool_calls") or ()]
    made += [item for item in items if item.get("type") == "function_call"]
    assert [type(msgspec.json.decode(each["arguments"])) for each in made] == [dict, dict]


def test_empty_arguments_suit_a_tool_with_no_parameters(either_api):
    assert run_call(either_api, Call("ping", ""))[0] == "pong"


@pytest.mark.parametrize(("name", "shown"), [("pay", "pay"), ("functions.ping", "functions_ping")])
def test_a_call_to_a_tool_that_the_agent_lacks_runs_nothing(stack, name, shown):
    stack.deploy(lambda kit: agent(kit, tools=kit.tools("ping")))
    stack.script(Reply(Call(name, {"amount": 1}), Call("ping")), "done", "again")
    turn = stack.invoke()
    assert answer(stack.invoke(session_id=turn["session_id"])) == "again"
    assert outputs(stack.requests[-1]) == ["pong", f"Tool '{shown}' not found."]
    assert [effect["tool"] for effect in stack.effects()] == ["ping"]


@pytest.mark.parametrize("call_id", ["", "same", "x" * 41, "functions.lookup:0"])
def test_empty_and_repeated_call_ids_are_replaced_and_stay_the_same_on_replay(either_api, call_id):
    stack = either_api
    stack.script(Reply(lookup("a", call_id), lookup("b", call_id)), Call("pay", {"amount": 1}), "done")
    assert answer(stack.resume(stack.invoke())) == "done"
    before, after = (pairs(request, call_id or None) for request in stack.requests[1:])
    assert before[0][0] == call_id or not call_id
    assert [output for _, output in after] == ["value of a", "value of b", "paid 1"]
    assert after[:2] == before


def test_an_id_from_earlier_in_the_turn_or_the_conversation_is_replaced(either_api):
    stack = either_api
    stack.script(lookup("a", "one"), lookup("a", "one"), "done", lookup("b", "one"), "again")
    assert answer(stack.invoke(session_id=stack.invoke()["session_id"])) == "again"
    sent = pairs(stack.requests[-1])
    assert [output for _, output in sent] == ["value of a", "value of a", "value of b"]
    assert (sent[0][0], len(stack.effects())) == ("one", 3)


@pytest.mark.parametrize(
    "arguments",
    [['{"amount": 5}'] * 2, ['{"amount": 5}', '{ "amount":5.0 }'], ["{}", '{"amount": 5}', ""]],
    ids=["the same", "spelled another way", "empty beside it"],
)
def test_a_call_that_one_response_repeats_under_its_id_is_one_call(either_api, arguments):
    stack = either_api
    stack.script(Reply(*(Call("pay", each, id="one") for each in arguments)), "done")
    turn = stack.invoke()
    assert len(turn["interrupts"]) == 1
    assert answer(stack.resume(turn)) == "done"
    assert (pairs(stack.requests[-1]), len(stack.effects())) == ([("one", "paid 5")], 1)


@pytest.mark.parametrize("ids", [("one", "two"), ("", "")])
def test_equal_calls_that_share_no_id_both_run(either_api, ids):
    either_api.script(Reply(*(lookup("a", call_id) for call_id in ids)), "done")
    assert (answer(either_api.invoke()), len(either_api.effects())) == ("done", 2)


@pytest.mark.parametrize(
    "pieces", [['{"item"', ': "a"}', '{"item": "a"}'], ["{}", '{"item": "a"}']], ids=["again", "{} first"]
)
def test_a_chat_call_whose_arguments_come_twice_runs_once_with_the_whole_of_them(stack, pieces):
    functions = [{"name": "lookup", "arguments": piece} for piece in pieces]
    chunks = [chunk(tool_calls=[{"index": 0, "id": "one", "function": each}]) for each in functions]
    stack.deploy(on_chat_api)
    stack.script(RawEvents(*chunks, "[DONE]"), "done")
    assert answer(stack.invoke()) == "done"
    assert (pairs(stack.requests[1]), len(stack.effects())) == ([("one", "value of a")], 1)


def test_a_second_provider_is_sent_only_ids_that_any_provider_takes(stack):
    stack.deploy(lambda kit: agent(kit, handoffs=[agent(kit, "billing", model=kit.chat_model)]))
    stack.script(Call("transfer_to_billing", id="fc|" + "x" * 60), "done")
    assert answer(stack.invoke()) == "done"
    assert [output for _, output in pairs(stack.requests[1])] == ['{"assistant": "billing"}']


def test_two_calls_streamed_at_one_index_are_not_glued(stack):
    def fragment(item):
        function = {"name": "lookup", "arguments": f'{{"item": "{item}"}}'}
        return chunk(tool_calls=[{"index": 0, "id": item, "function": function}])

    stack.deploy(on_chat_api)
    stack.script(RawEvents(fragment("a"), fragment("b"), chunk("stop"), "[DONE]"), "done")
    assert answer(stack.invoke()) == "done"
    assert pairs(stack.requests[1]) == [("a", "value of a"), ("b", "value of b")]


def test_text_after_a_call_leaves_the_conversation_valid(either_api):
    stack = either_api
    stack.script(Reply(Call("ping"), "One moment."), "done", "again")
    assert answer(stack.invoke("second", session_id=stack.invoke("first")["session_id"])) == "again"
    assert said(stack.requests[-1]) == ["first", "One moment.", "done", "second"]


@pytest.mark.parametrize(
    "reply", [Reply(), Reply(""), Reply(reasoning="hmm")], ids=["none", "empty", "thought"]
)
def test_an_empty_reply_ends_the_turn_and_leaves_no_empty_message(either_api, reply):
    stack = either_api
    stack.script(reply, "here")
    turn = stack.invoke("first")
    assert answer(turn) == ""
    assert answer(stack.invoke("second", session_id=turn["session_id"])) == "here"
    assert said(stack.requests[-1]) == ["first", "second"]


@pytest.mark.parametrize(
    ("reply", "words"),
    [(Reply(refusal="I cannot help."), "I cannot help."), (Reply(finish="content_filter"), "content filter")],
)
def test_a_refusal_fails_the_turn_in_its_own_words_after_one_call(either_api, reply, words):
    either_api.script(reply, "never asked")
    assert words in failure(either_api.invoke(), "agent_error")
    assert len(either_api.requests) == 1
