"""Services that stay up while their work stalls or breaks."""

import os
import signal
import time

import grpc
import pytest
from agents import Agent

from agentengine._internal.rpc.protocol import REPORT_TIMEOUT_KEY
from agentengine._internal.wire.engine_pb2 import DESCRIPTOR
from agentengine._internal.wire.toolpod_pb2 import ToolReport
from agentengine_testing import Call, Pause, Reply
from tests.support.proxy import Proxy
from tests.support.stack import kinds, text_of, until
from tests.support.tools import block_until_open


def test_a_runtime_whose_event_loop_is_stuck_counts_as_lost(short_lease_stack):
    stack = short_lease_stack
    # The entrypoint runs on the loop, and gRPC's own threads go on answering pings.
    stack.deploy(lambda kit: block_until_open("loop") or Agent(name="desk", model=kit.model))
    stack.script("Done.")
    turn = stack.invoke(wait=False)
    try:
        until(lambda: any("lost its runtime" in line and "silent" in line for line in stack.logs["engine"]))
    finally:
        stack.open_gate("loop")

    execution = stack.settled(turn["execution_id"])
    assert (execution["response"], execution["attempts"], len(stack.requests)) == ("Done.", 2, 1)


def test_an_error_that_is_no_exception_does_not_leave_the_turn_running(stack):
    class Unforeseen(BaseException):
        pass

    def graph(kit):
        raise Unforeseen

    stack.deploy(graph)
    turn = stack.settled(stack.invoke(wait=False)["execution_id"])

    assert (turn["error_code"], turn["attempts"]) == ("agent_error", 1)
    assert "Unforeseen" in turn["error"]
    until(lambda: any("Unforeseen" in line for line in stack.logs["runtime"]))


def test_a_model_call_starts_over_when_its_pod_freezes(short_lease_stack):
    stack = short_lease_stack
    stack.script(Reply("Hel", Pause()), "Hi")
    stream = stack.stream()
    stream.read_text("Hel")
    os.kill(stack.services.pid("toolpod"), signal.SIGSTOP)
    try:
        stream.read_text("")
    finally:
        os.kill(stack.services.pid("toolpod"), signal.SIGCONT)

    assert (kinds(stream.read_all()), text_of(stream.seen)) == (["text", "reset", "text", "done"], "Hi")


# When a pod has given up a ReportTool call, the call reaches the engine without its report.
@pytest.mark.parametrize("reports", [[ToolReport(renewal={})], []], ids=["open", "given up"])
def test_no_claim_expires_while_the_engine_is_behind_with_reports(stack, reports):
    stack.script(Call("hold", {"gate": "a"}), "Done.")
    turn = stack.invoke(wait=False)
    until(stack.effects)
    # To the engine, such a call has waited for a minute.
    metadata = [*stack.metadata_of("toolpod"), (REPORT_TIMEOUT_KEY, "90")]
    method = f"/{DESCRIPTOR.services_by_name['EngineService'].full_name}/ReportTool"

    with grpc.insecure_channel(stack.services.addresses["engine"]) as channel:
        report = channel.stream_unary(method, ToolReport.SerializeToString)

        def heartbeats_after_a_late_report():
            # Reports come several times in a lease, as a pod's do. More would only use up CPU.
            time.sleep(0.25)
            report.future(iter(reports), timeout=30, metadata=metadata).exception()
            return stack.sql("SELECT max(heartbeats) FROM engines")[0][0]

        before = heartbeats_after_a_late_report()
        stack.services.kill("toolpod")
        # The engine has eight heartbeats in a lease.
        until(lambda: heartbeats_after_a_late_report() > before + 16)
        tried = "SELECT status, tries FROM activities WHERE execution_id = ? AND kind = 'tool'"
        assert [tuple(row) for row in stack.sql(tried, turn["execution_id"])] == [("running", 1)]

    stack.services.start("toolpod")
    stack.services.wait_ready()
    stack.open_gate("a")
    assert stack.settled(turn["execution_id"])["response"] == "Done."


@pytest.fixture
def pod_proxy(stack):
    """The engine reaches its pod through this proxy until the test ends."""
    with Proxy(int(stack.services.addresses["toolpod"].rpartition(":")[2])) as proxy:
        stack.services.engine_flags["toolpod"] = f"127.0.0.1:{proxy.port}"
        try:
            stack.restart("engine")
            yield proxy
        finally:
            del stack.services.engine_flags["toolpod"]
            stack.services.kill("engine")


def test_a_model_call_whose_pod_keeps_being_lost_is_tried_five_times(stack, pod_proxy):
    stack.script(*(Reply(f"Try {number}", Pause()) for number in range(5)), "At last.")
    stream = stack.stream()
    for number in range(5):
        stream.read_text(f"Try {number}")
        pod_proxy.cut()

    assert stream.read_all()[-1]["metadata"] == {"error_code": "unavailable"}
    assert "No tool pod" in stream.seen[-1]["content"]
    assert len(stack.requests) == 5
    assert stack.retry(stream.execution_id)["response"] == "At last."


def test_a_quiet_stream_carries_keep_alive_comments(short_lease_stack):
    stack = short_lease_stack
    stack.script(Call("hold", {"gate": "a"}), "Done.")
    stream = stack.stream()
    stream.read_until(lambda s: s.comments >= 2)
    stack.open_gate("a")

    assert stream.read_all()[-1]["content"] == "Done."
    assert stream.comments >= 2
