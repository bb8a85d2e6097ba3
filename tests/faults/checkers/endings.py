"""The checker of how turns end."""

from tests.faults.checkers.causes import Causes
from tests.faults.checkers.reports import ENDED
from tests.faults.plans import BAD_PLANS


def live(report):
    """Once faults stop, every turn ends or suspends; and none fails without a cause that `Causes` accepts."""
    for turn in report["turns"]:
        if "ended" not in turn:
            yield f"the client of {turn['name']} never saw it end: {turn.get('trouble', 'it still waits')}"
        elif "trouble" in turn:
            yield f"a request for {turn['name']} failed: {turn['trouble']}"
    for execution in report["executions"].values():
        if execution["status"] not in (*ENDED, "suspended"):
            yield f"{execution['message_preview']!r} is still {execution['status']}"
    # How a bad turn must end is for `isolated` to say.
    causes = Causes(report)
    for turn in (each for each in report["turns"] if each["kind"] not in BAD_PLANS):
        for result in turn["results"]:
            if result["status"] == "error" and not causes.explain(turn, result):
                yield f"{turn['name']} failed with {result['error_code']}: {result['error']}"
