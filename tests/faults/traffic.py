"""Clients, which run mixed turns through `agentengine.client` and write down all that they see."""

import contextlib
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from agentengine.client import errors
from tests.faults.plans import APPS, SCREENED, kinds_of, policies


class Screening:
    """Turns the policies on the model's output on and off, but never under a turn that needs them."""

    def __init__(self, client):
        self._client = client
        self._changed = threading.Condition()
        self._on, self._starting = False, 0
        client.apply_policies(policies(False))

    def flip(self):
        """Only between faults, since a stalled engine could apply a request long after it was sent."""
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


class Traffic:
    def __init__(self, system, seed, clients):
        self.turns = []
        self._stopping = threading.Event()
        self._numbers = itertools.count()
        apps = [APPS[n % len(APPS)] for n in range(clients)]
        self._clients = [system.client("backend", app) for app in apps]
        self._operator = system.client("operator")
        self.screening = Screening(self._operator)
        self._threads = [
            threading.Thread(target=self._run, args=[client, app, random.Random(f"{seed} {n}")], daemon=True)
            for n, (client, app) in enumerate(zip(self._clients, apps, strict=True))
        ]
        for thread in self._threads:
            thread.start()

    def stop(self, seconds):
        """Begin no more turns, and give those in hand this long to end."""
        self._stopping.set()
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        for client in (*self._clients, self._operator):
            client.close()

    def _run(self, client, app, chance):
        session, deck, kinds = "", [], [*kinds_of(app), *SCREENED]
        while not self._stopping.is_set():
            name = f"t{next(self._numbers)}"
            session = session if session and chance.random() < 0.75 else f"session-{name}"
            deck = deck or chance.sample(kinds, len(kinds))
            turn = _Turn(client, self._operator, chance, app, name, deck.pop(), session)
            try:
                if turn.begin(self.screening):
                    self.turns.append(turn.record)
                    turn.finish()
            except Exception as error:
                self.turns += [] if turn.record in self.turns else [turn.record]
                turn.record["trouble"], session = repr(error), ""


def _seen(event):
    return event.to_dict() | {"cursor": event.cursor, "at": time.monotonic()}


class _Turn:
    def __init__(self, client, operator, chance, app, name, kind, session):
        self._client, self._operator, self._chance = client, operator, chance
        self._request = {"message": f"{kind} {name}", "session_id": session, "user_id": f"user-{session}"}
        self._request["context"] = {"turn": name}
        self._cursor = ""
        self.record = {"app": app, "name": name, "kind": kind, "session_id": session}
        self.record["began"] = time.monotonic()
        self.record |= {"execution_id": "", "events": [], "results": [], "answers": [], "reruns": []}

    def begin(self, screening):
        """False for a kind that cannot run now."""
        if self.record["kind"] in SCREENED:
            with screening.held() as on:
                if on:
                    self._begin_without_waiting()
                return on
        if self._chance.random() < 0.3:
            self._begin_without_waiting()
        return True

    def _begin_without_waiting(self):
        with self._noting_failure():
            self._note(self._client.invoke(**self._request, wait=False))

    def finish(self):
        client, record = self._client, self.record
        cancel_after = self._chance.randint(1, 8) if self._chance.random() < 0.1 else None
        stream = self._watch() if record["execution_id"] else client.stream(**self._request)
        while True:
            with stream, contextlib.suppress(errors.TurnFailed):
                for event in stream:
                    record["execution_id"], self._cursor = stream.execution_id, event.cursor
                    record["events"].append(_seen(event))
                    if len(record["events"]) == cancel_after:
                        record["cancelled"] = client.cancel(stream.execution_id)
            turn = self._note(event.execution)
            if turn.status == "suspended" and not record.get("cancelled"):
                stream = self._answer(turn)
            elif turn.error_code == "outcome_unknown" and self._chance.random() < 0.5:
                record["reruns"].append(time.monotonic())
                with self._noting_failure():
                    self._operator.retry(turn.execution_id, rerun_unknown=True, wait=False)
                stream = self._watch()
            elif turn.status == "suspended":
                stream = self._watch()
            else:
                break
        if self._chance.random() < 0.3:
            record["read_again"] = self._read_again()
        record["ended"] = time.monotonic()

    def _watch(self):
        return self._client.watch(self.record["execution_id"], cursor=self._cursor)

    def _read_again(self):
        """From one of its cursors, now that it is over."""
        events = self.record["events"]
        seen = events[: self._chance.randrange(len(events))]
        cursor = seen[-1]["cursor"] if seen else ""
        with contextlib.suppress(errors.TurnFailed):
            for event in self._client.watch(self.record["execution_id"], cursor=cursor):
                seen.append(_seen(event))
        return seen

    def _answer(self, turn):
        """All at once or one by one, and at times with a yes racing a no. Gives the rest of the stream."""
        choices = [(wait, self._chance.random() < 0.7) for wait in turn.interrupts]
        if self._chance.random() < 0.5:
            answers = [self._sending(*choice) for choice in choices]
            resume_map = {each["interrupt_id"]: each["answer"] for each in answers}
            with self._noting_failure():
                self._client.invoke(session_id=turn.session_id, resume_map=resume_map, wait=False)
            for each in answers:
                each["acknowledged"] = True
            return self._watch()
        for wait, yes in choices:
            racers = [yes, not yes] if self._chance.random() < 0.3 else [yes]
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(self._answer_one, [self._sending(wait, each) for each in racers]))
        return self._watch()

    def _sending(self, wait, yes):
        call = wait.tool_call.args["call"] if wait.tool_call else f"{self.record['name']}/0.0"
        answer = {"interrupt_id": wait.id, "call": call, "yes": yes, "sent": time.monotonic()}
        answer |= {"answer": wait.approval() if yes else wait.rejection(), "acknowledged": False}
        self.record["answers"].append(answer)
        return answer

    def _answer_one(self, answer):
        ids = self.record["execution_id"], answer["interrupt_id"]
        with contextlib.suppress(errors.ResumeInputInvalid):
            with self._noting_failure():
                self._client.answer(*ids, answer["answer"], wait=False)
            answer["acknowledged"] = True

    @contextlib.contextmanager
    def _noting_failure(self):
        """A request that is repeated may find that its turn has failed meanwhile."""
        try:
            yield
        except errors.TurnFailed as failure:
            self._note(failure.execution)

    def _note(self, turn):
        self.record["execution_id"] = turn.execution_id
        self.record["results"].append(turn.to_dict() | {"at": time.monotonic()})
        return turn
