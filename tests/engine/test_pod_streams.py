"""What can come between a model's response and the start of its call."""

import asyncio
import contextlib
import os
import signal
import socket

import pytest

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.settings import EngineSettings
from agentengine._internal.tls import PLAIN_TEXT
from agentengine_testing import Call, Pause, Reply
from engine_svc.backend import Backend
from engine_svc.capacity import Capacity
from engine_svc.observing.observer import Observer
from engine_svc.running.journal import Journal
from engine_svc.running.lease import Lease
from engine_svc.running.parts import Parts
from engine_svc.running.pods import Pods
from engine_svc.running.tool_calls import ToolCalls
from engine_svc.running.work import Work
from engine_svc.store.database import statement
from engine_svc.store.records import Activity, WholeExecution, find
from engine_svc.transcript import Transcript
from tests.engine.tap import TappedStack
from tests.support.stack import outputs, until


@pytest.fixture
def stack(shared_stack):
    return shared_stack(TappedStack)


def test_a_pods_stream_speaks_only_for_the_try_that_it_was_offered(stack):
    def name_the_other_call(message):
        if message.HasField("report"):
            named = message.report.tool_try
            named.path = "model:0/call:1" if named.path == "model:0/call:0" else "model:0/call:0"

    stack.tap.from_pod = name_the_other_call
    stack.script(Reply(Call("lookup", {"item": "a"}), Call("lookup", {"item": "b"})), "Done.")

    calls = stack.activities(stack.invoke()["execution_id"])[1:3]

    assert [call["output"] for call in calls] == outputs(stack.requests[1]) == ["value of a", "value of b"]


def test_a_claim_that_is_made_again_after_a_cancel_starts_nothing(stack):
    def cancel_first(message):
        if message.HasField("offer"):
            stack.cancel(message.offer.tool_try.execution_id)

    stack.tap.to_pod = cancel_first
    stack.open_gate("a")
    stack.script(Call("charge", {"gate": "a"}))

    execution_id = stack.invoke()["execution_id"]
    until(lambda: stack.activities(execution_id)[1]["status"] != "running")

    assert (stack.effects(), stack.execution(execution_id)["completed_tool_calls"]) == ([], [])


def test_a_pod_that_is_stopping_leaves_the_call_of_its_last_response_to_another(stack):
    seen, pause = [], Pause()
    stack.tap.from_pod = seen.append
    stack.script(Reply(pause, Call("ping")), "Done.")
    execution_id = stack.invoke(wait=False)["execution_id"]
    until(lambda: stack.requests)
    os.kill(stack.services.pid("toolpod"), signal.SIGTERM)
    until(lambda: any("Stopping within" in line for line in stack.logs["toolpod"]))
    pause.release()
    until(stack.services.reap)
    stack.services.start()

    assert stack.settled(execution_id)["response"] == "Done."
    assert not any(message.model.claimant for message in seen)
    assert (stack.activities(execution_id)[1]["tries"], len(stack.effects())) == (1, 1)


@pytest.fixture
async def pods():
    """At a port where nothing answers."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{closed.getsockname()[1]}"
        async with contextlib.aclosing(Backend("shop", target, target, PLAIN_TEXT, None)) as backend:
            yield Pods(backend)


async def start_claimed(db, pods):
    """Record a call with its pod's claim, and set it going."""
    settings = EngineSettings(toolpod_wait_seconds=0.05)
    execution, transcript = WholeExecution("e", "s", "shop", "", "running", "one", 1, 0, 0), Transcript()
    await db.write(execution.insert())
    journal = Journal(db, Lease(db, settings), Capacity(settings).admit(0), execution, None, [], transcript)
    work = Work(Observer(execution, transcript))
    tools = ToolCalls(Parts(journal, work, settings, None, False), pods)
    call = Activity("e", "model:0/call:0", 1, "", "tool", "ping", "desk")
    assert tools.claim_with_response(call, "pod")
    await journal.record(new=[call])
    tools.start_claimed(call)
    return work


async def test_a_claimed_call_that_was_sent_to_no_pod_fails_the_turn_and_stays_pending(db, pods):
    work = await start_claimed(db, pods)

    assert (await asyncio.wait_for(work.drain(), 30)).code == FailureCode.UNAVAILABLE
    call = await find(db, Activity, execution_id="e")
    assert (call.status, call.tries, call.started_at) == ("pending", 1, None)


async def test_a_claimed_call_is_not_sent_once_the_turn_has_failed(db):
    work = await start_claimed(db, pods=None)
    work.stop(failure := TurnError(FailureCode.AGENT_ERROR, "A call beside it failed."))

    assert await work.drain() is failure
    call = await find(db, Activity, execution_id="e")
    assert (call.status, call.started_at) == ("pending", None)


@pytest.mark.parametrize(
    ("claimant", "status", "began"), [("pod", "cancelled", False), ("next", "running", True)]
)
async def test_a_run_that_is_stopped_before_its_offer_gives_up_its_own_claim(db, claimant, status, began):
    work = await start_claimed(db, pods=None)
    db.write(statement("UPDATE activities SET claimant = :claimant", claimant=claimant))
    work.abandon()
    await db.write(statement("DELETE FROM engines"))  # writes end in order

    call = await find(db, Activity, execution_id="e")
    assert (call.status, bool(call.started_at)) == (status, began)
