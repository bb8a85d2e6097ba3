"""Reports in which a workflow or its schedule broke a guarantee."""

from datetime import UTC, datetime

from tests.faults.checkers import ticks, waits
from tests.faults.corruptions.editing import (
    a_progress_event,
    a_turn,
    calls_of,
    caught_by,
    give,
    lose_pod_of,
    retry_and_repeat_an_event,
    signals_taken,
)
from tests.faults.plans import TIMED_OUT


@caught_by("durable", "the workflow was given 'another'")
def a_steps_result_comes_from_no_run(report):
    give(calls_of(report, "sleeps")[1]["beside"], "another")


@caught_by("durable", "were given different outcomes")
def a_replay_is_given_another_signal(report):
    report["notes"].append(signals_taken(report)[1]["a0"].ends[0] | {"value": "b0"})


@caught_by("durable", "is not in its turn's output")
def a_workflows_output_lacks_a_result(report):
    report["executions"][a_turn(report, "fan-out")["execution_id"]]["output"].pop()


@caught_by("durable", "was acknowledged, and the workflow was given 'timed out'")
def a_question_times_out_though_it_was_answered(report):
    give(calls_of(report, "questions")[1]["patient"], TIMED_OUT)


@caught_by("atomic", "each whole")
def a_workflow_is_committed_twice(report):
    report["histories"][a_turn(report, "sleeps")["session_id"]] *= 2


@caught_by("no-repeat", "after its result had been recorded")
def a_workflows_step_runs_again_after_a_timer(report):
    call = calls_of(report, "sleeps")[1]["beside"].name
    run = [each for each in report["ledger"] if (each["call"], each["event"]) == (call, "began")][-1]
    report["ledger"].append(run | {"at": 1e17})
    lose_pod_of(report, run)


@caught_by("no-repeat", "has two recorded responses")
def a_replayed_run_gives_another_response(report):
    run = calls_of(report, "fan-out")[1]["a"]
    last = next(each for each in report["asked"] if each["text"] == run.value)
    report["asked"].append(last | {"serial": "again"})
    report["notes"].append(run.ends[0] | {"value": "<#again >"})


@caught_by("no-repeat", "got the progress event given")
def a_retry_repeats_the_event_of_a_wait_that_it_did_not_reopen(report):
    retry_and_repeat_an_event(report, 1, after_a_timeout=False)


@caught_by("no-repeat", "got the progress event given")
def a_reopened_wait_has_more_events_than_outcomes(report):
    retry_and_repeat_an_event(report, 2, after_a_timeout=True)


@caught_by("gapless", "a reader of")
def a_delta_of_a_workflows_run_is_missed(report):
    turn = a_turn(report, "fan-out")
    activities = report["executions"][turn["execution_id"]]["activities"]
    run = next(each["path"] for each in activities if (each["kind"], each["status"]) == ("run", "completed"))
    texts = [
        e for e in turn["events"] if (e["chunk_type"], e["metadata"].get("tool_call_id")) == ("text", run)
    ]
    turn["events"].remove(texts[-1])


@caught_by("gapless", "the workflow's progress events")
def a_workflows_progress_is_missed(report):
    events, event = a_progress_event(report, "given")
    events.remove(event)


@caught_by("signals", "was acknowledged, and never taken")
def a_signal_is_lost(report):
    lost = signals_taken(report)[1]["b2"].name
    report["notes"] = [each for each in report["notes"] if each["call"] != lost]


@caught_by("signals", "took the signal a0 twice")
def a_signal_that_is_sent_again_counts_again(report):
    give(signals_taken(report)[1]["a1"], "a0")


@caught_by("signals", "took the signal a1 ahead of a0")
def two_signals_of_one_sender_change_places(report):
    _, taken = signals_taken(report)
    give(taken["a0"], "a1")
    give(taken["a1"], "a0")


@caught_by("signals", "which nobody sent")
def a_signal_reaches_the_wrong_turn(report):
    signals_taken(report)[0]["signals"].pop()


@caught_by("signals", "had been acknowledged in time")
def a_wait_times_out_past_a_signal(report):
    wait = signals_taken(report)[1]["a0"]
    wait.began["seconds"] = 1000
    give(wait, TIMED_OUT)


@caught_by("timers", "s early")
def a_timer_fires_early(report):
    timer = calls_of(report, "sleeps")[1]["alone"]
    timer.ends[0]["at"] = timer.began["at"] + timer.seconds - 0.02


@caught_by("timers", "s early")
def a_wait_times_out_early(report):
    wait = next(each for each in waits.calls(report) if each.timed_out)
    wait.began["seconds"] = 1000


@caught_by("timers", "fired 2 times")
def a_timer_fires_again_on_replay(report):
    fired = calls_of(report, "sleeps")[1]["alone"].ends[0]
    report["notes"].append(fired | {"now": fired["now"] + 1.5, "at": fired["at"] + 1.5})


@caught_by("timers", "never fired")
def a_sleeping_turn_is_never_woken(report):
    execution = report["executions"][a_turn(report, "sleeps")["execution_id"]]
    execution.update(status="suspended", waiting_for=[{"kind": "timer", "until": execution["updated_at"]}])


@caught_by("ticks", "began 2 turns")
def two_engines_run_one_tick(report):
    report["executions"]["other"] = ticks.scheduled(report)[0].execution


@caught_by("ticks", "s early")
def a_tick_is_early(report):
    first = ticks.scheduled(report)[0]
    first.execution["created_at"] = datetime.fromtimestamp(first.time - 0.02, UTC).isoformat()


@caught_by("ticks", "s early")
def a_ticks_code_runs_early_whatever_the_store_says(report):
    calls_of(report, "tick")[1]["before"].began["at"] = 0


@caught_by("ticks", "is not in the schedule")
def a_tick_comes_between_two_others(report):
    first = ticks.scheduled(report)[0]
    stamp = first.execution["session_id"].split("_")[2]
    between = f"{datetime.fromtimestamp(first.time - 1, UTC):%Y%m%dT%H%M%SZ}"
    first.execution["session_id"] = first.execution["session_id"].replace(stamp, between)


@caught_by("ticks", "while the turn of")
def a_tick_overlaps_the_one_before(report):
    first, second, *_ = ticks.scheduled(report)
    first.execution["updated_at"] = second.execution["updated_at"]


@caught_by("ticks", "while the turn of")
def a_tick_follows_one_that_is_still_suspended(report):
    ticks.scheduled(report)[0].execution["status"] = "suspended"


@caught_by("ticks", "once the faults had stopped")
def the_schedule_stops(report):
    del report["executions"][ticks.scheduled(report)[-1].execution["execution_id"]]
