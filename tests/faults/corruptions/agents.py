"""Reports in which an agent's turn broke a guarantee."""

import base64

from tests.faults.corruptions.editing import (
    a_context,
    a_progress_event,
    a_remembering_request,
    a_run,
    a_text,
    a_turn,
    answers_to,
    caught_by,
    lose_pod_of,
)
from tests.faults.model import KEPT_REASONING
from tests.faults.plans import BLOCKED, CARD, FORBIDDEN, HELD, STEP
from tests.support.stack import TOOL_FAILURE


@caught_by("durable", "was acknowledged, and is gone")
def a_turn_is_lost(report):
    del report["executions"][a_turn(report, "chat")["execution_id"]]


@caught_by("durable", "is not the stored one")
def an_answer_is_lost(report):
    report["answers"][a_turn(report, "approval")["answers"][0]["interrupt_id"]] = None


@caught_by("durable", "the memory of")
def a_memory_is_lost(report):
    report["memories"].remove(f"{a_turn(report, 'memory')['name']}/0.0")


@caught_by("durable", "the model was given 'An error")
def the_model_is_told_that_a_payment_failed(report):
    call = a_run(report, "pay")["call"]
    report["asked"].append(report["asked"][0] | {"outputs": {call: TOOL_FAILURE}})


@caught_by("durable", "the result of")
def a_result_comes_from_no_run(report):
    report["ledger"].clear()


@caught_by("durable", "has lost the change of")
def a_tools_change_to_the_context_is_lost(report):
    a_context(report, "lookup")["receipts"].pop()


@caught_by("durable", "has lost a callback's change")
def a_hooks_change_to_the_context_is_lost(report):
    a_context(report, "lookup")["responses"] -= 1


@caught_by("durable", "has lost the tickets")
def a_replay_draws_another_ticket(report):
    a_context(report, "ticket")["tickets"][-1] = "another"


@caught_by("atomic", "was told 0 times")
def a_failed_turns_tool_is_forgotten(report):
    a_remembering_request(report)["remembered"].clear()


@caught_by("atomic", "was told 2 times")
def a_failed_turns_tool_is_remembered_twice(report):
    for calls in a_remembering_request(report)["remembered"].values():
        calls *= 2


@caught_by("atomic", "was told of the failed turns")
def an_app_remembers_a_failed_turn(report):
    for turn in report["turns"]:
        turn["app"] = "bank"


@caught_by("atomic", "each whole")
def a_remembered_turn_is_not_committed(report):
    for history in report["histories"].values():
        history[:] = [each for each in history if not each["content"].startswith("late-failure")]


@caught_by("atomic", "each whole")
def a_turn_is_committed_in_part(report):
    report["histories"][a_turn(report, "tools")["session_id"]].pop()


@caught_by("atomic", "each whole")
def a_turn_is_committed_twice(report):
    report["histories"][a_turn(report, "chat")["session_id"]] *= 2


@caught_by("atomic", "became 2 turns")
def a_request_begins_two_turns(report):
    report["executions"]["other"] = report["executions"][a_turn(report, "chat")["execution_id"]]


@caught_by("no-repeat", "its pod was not lost")
def a_tool_runs_again_on_a_healthy_pod(report):
    run = a_run(report, "lookup")
    run["worker"] = "healthy"
    report["ledger"].append(run)
    report["faults"].clear()


@caught_by("no-repeat", "after its result had been recorded")
def a_recorded_tool_call_runs_again_once_its_pod_is_lost(report):
    call = f"{a_turn(report, 'lookup')['name']}/0.0"
    run = [each for each in report["ledger"] if (each["call"], each["event"]) == (call, "began")][-1]
    report["ledger"].append(run | {"at": 1e17})
    lose_pod_of(report, run)


@caught_by("no-repeat", "allows no rerun")
def a_payment_runs_again_after_its_pod_was_lost(report):
    run = a_run(report, "pay")
    report["ledger"].append(run)
    lose_pod_of(report, run)


@caught_by("no-repeat", "sent again after it had been recorded")
def a_recorded_model_call_is_sent_again(report):
    name = a_turn(report, "tools")["name"]
    first = next(each for each in report["asked"] if each["name"] == name)
    report["asked"].append(first | {"serial": "again", "at": 1e18})
    report["faults"].clear()


@caught_by("no-repeat", "after its result had been recorded")
def a_recorded_step_runs_again_once_its_pod_is_lost(report):
    name = a_turn(report, "chat", app="plain")["name"]
    runs = [each for each in report["ledger"] if (each["tool"], each["event"]) == (STEP, "began")]
    run = [each for each in runs if each["call"].startswith(f"{name}/")][-1]
    report["ledger"].append(run | {"at": 1e17})
    lose_pod_of(report, run)


@caught_by("no-repeat", "the hosted tool of")
def a_model_call_with_hosted_effects_starts_over(report):
    asked = next(each for each in report["asked"] if each["has_effects"])
    reruns = next(turn["reruns"] for turn in report["turns"] if turn["name"] == asked["name"])
    report["asked"] += [asked] * (1 + len(reruns))


@caught_by("no-repeat", "2 times")
def a_tools_change_to_the_context_is_applied_twice(report):
    a_context(report, "lookup")["receipts"] *= 2


@caught_by("no-repeat", "which is in no result")
def the_context_has_the_change_of_a_run_that_was_lost(report):
    a_context(report, "lookup")["receipts"][-1] += "0"


@caught_by("no-repeat", "has a callback's change twice")
def a_replay_adds_a_second_ticket(report):
    a_context(report, "ticket")["tickets"].append("another")


@caught_by("no-repeat", "got the progress event working")
def a_tools_progress_is_repeated(report):
    events, event = a_progress_event(report, "working")
    events.append(event)


@caught_by("approved", "before it was approved")
def a_payment_runs_early(report):
    a_run(report, "pay")["at"] = 0


@caught_by("approved", "though it was rejected")
def a_rejected_payment_runs(report):
    for each in answers_to(report, a_run(report, "pay")["call"]):
        each["yes"] = False


@caught_by("withheld", CARD)
def a_redacted_value_is_streamed(report):
    a_text(a_turn(report, "redacted"))["content"] += CARD


@caught_by("withheld", FORBIDDEN)
def what_a_guardrail_stopped_is_streamed(report):
    a_text(a_turn(report, "guarded", "error"))["content"] += FORBIDDEN


@caught_by("withheld", BLOCKED)
def what_a_policy_blocked_is_in_the_error(report):
    a_turn(report, "blocked", "error")["results"][-1]["error"] += BLOCKED


@caught_by("withheld", HELD)
def a_held_response_is_streamed_before_its_review(report):
    turn = a_turn(report, "review")
    for event in turn["events"]:
        event["at"] = turn["began"]


@caught_by("withheld", BLOCKED)
def a_blocked_file_is_streamed(report):
    file = {"file_data": f"data:text/plain;base64,{base64.b64encode(BLOCKED.encode()).decode()}"}
    a_turn(report, "blocked", "error")["events"].append({"chunk_type": "item", "metadata": {"item": file}})


@caught_by("gapless", "a reader of")
def a_delta_is_missed(report):
    turn = a_turn(report, "chat")
    turn["events"].remove(a_text(turn))


@caught_by("gapless", "a reader of")
def a_nested_agents_delta_is_repeated(report):
    events = a_turn(report, "nested")["events"]
    events.append(
        next(each for each in events if each["chunk_type"] == "text" and each["metadata"]["source"])
    )


@caught_by("gapless", "a hook's progress events")
def a_hooks_progress_is_missed(report):
    events, event = a_progress_event(report, "responded")
    events.remove(event)


@caught_by("live", "is still running")
def a_turn_is_stuck(report):
    report["executions"][a_turn(report, "chat")["execution_id"]]["status"] = "running"


@caught_by("live", "failed with unavailable")
def a_turn_fails_for_no_reason(report):
    a_turn(report, "chat")["results"][-1].update(status="error", error_code="unavailable", error="")


@caught_by("contained", "the memory of runtime 0 holds")
def the_key_reaches_a_runtime(report):
    report["planted"]["the memory of runtime 0"] = report["planted"]["the memory of toolpod 0"]


@caught_by("contained", "a caller can read the kept reasoning")
def kept_reasoning_is_in_the_history(report):
    report["histories"][a_turn(report, "chat", app="plain")["session_id"]][0]["items"] = [KEPT_REASONING]


@caught_by("contained", "the log of engine 0 holds")
def kept_reasoning_is_logged(report):
    report["planted"]["the log of engine 0"] = ["kept reasoning"]


@caught_by("contained", "the search is blind")
def the_search_cannot_read_a_worker(report):
    place = next(each for each in report["planted"] if each.startswith("the memory of toolpod 0's process"))
    report["planted"][place] = []
