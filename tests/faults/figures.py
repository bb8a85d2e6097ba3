"""What happened in a run, and whether that was enough to prove anything."""

import math
from collections import Counter

from tests.faults.checkers import isolation, queues, ticks, waits
from tests.faults.checkers.reports import grouped, resolutions, results_given
from tests.faults.model import CARRIERS
from tests.faults.plans import APIS, APPS, BAD_PLANS, SCREENED, STEP, kinds_of


def figures(report):
    """What happened, which shows whether the faults met any traffic."""
    turns, executions = report["turns"], report["executions"].values()
    runs = Counter(each["call"] for each in report["ledger"] if each["event"] == "began")
    steps = {each["call"] for each in report["ledger"] if each["tool"] == STEP}
    events = Counter(each["chunk_type"] for turn in turns for each in turn["events"])
    asked = Counter((each["name"], each["step"]) for each in report["asked"])
    return {
        "turns": len(turns),
        "turns of plain agents": sum(turn["app"] == "plain" for turn in turns),
        "turns of workflows": sum(turn["app"] == "flow" for turn in turns),
        "turns by API": dict(Counter(turn["api"] for turn in turns if turn["api"])),
        "HTTP streams resumed after a break": sum(
            "resumed" in each for turn in turns for each in turn["events"]
        ),
        "faults": len(report["struck"]),
        "faults by kind": dict(Counter(fault for fault, _ in sorted(report["struck"]))),
        "innocent turns beside a bad one": dict(
            Counter(kind for kinds in isolation.neighbours(report).values() for kind in sorted(kinds))
        ),
        "seconds": round(report["seconds"]),
        "endings": dict(Counter(each.get("error_code") or each["status"] for each in executions)),
        "answers to waits": sum(each["acknowledged"] for turn in turns for each in turn["answers"]),
        "memories": len(report["memories"]),
        "tool calls": len(runs.keys() - steps),
        "tool calls run again": sum(runs[call] > 1 for call in runs.keys() - steps),
        "steps": len(steps),
        "steps run again": sum(runs[call] > 1 for call in steps),
        "contexts shown to the model": sum(bool(each["context"]) for each in report["asked"]),
        "failed turns remembered": len({name for each in report["asked"] for name in each["remembered"]}),
        "progress events": events["progress"],
        "model calls": len(asked),
        "model calls started over": sum(count > 1 for count in asked.values()),
        "model calls with hosted effects": len(
            {each["name"] for each in report["asked"] if each["has_effects"]}
        ),
        "resets": events["reset"],
    } | _needed_figures(report)


def _needed_figures(report):
    """A run needs some of each."""
    parts = (_workflow_figures, _queue_figures, _people_figures, _webhook_figures)
    return {name: count for part in parts for name, count in part(report).items()}


def _by_api(name, turns):
    counts = Counter(turn["api"] for turn in turns)
    return {f"{name} over {api}": counts[api] for api in APIS}


def _queue_figures(report):
    spans = queues.spans(report)
    queued = [each for each in spans if each.was_queued]
    ran = [each for each in queued if each.started < math.inf]
    behind = grouped((each.turn for each in ran), lambda turn: turn.get("first_was"))
    interrupts = [
        request.turn
        for its_spans in grouped(spans, lambda each: each.turn["session_id"]).values()
        for request, cancelled in queues.interrupted(its_spans)
        if any(not each.turn.get("cancelled") for each in cancelled)
    ]
    repeated = [each.turn for each in ran if len(each.turn["acknowledgements"]) > 1]
    sent_at = Counter((each.turn["session_id"], each.turn["began"]) for each in ran)
    outages = [each for each in report["faults"] if each["victim"].startswith(("engine", "store"))]
    return {
        **_by_api("messages queued behind a running turn", behind["running"]),
        **_by_api("messages queued behind a waiting turn", behind["suspended"]),
        **_by_api("repeats of messages queued", repeated),
        **_by_api("turns interrupted", interrupts),
        "messages that raced for a place in a queue": sum(count for count in sent_at.values() if count > 1),
        "messages cancelled in a queue": sum(
            each.is_cancelled and each.started == math.inf for each in queued
        ),
        "messages in a queue when an engine or the store was struck": sum(
            any(each.acknowledged < fault["began"] < each.started for fault in outages) for each in ran
        ),
    }


def _people_figures(report):
    """Edits count once their call has run, and outcomes from an operator once a model has had them."""
    paid = {each["call"] for each in report["ledger"] if each["tool"] == "pay"}
    sent = [(turn, each) for turn in report["turns"] for each in turn["answers"] if "args" in each["answer"]]
    rivals = Counter(each["interrupt_id"] for _, each in sent)
    edits = [(turn, each) for turn, each in sent if each["acknowledged"] and each["call"] in paid]
    given = {call for call, *_ in results_given(report)}
    settled = {call: each["outcome"] for call, each in resolutions(report).items() if call in given}
    return {
        **_by_api("calls edited", [turn for turn, _ in edits]),
        "edits that won against another": sum(rivals[each["interrupt_id"]] > 1 for _, each in edits),
        "edits made while their turn ran": sum(each.get("turn_was") == "running" for _, each in edits),
        **_by_api(
            "calls settled by hand",
            [turn for turn in report["turns"] for each in turn["resolutions"] if each["call"] in settled],
        ),
        "calls settled with an output": sum("output" in each for each in settled.values()),
        "calls settled with an error": sum("error" in each for each in settled.values()),
    }


def _webhook_figures(report):
    posts = [each for its_posts in report["posts"].values() for each in its_posts]
    accepted = {each["id"] for each in posts if each["accepted"]}
    return {
        "webhook events accepted": len(accepted),
        "webhook events refused at first": len(
            accepted & {each["id"] for each in posts if not each["accepted"]}
        ),
    }


def _workflow_figures(report):
    turns, calls, scheduled = report["turns"], waits.calls(report), ticks.scheduled(report)
    completed = {
        turn["name"] for turn in turns if turn["results"] and turn["results"][-1]["status"] == "completed"
    }
    ended = Counter((each.kind, each.timed_out) for each in calls if each.ends)
    given_up = Counter(each.kind for each in calls if not each.ends and each.turn in completed)
    sent = {(turn["name"], each["data"]): each for turn in turns for each in turn["signals"]}
    taken = [
        (each, sent[key])
        for each in calls
        if each.kind == "signal" and (key := (each.turn, each.value)) in sent
    ]
    answers = [each for turn in turns for each in turn["answers"] if each["acknowledged"]]
    running = Counter("confirmed" in each["answer"] for each in answers if each.get("turn_was") == "running")
    return {
        "runs of workflows": ended["run", False],
        "runs cancelled by a race": given_up["run"],
        "calls replayed by workflows": sum(len(each.ends) > 1 for each in calls),
        "timers fired": ended["sleep", False],
        "turns suspended for a timer": sum(
            turn["kind"] == "sleeps" and any(each["status"] == "suspended" for each in turn["results"])
            for turn in turns
        ),
        "signals taken": len(taken),
        "signals sent before their wait": sum(
            any(at < wait.began["at"] for at in signal["acknowledged"]) for wait, signal in taken
        ),
        "signals sent during their wait": sum(wait.began["at"] < signal["sent"] for wait, signal in taken),
        "signals sent twice": sum(len(signal["acknowledged"]) > 1 for _, signal in taken),
        "waits that timed out": ended["signal", True] + ended["question", True],
        "waits cancelled by a race": given_up["signal"] + given_up["question"],
        "questions answered": ended["question", False],
        "approvals answered while their turn ran": running[True],
        "ticks": len(scheduled),
        "ticks that met an open turn": sum(each.ticks_while_open for each in scheduled[:-1]),
    }


def too_little(report):
    """Reasons why a run with no violation would prove nothing."""
    counted = figures(report)
    seen = {(turn["app"], turn["kind"]) for turn in report["turns"]}
    missing = [(app, kind) for app in APPS for kind in kinds_of(app) if (app, kind) not in seen]
    reasons = [f"no turn of {app} was of the kind {kind}" for app, kind in missing]
    screened = {turn["name"] for turn in report["turns"] if turn["kind"] in SCREENED}
    carriers = {
        carrier for each in report["asked"] if each["name"] in screened for carrier in each["carriers"]
    }
    reasons += [f"no policy had to find its word in a {each}" for each in CARRIERS if each not in carriers]
    needed = ("answers to waits", "memories", "tool calls", "model calls started over", "steps")
    needed += ("contexts shown to the model", "failed turns remembered", "progress events")
    needed += ("HTTP streams resumed after a break", *_needed_figures(report))
    reasons += [f"there were no {name}" for name in needed if not counted[name]]
    by_api = Counter(counted["turns by API"])
    for api in (each for each in APIS if by_api[each] < by_api.total() / 3):
        reasons.append(f"fewer than a third of the clients' turns went over {api}")
    for kind in (each for each in BAD_PLANS if each in counted["faults by kind"]):
        if kind not in counted["innocent turns beside a bad one"]:
            reasons.append(f"no innocent turn ran beside one of the kind {kind}")
    if counted["endings"].get("completed", 0) < counted["turns"] / 2:
        reasons.append("fewer than half of the turns completed")
    return reasons
