"""Which faults excuse a rerun. Each excuse is a hole in the checkers, so its edges are tested."""

import pytest

from tests.faults.checkers.causes import Causes

POD, OTHER_POD = 100, 200


def fault(name, victim, began, ended, pid=0):
    return {"fault": name, "victim": victim, "pid": pid, "began": began, "ended": ended}


def run(at, pod=POD, worker="shared", tool="lookup"):
    entry = {"tool": tool, "call": "t1/0.0", "pid": pod, "worker": worker, "receipt": f"{tool}@{at}"}
    return entry | {"event": "began", "at": at}


def ended(began, at):
    return began | {"event": "ended", "at": at}


def causes(faults=(), ledger=(), engines=2):
    names = [f"engine {number}" for number in range(engines)]
    return Causes({"faults": faults, "ledger": ledger, "engines": names, "turns": []})


@pytest.mark.parametrize(
    ("faults", "engines", "is_lost"),
    [
        ([fault("one-way", "toolpod 0", 11, 16, POD)], 2, True),
        ([fault("one-way", "toolpod 1", 11, 16, OTHER_POD)], 2, False),
        ([fault("one-way", "runtime 0", 11, 16)], 2, False),
        ([fault("partition", "toolpod 0", 11, 16, POD)], 2, False),
        ([fault("one-way", "engine 0", 11, 16)], 1, True),
        ([fault("one-way", "engine 0", 11, 16)], 2, False),
        ([fault("one-way", "engine 0", 11, 16), fault("freeze", "engine 1", 12, 17)], 2, True),
        ([fault("one-way", "engine 0", 11, 16), fault("freeze", "engine 1", 15.5, 20)], 2, False),
        ([fault("one-way", "engine 0", 11, 16), fault("cut", "engine 1", 12, 17)], 2, False),
        # An engine without its store lets no claim expire.
        ([fault("partition", "engine 0", 11, 16), fault("one-way-to-store", "engine 1", 11, 16)], 2, False),
        ([fault("one-way", "toolpod 0", 2, 7, POD)], 2, False),
    ],
)
def test_a_pod_is_lost_only_while_it_is_cut_off_from_every_engine(faults, engines, is_lost):
    assert causes(faults, engines=engines).pod_was_lost(run(10), by=20) is is_lost


def test_a_call_that_had_ended_is_lost_only_if_a_held_gil_kept_its_result():
    kill, call = fault("kill", "toolpod 0", 15, 16, POD), run(10)
    ledger = [call, ended(call, 10.5)]

    assert not causes([kill], ledger).pod_was_lost(call, by=20)
    assert not causes([kill], [*ledger, run(10.6, worker="other", tool="hold_gil")]).pod_was_lost(call, by=20)
    assert causes([kill], [*ledger, run(10.6, tool="hold_gil")]).pod_was_lost(call, by=20)


def test_a_first_try_may_begin_after_its_rerun_only_as_its_own_pod_wakes():
    frozen, rerun = causes([fault("freeze", "toolpod 0", 10, 15, POD)]), run(14, OTHER_POD)

    assert frozen.was_overtaken(run(15.1), rerun)
    assert not frozen.was_overtaken(run(17), rerun)
    assert not frozen.was_overtaken(run(15.1, OTHER_POD), rerun)
    assert not frozen.was_overtaken(run(15.1), run(9, OTHER_POD))


@pytest.mark.parametrize(("lost_until", "is_excused"), [(19, False), (21, True)])
def test_a_pod_that_was_lost_while_a_turn_was_still_queued_excuses_nothing(lost_until, is_excused):
    def queued(name, at):
        turn = {"name": name, "execution_id": name, "session_id": "shared", "app": "bank"}
        return turn | {"began": at, "acknowledgements": [{"at": at + 0.1}]}

    ended = {"t1": "1970-01-01T00:00:20Z", "t2": "1970-01-01T00:00:30Z"}
    report = {
        "faults": [fault("kill", "toolpod 0", 15, lost_until, POD)],
        "turns": [queued("t1", 10), queued("t2", 11)],
        "executions": {name: {"status": "error", "updated_at": at} for name, at in ended.items()},
    } | {"ledger": [], "engines": [], "clock_offset": 0}

    assert Causes(report).met_a_lost_pod(report["turns"][1], by=30) is is_excused


def test_a_segfault_loses_only_the_calls_that_are_still_in_its_worker():
    earlier = run(5)
    crashed = causes(ledger=[earlier, ended(earlier, 6), run(10, tool="segfault")])

    assert crashed.worker_crashed(run(9))
    assert not crashed.worker_crashed(run(9, worker="other"))
    assert not crashed.worker_crashed(earlier)
