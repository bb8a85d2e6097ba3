"""Edited approvals, lists of waits, and unknown outcomes, through the Python client."""

import datetime
import uuid

import pydantic
import pytest

from agentengine.client import AsyncClient, errors
from agentengine_testing import Call, Reply
from tests.client.relay import drop, lose_reply, lose_request
from tests.graphs.parts import pay
from tests.support.stack import outputs

LOSSES = pytest.mark.parametrize("loss", [lose_request, lose_reply])


class Payment(pydantic.BaseModel):
    amount: int


def unknown_charge(stack, client):
    """Return the id of a failed turn, and the activity of its call, whose outcome is unknown."""
    stack.script(Call("hurried_charge", {"gate": "never"}), "Settled.")
    with pytest.raises(errors.TurnFailed) as failed:
        client.invoke("Charge")
    execution_id = failed.value.execution.execution_id
    [call] = [each for each in client.list_activities(execution_id) if each.status == "unknown"]
    return execution_id, call


def test_an_edit_and_a_rejection_are_listed_with_who_gave_them_and_what_followed(stack, client):
    stack.script(Reply("Two invoices.", pay(1), pay(2)), "Done.")
    turn = client.invoke("Pay", user_id=(user := uuid.uuid4().hex))
    page = client.list_interrupts(user_id=user).page(1)
    one, two = client.list_interrupts(user_id=user)

    assert (page.items, page.total, (one, two)) == ([one], 2, turn.interrupts)
    assert [(each.role, each.content) for each in one.messages] == [
        ("user", "Pay"),
        ("assistant", "Two invoices."),
    ]
    assert (one.session_id, one.agent, one.args_schema["required"]) == (turn.session_id, "desk", ["amount"])

    client.approve(one, "Agreed.", args=Payment(amount=2**60 + 1), on_behalf_of="maria")
    client.reject(two, "Too much.", private_note="Looks like fraud.", on_behalf_of="noor")
    rejected, approved = client.list_interrupts(status="answered", execution_id=turn.execution_id)

    assert [each["amount"] for each in stack.effects("pay")] == [2**60 + 1]
    assert "fraud" not in str(stack.requests[-1].body)
    assert approved.answer == {
        "confirmed": True,
        "args": {"amount": 2**60 + 1},
        "note": "Agreed.",
        "on_behalf_of": "maria",
    }
    assert (approved.decision, approved.outcome.call_status) == ("approved", "completed")
    assert (rejected.decision, rejected.answer["note"]) == ("rejected", "Looks like fraud.")
    assert [each.to_dict() for each in (rejected, approved)] == stack.get(
        "/api/v1/interrupts", status="answered", user_id=user
    )["interrupts"]
    edited = next(each for each in client.list_activities(turn.execution_id) if each.kind == "tool")
    assert (edited.original_input, edited.input) == ({"amount": 1}, {"amount": 2**60 + 1})


def test_an_edit_that_is_unclear_or_does_not_fit_changes_nothing(stack, client):
    stack.script(Reply(pay(1), pay(2)))
    turn = client.invoke("Pay")

    with pytest.raises(errors.ResumeInputInvalid, match="args is for one call"):
        client.approve(turn, args={"amount": 3})
    for args in ({"amount": "many"}, {}, [3], '{"amount": 3}', {"amount": object()}):
        with pytest.raises(errors.ResumeInputInvalid, match="args"):
            client.approve(turn.interrupts[0], args=args)
    assert client.get_execution(turn.execution_id).interrupts == turn.interrupts


def test_waits_are_listed_by_time_and_kind(stack, client):
    stack.script(pay(1))
    execution_id = client.invoke("Pay").execution_id
    [wait] = client.list_interrupts(execution_id=execution_id)

    def listed(**filters):
        return list(client.list_interrupts(execution_id=execution_id, **filters))

    assert listed(since=wait.asked_at, kind="approval") == listed(since=wait.asked_at.date()) == [wait]
    assert listed(until=wait.asked_at) == listed(kind="review") == []
    assert listed(since=datetime.datetime.min, until=datetime.datetime.now()) == [wait]
    for wrong in ({"since": "noon"}, {"since": 7}, {"kind": "payment"}, {"status": "closed"}):
        with pytest.raises(errors.InvalidRequest, match=next(iter(wrong))):
            listed(**wrong)


@LOSSES
@pytest.mark.parametrize("amount", [1, 5])
def test_an_edited_answer_counts_once_whatever_is_lost(stack, relay, relayed, loss, amount):
    stack.script(pay(1), "Paid.")
    relay.faults["AnswerInterrupt"] = [loss]
    [wait] = relayed.invoke("Pay").interrupts
    answer = {"confirmed": True, "args": {"amount": amount}, "note": "", "on_behalf_of": ""}

    assert relayed.answer(wait.execution_id, wait.id, answer).response == "Paid."
    assert [each["amount"] for each in stack.effects("pay")] == [amount]


@pytest.mark.parametrize("theirs", [{"args": {"amount": 6}}, {"on_behalf_of": "noor"}, {"args": None}])
def test_a_lost_answer_is_not_mistaken_for_one_that_differs(stack, relay, relayed, client, theirs):
    stack.script(pay(1), "Paid.")
    turn, mine = relayed.invoke("Pay"), {"args": {"amount": 5}, "on_behalf_of": "maria"}

    def another_approves_first(replies, context):
        client.approve(turn, **mine | theirs)
        yield drop(context)

    relay.faults["AnswerInterrupt"] = [another_approves_first]
    with pytest.raises(errors.ResumeInputInvalid):
        relayed.approve(turn, **mine)


@LOSSES
@pytest.mark.parametrize(
    "outcome", [{"output": "receipt 7"}, {"output": {"b": 1, "a": "é"}}, {"error": "No."}]
)
def test_an_unknown_outcome_is_settled_once_whatever_is_lost(stack, relay, relayed, loss, outcome):
    execution_id, call = unknown_charge(stack, relayed)
    relay.faults["RetryExecution"] = [loss]

    assert relayed.retry(execution_id, resolved={call.path: outcome}).response == "Settled."
    assert [each["key"] for each in stack.effects("charge")] == [call.idempotency_key]
    [settled] = [each for each in relayed.list_activities(execution_id) if each.resolved_by]
    assert (settled.path, settled.status) == (call.path, "failed" if "error" in outcome else "completed")


@pytest.mark.parametrize("mine", [{"output": "receipt 8"}, {"error": "Declined."}, None])
def test_a_lost_retry_is_not_mistaken_for_one_that_settled_the_call_otherwise(
    stack, relay, relayed, client, mine
):
    execution_id, call = unknown_charge(stack, client)

    def another_settles_first(replies, context):
        client.retry(execution_id, resolved={call.path: {"output": "receipt 7"}})
        yield drop(context)

    relay.faults["RetryExecution"] = [another_settles_first]
    with pytest.raises(errors.InvalidRequest, match="completed"):
        relayed.retry(execution_id, resolved=mine and {call.path: mine}, rerun_unknown=not mine)
    assert outputs(stack.requests[-1]) == ["receipt 7"]


def test_a_malformed_resolution_is_rejected_and_changes_nothing(stack, client):
    execution_id, call = unknown_charge(stack, client)
    outcomes = ("paid", {}, {"output": 1, "error": "No."}, {"error": 7}, {"output": object()})

    for resolved in (*({call.path: each} for each in outcomes), [call.path], {"absent": {"output": 1}}):
        with pytest.raises(errors.InvalidRequest):
            client.retry(execution_id, resolved=resolved)
    assert client.get_execution(execution_id).status == "error"


async def test_the_async_client_imports_a_session_lists_waits_and_edits_an_approval(stack):
    stack.script(pay(1), "Paid.")
    async with AsyncClient(stack.services.address) as client:
        session = await client.import_session([{"role": "user", "content": "Hi"}])
        turn = await client.invoke("Pay", session_id=session.session_id, on_busy="queue")
        async for wait in client.list_interrupts(execution_id=turn.execution_id):
            await client.approve(wait, args={"amount": 2})
        assert (await client.get_session(session.session_id)).last_execution_id == turn.execution_id
    assert [each["amount"] for each in stack.effects("pay")] == [2]
