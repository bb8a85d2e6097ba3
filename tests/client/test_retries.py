"""What the client does about lost requests, lost replies, overload, and engines that are absent or frozen."""

import contextlib
import socket
import uuid

import pytest

from agentengine.client import Client, errors
from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Fail, Pause, Reply
from tests.client.relay import Relay, drop, hang, lose_reply, lose_request, refuse
from tests.graphs.parts import pay
from tests.support.stack import until

LOSSES = pytest.mark.parametrize("loss", [lose_request, lose_reply, refuse("OVERLOADED")])


@LOSSES
@pytest.mark.parametrize("wait", [True, False])
def test_an_invoke_runs_one_turn_whatever_is_lost(stack, relay, relayed, loss, wait):
    stack.script("Hello.")
    relay.faults["InvokeStream" if wait else "Invoke"] = [loss, loss]
    turn = relayed.invoke("Hi", user_id=(user := uuid.uuid4().hex), wait=wait)

    assert relayed.wait(turn.execution_id).response == "Hello."
    assert len(list(relayed.list_executions(user_id=user))) == len(stack.requests) == 1


@LOSSES
def test_an_answer_counts_once_whatever_is_lost(stack, relay, relayed, loss):
    stack.script(pay(1), pay(2))
    relay.faults["AnswerInterrupt"] = [loss]
    turn = relayed.approve(relayed.invoke("Pay"))

    assert [each.tool_call.args for each in turn.interrupts] == [{"amount": 2}]
    assert len(stack.effects("pay")) == 1


def test_a_lost_answer_is_not_mistaken_for_someone_elses(stack, relay, relayed, client):
    stack.script(pay(1), "Not paid.")
    turn = relayed.invoke("Pay")

    def another_rejects_first(replies, context):
        client.reject(turn)
        yield drop(context)

    relay.faults["AnswerInterrupt"] = [another_rejects_first]
    with pytest.raises(errors.ResumeInputInvalid):
        relayed.approve(turn)


@LOSSES
def test_a_retry_that_fails_again_is_not_repeated(stack, relay, relayed, loss):
    stack.script(Fail(400, "First."), Fail(400, "Second."), "Unwanted.")
    with pytest.raises(errors.TurnFailed) as failed:
        relayed.invoke("Hi")
    relay.faults["RetryExecution"] = [loss]

    with pytest.raises(errors.LlmInvocationFailed, match="Second"):
        relayed.retry(failed.value.execution.execution_id)
    assert len(stack.requests) == 2


@LOSSES
def test_a_branch_is_made_once_and_a_delete_succeeds_whatever_is_lost(stack, relay, relayed, loss):
    stack.script("Hello.")
    source = relayed.invoke("Hi", user_id=(user := uuid.uuid4().hex)).session_id
    relay.faults |= {"BranchSession": [loss], "DeleteSession": [loss], "ListSessions": [loss]}
    branch = relayed.branch(source)
    relayed.delete_session(source)

    assert list(relayed.list_sessions(user_id=user)) == [branch]


def test_retries_end_after_retry_seconds_with_the_last_error(relay):
    relay.every = {"ListApps": refuse("OVERLOADED"), "WatchExecution": lose_request}
    with Client(relay.address, retry_seconds=0.5) as client:
        with pytest.raises(errors.Overloaded):
            client.list_apps()
        with pytest.raises(errors.Unreachable, match="stopped answering"):
            client.watch("exec_1").result()
    assert relay.calls["ListApps"] <= 4


def test_an_outage_that_is_over_does_not_count_against_the_next(stack, relay):
    pause = Pause()
    stack.script(Reply("Hel", pause, "lo"))

    def cut_and_go_on(replies, context):
        pause.release()
        yield drop(context)

    # The quiet call between the two cuts lasts longer than an outage may.
    relay.faults |= {"InvokeStream": [lose_request], "WatchExecution": [None, cut_and_go_on]}
    with Client(relay.address, timeout=1.5, retry_seconds=1) as client:
        stream = client.stream("Hi")
        assert (stream.result().response, stream.text) == ("Hello", "Hello")
    assert relay.calls["WatchExecution"] >= 3


def test_an_answer_outlasts_the_timeout_of_one_try(stack, relay, client):
    pause = Pause()
    stack.script(pay(1), Reply(pause, "Paid."))

    def go_on(replies, context):
        pause.release()
        yield from replies

    relay.faults["WatchExecution"] = [go_on]
    with Client(relay.address, timeout=1) as short_timeout:
        assert short_timeout.approve(client.invoke("Pay")).response == "Paid."


def test_a_stream_moves_on_from_a_replica_that_takes_no_calls(stack, relay):
    stack.script("Hello.", "Hello.")
    with contextlib.closing(Relay(stack.services.address)) as stuck:
        stuck.every = dict.fromkeys(["InvokeStream", "WatchExecution"], hang)
        with Client(f"ipv4:{stuck.address},{relay.address}", timeout=1) as client:
            until(lambda: client.list_apps() and stuck.calls["ListApps"] and relay.calls["ListApps"])
            assert [client.invoke("Hi").response for _ in range(2)] == ["Hello."] * 2
        assert stuck.calls["InvokeStream"]


def test_a_frozen_engine_is_noticed_long_before_the_timeout(stack):
    pause = Pause()
    stack.script(Reply("Hel", pause, "lo"))
    with Client(f"dns:///{stack.services.address}", timeout=3600, retry_seconds=0) as client:
        stream = client.stream("Hi")
        next(stream)
        with stack.frozen("engine"), pytest.raises(errors.Unreachable) as lost:
            next(stream)
    assert lost.value.details["execution_id"] == stream.execution_id


def test_the_client_skips_unknown_events_and_raises_unknown_codes_as_base_errors(stack, relay, relayed):
    stack.script("Hello.", Fail(400))

    def from_a_later_engine(replies, context):
        for raw in replies:
            event = api.Event.FromString(raw)
            unknown_kind = b"\xa2\x06\x02hi"
            yield api.Event(execution_id=event.execution_id).SerializeToString() + unknown_kind
            if event.HasField("error"):
                event.error.execution.error_code = "new_code"
            yield event.SerializeToString()

    relay.every = {"InvokeStream": from_a_later_engine, "ListApps": refuse("NEW_CODE")}
    assert [event.kind for event in relayed.stream("Hi")] == ["text", "done"]
    with pytest.raises(errors.TurnFailed) as failed:
        relayed.invoke("Hi")
    with pytest.raises(errors.EngineError) as rejected:
        relayed.list_apps()
    assert (type(failed.value), failed.value.code) == (errors.TurnFailed, "new_code")
    assert (type(rejected.value), rejected.value.code) == (errors.EngineError, "NEW_CODE")


def test_a_wrong_address_is_reported_without_retries(stack):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address, advice in {
            f"127.0.0.1:{unused.getsockname()[1]}": "Start one with `agentengine dev up`",
            stack.services.http_url.removeprefix("http://"): "not the HTTP one",
            stack.services.addresses["runtime"]: "Another gRPC service",
        }.items():
            with (
                Client(address, retry_seconds=3600) as client,
                pytest.raises(errors.Unreachable, match=advice),
            ):
                client.invoke("Hi")
