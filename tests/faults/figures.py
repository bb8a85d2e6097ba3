"""What happened in a run, and whether that was enough to prove anything."""

from collections import Counter

from tests.faults.checkers import isolation, ticks, waits
from tests.faults.model import CARRIERS
from tests.faults.plans import APPS, BAD_PLANS, FRONTS, SCREENED, STEP, kinds_of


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
        "turns by front": dict(Counter(turn["front"] for turn in turns if turn["front"])),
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
    } | _workflow_figures(report)


def _workflow_figures(report):
    """A run needs some of each."""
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
    needed += ("HTTP streams resumed after a break", *_workflow_figures(report))
    reasons += [f"there were no {name}" for name in needed if not counted[name]]
    by_front = Counter(counted["turns by front"])
    for front in (each for each in FRONTS if by_front[each] < by_front.total() / 3):
        reasons.append(f"fewer than a third of the clients' turns went over {front}")
    for kind in (each for each in BAD_PLANS if each in counted["faults by kind"]):
        if kind not in counted["innocent turns beside a bad one"]:
            reasons.append(f"no innocent turn ran beside one of the kind {kind}")
    if counted["endings"].get("completed", 0) < counted["turns"] / 2:
        reasons.append("fewer than half of the turns completed")
    return reasons
