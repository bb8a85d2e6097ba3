"""A busy service takes no new work and is not taken for a lost one. One that cannot work says so."""

import asyncio
import time
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.wire.toolpod_pb2 import ToolOffer, ToolReport
from agentengine_testing import Call
from engine_svc.capacity import Capacity
from tests.engine.pod_stream import offer, pod_stream
from tests.support.stack import until
from tests.telemetry.collector import scrape
from toolpod_svc.reporter import Reporter

DESK = {"entrypoint": "tests.load.app:desk"}


def is_serving(address):
    with grpc.insecure_channel(address) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
    return answer.status == health_pb2.HealthCheckResponse.SERVING


def refusal_by_the_pod(stack):
    with pod_stream(stack) as say, pytest.raises(grpc.RpcError) as refused:
        say(offer("no_such_tool"))
    return refused.value.details()


def test_a_pod_that_is_behind_takes_no_more_calls_and_loses_none(own_stack):
    stack = own_stack(
        manifest={"entrypoint": "tests.load.app:costly"}, stuck_seconds=4, toolpod_wait_seconds=1
    )
    turns = [stack.invoke(wait=False)["execution_id"] for _ in range(30)]
    until(lambda: "behind" in refusal_by_the_pod(stack))
    # Its warning comes after 10 s behind, which is past both of the engine's limits.
    until(lambda: any("behind, so new work waits" in line for line in stack.logs["toolpod"]))

    assert is_serving(stack.services.addresses["toolpod"])
    stack.open_gate("end")
    assert {stack.settled(each)["response"].lstrip(".") for each in turns} == {"!"}
    assert len(stack.effects("stream")) == 30


def test_a_burst_waits_for_a_pod_that_takes_streams_slowly_and_no_call_is_made_twice(own_stack):
    """One costly stream slows each round of the pod's loop, though not so much that the pod is behind."""
    stack = own_stack(
        manifest={"entrypoint": "tests.load.app:costly"}, stuck_seconds=4, toolpod_wait_seconds=1
    )
    first = stack.invoke(wait=False)["execution_id"]
    until(stack.effects)
    turns = [stack.invoke("brief", wait=False)["execution_id"] for _ in range(100)]

    ends = [stack.settled(each) for each in turns]
    assert {each.get("error") or each["response"] for each in ends} == {"!"}
    stack.open_gate("end")
    assert stack.settled(first)["status"] == "completed"
    assert len(stack.effects("stream")) == 101


@pytest.mark.parametrize("limit", ["MAX_CALLS", "MAX_ATTEMPTS"])
def test_work_waits_for_a_full_service_for_longer_than_for_a_missing_one(own_stack, monkeypatch, limit):
    monkeypatch.setenv(f"AGENTENGINE_{limit}", "1")
    stack = own_stack(manifest=DESK, toolpod_wait_seconds=1, runtime_wait_seconds=1)
    stack.script(Call("work", {"seconds": 3}), "Done.", when="first")
    stack.script("Served.", when="second")
    stack.invoke("first", wait=False)
    until(stack.effects)

    assert stack.invoke("second")["response"] == "Served."


def test_a_turn_waits_while_its_runtime_can_start_no_thread(own_stack):
    stack = own_stack(manifest=DESK, stuck_seconds=120)
    stack.script("Done.", "Done.")
    stack.invoke("use up threads", wait=False)
    until(stack.effects)
    turn = stack.invoke(wait=False)["execution_id"]
    # That is more tries than a turn that loses its runtimes is given.
    until(lambda: sum(count for name, count in scrape(stack).items() if "attempts_lost" in name) > 8)

    stack.open_gate("threads")
    assert stack.settled(turn)["response"] == "Done."


async def test_an_engine_that_is_behind_starts_no_turn_until_it_has_caught_up():
    queue = Capacity(EngineSettings()).queue
    measuring = asyncio.create_task(queue.run_start_loop())
    await asyncio.sleep(0)

    async with queue.run_turn("first"), asyncio.timeout(30):
        assert queue.starts_at_once("second")
        time.sleep(0.7)
        assert not queue.starts_at_once("second")
        async with queue.run_turn("second"):
            assert queue.has_room()
    measuring.cancel()


def test_a_pod_that_cannot_start_a_worker_is_unready_until_it_can_and_so_is_its_engine(own_stack):
    stack = own_stack(manifest=DESK | {"tools": {"end_worker": {"on_unknown_outcome": "fail"}}})
    pod, engine = stack.services.addresses["toolpod"], stack.services.address
    stack.script(Call("end_worker"), Call("produce", {"size": 1}), "Done.")
    stack.open_gate("no-import")
    assert stack.settled(stack.invoke(wait=False)["execution_id"])["error_code"] == "outcome_unknown"
    turn = stack.invoke(wait=False)

    until(lambda: not is_serving(pod) and not is_serving(engine))
    assert "tool pod" in stack.http.get("/readyz").json()["reason"]
    assert any("unready" in line and "cannot be imported now" in line for line in stack.logs["toolpod"])
    (stack.folder / "gates" / "no-import").unlink()
    assert stack.settled(turn["execution_id"])["response"] == "Done."
    until(lambda: is_serving(pod) and is_serving(engine))


async def test_a_pod_that_reaches_no_engine_pauses_ever_longer_and_with_jitter(monkeypatch):
    pauses = []

    async def note(seconds):
        pauses.append(seconds)

    async def report_tool(report, **options):
        if len(pauses) < 8:
            raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, grpc.aio.Metadata(), grpc.aio.Metadata())
        return SimpleNamespace(accepted=True)

    monkeypatch.setattr(asyncio, "sleep", note)
    reporter = Reporter(ToolOffer(heartbeat_seconds=1), None, SimpleNamespace(ReportTool=report_tool))
    # The stream of the engine that offered the call is gone.
    reporter.release()

    assert await reporter.send(ToolReport(renewal={}))

    assert all(
        most / 2 <= each <= most for each, most in zip(pauses, [0.1, 0.2, 0.4, 0.8, 1, 1, 1, 1], strict=True)
    )
    assert len(set(pauses)) == 8
