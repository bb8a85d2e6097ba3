"""A pod claims each call before it runs it, and waits until each report is acknowledged."""

import pytest
from agents import Agent

from agentengine_testing import Call, Pause, Reply
from tests.engine.pod_stream import offer, pod_stream
from tests.support.stack import TOOL_FAILURE, outputs, until

ACCEPT, REFUSE = {"ack": {"accepted": True}}, {"ack": {"accepted": False}}


@pytest.fixture
def say(stack):
    stack.open_gate("open")
    with pod_stream(stack) as say:
        yield say


def test_a_call_runs_once_its_claim_is_accepted_and_the_stream_then_takes_another(stack, say):
    claim = say(offer("hold", arguments=b'{"gate": "open"}')).report
    assert (claim.claim.rerunnable, stack.effects()) == (True, [])

    outcome = say(ACCEPT).report
    assert (outcome.claimant, outcome.outcome.output) == (claim.claimant, "passed open")

    following = say(ACCEPT, offer("ping")).report
    assert following.HasField("claim") and following.claimant != claim.claimant


def test_a_claim_that_is_refused_starts_nothing(stack, say):
    say(offer("ping"))

    assert (say(REFUSE), stack.effects()) == (None, [])


def test_a_tool_that_must_not_run_twice_says_so_before_it_starts(stack, say):
    report = say(offer("charge", arguments=b'{"gate": "open"}')).report

    assert (report.WhichOneof("kind"), report.claim.rerunnable, stack.effects()) == ("claim", False, [])


def test_each_call_is_claimed_once_alone_or_beside_another(stack):
    stack.script(Call("ping"), Reply(Call("ping"), Call("ping")), "Done.")

    turn = stack.invoke()

    claims = "SELECT renewals FROM activities WHERE execution_id = ? AND kind = 'tool' ORDER BY position"
    assert [count for (count,) in stack.sql(claims, turn["execution_id"])] == [1, 1, 1]
    assert len(stack.effects()) == 3


def test_a_call_whose_arguments_do_not_fit_is_not_shown_as_begun(stack):
    stack.script(Call("lookup", {"item": 7}), "Sorry.")

    turn = stack.invoke()

    call = stack.activities(turn["execution_id"])[1]
    assert (call["status"], call["started_at"]) == ("failed", None)
    assert call["error"] == "The arguments do not fit the tool's schema: item: Input should be a valid string"
    assert (outputs(stack.requests[1]), stack.effects()) == ([TOOL_FAILURE], [])


def test_a_response_that_comes_after_the_turn_has_failed_starts_no_call(stack):
    def graph(kit):
        clerks = [Agent(name=name, instructions=name, model=kit.model, tools=kit.tools()) for name in "ab"]
        return Agent(name="desk", model=kit.model, tools=[kit.as_tool(each, each.name) for each in clerks])

    stack.deploy(graph)
    slow, failing = Pause(), Pause()
    stack.script(Reply(slow, Call("ping")), when="first")
    stack.script(Reply(failing, Call("hurried_charge", {"gate": "late"})), when="second")
    stack.script(Reply(Call("a", {"input": "first"}), Call("b", {"input": "second"})))
    execution_id = stack.invoke(wait=False)["execution_id"]
    until(lambda: len(stack.requests) == 3)
    failing.release()
    until(lambda: any(each["status"] == "unknown" for each in stack.activities(execution_id)))

    slow.release()

    assert (stack.settled(execution_id)["error_code"], stack.effects("ping")) == ("timeout", [])
    stack.open_gate("late")
