"""The checker that nothing happens twice."""

import itertools
import math
from collections import Counter

from tests.faults.checkers import waits
from tests.faults.checkers.causes import Causes
from tests.faults.checkers.reports import (
    grouped,
    progress_in,
    readings_of,
    resolutions,
    results_given,
    runs_of_calls,
    with_contexts,
)
from tests.faults.model import serials_in
from tests.faults.plans import NOT_RERUNNABLE, turn_of


def no_repeat(report):
    """A recorded call never runs again. A tool or a step runs twice only if it was lost and allows that."""
    turns = {turn["name"]: turn for turn in report["turns"]}
    causes, given = Causes(report), {}
    for _, output, _, at in results_given(report):
        given.setdefault(output.partition(" ")[0], at)
    for call, runs in runs_of_calls(report).items():
        if len({run["key"] for run in runs}) > 1:
            yield f"{call} ran under different idempotency keys"
        for run, again in itertools.pairwise(runs):
            # The first try may begin after its rerun, when its pod wakes.
            is_late = causes.was_overtaken(again, run)
            since = -math.inf if is_late else run["at"]
            told_to = any(since < at < again["at"] for at in turns[turn_of(call)]["reruns"])
            if given.get(run["receipt"], float("inf")) < again["at"] and not (
                is_late or causes.stalled(again["at"])
            ):
                yield f"{call} ran again after its result had been recorded"
            elif not (is_late or causes.pod_was_lost(run, again["at"]) or causes.worker_crashed(run)):
                yield f"{call} ran again, though its pod was not lost"
            elif run["tool"] in NOT_RERUNNABLE and not told_to:
                yield f"{call} ran again, though {run['tool']} allows no rerun"
    yield from _runs_after_a_resolution(report, causes)
    with_effects = Counter(each["name"] for each in report["asked"] if each["has_effects"])
    for name, count in with_effects.items():
        if count > 1 + len(turns[name]["reruns"]):
            yield f"the hosted tool of {name} was offered {count} times, though it allows no rerun"
    yield from _repeated_model_calls(report, causes)
    yield from _repeated_changes(report)
    reopened = waits.reopened(report)
    for turn in report["turns"]:
        for events in readings_of(turn):
            for (name, data), count in Counter(progress_in(events, reopened[turn["name"]])).items():
                if count > 1:
                    yield f"a reader of {turn['name']} got the progress event {name} {data} {count} times"


def _runs_after_a_resolution(report, causes):
    """A call that was settled by hand does not run again. A try that a pod had claimed may begin late."""
    runs = runs_of_calls(report)
    for call, resolution in resolutions(report).items():
        for again in runs[call][1:]:
            if again["at"] > resolution["sent"] and not causes.was_overtaken(
                again, {"at": resolution["sent"]}
            ):
                yield f"{call} ran again after it had been settled by hand"


def _repeated_changes(report):
    """The run context has no change twice, and none of a call that the conversation does not show."""
    for asked in with_contexts(report):
        context, owner = asked["context"], f"the context of {asked['name']}"
        # The result of a remembered call may be one that cannot be shown.
        remembered = [call for calls in asked["remembered"].values() for call in calls]
        for call, receipts in grouped(context["receipts"], lambda each: each.partition("@")[0]).items():
            if len(receipts) > 1:
                yield f"{owner} has the change of {call} {len(receipts)} times"
            elif receipts[0] not in asked["receipts"] and call not in remembered:
                yield f"{owner} has the change of {receipts[0]}, which is in no result"
        if context["responses"] > asked["responses"] or len(context["tickets"]) > asked["handoffs"]:
            yield f"{owner} has a callback's change twice"


def _repeated_model_calls(report, causes):
    """A response that a later request, a workflow or the history has had been recorded by then."""
    by_serial = {each["serial"]: each for each in report["asked"]}
    carried = [(serial, each["at"]) for each in report["asked"] for serial in each["carried"]]
    for note in report["notes"]:
        carried += [(serial, note["at"]) for serial in serials_in(note.get("value") or "")]
    for history in report["histories"].values():
        said = (each["content"] for each in history if each["role"] == "assistant")
        carried += [(serial, float("inf")) for text in said for serial in serials_in(text)]
    recorded = {}
    for serial, at in carried:
        step = by_serial[serial]["name"], by_serial[serial]["step"]
        if recorded.setdefault(step, (serial, at))[0] != serial:
            yield f"model call {step} has two recorded responses"
    for asked in report["asked"]:
        step = asked["name"], asked["step"]
        if step in recorded and (at := recorded[step][1]) < asked["at"] and not causes.stalled(at):
            yield f"model call {step} was sent again after it had been recorded"
