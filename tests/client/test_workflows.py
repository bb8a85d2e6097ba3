"""The client with workflows: input and output, questions, signals and timers."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from agentengine.client import AsyncClient, errors
from agentengine_testing import Call
from tests.client.relay import lose_reply, lose_request
from tests.support.stack import until
from tests.workflows.apps.waits import Payment


@pytest.fixture
def stack(workflows):
    return workflows


def test_a_stream_gives_each_runs_text_and_a_resume_map_answers_a_question(stack, client):
    stack.use("main")
    stack.echo()
    until(lambda: client.list_apps().apps[0].input_schema == {"type": "string"})
    assert client.list_apps().apps[0].is_workflow

    stream = client.stream(input="tides")
    turn = stream.result()
    [question] = turn.interrupts
    assert (stream.text, stream.nested_text) == ("", {"run:writer#0": "re: tides"})
    assert (question.kind, question.until, turn.output) == ("question", None, None)
    turn = client.invoke(session_id=turn.session_id, resume_map={question.id: question.reply(False, "Dull.")})

    assert turn.output == "Dropped."
    assert client.get_interrupt(turn.execution_id, question.id).answer == {"answer": False, "note": "Dull."}


def test_a_question_takes_a_pydantic_model_and_rejects_an_invalid_answer(stack, relay, relayed):
    stack.use("asking_for_a_payment")
    turn = relayed.invoke()
    [question] = turn.interrupts
    assert question.until > datetime.now(UTC) + timedelta(hours=23)
    for mistake, said in (
        (lambda: relayed.approve(turn), "Answer it with reply"),
        (lambda: relayed.reject(question), "Answer it with reply"),
        (lambda: relayed.reply(question, object()), "The answer has no JSON form"),
        (lambda: relayed.reply(question, None), "None is not of type 'object'"),
        (lambda: relayed.reply(turn, 1), "one of the turn's interrupts"),
        (lambda: relayed.invoke(input=object()), "input has no JSON form"),
        (lambda: relayed.signal(turn.execution_id, "go", float("nan")), "cannot be read"),
    ):
        with pytest.raises((errors.ResumeInputInvalid, errors.InvalidRequest), match=said):
            mistake()
    relay.faults["AnswerInterrupt"] = [lose_reply]

    assert relayed.reply(question, Payment(amount=4)).output == 4


def test_a_signal_whose_reply_is_lost_counts_once(stack, relay, relayed):
    stack.use("collecting")
    stack.open_gate("gate")
    turn = relayed.invoke(input=4)
    assert [(each.kind, each.name, each.until) for each in turn.waiting_for] == [("signal", "item", None)]
    relay.faults["SendSignal"] = [lose_request, lose_reply]

    relayed.signal(turn.execution_id, "item", Payment(amount=2))
    relayed.signal(turn.execution_id, "item")
    for _ in range(2):
        relayed.signal(turn.execution_id, "item", None, idempotency_key="mine")
    relayed.signal(turn.execution_id, "item", 0)

    assert relayed.wait(turn.execution_id, through_sleep=True).output == [{"amount": 2}, {}, None, 0]


def test_a_skip_whose_reply_is_lost_skips_one_timer(stack, relay, relayed):
    stack.use("drawing")
    turn = relayed.invoke()
    relay.faults["SkipTimer"] = [lose_request, lose_reply]

    turn = relayed.skip_timer(turn.execution_id)

    assert (turn.status, turn.attempts, relay.calls["SkipTimer"]) == ("suspended", 2, 2)
    assert list(relayed.list_executions(has_interrupts=True, session_id=turn.session_id)) == []
    assert len(relayed.skip_timer(turn.execution_id).output) == 2


def test_waiting_through_a_sleep_ends_with_the_turn(stack):
    stack.use("napping")

    async def nap():
        async with AsyncClient(stack.services.address) as client:
            turn = await client.invoke(input=0.5)
            return await client.wait(turn.execution_id, through_sleep=True)

    assert asyncio.run(nap()).output >= 0.5


def test_approving_a_running_workflows_call_leaves_its_question_open(stack, client):
    stack.use("side_by_side")
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    begun = client.invoke(wait=False)

    turn = client.wait(begun.execution_id, through_sleep=True)
    assert (turn.status, turn.interrupts[0].prompt) == ("running", "Who?")
    listed = lambda: next(client.list_executions(has_interrupts=True, session_id=turn.session_id))  # noqa: E731
    until(lambda: len(listed().interrupts) == 2)
    with pytest.raises(errors.ResumeInputInvalid, match="is no question"):
        client.reply(listed().interrupts[1], True)
    client.approve(listed(), wait=False)

    assert [each.kind for each in listed().interrupts] == ["question"]
    client.cancel(turn.execution_id)
