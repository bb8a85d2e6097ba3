"""The checker that nothing is lost."""

from tests.faults.checkers import waits
from tests.faults.checkers.reports import (
    resolutions,
    results_given,
    runs_of_calls,
    with_contexts,
    with_executions,
)
from tests.faults.plans import turn_of


def durable(report):
    """An acknowledged turn, answer to a wait, or memory write is never lost; nor is a result or a change."""
    for turn in report["turns"]:
        if turn["execution_id"] and turn["execution_id"] not in report["executions"]:
            yield f"{turn['name']} was acknowledged, and is gone"
    for turn, execution in with_executions(report):
        told = turn["results"][-1] if "ended" in turn else execution
        if (told["status"], told["response"]) != (execution["status"], execution["response"]):
            yield f"{turn['name']} ended as {told['status']} for its client, and is stored otherwise"
        if turn.get("cancelled") and execution["status"] != "cancelled":
            yield f"{turn['name']} was cancelled, and is {execution['status']}"
        for each in turn["answers"]:
            if each["acknowledged"] and report["answers"][each["interrupt_id"]] != each["answer"]:
                yield f"the answer about {each['call']} was acknowledged, and is not the stored one"
    yield from _false_results(report)
    yield from _lost_changes(report)
    yield from waits.lost_outcomes(report)
    memories = set(report["memories"])
    for call, runs in runs_of_calls(report, "ended").items():
        if runs[0]["tool"] == "remember" and call not in memories:
            yield f"the memory of {call} was acknowledged, and is gone"


def _false_results(report):
    """The app is given what a run of that call gave, unless a person rejected it or settled it by hand.

    Only `hang` fails.
    """
    receipts = {
        call: [run["receipt"] for run in runs] for call, runs in runs_of_calls(report, "ended").items()
    }
    rejected = {each["call"] for turn in report["turns"] for each in turn["answers"] if not each["yes"]}
    hanging = {turn["name"] for turn in report["turns"] if turn["kind"] == "hang"}
    by_hand = {call: each["outcome"] for call, each in resolutions(report).items()}
    for call, output, receiver, _ in results_given(report):
        if call in by_hand:
            if output not in by_hand[call].values():
                yield f"the outcome that {call} was given by hand is lost: {receiver} was given {output!r}"
            continue
        if turn_of(call) in hanging and call not in receipts and "timed out" in output:
            continue
        was_rejected = call in rejected and call not in receipts and "not approved" in output
        if call and not was_rejected and output.partition(" ")[0] not in receipts.get(call, ()):
            yield f"the result of {call} is lost: {receiver} was given {output!r}"


def _lost_changes(report):
    """The run context has the change of each tool, hook and handoff that the conversation shows."""
    by_serial = {each["serial"]: each for each in report["asked"]}
    for asked in with_contexts(report):
        context, owner = asked["context"], f"the context of {asked['name']}"
        for receipt in set(asked["receipts"]) - set(context["receipts"]):
            yield f"{owner} has lost the change of {receipt}"
        if context["responses"] < asked["responses"] or len(context["tickets"]) < asked["handoffs"]:
            yield f"{owner} has lost a callback's change"
        drawn = by_serial[asked["follows"]]["context"]["tickets"] if asked["follows"] else []
        if context["tickets"][: len(drawn)] != drawn:
            yield f"{owner} has lost the tickets {drawn}, which a model had been shown"
