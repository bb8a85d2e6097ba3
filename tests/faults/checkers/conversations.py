"""The checker of what joins a conversation."""

from collections import defaultdict

from tests.faults.checkers import ticks
from tests.faults.checkers.reports import grouped, in_order, last_requests, runs_of_calls
from tests.faults.plans import PLANS, STEP, turn_of


def atomic(report):
    """A turn is in the conversation whole, once, or not at all.

    The exception is `after_failure: remember`, the plain agents' default: the message and the tool calls of a
    turn that failed are given to the next turn's model, and are committed with that turn.
    """
    invoked = (each for each in report["executions"].values() if not ticks.is_tick(each))
    for message, executions in grouped(invoked, lambda each: each["message_preview"]).items():
        if len(executions) > 1:
            yield f"{message!r} became {len(executions)} turns"
    earlier, last_asked = {}, last_requests(report)
    for session, turns in grouped(in_order(report), lambda pair: pair[0]["session_id"]).items():
        completed, failed, expected = [], [], []
        for turn, execution in turns:
            earlier[turn["name"]] = list(completed)
            if execution["status"] == "completed":
                remembered = last_asked[turn["name"]]["remembered"] if turn["kind"] in PLANS else {}
                roles = _roles([remembered[name] for name in failed if name in remembered], turn["kind"])
                expected += [(turn["execution_id"], role) for role in roles]
                completed, failed = [*completed, turn["name"]], []
            else:
                failed.append(turn["name"])
        history = report["histories"].get(session, [])
        if [(each["execution_id"], each["role"]) for each in history] != expected:
            yield f"the history of {session} is not its completed turns {completed}, each whole"
    for asked in report["asked"]:
        if asked["earlier"] != earlier.get(asked["name"], asked["earlier"]):
            yield f"for {asked['name']} the model was sent the conversation {asked['earlier']}"
    yield from _wrongly_remembered(report)


def _roles(remembered, kind):
    before = [role for calls in remembered for role in ["user", *["assistant", "tool"] * len(calls)]]
    # A workflow that leaves the session alone adds its message and its output, as a chat does.
    plan = PLANS.get(kind, PLANS["chat"])
    steps = [role for step in plan for role in ["assistant", *["tool"] * len(step.calls)]]
    return [*before, "user", *steps]


def _wrongly_remembered(report):
    """A plain agent's model is told of each tool that ran in its session's failed turns. An App's is not."""
    tools = (call for call, runs in runs_of_calls(report).items() if runs[0]["tool"] != STEP)
    ran, failed, failed_before = grouped(tools, turn_of), defaultdict(list), {}
    for turn, execution in in_order(report):
        failed_before[turn["name"]] = list(failed[turn["session_id"]])
        if turn["app"] == "plain" and execution["status"] != "completed":
            failed[turn["session_id"]].append(turn["name"])
    for asked in report["asked"]:
        remembered, expected = asked["remembered"], failed_before.get(asked["name"], [])
        if list(remembered) != [name for name in expected if name in remembered]:
            yield f"for {asked['name']} the model was told of the failed turns {list(remembered)}"
        for call in (call for name in expected for call in ran[name]):
            if (count := remembered.get(turn_of(call), []).count(call)) != 1:
                yield f"for {asked['name']} the model was told {count} times that {call} had run"
