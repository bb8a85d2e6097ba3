"""The checker of what the webhook's receiver is told."""

from tests.faults.checkers.reports import grouped
from tests.faults.receiver import EVENTS


def notified(report):
    """Each ending of a turn reaches the receiver at least once, signed. No other ending does."""
    retries = {turn["execution_id"]: len(turn["reruns"]) + len(turn["settled"]) for turn in report["turns"]}
    for key, execution in report["executions"].items():
        posts, who = report["posts"].get(key, []), repr(execution["message_preview"])
        accepted = {each["id"]: each["event"] for each in posts if each["accepted"]}.values()
        ending = EVENTS.get(execution["status"]), execution["updated_at"]
        earlier = [each for each in accepted if (each["type"], each["timestamp"]) != ending]
        if ending[0] and len(earlier) == len(accepted):
            yield f"the receiver never got {ending[0]} for {who}"
        # A turn can only end again after a failure.
        for each in (each for each in earlier if each["type"] != EVENTS["error"]):
            yield f"the receiver got {each['type']} for {who}, which did not end so"
        if len(earlier) < retries.get(key, 0):
            yield f"the receiver never got the failure of {who} that was then retried"
    for key, posts in report["posts"].items():
        if key not in report["executions"]:
            yield f"the receiver was told of {key}, which is not stored"
        for name, tries in grouped(posts, lambda each: each["id"]).items():
            if not all(each["is_signed"] for each in tries):
                yield f"the delivery {name} had no valid signature"
            if any(each["event"] != tries[0]["event"] for each in tries):
                yield f"the tries of the delivery {name} had different bodies"
