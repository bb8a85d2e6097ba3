"""The client's queues, imports, searches and whole histories."""

import uuid

import pytest

from agentengine.client import errors
from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Fail, Reply
from tests.client.relay import lose_reply, lose_request
from tests.graphs.parts import lookup, pay

EARLIER = [{"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hello, Ada."}]
LOSSES = pytest.mark.parametrize("loss", [lose_request, lose_reply])


@LOSSES
def test_a_message_is_queued_once_whatever_is_lost(stack, relay, relayed, loss):
    stack.script(pay(1), "Paid.", "Next.")
    waiting = relayed.invoke("Pay")
    relay.faults["Invoke"] = [loss, loss]
    later = relayed.invoke("Then", session_id=waiting.session_id, on_busy="queue", wait=False)

    assert (later.status, later.queued) == ("pending", True)
    assert relayed.get_session(waiting.session_id).queued_execution_ids == (later.execution_id,)
    relayed.approve(waiting)
    assert relayed.wait(later.execution_id).response == "Next."


@LOSSES
def test_a_message_that_interrupts_does_not_cancel_itself_whatever_is_lost(stack, relay, relayed, loss):
    stack.script(pay(1), Reply("In", "stead."))
    waiting = relayed.invoke("Pay")
    relay.faults["InvokeStream"] = [loss, loss]
    stream = relayed.stream("Stop", session_id=waiting.session_id, on_busy="interrupt")

    assert (stream.result().response, stream.text) == ("Instead.", "Instead.")
    turns = relayed.list_executions(session_id=waiting.session_id)
    assert [each.status for each in turns] == ["completed", "cancelled"]


@LOSSES
def test_a_conversation_is_imported_once_whatever_is_lost(stack, relay, relayed, loss):
    stack.script("Ada.")
    relay.faults["ImportSession"] = [loss]
    made = relayed.import_session(iter(EARLIER), user_id=(user := uuid.uuid4().hex))
    turn = relayed.invoke("Who am I?", session_id=made.session_id)
    whole = relayed.get_session(made.session_id)

    assert stack.requests[0].user_messages == ["I am Ada.", "Who am I?"]
    assert [each.session_id for each in relayed.list_sessions(user_id=user)] == [made.session_id]
    assert (whole.agent, whole.last_execution_id) == ("desk", turn.execution_id)
    assert whole.to_dict() == stack.get(f"/api/v1/sessions/{made.session_id}")["session"]


def test_an_imported_message_loses_the_fields_that_no_provider_takes(stack, client):
    stack.script("Ada.")
    made = client.import_session([each | {"timestamp": "2026-05-01"} for each in EARLIER])
    client.invoke("Who am I?", session_id=made.session_id)
    assert stack.requests[0].body["input"][:2] == EARLIER


def test_a_whole_history_has_the_turns_that_failed_and_what_became_of_each_call(stack, client):
    stack.script(Reply(pay(1), pay(2)), Fail(400))
    one, two = (turn := client.invoke("Pay")).interrupts
    client.approve(one, args={"amount": 3}, on_behalf_of="maria")
    with pytest.raises(errors.LlmInvocationFailed):
        client.reject(two)
    messages = list(client.history(turn.session_id, all_turns=True))
    edited, rejected = (call.state for each in messages for call in each.tool_calls)

    assert list(client.history(turn.session_id)) == []
    assert (messages[0].turn.status, messages[0].turn.error_code) == ("error", "llm_invocation_failed")
    assert (edited.status, edited.on_behalf_of, edited.edited_args) == ("completed", "maria", {"amount": 3})
    assert (rejected.status, rejected.answered_by, rejected.edited_args) == ("rejected", "local", None)


def test_a_search_goes_on_past_an_empty_page_and_counts_failed_calls(stack, relay, relayed):
    stack.script(Call("explode"), "Sorry.", "Hello.")
    turn = relayed.invoke(f"Find {(word := uuid.uuid4().hex)} please")
    relayed.invoke("Another")

    def empty_it(replies, context):
        token = relayed.list_executions().page(1).next_page_token
        yield api.ListExecutionsResponse(next_page_token=token).SerializeToString()

    relay.faults["ListExecutions"] = [empty_it]
    [found] = relayed.list_executions(q=word, since=turn.created_at)

    assert (found, found.failed_calls) == (turn, 1)
    assert list(relayed.list_executions(q=word, until=turn.created_at)) == []


def test_a_stream_has_tool_results_and_an_id_for_each_message(stack, client):
    stack.script(Reply("Let me ", "look.", lookup("tea")), "Here.")
    events = list(client.stream("Hi"))
    texts = {}
    for each in events:
        if each.kind == "text":
            texts[each.message_id] = texts.get(each.message_id, "") + each.text

    assert list(texts.values()) == ["Let me look.", "Here."]
    assert [each.output for each in events if each.kind == "tool_result"] == ["value of tea"]
