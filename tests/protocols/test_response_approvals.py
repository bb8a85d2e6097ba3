"""Approvals in `/v1/responses`: a request is an output item, and its answer starts the next response."""

import openai
import pytest
from agents import Agent

from agentengine_testing import Call, Reply
from tests.protocols.chats import answer_open_wait, said_to_model, user
from tests.protocols.helpers import openai_client
from tests.protocols.responses import Responder, answers, output_of, types


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_an_approval_is_an_item_and_its_answer_is_the_next_response(stack, stream):
    stack.script(
        Reply("Paying.", Call("lookup", {"item": "tea"}), Call("pay", {"amount": 5})), "Paid.", "Bye."
    )
    client = Responder(stack, stream)
    first = client.create("Pay")
    assert (first.status, types(first)) == ("completed", ["message", "mcp_call", "mcp_approval_request"])
    request = first.output[-1]
    assert (request.name, request.arguments, stack.effects("pay")) == ("pay", '{"amount": 5}', [])
    with pytest.raises(openai.ConflictError, match="answer it or cancel it"):
        Responder(stack, client=openai_client(stack, max_retries=0)).create("Well?", first, **client.options)

    second = client.answer(first)
    call, _ = second.output
    assert (call.arguments, call.output, call.approval_request_id) == (
        request.arguments,
        "paid 5",
        request.id,
    )
    assert (second.output_text, first.usage.total_tokens, second.usage.total_tokens) == ("Paid.", 15, 15)
    assert client.answer(first).id == second.id
    assert len(stack.effects("pay")) == 1
    with pytest.raises(openai.BadRequestError, match="no suspended turn"):
        client.answer(first, approve=False)
    for response in (first, second):
        stored = client.api.retrieve(response.id)
        assert (output_of(stored), stored.usage) == (output_of(response), response.usage)
    assert client.create("Thanks", second).session_id == first.session_id


def test_a_rejection_tells_the_model_its_reason_and_a_second_approval_follows(stack):
    stack.script(Call("pay", {"amount": 500}), Call("pay", {"amount": 5}), "Paid.")
    client = Responder(stack)
    history = [user("Pay")]
    first = client.create(history)
    history += [*output_of(first), *answers(first, False, reason="Too much.")]
    second = client.create(history)
    assert said_to_model(stack.requests[-1])[-1] == "Too much."
    assert (types(second), second.output[0].status) == (["mcp_call", "mcp_approval_request"], "failed")
    third = client.create([*history, *output_of(second), *answers(second, reason="Fine.")])
    assert third.output_text == "Paid."
    assert [each["amount"] for each in stack.effects("pay")] == [5]
    assert output_of(client.api.retrieve(second.id)) == output_of(second)
    assert [each.usage.total_tokens for each in (first, second, third)] == [15, 15, 15]


def test_a_nested_agents_approval_is_asked_for_and_its_text_is_not_shown(stack):
    def graph(kit):
        payer = Agent(name="payer", model=kit.model, tools=kit.tools("pay"))
        return Agent(name="desk", model=kit.model, tools=[kit.as_tool(payer, "billing")])

    stack.deploy(graph)
    stack.script(Call("billing", {"input": "go"}), Call("pay", {"amount": 5}), "Inner.", "Outer.")
    client = Responder(stack, stream=True)
    second = client.answer(client.create("Pay"))
    calls = [(item.name, item.arguments, item.output) for item in second.output[:-1]]
    assert calls == [("pay", '{"amount": 5}', "paid 5"), ("billing", '{"input": "go"}', "Inner.")]
    assert second.output_text == "Outer."


def test_a_response_goes_on_when_its_approval_is_answered_elsewhere(stack):
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    client = Responder(stack)
    first = client.create("Pay")
    answer_open_wait(stack, first.execution_id, confirmed=True)
    with pytest.raises(openai.BadRequestError, match=r"answered elsewhere.* Read its result"):
        client.answer(first)
    later = client.api.retrieve(first.id)
    assert (types(later), later.output_text, later.usage.total_tokens) == (
        ["mcp_call", "message"],
        "Paid.",
        30,
    )


def test_an_answer_that_comes_with_a_message_is_not_passed_over(stack):
    stack.script(Call("pay", {"amount": 5}))
    client = Responder(stack)
    asked = client.create("Pay 5")
    with pytest.raises(openai.BadRequestError, match="Send the answers alone"):
        client.create([*answers(asked), user("And then?")], asked)


def test_several_approvals_are_answered_together(stack):
    stack.script(Reply(Call("pay", {"amount": 1}), Call("pay", {"amount": 2})), "Paid one.")
    client = Responder(stack)
    first = client.create("Pay")
    one, two = answers(first)
    for input, problem in (
        ([one], "leaves out"),
        ([one, one, two], "twice"),
        ([one, user("Hurry"), two], "among its approvals"),
    ):
        with pytest.raises(openai.BadRequestError, match=problem):
            client.create(input)
    second = client.create([one, two | {"approve": False}])
    calls = {item.approval_request_id: item.status for item in second.output[:-1]}
    assert calls == {first.output[0].id: "completed", first.output[1].id: "failed"}
    assert output_of(client.api.retrieve(first.id)) == output_of(first)
    assert client.api.cancel(first.id).status == "completed"


def test_cancelling_a_response_that_asks_for_approval_frees_its_session(stack):
    stack.script(Call("pay", {"amount": 5}), "Fine.")
    client = Responder(stack)
    first = client.create("Pay")
    assert client.api.cancel(first.id).status == "cancelled"
    assert (client.create("Never mind", first).session_id, stack.effects()) == (first.session_id, [])
