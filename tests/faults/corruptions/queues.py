"""Reports in which a queued message was lost, repeated or out of its place."""

import math
from datetime import UTC, datetime

from tests.faults.checkers import queues
from tests.faults.checkers.reports import grouped, messages_of
from tests.faults.corruptions.editing import caught_by


def _sessions(report):
    return grouped(queues.spans(report), lambda each: each.turn["session_id"]).values()


def _two_in_a_queue(report):
    """Two queued turns that completed, of which the first was acknowledged before the second was sent."""
    for its_spans in _sessions(report):
        done = [each for each in its_spans if each.was_queued and each.execution["status"] == "completed"]
        if len(done) > 1 and done[0].is_ahead_of(done[-1]):
            return done[0], done[-1]
    raise AssertionError("No queue had two messages that completed.")


def _an_interrupt(report):
    """A message that interrupted, the turn that it cancelled, and one that it left in the queue."""
    for its_spans in _sessions(report):
        for request, cancelled in queues.interrupted(its_spans):
            left = [
                each
                for each in its_spans
                if each.is_ahead_of(request) and request.acknowledged + 0.1 < each.ended < math.inf
            ]
            if left and len(cancelled) == 1 and not cancelled[0].turn.get("cancelled"):
                return request, cancelled[0], left[0]
    raise AssertionError("No interrupt met an open turn with a message behind it.")


def _end(report, span, at, status):
    when = datetime.fromtimestamp(at + report["clock_offset"], UTC)
    span.execution.update(status=status, updated_at=when.isoformat())
    span.turn.pop("cancelled", None)


@caught_by("ordered", "is lost")
def a_queued_message_is_lost(report):
    del report["executions"][_two_in_a_queue(report)[0].turn["execution_id"]]


@caught_by("ordered", "is still pending")
def a_queued_message_is_never_given_its_session(report):
    _two_in_a_queue(report)[1].execution["status"] = "pending"


@caught_by("ordered", "nobody had asked for that")
def a_queued_message_is_dropped(report):
    last = _two_in_a_queue(report)[1]
    _end(report, last, last.ended + 1000, "cancelled")


@caught_by("ordered", "became 2 turns")
def a_repeat_is_queued_as_a_new_message(report):
    replies = _two_in_a_queue(report)[0].turn["acknowledgements"]
    replies.append(replies[0] | {"execution_id": "other"})


@caught_by("ordered", "became 2 turns")
def a_try_whose_reply_was_lost_is_queued_too(report):
    report["executions"]["other"] = _two_in_a_queue(report)[0].execution


@caught_by("ordered", "is in its conversation 0 times")
def a_queued_message_completes_and_is_not_in_the_conversation(report):
    turn = _two_in_a_queue(report)[0].turn
    for message in messages_of(report, turn):
        message["content"] = ""


@caught_by("ordered", "though that was acknowledged first")
def two_queued_messages_change_places(report):
    first, second = (each.turn for each in _two_in_a_queue(report))
    for name in ("began", "acknowledgements"):
        first[name], second[name] = second[name], first[name]


@caught_by("ordered", "ran beside")
def two_turns_of_a_session_run_at_once(report):
    first, second = _two_in_a_queue(report)
    report["asked"].append({"name": second.turn["name"], "at": first.ended - 0.02})


@caught_by("ordered", "cancelled nothing")
def an_interrupt_only_joins_the_queue(report):
    _an_interrupt(report)[1].execution["status"] = "completed"


@caught_by("ordered", "nobody had asked for that")
def an_interrupt_empties_the_queue(report):
    _, cancelled, left = _an_interrupt(report)
    _end(report, left, cancelled.ended, "cancelled")


@caught_by("ordered", "which was not the open turn")
def an_interrupt_cancels_a_message_in_the_queue(report):
    _, cancelled, left = _an_interrupt(report)
    cancelled.turn["acknowledgements"][0]["at"] = left.turn["began"] - 1
    _end(report, left, cancelled.ended, "cancelled")
    _end(report, cancelled, left.ended, "completed")
