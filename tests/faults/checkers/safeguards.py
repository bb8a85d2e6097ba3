"""The checkers of what must be held back: unapproved calls, screened output, and secrets."""

import base64
import json
import math
import re

from tests.faults.checkers.reports import (
    given_to_client,
    grouped,
    runs_of_calls,
    with_executions,
)
from tests.faults.model import KEPT_REASONING
from tests.faults.plans import AMOUNT, BLOCKED, CARD, FORBIDDEN, HELD, STEP, turn_of


def approved(report):
    """A call that waits for an approval or a review never runs before a yes, or after a no.

    It runs only with the arguments of the answer that counted, and the model is told of an edit.
    """
    answers = grouped((each for turn in report["turns"] for each in turn["answers"]), lambda a: a["call"])
    reviewed = {turn["name"] for turn in report["turns"] if turn["kind"] == "review"}
    for call, (run, *_) in runs_of_calls(report).items():
        if run["tool"] == "pay" or (turn_of(call) in reviewed and run["tool"] != STEP):
            if not any(each["yes"] and each["sent"] < run["at"] for each in answers[call]):
                yield f"{call} ran before it was approved"
            if any(each["acknowledged"] and not each["yes"] for each in answers[call]):
                yield f"{call} ran, though it was rejected"
    yield from _wrong_arguments(report, answers)


def _wrong_arguments(report, answers):
    """An answer counted if it was acknowledged or is the stored one. Two that did must both be obeyed."""

    def edits_of(call):
        return [
            each["answer"].get("args")
            for each in answers[call]
            if each["acknowledged"] or report["answers"].get(each["interrupt_id"]) == each["answer"]
        ]

    for run in (each for each in report["ledger"] if each["tool"] == "pay"):
        approved = {edit["amount"] if edit else AMOUNT for edit in edits_of(run["call"])}
        if approved != {run["amount"]}:
            yield f"{run['call']} ran with the amount {run['amount']}, and {sorted(approved)} was approved"
    for asked in report["asked"]:
        for call in asked["outputs"]:
            if any(edit != asked["edits"].get(call) for edit in edits_of(call) or [None]):
                yield f"the model was told that the edit of {call} was {asked['edits'].get(call)}"


def withheld(report):
    """Output that a guardrail or a policy holds, blocks or redacts reaches no caller."""
    released = {turn["name"]: _released_at(turn) for turn in report["turns"] if turn["kind"] == "review"}
    # A word names the turn whose response had it, since the next turn may commit a failed one's calls.
    words = re.compile(rf"({CARD}|{FORBIDDEN}|{BLOCKED}|{HELD})(?::(t\d+) )?")
    for turn in report["turns"]:
        for each in given_to_client(report, turn):
            for word, origin in words.findall(_with_its_files(each)):
                if word != HELD or each.get("at", 1e18) < released.get(origin or turn["name"], math.inf):
                    yield f"the client of {turn['name']} was given {word}"


def _released_at(turn):
    denied = any(each["acknowledged"] and not each["yes"] for each in turn["answers"])
    return min((each["sent"] for each in turn["answers"] if each["yes"] and not denied), default=math.inf)


def _with_its_files(value):
    text = json.dumps(value)
    files = re.findall(r'"file_data": "(?:[^",]*,)?([^"]*)"', text)
    return " ".join([text, *(base64.b64decode(each).decode() for each in files)])


def contained(report):
    """No secret and no reasoning item is in the runtime, the engine, the store or a log.

    Reasoning that an app keeps is in no log, and only its summary reaches a caller.
    """
    if "kept reasoning" not in report["planted"]["the store"]:
        yield "the search is blind: it found no kept reasoning in the store"
    for turn, execution in with_executions(report):
        if KEPT_REASONING in json.dumps([execution, given_to_client(report, turn)]):
            yield f"a caller can read the kept reasoning of {turn['name']}"
    for place, found in report["planted"].items():
        found = [each for each in found if each != "kept reasoning" or place.startswith("the log")]
        if place.startswith("the memory of toolpod"):
            if "secret" not in found:
                yield f"the search is blind: it found no secret in {place}"
        elif found:
            yield f"{place} holds the planted {' and '.join(found)}"
