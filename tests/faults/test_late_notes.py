"""A runtime that is cut off writes its notes late, even after its turn has failed and been retried."""

import pytest

from tests.faults.checkers import waits
from tests.faults.plans import TIMED_OUT


def report_of(*timeouts):
    """A turn that was retried at 10. Each timeout has when its attempt began, it fired, and it was noted."""
    wait = {"kind": "question", "call": "t1/hasty", "seconds": 0.5}
    notes = [wait | {"event": "began", "attempt_began": 1, "now": 1, "at": 1}] + [
        wait | {"event": "ended", "value": TIMED_OUT, "attempt_began": began, "now": fired, "at": noted}
        for began, fired, noted in timeouts
    ]
    turn = {"app": "flow", "name": "t1", "execution_id": "exec_1", "reruns": [10]}
    return {"notes": notes, "turns": [turn], "executions": {"exec_1": {"status": "completed"}}}


@pytest.mark.parametrize("noted", [2, 10.2, 20])
def test_a_wait_that_a_retry_opened_again_may_time_out_again(noted):
    assert list(waits.timers(report_of((1, 2, noted), (10.5, 11, 11)))) == []


def test_a_timeout_that_the_retry_replayed_may_not_fire_again():
    report = report_of((1, 2, 2), (10.5, 2, 10.6), (12, 13, 13))
    assert list(waits.timers(report)) == ["the timer of t1/hasty fired 2 times"]
