"""One run: traffic under seeded faults, and then a report that the checkers can read at any time."""

import gc
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

from tests.faults import ledger, survey
from tests.faults.checkers.reports import grouped
from tests.faults.checkers.webhooks import notified
from tests.faults.faults import Faults, kinds_on
from tests.faults.model import Model
from tests.faults.plans import BAD_PLANS
from tests.faults.system import System
from tests.faults.traffic import Traffic
from tests.support.stack import until

# How many clients each app has on each API, beside the one that sends queues.
_CLIENTS = {"bank": 3, "plain": 4, "flow": 3}
_FAULTS_AT_A_TIME, _BAD_TURNS_AT_A_TIME = (3, 4), 2
_TURNS_BETWEEN_FAULTS = 16
_SECONDS_TO_SETTLE = 90
_MOST_MODEL_CALLS = 2_000_000


def kinds_of_fault(store, only=()):
    """Each is a fault and what it strikes. `only` chooses some, as `FAULT` or `FAULT:VICTIM`."""
    kinds = kinds_on(store) + [(kind, "turn") for kind in BAD_PLANS]
    chosen = {name: [kind for kind in kinds if name in (kind[0], ":".join(kind))] for name in only}
    for name in (name for name, found in chosen.items() if not found):
        raise ValueError(
            f"There is no fault {name!r} on {store}. Choose from {', '.join(map(':'.join, kinds))}."
        )
    return [kind for found in chosen.values() for kind in found] or kinds


def run(folder, store, seed, turns, faults=None, only=(), progress=lambda turns, faults: None):
    """Goes on until there have been this many turns and faults; by default, one fault of each kind."""
    try:
        _write_report(folder, store, seed, turns, faults, kinds_of_fault(store, only), progress)
    finally:
        gc.unfreeze()
    gc.collect()
    return json.loads((folder / "report.json").read_text())


def _write_report(folder, store, seed, turns, faults, kinds, progress):
    model = Model()
    with (
        System(folder, store, own_disk=("full-disk", "store") in kinds) as system,
        Faults(system) as injector,
    ):
        kinds = [kind for kind in kinds if kind[0] != "full-disk" or system.disk]
        assert kinds, "A full disk needs a tmpfs, which only root can mount."
        system.script(*[model] * _MOST_MODEL_CALLS)
        began, traffic = time.monotonic(), Traffic(system, seed, _CLIENTS)
        dealer = _Dealer(system, injector, traffic, turns, len(kinds) if faults is None else faults, progress)
        try:
            dealer.deal(kinds, random.Random(f"faults {seed}"))
        finally:
            traffic.stop(_SECONDS_TO_SETTLE)
            system.save_logs()
        with system.client("operator") as client:
            report = survey.stored(client, traffic.turns)
        report |= {"store": store, "seed": seed, "seconds": time.monotonic() - began, "struck": dealer.struck}
        report |= {"turns": traffic.turns, "faults": injector.log, "asked": model.asked}
        _add_posts(report, system.receiver)
        report |= {"engines": list(map(system.name_of, system.engines)), "planted": survey.planted_in(system)}
        report |= {name: ledger.read(folder / name) for name in ("ledger", "notes", "poisonings")}
        # Adding the offset to a time in a ledger gives the wall clock's time.
        report["clock_offset"] = time.time() - time.monotonic()
    with (folder / "report.json").open("w") as file:
        json.dump(report, file)


def _add_posts(report, receiver):
    """The webhook's posts by execution, once they have all come or have had the time to."""
    deadline = time.monotonic() + _SECONDS_TO_SETTLE
    while True:
        report["posts"] = grouped(list(receiver.posts), lambda each: each["event"]["data"]["execution_id"])
        if not any(notified(report)) or time.monotonic() > deadline:
            return
        time.sleep(0.5)


class _Dealer:
    """Injects every kind of fault once, in a shuffled order, before any comes again."""

    def __init__(self, system, injector, traffic, turns, faults, progress):
        self._system, self._injector, self._traffic = system, injector, traffic
        self._turns, self._faults, self._progress = turns, faults, progress
        self.struck = []

    def _is_done(self):
        return len(self.struck) >= self._faults and len(self._traffic.turns) >= self._turns

    def deal(self, kinds, chance):
        """Inject the faults. Bad turns run beside the other faults, since some of them last long."""
        with ThreadPoolExecutor(_BAD_TURNS_AT_A_TIME) as beside:
            while not self._is_done():
                deck = [(*kind, chance.random()) for kind in chance.sample(kinds, len(kinds))]
                # The longest bad turn begins first, so that it ends before the rounds do.
                deck.sort(key=lambda each: each[0] != "block-runtime")
                bad_turns = beside.map(self._run_bad_turn, [each for each in deck if each[1] == "turn"])
                self._run_rounds([each for each in deck if each[1] != "turn"], chance)
                list(bad_turns)
                if all(victim == "turn" for _, victim in kinds):
                    self._between_rounds()

    def _run_bad_turn(self, card):
        kind, victim, seed = card
        if not self._is_done():
            self._traffic.run_bad_turn(kind, seed)
            self.struck.append((kind, victim))

    def _run_rounds(self, deck, chance):
        while deck and not self._is_done():
            self._wait_for_turns()
            drawn = [deck.pop() for _ in range(min(len(deck), chance.choice(_FAULTS_AT_A_TIME)))]
            with ThreadPoolExecutor(len(drawn)) as pool:
                list(pool.map(lambda fault: self._injector.inject(*fault), drawn))
            self.struck += [each[:2] for each in drawn]
            self._between_rounds()

    def _wait_for_turns(self):
        """The faults are spread over the turns, so that a run reaches both of its numbers together."""
        due = self._turns * min(1, len(self.struck) / max(1, self._faults))
        enough = max(len(self._traffic.turns) + _TURNS_BETWEEN_FAULTS, due)
        while (count := len(self._traffic.turns)) <= enough:
            until(lambda count=count: len(self._traffic.turns) > count, _SECONDS_TO_SETTLE)

    def _between_rounds(self):
        self._traffic.screening.flip()
        # The provider keeps every request whole. The model's ledger has all that the checkers need.
        self._system.provider._requests.clear()
        # A full collection of a long run's records would stop the clients and the model for seconds.
        gc.collect()
        gc.freeze()
        self._progress(len(self._traffic.turns), len(self.struck))
