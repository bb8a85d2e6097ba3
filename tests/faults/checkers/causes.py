"""Which faults explain a rerun, a late request or a failed turn."""

import itertools
import math
from typing import NamedTuple

from tests.faults.checkers.reports import earliest_starts, grouped
from tests.faults.plans import LEASE_SECONDS, NOT_RERUNNABLE, UNKNOWN, turn_of

# The faults in which a pod loses the calls that it is running. A one-way cut parts it from every engine.
_LOSSES = ("kill", "kill-workers", "freeze", "one-way")
# The faults that hold up what is on its way, and then let it go on.
_STALLS = ("freeze", "partition", "one-way")
# The faults in which an engine records no report of a pod.
_DEAF = ("kill", "roll", "one-way-to-store", *_STALLS)
# The time that a result or a request may take to arrive.
_TRAVEL_SECONDS = 1


class Loss(NamedTuple):
    """A time in which a pod was lost. `pod` is its process id, or None for every pod."""

    pod: int | None
    began: float
    ended: float
    # Whether the pod lives through it, and then goes on with the calls that it had claimed.
    wakes: bool


class Causes:
    def __init__(self, report):
        self._faults = sorted(report["faults"], key=lambda each: each["began"])
        self._losses = [
            Loss(each["pid"], each["began"], each["ended"], each["fault"] in _STALLS)
            for each in self._faults
            if each["fault"] in _LOSSES and each["victim"].startswith("toolpod")
        ]
        self._losses += _cut_off_from_every_engine(self._faults, report["engines"])
        self._ended = {each["receipt"]: each["at"] for each in report["ledger"] if each["event"] == "ended"}
        runs = [each for each in report["ledger"] if each["event"] == "began"]
        self._runs = grouped(runs, lambda each: turn_of(each["call"]))
        self._crashes = [each for each in runs if each["tool"] == "segfault"]
        self._gil_holds = grouped(
            (each for each in runs if each["tool"] == "hold_gil"), lambda each: each["worker"]
        )
        self._apps = {turn["name"]: turn["app"] for turn in report["turns"]}
        self._starts = earliest_starts(report)

    def faults_between(self, began, ended):
        return [each for each in self._faults if each["began"] < ended and began < each["ended"]]

    def stalled(self, at):
        """A request that was on its way when a process or the network stalled arrives when that ends."""
        return any(
            each["fault"] in _STALLS and not each["victim"].startswith("runtime")
            for each in self._faults
            if each["began"] < at < each["ended"] + _TRAVEL_SECONDS
        )

    def pod_was_lost(self, run, by):
        """Whether the run's pod was lost while it ran, or while its result could have been on its way."""
        claimed, reported = self._claimed(run), min(by, self._reported(run))
        return any(
            loss.began < reported and (claimed if loss.wakes else run["at"]) < loss.ended
            for loss in self._losses
            if loss.pod in (None, run["pid"])
        )

    def was_overtaken(self, run, other):
        """Whether `run` began only as its lost pod woke, so that `other` may be its rerun and yet earlier."""
        return any(
            loss.began < other["at"] and self._claimed(run) < loss.ended
            for loss in self._losses
            if loss.wakes and loss.pod in (None, run["pid"])
        )

    def worker_crashed(self, run):
        """Whether a tool segfaulted in the run's own worker, before the run's result had left it."""
        left = self._left_worker(run)
        return any(crash["worker"] == run["worker"] and crash["at"] < left for crash in self._crashes)

    def _holds_beside(self, run):
        """When each tool that held the GIL in the run's worker began and ended."""
        for hold in self._gil_holds.get(run["worker"], ()):
            yield hold["at"], self._ended.get(hold["receipt"], math.inf)

    def _claimed(self, run):
        """The earliest time of its claim. A held GIL delays a call's first line."""
        claimed = run["at"] - _TRAVEL_SECONDS
        return min([claimed, *(began for began, ended in self._holds_beside(run) if began < claimed < ended)])

    def _left_worker(self, run):
        """The latest time at which its result left the worker. A held GIL delays that too."""
        left = self._ended.get(run["receipt"], math.inf) + _TRAVEL_SECONDS
        holds = self._holds_beside(run)
        return max([left, *(ended + _TRAVEL_SECONDS for began, ended in holds if began < left < ended)])

    def _reported(self, run):
        """The latest time at which its result was recorded. Any fault that it meets can hold it up."""
        reported = self._left_worker(run)
        for each in self._faults:
            if each["began"] < reported and run["at"] < each["ended"] + _TRAVEL_SECONDS:
                reported = max(reported, each["ended"] + _TRAVEL_SECONDS)
        return reported

    def explain(self, turn, failure):
        """Whether its plan, a lost pod or call, or a crashed worker explains an innocent turn's failure."""
        if failure["error_code"] == "policy_denied":
            denied = turn["kind"] == "review" and any(not each["yes"] for each in turn["answers"])
            return denied or turn["kind"] in ("guarded", "late-failure", "blocked")
        if failure["error_code"] == "timeout":
            return turn["kind"] == UNKNOWN and "'wire'" in failure["error"]
        if failure["error_code"] != "outcome_unknown":
            return False
        if "Segmentation fault" in failure["error"]:
            return self._shared_a_crashed_worker(turn, failure)
        # A model call does not outlive its engine or its connection.
        return self.met_a_lost_pod(turn, failure["at"]) or (
            turn["kind"] == "hosted-effect"
            and any(
                not each["victim"].startswith("runtime")
                for each in self.faults_between(self._starts[turn["name"]], failure["at"])
            )
        )

    def met_a_lost_pod(self, turn, by):
        """A pod may be lost between its claim and the tool's first line, so no ledger need show the call."""
        return any(loss.began < by and self._starts[turn["name"]] < loss.ended for loss in self._losses)

    def _shared_a_crashed_worker(self, turn, failure):
        """Only a call that may not run again fails its turn. The crash may come before its first line."""
        if not any(f"tool {name!r}" in failure["error"] for name in NOT_RERUNNABLE):
            return False
        for crash in self._crashes:
            is_near = self._apps[turn_of(crash["call"])] == turn["app"]
            if is_near and self._starts[turn["name"]] < crash["at"] < failure["at"]:
                unfinished = [
                    run
                    for run in self._runs[turn["name"]]
                    if run["tool"] in NOT_RERUNNABLE and run["receipt"] not in self._ended
                    if not self.pod_was_lost(run, failure["at"])
                ]
                if all(map(self.worker_crashed, unfinished)):
                    return True
        return False


def _cut_off_from_every_engine(faults, engines):
    """The times in which one engine had its store and heard no pod, and no other engine took reports.

    A claim expires a lease after its last renewal, and a pod needs a moment to connect again. So half a lease
    is enough.
    """
    deaf = grouped((each for each in faults if each["fault"] in _DEAF), lambda each: each["victim"])
    for watcher in engines:
        for cut in (each for each in deaf[watcher] if each["fault"] == "one-way"):
            for others in itertools.product(*(deaf[each] for each in engines if each != watcher)):
                began = max(each["began"] for each in (cut, *others))
                ended = min(each["ended"] for each in (cut, *others))
                if ended - began >= LEASE_SECONDS / 2:
                    yield Loss(None, began, ended, wakes=True)
