"""Ways to read a run's report that several checkers share."""

import itertools
import math
from collections import defaultdict
from datetime import datetime

ENDED = ("completed", "error", "cancelled")


def grouped(entries, key):
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def runs_of_calls(report, event="began"):
    """Each call's runs, in order."""
    return grouped((each for each in report["ledger"] if each["event"] == event), lambda each: each["call"])


def with_executions(report):
    for turn in report["turns"]:
        if execution := report["executions"].get(turn["execution_id"]):
            yield turn, execution


def ended_at(report, execution):
    """When a turn ended, by the ledgers' clock. It is infinite for a turn that is open."""
    if execution["status"] not in ENDED:
        return math.inf
    return datetime.fromisoformat(execution["updated_at"]).timestamp() - report["clock_offset"]


def in_order(report):
    """The turns as they were sent. Of two that were sent at once, the first is the one that ended first."""
    return sorted(with_executions(report), key=lambda pair: (pair[0]["began"], ended_at(report, pair[1])))


def acknowledged_at(turn):
    """When the client of a queue's message first knew that it had a place. Infinite for other turns."""
    return min((each["at"] for each in turn["acknowledgements"]), default=math.inf)


def earliest_starts(report):
    """By name, when each turn can have begun to run: once it was sent, and those ahead of it had ended."""
    starts = {turn["name"]: turn["began"] for turn in report["turns"]}
    for pairs in grouped(with_executions(report), lambda pair: pair[0]["session_id"]).values():
        for (ahead, execution), (turn, _) in itertools.permutations(pairs, 2):
            if acknowledged_at(ahead) < turn["began"]:
                starts[turn["name"]] = max(starts[turn["name"]], ended_at(report, execution))
    return starts


def resolutions(report):
    """By call, the first outcome that an operator gave it and that was acknowledged."""
    sent = [each for turn in report["turns"] for each in turn["resolutions"]]
    return {each["call"]: each for each in reversed(sent) if each["acknowledged"]}


def messages_of(report, turn):
    history = report["histories"].get(turn["session_id"], [])
    return [each for each in history if each["execution_id"] == turn["execution_id"]]


def last_requests(report):
    """Each turn's request for its last step. A pod that was frozen may send an earlier one after it."""
    return {each["name"]: each for each in sorted(report["asked"], key=lambda each: each["step"])}


def results_given(report):
    """Each result of a tool or a step, who was given it, and when."""
    for asked in report["asked"]:
        for call, output in asked["outputs"].items():
            yield call, output, "the model", asked["at"]
    for note in report["notes"]:
        if (note["kind"], note["event"]) == ("step", "ended"):
            yield note["call"], note["value"], "the workflow", note["at"]


def with_contexts(report):
    return [each for each in report["asked"] if each["context"]]


def readings_of(turn):
    return filter(None, [turn["events"], turn.get("read_again")])


def progress_in(events, reopened=()):
    """A workflow sends an event for each outcome. Of a wait that a retry reopened, the last one stands."""
    sent = [(e["metadata"]["name"], e["metadata"]["data"]) for e in events if e["chunk_type"] == "progress"]
    for call in reopened:
        if sent.count(("given", call)) > 1:
            sent.remove(("given", call))
    return sent


def given_to_client(report, turn):
    read = [*turn["events"], *turn.get("read_again", []), *turn["results"], *messages_of(report, turn)]
    return read + report["posts"].get(turn["execution_id"], [])
