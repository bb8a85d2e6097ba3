"""A turn that ends its runtimes or its engines fails, and the turns beside it do not."""

import logging
import signal
import sys
import threading
from collections import Counter

import pytest

from agentengine_testing import Call, Pause, Reply
from engine_svc.execution.owner import choose_orphans
from engine_svc.store.ownership import ActiveExecution
from runtime_svc.scheduling import threads
from tests.support.cluster import Cluster
from tests.support.stack import until

DESK = {"entrypoint": "tests.load.app:desk"}


@pytest.fixture
def stack(shared_stack):
    return shared_stack(manifest=DESK, stuck_seconds=3)


def start(stack, message):
    return stack.invoke(message, wait=False)["execution_id"]


def test_a_turn_that_ends_every_runtime_fails_alone(stack):
    stack.script(Call("hold", {"gate": "a"}), "Done.", when="waiting")
    stack.script("Done.", when="slow start")
    waiting = start(stack, "waiting")
    until(stack.effects)
    # This one is still in its hook whenever the other, if they start together, ends the runtime.
    starting, poison = start(stack, "slow start"), start(stack, "crash")

    def has_failed():
        stack.services.start()
        return stack.execution(poison)["status"] == "error"

    until(has_failed, timeout=150)
    stack.restart("runtime")
    stack.open_gate("a")
    assert "lost 5 times in a row" in stack.execution(poison)["error"]
    assert [stack.settled(each)["response"] for each in (waiting, starting)] == ["Done."] * 2


def test_code_that_loops_for_ever_is_stopped_once_its_attempt_has_ended(stack):
    turn = start(stack, "spin")
    until(lambda: stack.effects("spinning"))
    stack.cancel(turn)

    until(lambda: len(stack.effects("stopped")) == len(stack.effects("spinning")))


def test_a_thread_is_not_interrupted_while_it_takes_a_lock_of_the_standard_library():
    handler, ended = logging.Handler(), []
    handler.emit = ended.append
    thread = threading.Thread(target=handler.handle, args=[logging.makeLogRecord({})])
    with handler.lock:
        thread.start()
        until(lambda: sys._current_frames()[thread.ident].f_code.co_name in ("acquire", "handle"))
        threads._interrupt_if_safe(thread.ident)
    thread.join()

    assert len(ended) == 1 and handler.lock.acquire(blocking=False)


def test_a_turn_that_ends_every_engine_fails_alone(stack):
    def takeovers_of(turn):
        return stack.sql("SELECT takeovers FROM executions WHERE id = ?", turn)[0][0]

    def times_asked(message):
        return [each.user_messages[-1] for each in stack.requests].count(message)

    pause = Pause()
    stack.script(*[Reply(Pause())] * 6, when="poison")
    stack.script(*[Reply("Done.", pause)] * 7, when="innocent")
    innocent, poison = start(stack, "innocent"), start(stack, "poison")
    for times in range(1, 6):
        until(lambda: times_asked("poison") == times_asked("innocent") == times)  # noqa: B023
        stack.restart("engine")

    # From here on each runs alone, so the engine is lost only under the one that is the cause.
    until(lambda: times_asked("poison") + times_asked("innocent") == 11)
    assert sorted(map(takeovers_of, (innocent, poison))) == [4, 5]
    pause.release()
    until(lambda: times_asked("poison") == 6)
    stack.restart("engine")

    failed = stack.settled(poison)
    assert (failed["error_code"], times_asked("poison")) == ("unavailable", 6)
    assert "engine was lost 6 times in a row" in failed["error"]
    assert stack.settled(innocent)["response"] == "Done."
    stack.script("Better.", when="poison")
    assert stack.retry(poison)["response"] == "Better."


def test_suspects_run_in_ever_smaller_groups_and_hold_up_no_other_turn():
    def chosen(counts, running=()):
        orphans = [
            ActiveExecution(str(index), "app", "", "lost", 1, 0, each) for index, each in enumerate(counts)
        ]
        return Counter(each.takeovers for each in choose_orphans(orphans, running))

    assert [chosen([count] * 100)[count] for count in range(6)] == [100, 100, 64, 8, 1, 100]
    assert chosen([0, 2, 4, 4]) == {0: 1, 4: 1}
    assert chosen([0, 2, 4], running=[3]) == {0: 1}


def test_a_killed_engine_is_known_by_its_closed_port_and_a_frozen_one_keeps_its_lease(tmp_path, postgres):
    with Cluster(tmp_path, (2, 1, 1), DESK, store=postgres.create_database()) as cluster:
        first, second = cluster.engines
        cluster.script(Call("hold", {"gate": "a"}), "Done.")
        turn = start(cluster, "hello")
        until(cluster.effects)

        first.settings["drain_seconds"] = 0.1
        first.kill()
        until(lambda: second.said("Took over"))
        assert second.said("its port is closed")
        first.start().wait_serving()
        with second.frozen():
            until(lambda: first.said("Took over"))
        assert first.said("its lease has expired") and not first.said("its port is closed")

        # A stop in good order does not count against the turn.
        first.signal(signal.SIGTERM)
        first.wait()
        until(lambda: cluster.sql("SELECT epoch FROM executions") == [(4,)])
        assert cluster.sql("SELECT takeovers FROM executions") == [(2,)]
        cluster.open_gate("a")
        assert cluster.via(second).settled(turn)["response"] == "Done."
