"""A tool that hangs, holds the GIL or crashes does not take the pod with it, and no worker outlives a pod."""

import os
import signal

import psutil

from agentengine_cli.local.services import LocalServices
from agentengine_testing import Call, Reply
from tests.apps.turns import answer, calls, failure, run_call
from tests.support.stack import TOOL_FAILURE, outputs, until
from tests.workers.conftest import SETTINGS


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def worker_of(stack):
    return int(run_call(stack, Call("worker"))[0])


def start(stack, name, *calls):
    stack.script(Reply(*calls), "done", when=name)
    return stack.invoke(name, wait=False)["execution_id"]


def test_a_pod_serves_on_after_as_many_hung_tools_as_it_has_room_for(own_stack, monkeypatch):
    monkeypatch.setenv("AGENTENGINE_MAX_CALLS", "2")
    stack = own_stack(**SETTINGS)
    stack.script(Reply(Call("hang"), Call("hang")), "done")
    assert (answer(stack.invoke()), outputs(stack.requests[-1])) == ("done", [TOOL_FAILURE] * 2)
    hung = stack.effects()[0]["worker"]

    assert run_call(stack, Call("ping"))[0] == "pong"
    until(lambda: has_ended(hung))
    assert worker_of(stack) != hung


def test_a_worker_with_a_hung_thread_is_ended_only_after_its_other_calls(stack):
    beside = start(stack, "beside", Call("charge", {"gate": "g"}))
    until(stack.effects)
    assert run_call(stack, Call("hang"))[0] == TOOL_FAILURE
    hung = stack.effects("hang")[0]["worker"]

    until(lambda: worker_of(stack) != hung)
    assert not has_ended(hung)
    stack.open_gate("g")
    assert answer(stack.settled(beside)) == "done"
    until(lambda: has_ended(hung))
    assert len(stack.effects("charge")) == 1


def test_no_call_is_lost_while_one_holds_the_gil_for_longer_than_a_lease(stack):
    others = start(stack, "others", *(Call("charge", {"gate": "g"}) for _ in range(10)))
    until(lambda: len(stack.effects()) == 10)
    holder = start(stack, "holder", Call("hold_gil", {"seconds": 5}))
    until(lambda: stack.effects("hold_gil"))
    later = start(stack, "later", Call("charge", {"gate": "g"}))
    stack.open_gate("g")

    turns = [stack.settled(each) for each in (others, holder, later)]
    assert [answer(turn) for turn in turns] == ["done"] * 3
    assert ([call["tries"] for turn in turns for call in calls(stack, turn)], len(stack.effects())) == (
        [1] * 12,
        12,
    )


def test_a_worker_that_does_not_answer_a_timeout_is_replaced(stack):
    assert run_call(stack, Call("hang_with_gil"))[0] == TOOL_FAILURE
    [stuck] = [each["worker"] for each in stack.effects("hang_with_gil")]

    until(lambda: has_ended(stuck))
    assert worker_of(stack) != stuck


def test_a_segfault_hits_only_the_calls_in_its_worker_and_only_once(stack):
    pod = stack.services.pid("toolpod")
    others = start(stack, "others", *(Call("wait_here", {"gate": "g"}) for _ in range(10)))
    once = start(stack, "once", Call("charge", {"gate": "g"}))
    until(lambda: len(stack.effects()) == 11)

    error = failure(stack.settled(start(stack, "crash", Call("segfault"))), "outcome_unknown")
    assert "The process that ran tool 'segfault' was ended by signal 11" in error
    assert "It must not run twice" in failure(stack.settled(once), "outcome_unknown")
    until(lambda: len(stack.effects("wait_here")) == 20)
    stack.open_gate("g")
    assert answer(stack.settled(others)) == "done"

    first, again = stack.effects("wait_here")[:10], stack.effects("wait_here")[10:]
    assert (len({each["worker"] for each in first}), len({each["worker"] for each in again})) == (1, 10)
    assert {each["key"] for each in first} == {each["key"] for each in again}
    assert (len(stack.effects("segfault")), len(stack.effects("charge"))) == (2, 1)
    until(lambda: all(has_ended(each["worker"]) for each in again))
    assert (run_call(stack, Call("ping"))[0], stack.services.pid("toolpod")) == ("pong", pod)


def test_a_call_that_a_dead_worker_never_began_runs_in_the_next(stack):
    os.kill(worker := worker_of(stack), signal.SIGSTOP)
    stack.open_gate("g")
    turn = start(stack, "charge", Call("charge", {"gate": "g"}))
    until(lambda: stack.sql("SELECT 1 FROM activities WHERE execution_id = ? AND renewals > 1", turn))
    os.kill(worker, signal.SIGKILL)
    assert (answer(stack.settled(turn)), len(stack.effects())) == ("done", 1)


def test_a_worker_that_cannot_import_the_app_fails_the_turn_and_a_retry_runs_the_call(stack):
    worker = worker_of(stack)
    stack.open_gate("broken-import")
    os.kill(worker, signal.SIGKILL)
    until(lambda: has_ended(worker))
    stack.script(Call("pay", {"amount": 1}), "paid")
    turn = stack.resume(stack.invoke())
    assert "ConnectionError: the database is down" in failure(turn, "unavailable")
    assert stack.http.get("/readyz").status_code == 503

    (stack.folder / "gates" / "broken-import").unlink()
    until(lambda: stack.http.get("/readyz").status_code == 200)
    stack.retry(turn["execution_id"])
    assert (answer(stack.settled(turn["execution_id"])), len(stack.effects())) == ("paid", 1)


def test_a_busy_worker_does_not_outlive_a_pod_that_is_killed(own_stack):
    stack = own_stack(**SETTINGS)
    start(stack, "holder", Call("hold_gil", {"seconds": 600}))
    until(stack.effects)
    pod = psutil.Process(stack.services.pid("toolpod"))
    family = [each.pid for each in pod.children(recursive=True)]
    assert stack.effects()[0]["worker"] in family
    assert {os.getpgid(each) for each in family} == {pod.pid}

    pod.kill()
    until(lambda: all(map(has_ended, family)))


def test_a_pod_that_stops_lets_the_app_exit_in_order(own_stack):
    stack = own_stack(**SETTINGS, forked=False)
    worker = worker_of(stack)
    stack.services.stop("toolpod")
    assert (stack.folder / f"exited-{worker}").exists()
    assert not [line for line in stack.logs["toolpod"] if "Traceback" in line or "WARNING" in line]


def test_a_pod_stops_when_it_can_start_no_more_workers(own_stack):
    stack = own_stack(**SETTINGS)
    worker = psutil.Process(worker_of(stack))
    worker.parent().kill()
    until(lambda: has_ended(stack.services.pid("toolpod")) and has_ended(worker.pid))
    until(lambda: any("so the pod stops" in line for line in stack.logs["toolpod"]))


def test_a_worker_may_be_a_new_interpreter(own_stack, monkeypatch):
    monkeypatch.setattr(LocalServices, "launcher", "tests.workers.forkless")
    stack = own_stack(**SETTINGS)
    assert "toolpod_svc.workers.main" in psutil.Process(worker_of(stack)).cmdline()
    assert run_call(stack, Call("rounded", {"amount": "2.665"}))[0] == "2.67"
