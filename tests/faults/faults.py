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

from tests.faults.system import LEASE_SECONDS, STUCK_SECONDS
from tests.support.stack import until

ROLES = ("engine", "runtime", "toolpod")


class Faults:
    def __init__(self, system, seed):
        self._system = system
        self._random = random.Random(f"faults {seed}")
        self._deck = []
        # One fault at a time has a process, or the database.
        self._locks = defaultdict(threading.Lock)
        self.log = []
        self.kinds = [(fault, role) for fault in ("kill", "freeze", "roll") for role in ROLES]
        self.kinds += [("cut", "engine"), ("cut", "toolpod"), ("cut", "runtime")]
        self.kinds += [("partition", "engine"), ("partition", "toolpod"), ("kill-workers", "toolpod")]
        if system.postgres:
            self.kinds += [("restart", "postgres"), ("read-only", "postgres"), ("lose-commit", "engine")]

    def draw(self, most):
        """The faults of one round, which overlap. Every kind comes once before any comes again."""
        drawn = []
        for _ in range(min(most, self._random.choice([2, 3, 3]))):
            self._deck = self._deck or self._random.sample(self.kinds, len(self.kinds))
            drawn.append((*self._deck.pop(), self._random.random()))
        return drawn

    def inject(self, fault, role, seed):
        chance, strike = random.Random(seed), getattr(self, "_" + fault.replace("-", "_"))
        time.sleep(chance.uniform(0, 1.5))
        if role == "postgres":
            with self._logged(fault, "postgres"):
                strike(self._system.postgres, chance)
            return

        def strike_one_of(replicas, chance):
            for replica in replicas if fault == "roll" else [chance.choice(replicas)]:
                with self._logged(fault, self._system.name_of(replica)) as entry:
                    entry["pid"] = replica.pid
                    strike(replica, chance)

        # Each app's runtimes or pods are struck at once, so that every fault meets every app.
        groups = self._system.replicas_by_app(role)
        with ThreadPoolExecutor(len(groups)) as pool:
            list(pool.map(strike_one_of, groups, [random.Random(chance.random()) for _ in groups]))

    @contextlib.contextmanager
    def _logged(self, fault, victim):
        with self._locks[victim]:
            entry = {"fault": fault, "victim": victim, "pid": 0, "began": time.monotonic()}
            yield entry
            self.log.append(entry | {"ended": time.monotonic()})

    def _kill(self, replica, chance):
        """A pod's workers die with it, since its whole process group is killed."""
        replica.kill()
        if replica.role == "engine":
            # Back at once it takes its own turns again. Later, the other engine has.
            time.sleep(chance.choice([0, 1.5 * LEASE_SECONDS]))
        replica.start().wait_serving()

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
        send(replica.pid, signal.SIGSTOP)
        try:
            time.sleep(STUCK_SECONDS + chance.uniform(0.5, 2))
        finally:
            send(replica.pid, signal.SIGCONT)

    def _roll(self, replica, chance):
        replica.signal(signal.SIGTERM)
        assert replica.wait() == 0, "\n".join(replica.log[-30:])
        replica.start().wait_serving()

    def _cut(self, replica, chance):
        for _ in range(3):
            for proxy in self._system.proxies_of(replica):
                proxy.cut()
            time.sleep(chance.uniform(0.1, 0.7))

    def _partition(self, replica, chance):
        """Nothing reaches it, and then all that was sent does."""
        proxies = self._system.proxies_of(replica)
        for proxy in proxies:
            proxy.black_hole()
        time.sleep(STUCK_SECONDS + chance.uniform(0.5, 2))
        for proxy in proxies:
            proxy.heal()

    def _restart(self, postgres, chance):
        postgres.stop(crash=chance.random() < 0.7)
        time.sleep(chance.choice([0, 1.5 * LEASE_SECONDS]))
        postgres.start()

    def _read_only(self, postgres, chance):
        with postgres.read_only():
            time.sleep(1.5 * LEASE_SECONDS)

    def _lose_commit(self, replica, chance):
        proxy = replica.store_proxy
        for _ in range(5):
            before = proxy.lost_answers
            proxy.lose_commit_answer(holding=b"exec")
            until(lambda: proxy.lost_answers > before)  # noqa: B023
