"""Finds and changes the parts of a report, and keeps the list of corruptions."""

import pytest

from tests.faults.checkers import waits
from tests.faults.plans import TIMED_OUT

CORRUPTIONS = []


def caught_by(checker, words):
    """Register a corruption that this checker must report with these words."""

    def register(corrupt):
        CORRUPTIONS.append(pytest.param(corrupt, checker, words, id=corrupt.__name__))

    return register


def a_turn(report, kind, status="completed", app=None):
    ended = (each for each in report["turns"] if each["results"][-1]["status"] == status)
    return next(each for each in ended if each["kind"] == kind and app in (None, each["app"]))


def a_context(report, kind):
    """As the last model call of such a turn was shown it."""
    name = a_turn(report, kind, app="plain")["name"]
    return [each for each in report["asked"] if each["name"] == name][-1]["context"]


def a_remembering_request(report):
    ran = {each["call"] for each in report["ledger"]}
    return next(a for a in report["asked"] if any(ran & set(calls) for calls in a["remembered"].values()))


def a_progress_event(report, name):
    """The events of a turn, and one of them that has this name."""
    ended = (turn for turn in report["turns"] if turn["results"][-1]["status"] == "completed")
    events = ((turn["events"], each) for turn in ended for each in turn["events"])
    return next((all_of, each) for all_of, each in events if each["metadata"].get("name") == name)


def a_run(report, tool):
    return next(each for each in report["ledger"] if (each["tool"], each["event"]) == (tool, "began"))


def answers_to(report, call):
    return [each for turn in report["turns"] for each in turn["answers"] if each["call"] == call]


def a_text(turn):
    return next(each for each in turn["events"] if each["chunk_type"] == "text")


def lose_pod_of(report, run):
    report["faults"].append(
        {"fault": "kill", "victim": "toolpod", "pid": run["pid"], "began": 0, "ended": 1e18}
    )


def calls_of(report, kind):
    """A completed workflow of this kind that was not retried, and its calls by their labels."""
    turn = a_turn(
        report | {"turns": [each for each in report["turns"] if not each["reruns"]]}, kind, app="flow"
    )
    return turn, {
        each.name.partition("/")[2]: each for each in waits.calls(report) if each.turn == turn["name"]
    }


def signals_taken(report):
    """A completed turn, and by each signal's data the wait that took it."""
    turn, calls = calls_of(report, "signals")
    return turn, {each.value: each for each in calls.values() if each.kind == "signal"}


def give(call, value):
    for note in call.ends:
        note["value"] = value


def retry_and_repeat_an_event(report, times, *, after_a_timeout):
    """As if a turn had been retried before its question was answered, and had sent that event again."""
    turn, calls = calls_of(report, "questions")
    question = calls["patient"]
    first = question.began["at"]
    turn["reruns"].append(first + 2e-6)
    posts, failure = report["posts"][turn["execution_id"]], {"type": "execution.failed", "timestamp": ""}
    posts.append(posts[0] | {"id": "failure", "event": failure, "accepted": True})
    if after_a_timeout:
        timeout = {"event": "ended", "value": TIMED_OUT, "at": first + 1e-6, "now": 0}
        report["notes"].append(question.began | timeout)
    event = next(each for each in turn["events"] if each["metadata"].get("data") == question.name)
    turn["events"][:0] = [event] * times
