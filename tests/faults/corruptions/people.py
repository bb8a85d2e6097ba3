"""Reports in which an approver's edit, or an operator's word on an unknown outcome, was not obeyed."""

from tests.faults.checkers.reports import resolutions, runs_of_calls
from tests.faults.corruptions.editing import a_turn, answers_to, caught_by
from tests.faults.plans import AMOUNT


def _told(report):
    return [(asked, call) for asked in report["asked"] for call in asked["edits"]]


def _an_edited_run(report):
    return runs_of_calls(report)[_told(report)[0][1]][-1]


def _a_settled_call(report):
    """One that had begun to run, and the request in which the model was given its outcome."""
    settled = resolutions(report).keys() & runs_of_calls(report).keys()
    return next((call, asked) for asked in report["asked"] for call in asked["outputs"] if call in settled)


@caught_by("approved", f"ran with the amount {AMOUNT},")
def an_edited_call_runs_with_the_models_arguments(report):
    _an_edited_run(report)["amount"] = AMOUNT


@caught_by("approved", f"ran with the amount {AMOUNT},")
def the_rerun_of_an_edited_call_has_the_models_arguments(report):
    report["ledger"].append(_an_edited_run(report) | {"amount": AMOUNT, "at": 1e17})


@caught_by("approved", "ran with the amount")
def a_call_runs_with_the_edit_that_lost_a_race(report):
    for call, runs in runs_of_calls(report).items():
        for each in answers_to(report, call) if runs[0]["tool"] == "pay" else ():
            if "args" in each["answer"] and not each["acknowledged"]:
                runs[0]["amount"] = each["answer"]["args"]["amount"]
                return


@caught_by("approved", "ran with the amount")
def two_edits_of_one_call_are_both_acknowledged(report):
    edit = next(each for each in answers_to(report, _an_edited_run(report)["call"]) if each["acknowledged"])
    rival = edit | {"answer": {"confirmed": True, "args": {"call": edit["call"], "amount": 0}}}
    a_turn(report, "approval")["answers"].append(rival)


@caught_by("approved", "was None")
def the_model_is_not_told_of_an_edit(report):
    _told(report)[0][0]["edits"].clear()


@caught_by("approved", "the model was told that the edit of")
def the_model_is_told_of_an_edit_that_nobody_made(report):
    name = a_turn(report, "lookup", app="bank")["name"]
    asked = next(each for each in report["asked"] if each["name"] == name and each["outputs"])
    asked["edits"][f"{name}/0.0"] = {"call": "another"}


@caught_by("no-repeat", "ran again after it had been settled by hand")
def a_call_that_was_settled_by_hand_runs_again(report):
    call, asked = _a_settled_call(report)
    report["ledger"].append(runs_of_calls(report)[call][0] | {"at": asked["at"]})
    report["faults"].clear()


@caught_by("no-repeat", "ran again after it had been settled by hand")
def a_call_runs_again_between_two_resolutions(report):
    call, asked = _a_settled_call(report)
    report["ledger"].append(runs_of_calls(report)[call][0] | {"at": asked["at"]})
    report["turns"][-1]["resolutions"].append(resolutions(report)[call] | {"sent": asked["at"] + 1})
    report["faults"].clear()


@caught_by("durable", "was given by hand is lost")
def the_model_is_not_given_the_operators_outcome(report):
    call, asked = _a_settled_call(report)
    asked["outputs"][call] = runs_of_calls(report)[call][0]["receipt"]


@caught_by("live", "failed with timeout")
def a_tool_that_answers_at_once_runs_out_of_time(report):
    a_turn(report, "lookup")["results"][-1].update(status="error", error_code="timeout", error="'wire'")
