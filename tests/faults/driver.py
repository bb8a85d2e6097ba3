"""One run: traffic under seeded faults, and then a report that the checkers can read at any time."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.faults import ledger, survey
from tests.faults.checkers import ticks, waits
from tests.faults.faults import Faults
from tests.faults.model import CARRIERS, Model
from tests.faults.plans import APPS, SCREENED, STEP, kinds_of
from tests.faults.system import System
from tests.faults.traffic import Traffic
from tests.support.stack import until

# The app of each client.
_CLIENTS = ["bank", "plain"] * 8 + ["flow"] * 6
_TURNS_BETWEEN_FAULTS = 16
_SECONDS_TO_SETTLE = 90
_MOST_MODEL_CALLS = 2_000_000


def run(folder, store, seed, turns, faults=None, progress=lambda turns, faults: None):
    """Goes on until there have been this many turns and faults; by default, one fault of each kind."""
    model = Model()
    with System(folder, store) as system:
        system.script(*[model] * _MOST_MODEL_CALLS)
        injector, began, struck = Faults(system, seed), time.monotonic(), 0
        faults = len(injector.kinds) if faults is None else faults
        traffic = Traffic(system, seed, _CLIENTS)
        try:
            while struck < faults or len(traffic.turns) < turns:
                count = len(traffic.turns) + _TURNS_BETWEEN_FAULTS
                until(lambda: len(traffic.turns) > count, _SECONDS_TO_SETTLE)  # noqa: B023
                drawn = injector.draw(faults - struck if struck < faults else 3)
                with ThreadPoolExecutor(len(drawn)) as pool:
                    list(pool.map(lambda fault: injector.inject(*fault), drawn))
                struck += len(drawn)
                traffic.screening.flip()
                progress(len(traffic.turns), struck)
        finally:
            traffic.stop(_SECONDS_TO_SETTLE)
            for replica in system.services:
                (folder / f"{system.name_of(replica).replace(' ', '-')}.log").write_text(
                    "\n".join(replica.log)
                )
        with system.client("operator") as client:
            report = survey.stored(client, traffic.turns)
        report |= {"store": store, "seed": seed, "seconds": time.monotonic() - began, "struck": struck}
        report |= {"turns": traffic.turns, "faults": injector.log, "asked": model.asked}
        report |= {"ledger": system.effects(), "planted": survey.planted_in(system)}
        # Adding the offset to a time in a ledger gives the wall clock's time.
        report |= {"notes": ledger.notes(folder), "clock_offset": time.time() - time.monotonic()}
    (folder / "report.json").write_text(json.dumps(report))
    return json.loads((folder / "report.json").read_text())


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
        "faults": report["struck"],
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
    needed += tuple(_workflow_figures(report))
    reasons += [f"there were no {name}" for name in needed if not counted[name]]
    if counted["endings"].get("completed", 0) < counted["turns"] / 2:
        reasons.append("fewer than half of the turns completed")
    return reasons
