"""Clients, which run mixed turns over gRPC or HTTP, and write down all that they see."""

import contextlib
import itertools
import random
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.faults import queues
from tests.faults.checkers import ticks
from tests.faults.plans import (
    APIS,
    APPS,
    BYSTANDER,
    STOP,
    TICK,
    kinds_of,
    name_of_tick,
    policies,
)
from tests.faults.turns import Turn, UnattendedTurn, WorkflowTurn

_POLL_SECONDS = 0.2
_BYSTANDERS = 2


class Screening:
    """Turns the policies on the model's output on and off, but never under a turn that needs them."""

    def __init__(self, client):
        self._client = client
        self._changed = threading.Condition()
        self._on, self._starting = False, 0
        client.apply_policies(policies(False))

    @property
    def is_on(self):
        return self._on

    def flip(self):
        """Switch the policies. Call it between faults, since a stalled engine could apply it much later."""
        with self._changed:
            was_on, self._on = self._on, False
            self._changed.wait_for(lambda: not self._starting)
        self._client.apply_policies(policies(not was_on))
        self._on = not was_on

    @contextlib.contextmanager
    def held(self):
        with self._changed:
            on = self._on
            self._starting += on
        try:
            yield on
        finally:
            with self._changed:
                self._starting -= on
                self._changed.notify_all()


class _User(NamedTuple):
    """One client, and the operator who retries its turns over the same API and reads the ledger."""

    app: str
    api: str
    client: object
    operator: object
    ledger: Path


class Traffic:
    def __init__(self, system, seed, counts):
        """`counts` says how many clients each app has on each API. One more on each sends queues."""
        self.turns = []
        self._stopping, self._folder = threading.Event(), system.folder
        self._apps_without_a_bad_turn = deque(random.Random(f"{seed} apps").sample(APPS, len(APPS)))
        self._open_gate = system.open_gate
        self._numbers = itertools.count()
        operators = {api: system.client("operator", api=api) for api in APIS}
        self._operator = operators["grpc"]
        self._users, self._threads = [], []

        def add_user(app, api, run, *arguments):
            client, chance = system.client("backend", app, api), random.Random(f"{seed} {len(self._users)}")
            self._users.append(user := _User(app, api, client, operators[api], self._folder / "ledger"))
            self._threads.append(threading.Thread(target=run, args=[user, chance, *arguments], daemon=True))

        for app, count in counts.items():
            decks = _first_decks(app, count * len(APIS), random.Random(f"{seed} {app}"))
            for api, deck in zip(APIS * count, decks, strict=True):
                add_user(app, api, self._run, deck)
            for api in APIS:
                add_user(app, api, self._run_queues)
        self.screening = Screening(self._operator)
        for thread in self._threads:
            thread.start()

    def stop(self, seconds):
        """Begin no more turns, and give the open ones this long to end."""
        self._stopping.set()
        (self._folder / STOP).touch()
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        try:
            self._add_ticks(deadline)
        finally:
            for client in {each for user in self._users for each in (user.client, user.operator)}:
                client.close()

    def _add_ticks(self, deadline):
        """Wait for the schedule's last turn. Then read the others, so that every checker covers them."""
        while True:
            executions = list(self._operator.list_executions(user_id=TICK))
            if any(ticks.is_last(each.to_dict()) for each in executions) or time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)
        reader = _User("flow", "", self._operator, None, None)
        for each in executions:
            if each.status in ("completed", "error"):
                turn = Turn(reader, None, name_of_tick(each.session_id), TICK, each.session_id)
                turn.read(each)
                self.turns.append(turn.record)

    def run_bad_turn(self, kind, seed):
        """Run one while bystanders are in their tools, and return once they have all ended.

        It goes to the app that has had none for the longest time.
        """
        chance, app = random.Random(seed), self._apps_without_a_bad_turn.popleft()

        def new_turn(kind):
            name, user = f"t{next(self._numbers)}", chance.choice([u for u in self._users if u.app == app])
            return UnattendedTurn(user, random.Random(chance.random()), name, kind, f"session-{name}")

        with ThreadPoolExecutor(_BYSTANDERS) as pool:
            bystanders = [new_turn(BYSTANDER) for _ in range(_BYSTANDERS)]
            running = [pool.submit(self._take, each) for each in bystanders]
            try:
                for turn, taking in zip(bystanders, running, strict=True):
                    while not (turn.has_called("linger") or taking.done()):
                        time.sleep(0.05)
                self._take(new_turn(kind))
            finally:
                for each in bystanders:
                    self._open_gate(each.record["name"])
        self._apps_without_a_bad_turn.append(app)

    def _run(self, user, chance, deck):
        session, kinds, new_turn = "", list(deck), _turn_class(user.app)
        # The kinds that were drawn while the policies that they need were off.
        postponed = []
        while not self._stopping.is_set():
            name = f"t{next(self._numbers)}"
            session = session if session and chance.random() < 0.75 else f"session-{name}"
            deck = deck or chance.sample(kinds, len(kinds))
            kind = (postponed if postponed and self.screening.is_on else deck).pop()
            if not self._take(turn := new_turn(user, chance, name, kind, session)):
                session = ""
            elif "ended" not in turn.record:
                postponed.append(kind)

    def _run_queues(self, user, chance):
        """Each queue has a session of its own, and its later messages come over either API."""
        users, kinds = [each for each in self._users if each.app == user.app], queues.kinds_to_queue(user.app)
        for style in queues.styles_of(user.app):
            if self._stopping.is_set():
                return
            names = [f"t{next(self._numbers)}" for _ in range(4)]
            senders, its_kinds = [user, *chance.sample(users, 3)], [style.first, *chance.sample(kinds, 3)]
            turns = [
                _turn_class(user.app)(
                    sender, random.Random(chance.random()), name, kind, f"session-{names[0]}"
                )
                for sender, name, kind in zip(senders, names, its_kinds, strict=True)
            ]
            self.turns += [each.record for each in turns]
            with _noting_trouble(turns[0]):
                queues.run_queue(turns, style, [each.client for each in users], chance, _finish)

    def _take(self, turn):
        """Run a turn and keep its record. False if its client met trouble."""
        with _noting_trouble(turn):
            if turn.begin(self.screening):
                self.turns.append(turn.record)
                turn.finish()
            return True
        self.turns += [] if turn.record in self.turns else [turn.record]
        return False


def _turn_class(app):
    return WorkflowTurn if app == "flow" else Turn


def _first_decks(app, count, chance):
    """The clients begin at different places of one shuffled deck, so that a short run has every kind."""
    kinds = kinds_of(app)
    chance.shuffle(kinds)
    cuts = [number * len(kinds) // count for number in range(count)]
    return [kinds[cut:] + kinds[:cut] for cut in cuts]


@contextlib.contextmanager
def _noting_trouble(turn):
    try:
        yield
    except Exception as error:
        turn.record["trouble"] = repr(error)


def _finish(turn):
    with _noting_trouble(turn):
        turn.finish()
