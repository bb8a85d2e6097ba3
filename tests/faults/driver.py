"""One run: traffic under seeded faults, and then a report that the checkers can read at any time."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.faults import survey
from tests.faults.faults import Faults
from tests.faults.model import CARRIERS, Model
from tests.faults.plans import APPS, SCREENED, STEP, kinds_of
from tests.faults.system import System
from tests.faults.traffic import Traffic
from tests.support.stack import until

_CLIENTS = 16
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
                count = len(traffic.turns) + _CLIENTS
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
    reasons += [f"there were no {name}" for name in needed if not counted[name]]
    if counted["endings"].get("completed", 0) < counted["turns"] / 2:
        reasons.append("fewer than half of the turns completed")
    return reasons
