"""Reports in which a bad turn harmed others, or did not end as it should."""

from tests.faults.corruptions.editing import caught_by
from tests.faults.plans import BYSTANDER, MAX_CONVERSATION_BYTES, turn_of

_SEGFAULT = "The process that ran tool {!r} was ended by signal 11 (Segmentation fault)."


def _bad_turn(report, kind):
    """One that no other fault met, as far as the checkers know, and its execution."""
    report["faults"].clear()
    turn = next(each for each in report["turns"] if each["kind"] == kind)
    return turn, report["executions"][turn["execution_id"]]


def _bystander(report, kind):
    bad, _ = _bad_turn(report, kind)
    waiting = (each for each in report["turns"] if (each["kind"], each["app"]) == (BYSTANDER, bad["app"]))
    return next(each for each in waiting if each["began"] < bad["began"] < each["ended"])


def _add_runs(report, turn, tool, *workers):
    """Gives the turn one more call, which begins once in each of these workers and never ends."""
    call = f"{turn['name']}/added"
    for number, worker in enumerate(workers):
        run = {"tool": tool, "call": call, "key": "", "pid": 0, "worker": worker, "event": "began"}
        report["ledger"].append(run | {"receipt": f"{call}@{number}", "at": turn["began"] + number / 1000})


def _crashed_worker(report, turn):
    """A worker that other calls share, and that segfaults while this turn runs."""
    bad, _ = _bad_turn(report, "segfault")
    _add_runs(report, bad, "segfault", "crashed")
    assert turn["began"] < report["ledger"][-1]["at"] < turn["results"][-1]["at"]
    return "crashed"


def _fail(turn, code, error):
    turn["results"][-1].update(status="error", error_code=code, error=error)


@caught_by("isolated", "failed with unavailable: Blamed.")
def an_innocent_turn_is_blamed_for_a_killed_runtime(report):
    _fail(_bystander(report, "kill-runtime"), "unavailable", "Blamed.")


@caught_by("isolated", "failed with outcome_unknown: Held up.")
def a_call_is_lost_under_a_held_gil(report):
    _fail(_bystander(report, "hold-gil"), "outcome_unknown", "Held up.")


@caught_by("isolated", "/added ran again beside a bad turn")
def a_call_runs_again_under_a_held_gil(report):
    _add_runs(report, _bystander(report, "hold-gil"), "lookup", "one", "another")


@caught_by("isolated", "never ended")
def a_pod_with_hung_tools_serves_no_more(report):
    del _bystander(report, "hang")["ended"]


@caught_by("isolated", "The process that ran tool 'charge'")
def a_segfault_fails_a_call_in_another_worker(report):
    turn = _bystander(report, "segfault")
    _crashed_worker(report, turn)
    _add_runs(report, turn, "charge", "another")
    _fail(turn, "outcome_unknown", _SEGFAULT.format("charge"))


@caught_by("isolated", "The process that ran tool 'lookup'")
def a_segfault_fails_a_call_that_may_run_again(report):
    turn = _bystander(report, "segfault")
    _add_runs(report, turn, "lookup", _crashed_worker(report, turn))
    _fail(turn, "outcome_unknown", _SEGFAULT.format("lookup"))


@caught_by("isolated", "/added ran again after a segfault, in a worker with other calls")
def a_call_meets_a_segfault_twice(report):
    turn = _bystander(report, "segfault")
    _add_runs(report, turn, "lookup", _crashed_worker(report, turn), "shared")
    _add_runs(report, _bad_turn(report, "segfault")[0], "segfault", "shared")


@caught_by("isolated", "/added ran again after a second segfault")
def a_tool_that_segfaults_runs_a_third_time(report):
    _add_runs(report, _bad_turn(report, "segfault")[0], "segfault", "first", "second", "third")


@caught_by("isolated", "ended as outcome_unknown, and not as completed")
def a_tool_that_forks_is_lost(report):
    _bad_turn(report, "fork")[1].update(status="error", error_code="outcome_unknown")


@caught_by("isolated", "ended as unavailable, and not as too_large")
def a_flood_of_results_ends_for_another_reason(report):
    _bad_turn(report, "flood")[1]["error_code"] = "unavailable"


@caught_by("isolated", "far past the conversation's limit")
def a_flood_of_results_is_stored_whole(report):
    for activity in _bad_turn(report, "flood")[1]["activities"]:
        activity["size"] = 10 * MAX_CONVERSATION_BYTES


@caught_by("isolated", "struck a runtime")
def a_poison_turn_kills_runtimes_again_and_again(report):
    report["faults"].clear()
    report["poisonings"] *= 7


@caught_by("isolated", "struck a runtime 0 times")
def a_poison_turn_fails_before_it_strikes(report):
    report["faults"].clear()
    report["poisonings"].clear()


@caught_by("durable", "the model was given 'It timed out")
def an_innocent_call_is_said_to_have_timed_out(report):
    name = _bystander(report, "hang")["name"]
    asked = next(each for each in report["asked"] if turn_of(each["name"]) == name)
    asked["outputs"][f"{name}/added"] = "It timed out."
