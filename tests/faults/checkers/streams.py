"""The checker of what a stream's readers end with."""

from collections import defaultdict

from tests.faults.checkers import waits
from tests.faults.checkers.reports import (
    last_requests,
    messages_of,
    progress_in,
    readings_of,
    with_executions,
)
from tests.faults.plans import PLANS
from tests.support.stack import text_of


def gapless(report):
    """A client that follows the cursor and `reset` ends with the turn's text and its code's events."""
    reopened = waits.reopened(report)
    sent = {each["text"] for each in report["asked"]}
    last_asked = last_requests(report)
    for turn, execution in with_executions(report):
        if execution["status"] != "completed" or "ended" not in turn:
            continue
        # A workflow's run has its path in place of a call id.
        sources = {each["path"]: each["call_id"] or each["path"] for each in execution["activities"]}
        texts = defaultdict(
            list, {each["path"]: [] for each in execution["activities"] if each["kind"] == "run"}
        )
        for each in execution["activities"]:
            if each["kind"] == "model" and each["scope"] and each["status"] != "cancelled":
                said = next(item for item in each["output"] if "role" in item)
                texts[sources[each["scope"]]].append(said["content"][0]["text"])
        # A remembered call is an assistant's message with no text. A workflow has no text of its own.
        said = (each["content"] for each in messages_of(report, turn) if each["role"] == "assistant")
        texts[""] = [] if turn["app"] == "flow" else list(filter(None, said))
        for source, parts in texts.items():
            if not sent.issuperset(parts):
                yield f"{turn['name']} holds text that the model never gave"
            for events in readings_of(turn):
                if text_of(events, source) != "".join(parts):
                    yield f"a reader of {turn['name']} ended with {text_of(events, source)!r}"
        for events in readings_of(turn) if turn["app"] == "plain" else ():
            last = last_asked[turn["name"]]["responses"] + 1
            counted = [data for name, data in progress_in(events) if name == "responded"]
            if counted != list(range(last - len(PLANS[turn["kind"]]) + 1, last + 1)):
                yield f"a reader of {turn['name']} got a hook's progress events as {counted}"
        for events in readings_of(turn) if turn["app"] == "flow" else ():
            calls = [data for name, data in progress_in(events, reopened[turn["name"]]) if name == "given"]
            if calls != [call for call, _ in execution["output"]]:
                yield f"a reader of {turn['name']} got the workflow's progress events as {calls}"
