"""The checker that a bad turn harms no other, and is itself brought to an end."""

import itertools
import math
from collections import Counter, defaultdict

from tests.faults.checkers.causes import Causes
from tests.faults.checkers.reports import grouped, runs_of_calls, with_executions
from tests.faults.plans import BAD_PLANS, MAX_CONVERSATION_BYTES, NOT_RERUNNABLE, turn_of

# How each kind of bad turn must end: its error code, or else its status.
_ENDINGS = {
    "segfault": "outcome_unknown",
    "fork": "completed",
    "hold-gil": "completed",
    "hang": "completed",
    "flood": "too_large",
    "kill-runtime": "unavailable",
    "block-runtime": "unavailable",
}
# A poison turn has one attempt that records something, and five that do not.
_POISONINGS = 6
# The turn's engine counts its results. So does each of two pods, whose reports may go to another engine.
_MOST_STORED_BYTES = 3 * MAX_CONVERSATION_BYTES


def neighbours(report):
    """By the name of each innocent turn, the kinds of the bad turns that ran in its app beside it."""
    found = defaultdict(set)
    for turns in grouped(report["turns"], lambda turn: turn["app"]).values():
        running = []
        for turn in sorted(turns, key=lambda each: each["began"]):
            running = [each for each in running if each.get("ended", math.inf) > turn["began"]]
            for one, other in itertools.chain(*(((turn, each), (each, turn)) for each in running)):
                if one["kind"] not in BAD_PLANS and other["kind"] in BAD_PLANS:
                    found[one["name"]].add(other["kind"])
            # A tick's turn is read after the run, so its record has no true end.
            running += [turn] if turn["api"] else []
    return dict(found)


def isolated(report):
    """A bad turn ends as its kind must. It fails no other turn, and only a segfault repeats calls.

    A lost pod excuses a failure, so this cannot tell what failed a turn that met both a bad turn and a lost
    pod.
    """
    causes, beside = Causes(report), neighbours(report)
    yield from _wrong_endings(report, causes)
    for turn in (each for each in report["turns"] if each["name"] in beside):
        who = f"{turn['name']}, beside a turn of the kind {' and '.join(sorted(beside[turn['name']]))},"
        if "ended" not in turn:
            yield f"{who} never ended"
        for result in turn["results"]:
            if result["status"] == "error" and not causes.explain(turn, result):
                yield f"{who} failed with {result['error_code']}: {result['error']}"
    yield from _wrong_reruns(report, causes, beside)


def _wrong_reruns(report, causes, beside):
    """After a segfault a call runs once more, in a worker of its own. Any other rerun needs a lost pod."""
    runs = runs_of_calls(report)
    runs_in = Counter(run["worker"] for its_runs in runs.values() for run in its_runs)
    for call, its_runs in runs.items():
        rerun_alone = None
        for run, again in itertools.pairwise(its_runs):
            if causes.pod_was_lost(run, again["at"]) or causes.was_overtaken(again, run):
                continue
            if not causes.worker_crashed(run):
                if turn_of(call) in beside:
                    yield f"{call} ran again beside a bad turn, though its worker had not crashed"
            elif run is rerun_alone:
                yield f"{call} ran again after a second segfault"
            elif run["tool"] not in NOT_RERUNNABLE:
                rerun_alone = again
                if runs_in[again["worker"]] > 1:
                    yield f"{call} ran again after a segfault, in a worker with other calls"


def _wrong_endings(report, causes):
    poisonings = grouped(report["poisonings"], lambda each: each["execution_id"])
    for turn, execution in with_executions(report):
        if not (expected := _ENDINGS.get(turn["kind"])):
            continue
        who = f"the {turn['kind']} turn {turn['name']}"
        ending = execution.get("error_code") or execution["status"]
        was_lost = ending == "outcome_unknown" and causes.met_a_lost_pod(turn, turn.get("ended", math.inf))
        if ending != expected and not was_lost:
            yield f"{who} ended as {ending}, and not as {expected}: {execution.get('error')}"
        # The count begins again when the turn changes its engine, or a runtime hands it over.
        faults = causes.faults_between(turn["began"], turn.get("ended", math.inf))
        most = _POISONINGS * (1 + sum(not each["victim"].startswith("toolpod") for each in faults))
        count = len(poisonings[turn["execution_id"]])
        if ending == expected == "unavailable" and not 0 < count <= most:
            yield f"{who} struck a runtime {count} times"
        size = sum(each.get("size", 0) for each in execution["activities"])
        if size > _MOST_STORED_BYTES:
            yield f"{who} had {size:,} bytes of results stored, far past the conversation's limit"
