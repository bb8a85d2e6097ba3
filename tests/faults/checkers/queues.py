"""The checker of the order of a session's turns.

A turn's start comes from the ledgers, and its end from the store. A frozen process may write to a ledger
late, so the checker relies on no entry being early.
"""

import itertools
import math
from collections import Counter
from typing import NamedTuple

from tests.faults.checkers.reports import acknowledged_at, ended_at, grouped, messages_of, with_executions
from tests.faults.checkers.waits import CLOCK_ERROR_SECONDS
from tests.faults.plans import turn_of


class Span(NamedTuple):
    """A turn, when its code first did anything, and when it ended. Each is infinite if it never did."""

    turn: dict
    execution: dict
    started: float
    ended: float

    def __str__(self):
        return self.turn["name"]

    @property
    def acknowledged(self):
        return acknowledged_at(self.turn)

    @property
    def was_queued(self):
        return any(each["queued"] for each in self.turn["acknowledgements"])

    @property
    def is_cancelled(self):
        return self.execution["status"] == "cancelled"

    def is_ahead_of(self, other):
        return self.acknowledged < other.turn["began"]

    def ended_during(self, request):
        """Whether it ended while the other turn's message was on its way."""
        began, ended = request.turn["began"], request.acknowledged
        return self is not request and began - CLOCK_ERROR_SECONDS < self.ended < ended + CLOCK_ERROR_SECONDS


def spans(report):
    started = {}
    entries = [(each["name"], each["at"]) for each in report["asked"]]
    entries += [(each["call"], each["at"]) for each in (*report["ledger"], *report["notes"])]
    for name, at in entries:
        started[turn_of(name)] = min(at, started.get(turn_of(name), math.inf))
    return [
        Span(turn, execution, started.get(turn["name"], math.inf), ended_at(report, execution))
        for turn, execution in with_executions(report)
    ]


def ordered(report):
    """An acknowledged message runs once unless it is cancelled, in order, and beside no other turn."""
    yield from _not_run_once(report)
    for its_spans in grouped(spans(report), lambda each: each.turn["session_id"]).values():
        ran = sorted((each for each in its_spans if each.started < math.inf), key=lambda each: each.ended)
        for earlier, later in itertools.pairwise(ran):
            if later.started < earlier.ended - CLOCK_ERROR_SECONDS:
                yield f"{later} ran beside {earlier}, which is in the same session"
        for ahead, behind in itertools.product(its_spans, ran):
            if ahead.is_ahead_of(behind) and behind.started < ahead.ended - CLOCK_ERROR_SECONDS:
                yield f"{behind} ran before {ahead} had ended, though that was acknowledged first"
        yield from _wrongly_cancelled(its_spans)


def _not_run_once(report):
    made = Counter(each["message_preview"] for each in report["executions"].values())
    for turn in (each for each in report["turns"] if each["acknowledgements"]):
        name, message = turn["name"], f"{turn['kind']} {turn['name']}"
        if not (execution := report["executions"].get(turn["execution_id"])):
            yield f"the queued message {name} is lost"
            continue
        if (
            count := max(made[message], len({each["execution_id"] for each in turn["acknowledgements"]}))
        ) > 1:
            yield f"the queued message {name} became {count} turns"
        if ended_at(report, execution) == math.inf:
            yield f"the queued message {name} is still {execution['status']}"
        said = [each["content"] for each in messages_of(report, turn) if each["role"] == "user"]
        if execution["status"] == "completed" and said.count(message) != 1:
            yield f"the queued message {name} is in its conversation {said.count(message)} times"


def interrupted(its_spans):
    """Each message of a session that interrupts, and the turns that were cancelled as it was sent."""
    for request in (each for each in its_spans if each.turn["on_busy"] == "interrupt"):
        yield request, [each for each in its_spans if each.is_cancelled and each.ended_during(request)]


def _wrongly_cancelled(its_spans):
    """Only its own client cancels a turn, or an interrupt: that cancels the open turn, and no other."""
    unexplained = [each for each in its_spans if each.is_cancelled and not each.turn.get("cancelled")]
    for request, cancelled in interrupted(its_spans):
        # These were open or queued for as long as the request was on its way.
        outlasting = [
            each
            for each in its_spans
            if each.is_ahead_of(request) and each.ended > request.acknowledged + CLOCK_ERROR_SECONDS
        ]
        if outlasting and not cancelled:
            yield f"{request} interrupted a busy session, and cancelled nothing"
        for victim in [each for each in cancelled if each in unexplained][:1]:
            unexplained.remove(victim)
            if any(each.is_ahead_of(victim) for each in outlasting):
                yield f"{request} cancelled {victim}, which was not the open turn"
    for each in unexplained:
        yield f"{each} was cancelled, and nobody had asked for that"
