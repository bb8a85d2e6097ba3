"""The faults. Each strikes, lasts a while, and returns once what it broke is serving again."""

import contextlib
import os
import random
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.faults.plans import LEASE_SECONDS, POISON_EXIT_STATUS, STUCK_SECONDS
from tests.support.stack import until

ROLES = ("engine", "runtime", "toolpod")
# Each is a fault and what it strikes.
_ON_EITHER_STORE = [
    *((fault, role) for fault in ("kill", "freeze", "roll", "cut", "one-way") for role in ROLES),
    *(("partition", "engine"), ("partition", "toolpod"), ("kill-workers", "toolpod"), ("full-disk", "store")),
]
_ON_POSTGRES = [
    *(("restart", "store"), ("read-only", "store"), ("failover", "store")),
    *(("lose-commit", "engine"), ("one-way-to-store", "engine")),
]


def kinds_on(store):
    return _ON_EITHER_STORE + (_ON_POSTGRES if store == "postgres" else [])


class Faults:
    """In its `with` block it also restarts each runtime that a poison turn kills, as a cluster would."""

    def __init__(self, system):
        self._system = system
        # One fault at a time has a process, or the store.
        self._locks = defaultdict(threading.Lock)
        self._stopping = threading.Event()
        self._supervisor = threading.Thread(target=self._restart_poisoned_runtimes)
        self.log = []

    def __enter__(self):
        self._supervisor.start()
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        self._supervisor.join()

    def _restart_poisoned_runtimes(self):
        while not self._stopping.wait(0.1):
            for runtime in self._system.runtimes:
                lock = self._locks[self._system.name_of(runtime)]
                if lock.acquire(blocking=False):
                    if runtime.exit_status == POISON_EXIT_STATUS:
                        runtime.start()
                    lock.release()

    def inject(self, fault, role, seed):
        chance, strike = random.Random(seed), getattr(self, "_" + fault.replace("-", "_"))
        time.sleep(chance.uniform(0, 1.5))
        if role == "store":
            with self._locks[role], self._logged(fault, role, 0):
                strike(self._system.postgres, chance)
            return

        def strike_one_of(replicas, chance):
            for replica in replicas if fault == "roll" else [chance.choice(replicas)]:
                with self._locks[name := self._system.name_of(replica)]:
                    # A runtime that a poison turn killed may still be starting.
                    if role == "runtime":
                        _wait_serving(replica)
                    with self._logged(fault, name, replica.pid):
                        strike(replica, chance)

        # Each app's runtimes or pods are struck at once, so that every fault meets every app.
        groups = self._system.replicas_by_app(role)
        with ThreadPoolExecutor(len(groups)) as pool:
            list(pool.map(strike_one_of, groups, [random.Random(chance.random()) for _ in groups]))

    @contextlib.contextmanager
    def _logged(self, fault, victim, pid):
        entry = {"fault": fault, "victim": victim, "pid": pid, "began": time.monotonic()}
        yield
        self.log.append(entry | {"ended": time.monotonic()})

    def _kill(self, replica, chance):
        """A pod's workers die with it, since its whole process group is killed."""
        replica.kill()
        if replica.role == "engine":
            # An engine that restarts at once resumes its own turns. After a pause, the other has them.
            time.sleep(chance.choice([0, 1.5 * LEASE_SECONDS]))
        _wait_serving(replica.start())

    def _kill_workers(self, pod, chance):
        """The pod lives on. Its one child is the process that starts the workers."""
        for _ in range(3):
            for worker in psutil.Process(pod.pid).children()[0].children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    worker.kill()
            time.sleep(chance.uniform(1, 2))

    def _freeze(self, replica, chance):
        """A pod freezes with its workers, as on a paused machine, or alone while they run on."""
        send = chance.choice([os.kill, os.killpg])
        # A poison turn may have ended it just now.
        with contextlib.suppress(ProcessLookupError):
            send(replica.pid, signal.SIGSTOP)
            try:
                _sleep_past_the_lease(chance)
            finally:
                send(replica.pid, signal.SIGCONT)

    def _roll(self, replica, chance):
        replica.signal(signal.SIGTERM)
        assert replica.wait() in (0, POISON_EXIT_STATUS), "\n".join(replica.log[-30:])
        _wait_serving(replica.start())

    def _cut(self, replica, chance):
        for _ in range(3):
            for proxy in self._system.proxies_to(replica) + self._system.store_proxies(replica):
                proxy.cut()
            time.sleep(chance.uniform(0.1, 0.7))

    def _partition(self, replica, chance):
        """Hold all that is sent to a process, and then deliver it. A pod can still call the engines."""
        proxies = self._system.proxies_to(replica) + self._system.store_proxies(replica)
        for proxy in proxies:
            proxy.black_hole()
        _sleep_past_the_lease(chance)
        for proxy in proxies:
            proxy.heal()

    def _one_way(self, replica, chance):
        """Cut one direction of its connections. An engine keeps its store, and so its lease and turns."""
        _pass_one_way(self._system.proxies_to(replica), self._system.proxies_from(replica), chance)

    def _one_way_to_store(self, engine, chance):
        _pass_one_way([], self._system.store_proxies(engine), chance)

    def _restart(self, postgres, chance):
        postgres.primary.stop(crash=chance.random() < 0.7)
        time.sleep(chance.choice([0, 1.5 * LEASE_SECONDS]))
        postgres.primary.start()

    def _read_only(self, postgres, chance):
        with postgres.primary.read_only():
            time.sleep(1.5 * LEASE_SECONDS)

    def _failover(self, postgres, chance):
        postgres.fail_over(unsent_seconds=chance.uniform(0.2, 1))

    def _full_disk(self, postgres, chance):
        """A store writes on in the files that it has, so the time counts from its first failure."""
        before = self._complaints_of_a_full_disk()
        with self._system.disk.full():
            until(lambda: self._complaints_of_a_full_disk() > before)
            time.sleep(1.5 * LEASE_SECONDS)
        if postgres:
            postgres.recover()

    def _complaints_of_a_full_disk(self):
        if postgres := self._system.postgres:
            return postgres.primary.log.count("No space left on device")
        return sum("disk is full" in line for line in self._system.engines[0].log)

    def _lose_commit(self, engine, chance):
        """Both servers' proxies wait for a commit, since a failover may come meanwhile."""
        proxies = self._system.store_proxies(engine)

        def lost():
            return sum(proxy.lost_answers for proxy in proxies)

        enough = lost() + 5
        while (before := lost()) < enough:
            for proxy in proxies:
                proxy.lose_commit_answer(holding=b"exec")
            until(lambda: lost() > before)
        for proxy in proxies:
            proxy.heal()


def _sleep_past_the_lease(chance):
    time.sleep(STUCK_SECONDS + chance.uniform(0.5, 2))


def _wait_serving(replica):
    """A poison turn may kill a runtime again as soon as it is back."""

    def serves():
        assert replica.exit_status in (None, POISON_EXIT_STATUS), "\n".join(replica.log[-30:])
        return replica.start().is_serving()

    until(serves, timeout=120)


def _pass_one_way(incoming, outgoing, chance):
    """Hold all that a process sends, or all that it is sent. In the end that arrives late, or never."""
    on_incoming, on_outgoing = chance.sample(["requests", "answers"], 2)
    for proxies, held in ((incoming, on_incoming), (outgoing, on_outgoing)):
        for proxy in proxies:
            proxy.black_hole(only=held)
    _sleep_past_the_lease(chance)
    is_dropped = chance.random() < 0.5
    for proxy in incoming + outgoing:
        if is_dropped:
            proxy.cut()
        proxy.heal()
