"""Reports in which the webhook's receiver was told too little, or something false."""

from tests.faults.corruptions.editing import a_turn, caught_by
from tests.faults.plans import CARD


def _posts(report, kind="chat", status="completed"):
    return report["posts"][a_turn(report, kind, status)["execution_id"]]


@caught_by("notified", "never got execution.completed")
def the_event_of_a_completed_turn_is_lost(report):
    _posts(report).clear()


@caught_by("notified", "never got execution.failed")
def an_event_that_was_refused_is_not_sent_again(report):
    for post in _posts(report, "guarded", "error"):
        post["accepted"] = False


@caught_by("notified", "that was then retried")
def a_retry_takes_back_the_event_of_the_failure(report):
    turn = next(each for each in report["turns"] if each["settled"])
    del report["posts"][turn["execution_id"]]


@caught_by("notified", "which did not end so")
def a_completed_turn_is_also_said_to_be_cancelled(report):
    posts = _posts(report)
    event = posts[0]["event"] | {"type": "execution.cancelled"}
    posts.append(posts[0] | {"id": "other", "event": event, "accepted": True})


@caught_by("notified", "which is not stored")
def an_event_is_sent_for_a_write_that_was_not_committed(report):
    report["posts"]["other"] = _posts(report)


@caught_by("notified", "had no valid signature")
def a_post_has_a_wrong_signature(report):
    _posts(report)[0]["is_signed"] = False


@caught_by("notified", "had different bodies")
def the_second_try_of_a_delivery_says_something_else(report):
    posts = _posts(report)
    posts.append(posts[0] | {"event": posts[0]["event"] | {"data": {}}})


@caught_by("withheld", CARD)
def a_redacted_value_is_in_a_post(report):
    _posts(report, "redacted")[0]["event"]["data"]["response"] += CARD
