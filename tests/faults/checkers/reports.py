"""Ways to read a run's report that several checkers share."""

from collections import defaultdict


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
    return [*turn["events"], *turn.get("read_again", []), *turn["results"], *messages_of(report, turn)]
