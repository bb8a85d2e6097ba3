"""A short run on each store, and for each checker a spoiled copy of a run's report that it must refuse."""

import base64
import copy
from datetime import UTC, datetime

import pytest

from tests.faults import checkers, driver, ticks, waits
from tests.faults.model import KEPT_REASONING
from tests.faults.plans import BLOCKED, CARD, FORBIDDEN, HELD, STEP, TIMED_OUT
from tests.support.stack import TOOL_FAILURE

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def sqlite_run(tmp_path_factory):
    return driver.run(tmp_path_factory.mktemp("faults"), "sqlite", seed=1, turns=375)


def assert_sound(report):
    assert checkers.violations(report) == {name: [] for name in checkers.CHECKERS}
    assert driver.too_little(report) == []


def test_the_guarantees_hold_under_faults_with_two_engines_on_postgres(tmp_path):
    assert_sound(driver.run(tmp_path, "postgres", seed=1, turns=375))


def test_the_guarantees_hold_under_faults_with_one_engine_on_sqlite(sqlite_run):
    assert_sound(sqlite_run)


def a_turn(report, kind, status="completed", app=None):
    ended = (each for each in report["turns"] if each["results"][-1]["status"] == status)
    return next(each for each in ended if each["kind"] == kind and app in (None, each["app"]))


def a_context(report, kind):
    """As the last model call of such a turn was shown it."""
    name = a_turn(report, kind, app="plain")["name"]
    return [each for each in report["asked"] if each["name"] == name][-1]["context"]


def a_remembering_request(report):
    ran = {each["call"] for each in report["ledger"]}
    return next(a for a in report["asked"] if any(ran & set(calls) for calls in a["remembered"].values()))


def a_progress_event(report, name):
    """The events of a turn, and one of them that has this name."""
    ended = (turn for turn in report["turns"] if turn["results"][-1]["status"] == "completed")
    events = ((turn["events"], each) for turn in ended for each in turn["events"])
    return next((all_of, each) for all_of, each in events if each["metadata"].get("name") == name)


def a_run(report, tool):
    return next(each for each in report["ledger"] if (each["tool"], each["event"]) == (tool, "began"))


def answers_to(report, call):
    return [each for turn in report["turns"] for each in turn["answers"] if each["call"] == call]


def a_text(turn):
    return next(each for each in turn["events"] if each["chunk_type"] == "text")


def lose_pod_of(report, run):
    report["faults"].append(
        {"fault": "kill", "victim": "toolpod", "pid": run["pid"], "began": 0, "ended": 1e18}
    )


def calls_of(report, kind):
    """A completed workflow of this kind that was not retried, and its calls by their labels."""
    turn = a_turn(
        report | {"turns": [each for each in report["turns"] if not each["reruns"]]}, kind, app="flow"
    )
    return turn, {
        each.name.partition("/")[2]: each for each in waits.calls(report) if each.turn == turn["name"]
    }


def signals_taken(report):
    """A completed turn, and by each signal's data the wait that took it."""
    turn, calls = calls_of(report, "signals")
    return turn, {each.value: each for each in calls.values() if each.kind == "signal"}


def give(call, value):
    for note in call.ends:
        note["value"] = value


def retry_and_repeat_an_event(report, times, *, after_a_timeout):
    """As if a turn had been retried before its question was answered, and had sent that event again."""
    turn, calls = calls_of(report, "questions")
    question = calls["patient"]
    first = question.began["at"]
    turn["reruns"].append(first + 2e-6)
    if after_a_timeout:
        report["notes"].append(question.ends[0] | {"value": TIMED_OUT, "at": first + 1e-6, "now": 0})
    event = next(each for each in turn["events"] if each["metadata"].get("data") == question.name)
    turn["events"][:0] = [event] * times


def test_a_wait_that_a_retry_reopens_has_an_event_for_each_outcome(sqlite_run):
    report = copy.deepcopy(sqlite_run)
    retry_and_repeat_an_event(report, 1, after_a_timeout=True)

    assert checkers.violations(report) == checkers.violations(sqlite_run)


SPOILERS = []


def spoils(checker, words):
    def register(spoil):
        SPOILERS.append(pytest.param(spoil, checker, words, id=spoil.__name__))

    return register


@spoils("durable", "was acknowledged, and is gone")
def a_turn_is_lost(report):
    del report["executions"][a_turn(report, "chat")["execution_id"]]


@spoils("durable", "is not the stored one")
def an_answer_is_lost(report):
    report["answers"][a_turn(report, "approval")["answers"][0]["interrupt_id"]] = None


@spoils("durable", "the memory of")
def a_memory_is_lost(report):
    report["memories"].remove(f"{a_turn(report, 'memory')['name']}/0.0")


@spoils("durable", "the model was given 'An error")
def the_model_is_told_that_a_payment_failed(report):
    call = a_run(report, "pay")["call"]
    report["asked"].append(report["asked"][0] | {"outputs": {call: TOOL_FAILURE}})


@spoils("durable", "the result of")
def a_result_comes_from_no_run(report):
    report["ledger"].clear()


@spoils("durable", "has lost the change of")
def a_tools_change_to_the_context_is_lost(report):
    a_context(report, "lookup")["receipts"].pop()


@spoils("durable", "has lost a callback's change")
def a_hooks_change_to_the_context_is_lost(report):
    a_context(report, "lookup")["responses"] -= 1


@spoils("durable", "has lost the tickets")
def a_replay_draws_another_ticket(report):
    a_context(report, "ticket")["tickets"][-1] = "another"


@spoils("atomic", "was told 0 times")
def a_failed_turns_tool_is_forgotten(report):
    a_remembering_request(report)["remembered"].clear()


@spoils("atomic", "was told 2 times")
def a_failed_turns_tool_is_remembered_twice(report):
    for calls in a_remembering_request(report)["remembered"].values():
        calls *= 2


@spoils("atomic", "was told of the failed turns")
def an_app_remembers_a_failed_turn(report):
    for turn in report["turns"]:
        turn["app"] = "bank"


@spoils("atomic", "each whole")
def a_remembered_turn_is_not_committed(report):
    for history in report["histories"].values():
        history[:] = [each for each in history if not each["content"].startswith("late-failure")]


@spoils("atomic", "each whole")
def a_turn_is_committed_in_part(report):
    report["histories"][a_turn(report, "tools")["session_id"]].pop()


@spoils("atomic", "each whole")
def a_turn_is_committed_twice(report):
    report["histories"][a_turn(report, "chat")["session_id"]] *= 2


@spoils("atomic", "became 2 turns")
def a_request_begins_two_turns(report):
    report["executions"]["other"] = report["executions"][a_turn(report, "chat")["execution_id"]]


@spoils("no-repeat", "its pod was not lost")
def a_tool_runs_again_on_a_healthy_pod(report):
    report["ledger"].append(a_run(report, "lookup"))
    report["faults"].clear()


@spoils("no-repeat", "after its result had been recorded")
def a_recorded_tool_call_runs_again_once_its_pod_is_lost(report):
    call = f"{a_turn(report, 'lookup')['name']}/0.0"
    run = [each for each in report["ledger"] if (each["call"], each["event"]) == (call, "began")][-1]
    report["ledger"].append(run | {"at": 1e17})
    lose_pod_of(report, run)


@spoils("no-repeat", "allows no rerun")
def a_payment_runs_again_after_its_pod_was_lost(report):
    run = a_run(report, "pay")
    report["ledger"].append(run)
    lose_pod_of(report, run)


@spoils("no-repeat", "sent again after it had been recorded")
def a_recorded_model_call_is_sent_again(report):
    name = a_turn(report, "tools")["name"]
    first = next(each for each in report["asked"] if each["name"] == name)
    report["asked"].append(first | {"serial": "again", "at": 1e18})
    report["faults"].clear()


@spoils("no-repeat", "after its result had been recorded")
def a_recorded_step_runs_again_once_its_pod_is_lost(report):
    name = a_turn(report, "chat", app="plain")["name"]
    runs = [each for each in report["ledger"] if (each["tool"], each["event"]) == (STEP, "began")]
    run = [each for each in runs if each["call"].startswith(f"{name}/")][-1]
    report["ledger"].append(run | {"at": 1e17})
    lose_pod_of(report, run)


@spoils("no-repeat", "the hosted tool of")
def a_model_call_with_hosted_effects_starts_over(report):
    asked = next(each for each in report["asked"] if each["has_effects"])
    reruns = next(turn["reruns"] for turn in report["turns"] if turn["name"] == asked["name"])
    report["asked"] += [asked] * (1 + len(reruns))


@spoils("no-repeat", "2 times")
def a_tools_change_to_the_context_is_applied_twice(report):
    a_context(report, "lookup")["receipts"] *= 2


@spoils("no-repeat", "which is in no result")
def the_context_has_the_change_of_a_run_that_was_lost(report):
    a_context(report, "lookup")["receipts"][-1] += "0"


@spoils("no-repeat", "has a callback's change twice")
def a_replay_adds_a_second_ticket(report):
    a_context(report, "ticket")["tickets"].append("another")


@spoils("no-repeat", "got the progress event working")
def a_tools_progress_is_repeated(report):
    events, event = a_progress_event(report, "working")
    events.append(event)


@spoils("approved", "before it was approved")
def a_payment_runs_early(report):
    a_run(report, "pay")["at"] = 0


@spoils("approved", "though it was rejected")
def a_rejected_payment_runs(report):
    for each in answers_to(report, a_run(report, "pay")["call"]):
        each["yes"] = False


@spoils("withheld", CARD)
def a_redacted_value_is_streamed(report):
    a_text(a_turn(report, "redacted"))["content"] += CARD


@spoils("withheld", FORBIDDEN)
def what_a_guardrail_stopped_is_streamed(report):
    a_text(a_turn(report, "guarded", "error"))["content"] += FORBIDDEN


@spoils("withheld", BLOCKED)
def what_a_policy_blocked_is_in_the_error(report):
    a_turn(report, "blocked", "error")["results"][-1]["error"] += BLOCKED


@spoils("withheld", HELD)
def a_held_response_is_streamed_before_its_review(report):
    turn = a_turn(report, "review")
    for event in turn["events"]:
        event["at"] = turn["began"]


@spoils("withheld", BLOCKED)
def a_blocked_file_is_streamed(report):
    file = {"file_data": f"data:text/plain;base64,{base64.b64encode(BLOCKED.encode()).decode()}"}
    a_turn(report, "blocked", "error")["events"].append({"chunk_type": "item", "metadata": {"item": file}})


@spoils("gapless", "a reader of")
def a_delta_is_missed(report):
    turn = a_turn(report, "chat")
    turn["events"].remove(a_text(turn))


@spoils("gapless", "a reader of")
def a_nested_agents_delta_is_repeated(report):
    events = a_turn(report, "nested")["events"]
    events.append(
        next(each for each in events if each["chunk_type"] == "text" and each["metadata"]["source"])
    )


@spoils("gapless", "a hook's progress events")
def a_hooks_progress_is_missed(report):
    events, event = a_progress_event(report, "responded")
    events.remove(event)


@spoils("live", "is still running")
def a_turn_is_stuck(report):
    report["executions"][a_turn(report, "chat")["execution_id"]]["status"] = "running"


@spoils("live", "failed with unavailable")
def a_turn_fails_for_no_reason(report):
    a_turn(report, "chat")["results"][-1].update(status="error", error_code="unavailable", error="")


@spoils("contained", "the memory of runtime 0 holds")
def the_key_reaches_a_runtime(report):
    report["planted"]["the memory of runtime 0"] = report["planted"]["the memory of toolpod 0"]


@spoils("contained", "a caller can read the kept reasoning")
def kept_reasoning_is_in_the_history(report):
    report["histories"][a_turn(report, "chat", app="plain")["session_id"]][0]["items"] = [KEPT_REASONING]


@spoils("contained", "the log of engine 0 holds")
def kept_reasoning_is_logged(report):
    report["planted"]["the log of engine 0"] = ["kept reasoning"]


@spoils("contained", "the search is blind")
def the_search_cannot_read_a_worker(report):
    place = next(each for each in report["planted"] if each.startswith("the memory of toolpod 0's process"))
    report["planted"][place] = []


@spoils("durable", "the workflow was given 'another'")
def a_steps_result_comes_from_no_run(report):
    give(calls_of(report, "sleeps")[1]["beside"], "another")


@spoils("durable", "were given different outcomes")
def a_replay_is_given_another_signal(report):
    report["notes"].append(signals_taken(report)[1]["a0"].ends[0] | {"value": "b0"})


@spoils("durable", "is not in its turn's output")
def a_workflows_output_lacks_a_result(report):
    report["executions"][a_turn(report, "fan-out")["execution_id"]]["output"].pop()


@spoils("durable", "was acknowledged, and the workflow was given 'timed out'")
def a_question_times_out_though_it_was_answered(report):
    give(calls_of(report, "questions")[1]["patient"], TIMED_OUT)


@spoils("atomic", "each whole")
def a_workflow_is_committed_twice(report):
    report["histories"][a_turn(report, "sleeps")["session_id"]] *= 2


@spoils("no-repeat", "after its result had been recorded")
def a_workflows_step_runs_again_after_a_timer(report):
    call = calls_of(report, "sleeps")[1]["beside"].name
    run = [each for each in report["ledger"] if (each["call"], each["event"]) == (call, "began")][-1]
    report["ledger"].append(run | {"at": 1e17})
    lose_pod_of(report, run)


@spoils("no-repeat", "has two recorded responses")
def a_replayed_run_gives_another_response(report):
    run = calls_of(report, "fan-out")[1]["a"]
    last = next(each for each in report["asked"] if each["text"] == run.value)
    report["asked"].append(last | {"serial": "again"})
    report["notes"].append(run.ends[0] | {"value": "<#again >"})


@spoils("no-repeat", "got the progress event given")
def a_retry_repeats_the_event_of_a_wait_that_it_did_not_reopen(report):
    retry_and_repeat_an_event(report, 1, after_a_timeout=False)


@spoils("no-repeat", "got the progress event given")
def a_reopened_wait_has_more_events_than_outcomes(report):
    retry_and_repeat_an_event(report, 2, after_a_timeout=True)


@spoils("gapless", "a reader of")
def a_delta_of_a_workflows_run_is_missed(report):
    turn = a_turn(report, "fan-out")
    activities = report["executions"][turn["execution_id"]]["activities"]
    run = next(each["path"] for each in activities if (each["kind"], each["status"]) == ("run", "completed"))
    texts = [
        e for e in turn["events"] if (e["chunk_type"], e["metadata"].get("tool_call_id")) == ("text", run)
    ]
    turn["events"].remove(texts[-1])


@spoils("gapless", "the workflow's progress events")
def a_workflows_progress_is_missed(report):
    events, event = a_progress_event(report, "given")
    events.remove(event)


@spoils("signals", "was acknowledged, and never taken")
def a_signal_is_lost(report):
    lost = signals_taken(report)[1]["b2"].name
    report["notes"] = [each for each in report["notes"] if each["call"] != lost]


@spoils("signals", "took the signal a0 twice")
def a_signal_that_is_sent_again_counts_again(report):
    give(signals_taken(report)[1]["a1"], "a0")


@spoils("signals", "took the signal a1 ahead of a0")
def two_signals_of_one_sender_change_places(report):
    _, taken = signals_taken(report)
    give(taken["a0"], "a1")
    give(taken["a1"], "a0")


@spoils("signals", "which nobody sent")
def a_signal_reaches_the_wrong_turn(report):
    signals_taken(report)[0]["signals"].pop()


@spoils("signals", "had been acknowledged in time")
def a_wait_times_out_past_a_signal(report):
    wait = signals_taken(report)[1]["a0"]
    wait.began["seconds"] = 1000
    give(wait, TIMED_OUT)


@spoils("timers", "s early")
def a_timer_fires_early(report):
    timer = calls_of(report, "sleeps")[1]["alone"]
    timer.ends[0]["at"] = timer.began["at"] + timer.seconds - 0.02


@spoils("timers", "s early")
def a_wait_times_out_early(report):
    wait = next(each for each in waits.calls(report) if each.timed_out)
    wait.began["seconds"] = 1000


@spoils("timers", "fired 2 times")
def a_timer_fires_again_on_replay(report):
    fired = calls_of(report, "sleeps")[1]["alone"].ends[0]
    report["notes"].append(fired | {"now": fired["now"] + 1.5, "at": fired["at"] + 1.5})


@spoils("timers", "never fired")
def a_sleeping_turn_is_never_woken(report):
    execution = report["executions"][a_turn(report, "sleeps")["execution_id"]]
    execution.update(status="suspended", waiting_for=[{"kind": "timer", "until": execution["updated_at"]}])


@spoils("ticks", "began 2 turns")
def two_engines_run_one_tick(report):
    report["executions"]["other"] = ticks.scheduled(report)[0].execution


@spoils("ticks", "s early")
def a_tick_is_early(report):
    first = ticks.scheduled(report)[0]
    first.execution["created_at"] = datetime.fromtimestamp(first.time - 0.02, UTC).isoformat()


@spoils("ticks", "s early")
def a_ticks_code_runs_early_whatever_the_store_says(report):
    calls_of(report, "tick")[1]["before"].began["at"] = 0


@spoils("ticks", "is not in the schedule")
def a_tick_comes_between_two_others(report):
    first = ticks.scheduled(report)[0]
    stamp = first.execution["session_id"].split("_")[2]
    between = f"{datetime.fromtimestamp(first.time - 1, UTC):%Y%m%dT%H%M%SZ}"
    first.execution["session_id"] = first.execution["session_id"].replace(stamp, between)


@spoils("ticks", "while the turn of")
def a_tick_overlaps_the_one_before(report):
    first, second, *_ = ticks.scheduled(report)
    first.execution["updated_at"] = second.execution["updated_at"]


@spoils("ticks", "while the turn of")
def a_tick_follows_one_that_is_still_suspended(report):
    ticks.scheduled(report)[0].execution["status"] = "suspended"


@spoils("ticks", "once the faults had stopped")
def the_schedule_stops(report):
    del report["executions"][ticks.scheduled(report)[-1].execution["execution_id"]]


@pytest.mark.parametrize(("spoil", "checker", "words"), SPOILERS)
def test_a_checker_fails_when(sqlite_run, spoil, checker, words):
    report = copy.deepcopy(sqlite_run)
    spoil(report)

    assert words in "\n".join(checkers.violations(report)[checker])


def test_a_run_with_too_little_traffic_fails(sqlite_run):
    # The turns stay, since one of them may be the only one whose word is in an image or a file.
    turns = [each | {"kind": "blocked"} if each["kind"] == "review" else each for each in sqlite_run["turns"]]
    report = sqlite_run | {"turns": turns}

    assert driver.too_little(report) == [
        f"no turn of {app} was of the kind review" for app in ("bank", "plain")
    ]


def test_a_run_whose_workflows_waited_for_nothing_fails(sqlite_run):
    notes = [each for each in sqlite_run["notes"] if each["kind"] in ("run", "step")]

    assert driver.too_little(sqlite_run | {"notes": notes}) == [
        "there were no timers fired",
        "there were no signals taken",
        "there were no signals sent before their wait",
        "there were no signals sent during their wait",
        "there were no signals sent twice",
        "there were no waits that timed out",
        "there were no waits cancelled by a race",
        "there were no questions answered",
    ]


def test_a_run_with_no_ticks_fails(sqlite_run):
    executions = {key: each for key, each in sqlite_run["executions"].items() if not ticks.is_tick(each)}

    assert driver.too_little(sqlite_run | {"executions": executions})[:2] == [
        "there were no ticks",
        "there were no ticks that met an open turn",
    ]


def test_every_checker_has_a_test_in_which_it_fails():
    assert {each.values[1] for each in SPOILERS} == checkers.CHECKERS.keys()
