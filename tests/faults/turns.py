"""One turn as its client runs it, over either API, with a record of all that the client sees."""

import contextlib
import random
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from agentengine.client import errors
from tests.faults import ledger
from tests.faults.plans import AMOUNT, LAST_SIGNAL, NOT_RERUNNABLE, SCREENED, SIGNAL, UNKNOWN

_POLL_SECONDS = 0.2
_YES, _EDIT, _NO = "yes", "edit", "no"


def _seen(event):
    return event.to_dict() | {"cursor": event.cursor, "at": time.monotonic()}


class Turn:
    # The shares of turns that are cancelled, and of unknown outcomes that are retried.
    _CANCELLED, _RETRIED = 0.1, 0.5
    # The share of approvals that edit their call.
    _EDITED = 0.5

    def __init__(self, user, chance, name, kind, session):
        self._client, self._operator, self._chance = user.client, user.operator, chance
        self._request = {"message": f"{kind} {name}", "session_id": session, "user_id": f"user-{session}"}
        self._request["context"] = {"turn": name}
        self._cursor, self._ledger = "", user.ledger
        self.record = {
            "app": user.app,
            "api": user.api,
            "name": name,
            "kind": kind,
            "session_id": session,
        }
        self.record["began"] = time.monotonic()
        self.record |= {"execution_id": "", "events": [], "results": [], "answers": [], "reruns": []}
        self.record |= {"signals": [], "on_busy": "reject", "acknowledgements": []}
        # Each outcome that an operator sent for a call, and the time of each retry that took some.
        self.record |= {"resolutions": [], "settled": []}

    def begin(self, screening):
        """Begin the turn. Return False for a kind that cannot run now."""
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

    def prepare_to_queue(self, on_busy):
        self.record |= {"on_busy": on_busy, "began": time.monotonic()}

    def send(self, client=None):
        """Send the message of a queue. Every repeat has the same key, whichever client sends it."""
        options = {"on_busy": self.record["on_busy"], "idempotency_key": self.record["name"], "wait": False}
        try:
            turn = (client or self._client).invoke(**self._request, **options)
        except errors.TurnFailed as failure:
            turn = failure.execution
        reply = {"execution_id": turn.execution_id, "queued": turn.queued, "at": time.monotonic()}
        self.record["acknowledgements"].append(reply)
        self.record["execution_id"] = self.record["acknowledgements"][0]["execution_id"]

    def status(self):
        return self._client.get_execution(self.record["execution_id"]).status

    def wait_until_idle(self):
        while self.status() in ("pending", "running"):
            time.sleep(_POLL_SECONDS)

    def cancel(self):
        self.record["cancelled"] = self._client.cancel(self.record["execution_id"])

    def finish(self):
        client, record = self._client, self.record
        cancel_after = self._chance.randint(1, 8) if self._chance.random() < self._CANCELLED else None
        stream = self._watch() if record["execution_id"] else client.stream(**self._request)
        while True:
            with stream, contextlib.suppress(errors.TurnFailed):
                for event in stream:
                    record["execution_id"], self._cursor = stream.execution_id, event.cursor
                    record["events"].append(_seen(event))
                    if len(record["events"]) == cancel_after:
                        self.cancel()
            turn = self._note(event.execution)
            if turn.status == "suspended" and not record.get("cancelled"):
                stream = self._answer(turn)
            elif self._retried(turn) or turn.status == "suspended":
                stream = self._watch()
            else:
                break
        if self._chance.random() < 0.3:
            record["read_again"] = self._read_again()
        record["ended"] = time.monotonic()

    def _retried(self, turn):
        """Perhaps retry a turn that failed on an unknown outcome. One with a queue behind it cannot be."""
        if self.record["acknowledgements"] or turn.status != "error":
            return False
        if self.record["kind"] == UNKNOWN and turn.error_code in ("timeout", "outcome_unknown"):
            return self._settled_by_hand() or self._rerun()
        if turn.error_code != "outcome_unknown" or self._chance.random() >= self._RETRIED:
            return False
        return (self._chance.random() < 0.5 and self._settled_by_hand()) or self._rerun()

    def _rerun(self):
        self.record["reruns"].append(time.monotonic())
        with self._noting_failure():
            self._operator.retry(self.record["execution_id"], rerun_unknown=True, wait=False)
        return True

    def _unknown_calls(self):
        activities = self._operator.list_activities(self.record["execution_id"])
        return {each.path: each for each in activities if each.status == "unknown"}

    def _settled_by_hand(self):
        """False unless the unknown outcomes are all of tools that may not run again."""
        calls = self._unknown_calls()
        while calls and all(each.name in NOT_RERUNNABLE for each in calls.values()):
            sent = {path: self._resolution(each.input["call"]) for path, each in calls.items()}
            resolved = {path: each["outcome"] for path, each in sent.items()}
            try:
                with self._noting_failure():
                    self._operator.retry(self.record["execution_id"], resolved=resolved, wait=False)
            except errors.InvalidRequest:
                # Meanwhile a late result may have come, or another call may have been lost.
                if (calls := self._unknown_calls()).keys() == sent.keys():
                    raise
                continue
            self.record["settled"].append(time.monotonic())
            for each in sent.values():
                each["acknowledged"] = True
            return True
        return False

    def _resolution(self, call):
        """It went through if the ledger shows a run that ended. No two outcomes have the same words."""
        runs = ledger.read(self._ledger, containing=f'"{call}"')
        form = "output" if any(each["event"] == "ended" for each in runs) else "error"
        resolution = {"call": call, "outcome": {form: f"by-hand-{secrets.token_hex(4)}"}}
        self.record["resolutions"].append(resolution | {"sent": time.monotonic(), "acknowledged": False})
        return self.record["resolutions"][-1]

    def read(self, execution):
        """Read a turn that has ended, and that no client began."""
        self.record["began"] -= time.time() - execution.created_at.timestamp()
        self._note(execution)
        with contextlib.suppress(errors.TurnFailed):
            for event in self._watch():
                self.record["events"].append(_seen(event))
        self.record["ended"] = time.monotonic()

    def _watch(self):
        return self._client.watch(self.record["execution_id"], cursor=self._cursor)

    def _read_again(self):
        """Read the stream of the ended turn again, from one of its cursors."""
        events = self.record["events"]
        seen = events[: self._chance.randrange(len(events))]
        cursor = seen[-1]["cursor"] if seen else ""
        with contextlib.suppress(errors.TurnFailed):
            for event in self._client.watch(self.record["execution_id"], cursor=cursor):
                seen.append(_seen(event))
        return seen

    def _answer(self, turn):
        """Answer the waits together or singly, at times with two answers racing. Return the stream's rest."""
        choices = [(wait, self._racers(wait, self._chance)) for wait in turn.interrupts]
        if self._chance.random() < 0.5:
            self._resume([self._sending(wait, racers[0]) for wait, racers in choices])
            return self._watch()
        for wait, racers in choices:
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(self._answer_one, [self._sending(wait, each) for each in racers]))
        return self._watch()

    def _racers(self, wait, chance):
        """The answers to send to one wait at the same time: one, a yes and a no, or two different edits."""
        yes = _EDIT if wait.tool_call and chance.random() < self._EDITED else _YES
        both = [yes, _NO] if chance.random() < 0.7 else [_NO, yes]
        if chance.random() < 0.3:
            return both
        return [_EDIT, _EDIT] if both[0] == _EDIT and chance.random() < 0.5 else both[:1]

    def _resume(self, answers):
        resume_map = {each["interrupt_id"]: each["answer"] for each in answers}
        try:
            with self._noting_failure():
                self._client.invoke(session_id=self.record["session_id"], resume_map=resume_map, wait=False)
        except errors.ResumeInputInvalid:
            # A message that interrupts may have come first.
            if self.status() != "cancelled":
                raise
        else:
            for each in answers:
                each["acknowledged"] = True

    def _sending(self, wait, choice):
        call = wait.tool_call.args["call"] if wait.tool_call else f"{self.record['name']}/0.0"
        answer = {"interrupt_id": wait.id, "call": call, "yes": choice != _NO, "sent": time.monotonic()}
        args = {"call": call, "amount": AMOUNT + 1 + secrets.randbelow(10**9)} if choice == _EDIT else None
        answer["answer"] = wait.approval(args=args) if answer["yes"] else wait.rejection()
        answer["acknowledged"] = False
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


class UnattendedTurn(Turn):
    """Its client neither cancels nor retries it, so it ends as the platform alone ends it."""

    _CANCELLED = _RETRIED = 0

    def has_called(self, tool):
        return any(each["metadata"].get("tool_name") == tool for each in self.record["events"])


class WorkflowTurn(Turn):
    """Other threads send its signals and answers, whether it is running or suspended."""

    # A run has few approvals in workflows, and needs an edit of one while its turn runs.
    _EDITED = 0.8

    def finish(self):
        self._over = threading.Event()
        acts = {
            "signals": self._send_signals,
            "questions": self._answer_all,
            "busy-approval": self._answer_all,
        }
        with ThreadPoolExecutor(1) as pool:
            act = acts.get(self.record["kind"])
            acting = act and pool.submit(self._once_begun, act, random.Random(self._chance.random()))
            try:
                super().finish()
            finally:
                self._over.set()
        if acting:
            acting.result()

    def _answer(self, turn):
        """A suspended workflow goes on by itself, or by what the other threads send."""
        time.sleep(_POLL_SECONDS)
        return self._watch()

    def _once_begun(self, act, chance):
        while not self.record["execution_id"]:
            if self._over.wait(0.01):
                return
        try:
            act(chance)
        except Exception as error:
            # The turn may now wait for ever, and the report should say why.
            self.record["trouble"] = repr(error)
            raise

    def _answer_all(self, chance):
        while not self._over.wait(chance.uniform(0, 3 * _POLL_SECONDS)):
            turn = self._client.get_execution(self.record["execution_id"])
            for wait in chance.sample(turn.interrupts, min(1, len(turn.interrupts))):
                answers = [self._sending(wait, each) for each in self._racers(wait, chance)]
                for each in answers:
                    each["turn_was"] = turn.status
                with ThreadPoolExecutor(2) as pool:
                    list(pool.map(self._answer_one, answers))

    def _sending(self, wait, choice):
        if wait.kind != "question":
            return super()._sending(wait, choice)
        answer = {"interrupt_id": wait.id, "call": wait.prompt, "yes": True, "sent": time.monotonic()}
        answer |= {"answer": {"answer": secrets.token_hex(4)}, "acknowledged": False}
        self.record["answers"].append(answer)
        return answer

    def _send_signals(self, chance):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(self._send_in_order, "ab", [random.Random(chance.random()) for _ in "ab"]))
        self._send(self._signal("a", LAST_SIGNAL))

    def _send_in_order(self, sender, chance):
        """Each signal goes at once, or when the turn waits for one. Some are sent again with their keys."""
        sent = []
        for number in range(3):
            if chance.random() < 0.6:
                self._until_it_waits(chance)
            sent.append(self._signal(sender, f"{sender}{number}"))
            copies = [sent[-1], *([chance.choice(sent)] if chance.random() < 0.4 else [])]
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(self._send, copies))

    def _until_it_waits(self, chance):
        while not self._over.wait(chance.uniform(0, 2 * _POLL_SECONDS)):
            waits = self._client.get_execution(self.record["execution_id"]).waiting_for
            if any(each.kind == "signal" for each in waits):
                return

    def _signal(self, sender, data):
        signal = {"sender": sender, "data": data, "sent": time.monotonic(), "acknowledged": []}
        self.record["signals"].append(signal)
        return signal

    def _send(self, signal):
        """A turn that has failed takes no signal until it is retried."""
        while not self._over.is_set():
            with contextlib.suppress(errors.InvalidRequest):
                data = signal["data"]
                self._client.signal(self.record["execution_id"], SIGNAL, data, idempotency_key=data)
                signal["acknowledged"].append(time.monotonic())
                return
            self._over.wait(_POLL_SECONDS)
