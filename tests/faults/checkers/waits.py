"""The checkers of what workflows wait for. They read the notes that each attempt's code has written.

A frozen runtime may write its notes late, and a replay writes them again. So a checker takes only the first
time at which a call began or ended, and relies on no note being early.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from tests.faults.plans import TIMED_OUT, turn_of

# The engine's timers follow the wall clock, and the notes a monotonic one.
CLOCK_ERROR_SECONDS = 0.005


@dataclass
class Call:
    """A run, a step or a wait of a workflow: the first note of its beginning, and each note of its end."""

    began: dict
    ends: list = field(default_factory=list)

    def __post_init__(self):
        self.name, self.kind, self.seconds = self.began["call"], self.began["kind"], self.began["seconds"]
        self.turn = turn_of(self.name)

    @property
    def value(self):
        return self.ends[-1]["value"] if self.ends else None

    @property
    def timed_out(self):
        return self.value == TIMED_OUT

    @property
    def due(self):
        """Its timer cannot be due before this, since the code notes a wait before it asks for it."""
        return self.began["at"] + self.seconds - CLOCK_ERROR_SECONDS


def calls(report):
    """A workflow's calls, in the order in which they began."""
    found = {}
    for note in sorted(report["notes"], key=lambda each: each["at"]):
        call = found.setdefault(note["call"], Call(note))
        if note["event"] == "ended":
            call.ends.append(note)
    return list(found.values())


def _workflows(report):
    """Each workflow's turn, its execution and its calls."""
    by_turn = defaultdict(list)
    for call in calls(report):
        by_turn[call.turn].append(call)
    for turn in report["turns"]:
        if turn["app"] == "flow" and (execution := report["executions"].get(turn["execution_id"])):
            yield turn, execution, by_turn[turn["name"]]


def _lasting_ends(turn, call):
    """A retry may open a wait again that had timed out. The failed attempt may note that timeout late."""
    retried = max(turn["reruns"], default=-math.inf)
    return [each for each in call.ends if each["value"] != TIMED_OUT or each["attempt_began"] > retried]


def reopened(report):
    """By turn, a wait's name for each timeout after which a retry opened it again and it ended anew."""
    found = defaultdict(list)
    for turn, _, its_calls in _workflows(report):
        for call in its_calls:
            lasting = _lasting_ends(turn, call)
            earlier = {each["now"] for each in call.ends if each not in lasting}
            found[turn["name"]] += [call.name for now in earlier if now != call.ends[-1]["now"]]
    return found


def lost_outcomes(report):
    """What one attempt was given, every later one is given too. An acknowledged answer is what was given."""
    for turn, execution, its_calls in _workflows(report):
        is_completed = execution["status"] == "completed"
        output = dict(execution["output"]) if is_completed else {}
        answers = {
            each["call"]: each["answer"].get("answer") for each in turn["answers"] if each["acknowledged"]
        }
        for call in its_calls:
            values = {each["value"] for each in _lasting_ends(turn, call)}
            if len(values) > 1:
                yield f"the attempts were given different outcomes of {call.name}: {sorted(map(str, values))}"
            if is_completed and values and (call.name not in output or output[call.name] not in values):
                yield f"the outcome of {call.name} is not in its turn's output"
            if call.kind == "question" and call.name in answers and values - {answers[call.name]}:
                yield f"the answer to {call.name} was acknowledged, and the workflow was given {call.value!r}"


def signals(report):
    """An acknowledged signal is taken once, in its sender's order, and before any timeout that it beat."""
    for turn, execution, its_calls in _workflows(report):
        waits = [each for each in its_calls if each.kind == "signal"]
        sent, taken = {each["data"]: each for each in turn["signals"]}, []
        for wait in waits:
            # When each signal was acknowledged that this wait could take.
            ready = {
                data: min(each["acknowledged"])
                for data, each in sent.items()
                if each["acknowledged"] and data not in taken
            }
            if wait.timed_out:
                for data in (data for data, at in ready.items() if at < wait.due):
                    yield f"{wait.name} timed out, though the signal {data} had been acknowledged in time"
            elif wait.value in taken:
                yield f"{turn['name']} took the signal {wait.value} twice"
            elif wait.value in sent:
                # This holds between senders too, if one had its answer before the other began to send.
                for data in (data for data, at in ready.items() if at < sent[wait.value]["sent"]):
                    yield f"{turn['name']} took the signal {wait.value} ahead of {data}"
                taken.append(wait.value)
            elif wait.ends:
                yield f"{turn['name']} took the signal {wait.value}, which nobody sent"
        # A turn that failed or was cancelled leaves the rest of its signals.
        if execution["status"] not in ("error", "cancelled"):
            for data in (data for data, each in sent.items() if each["acknowledged"] and data not in taken):
                yield f"the signal {data} of {turn['name']} was acknowledged, and never taken"


def timers(report):
    """A timer or a timeout fires once, and never early."""
    for turn, execution, its_calls in _workflows(report):
        for call in (each for each in its_calls if each.seconds is not None):
            firings = [each for each in call.ends if call.kind == "sleep" or each["value"] == TIMED_OUT]
            if firings and firings[0]["at"] < call.due:
                yield f"the timer of {call.name} fired {call.due - firings[0]['at']:.3f} s early"
            # After a firing, `durable.now()` is the time at which it was recorded.
            times = {each["now"] for each in _lasting_ends(turn, call) if each in firings}
            if len(times) > 1:
                yield f"the timer of {call.name} fired {len(times)} times"
        if execution["status"] == "suspended" and any(
            "until" in each for each in execution.get("waiting_for", ())
        ):
            yield f"a timer of {turn['name']} never fired"
