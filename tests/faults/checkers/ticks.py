"""The checker of the schedule's ticks.

It does not ask that every tick has a turn. After an outage only the latest tick runs, and an engine on a
loaded machine may be as late as one that was frozen.
"""

import itertools
import math
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from tests.faults.checkers import waits
from tests.faults.plans import STOP, TICK, TICK_SECONDS, name_of_tick


class Tick(NamedTuple):
    """A tick and its turn. The times are the wall clock's, in seconds."""

    time: float
    began: float
    ended: float
    execution: dict

    def __str__(self):
        return f"the tick {datetime.fromtimestamp(self.time, UTC):%H:%M:%S}"

    @property
    def ticks_while_open(self):
        return int(self.ended // TICK_SECONDS - self.began // TICK_SECONDS) if self.ended < math.inf else 0


def is_tick(execution):
    return execution["user_id"] == TICK


def is_last(execution):
    return execution["status"] == "suspended" and any(
        each.get("name") == STOP for each in execution.get("waiting_for", ())
    )


def scheduled(report):
    """In order. A turn lasts as long as the store says, or as its own notes say if that is longer."""
    noted = defaultdict(list)
    for call in waits.calls(report):
        noted[call.turn] += [each["at"] + report["clock_offset"] for each in (call.began, *call.ends[:1])]
    found = []
    for execution in filter(is_tick, report["executions"].values()):
        time = _seconds(execution["session_id"].split("_")[2])
        times = [_seconds(execution["created_at"]), _seconds(execution["updated_at"])]
        times += noted[name_of_tick(execution["session_id"])]
        has_ended = execution["status"] in ("completed", "error")
        found.append(Tick(time, min(times), max(times) if has_ended else math.inf, execution))
    return sorted(found, key=lambda each: each.time)


def _seconds(text):
    return datetime.fromisoformat(text).timestamp()


def ticks(report):
    """A tick begins at most one turn, never early, and never while the last tick's turn is open."""
    found = scheduled(report)
    counts = Counter(each.time for each in found)
    for tick in found:
        if counts[tick.time] > 1:
            yield f"{tick} began {counts[tick.time]} turns"
        if tick.time % TICK_SECONDS:
            yield f"{tick} is not in the schedule"
        if tick.began < tick.time - waits.CLOCK_ERROR_SECONDS:
            yield f"{tick} began its turn {tick.time - tick.began:.3f} s early"
    for earlier, tick in itertools.pairwise(found):
        if tick.began < earlier.ended - waits.CLOCK_ERROR_SECONDS:
            yield f"{tick} began its turn while the turn of {earlier} was open"
    if not any(is_last(each.execution) for each in found):
        yield "no tick began a turn once the faults had stopped"
