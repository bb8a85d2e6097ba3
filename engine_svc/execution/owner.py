"""This engine's executions: taking them on, taking over those whose owner has gone, and handing them on."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Iterable, Sequence
from typing import Any

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode, RequestCode, RequestError
from agentengine._internal.service.garbage import Garbage
from agentengine._internal.telemetry import logs
from engine_svc.apps import Apps, not_served
from engine_svc.backend import Backend
from engine_svc.capacity import Capacity, Permit
from engine_svc.execution.executor import EngineContext, Executor
from engine_svc.execution.lease import Lease, LeaseExpiry
from engine_svc.peers import Peers
from engine_svc.store import changes, ownership, reads
from engine_svc.store.database import Database, Statement, StoreUnavailable
from engine_svc.store.mapping import find
from engine_svc.store.records import Execution, Session, WholeExecution, now
from engine_svc.telemetry import metrics
from engine_svc.transcript import Transcript, read_transcript

log = logging.getLogger(__name__)

_EXPIRED_AT_ONCE = 1000
_WAKE_POLL_SECONDS = 0.2
# How many turns of one app are woken together, so that new turns and other engines get their share.
_WAKES_PER_POLL = 50
# An execution that is lost once more than this fails.
_MAX_TAKEOVERS = 5
# How many orphans are taken in one sweep, so that the other engines get their share.
_TAKEOVERS_PER_SWEEP = 250
# By a turn's count of takeovers, how much of the engine's room for suspects it takes.
_SUSPECT_WEIGHTS = {3: 1 / 64, 4: 1 / 8, _MAX_TAKEOVERS: 1}


class Owner:
    def __init__(self, db: Database, apps: Apps, peers: Peers, settings: EngineSettings) -> None:
        self.lease = Lease(db, settings)
        self.id = self.lease.engine_id
        self.capacity = Capacity(settings)
        metrics.read_gauges_from(self.capacity, db)
        self.peers = peers
        self.runs: dict[str, Executor] = {}
        # From SIGTERM on it takes no turn, and once it has left it runs none.
        self.draining = self.has_left = False
        self._db, self._apps, self._settings = db, apps, settings
        self._host = EngineContext(db, self.lease, settings)
        self._garbage = Garbage()
        self._dropped = LeaseExpiry[str](settings.lease_seconds / 2, self.lease.steady_seconds)
        # The executions that others were queued behind at the last sweep, and the call for an early sweep.
        self._with_queue: set[str] = set()
        self._sweep_soon = asyncio.Event()

    def starts_at_once(self, app: str, user: str) -> bool:
        backend = self._apps.running(app)
        return bool(backend and backend.has_runtime and self.capacity.queue.starts_at_once(user))

    async def take(
        self, write: Sequence[Statement], execution: Execution, size: int = 0, session: Session | None = None
    ) -> Executor | None:
        """Make a write that gives an execution to this engine, and run it. None if the write lost a race.

        `execution` is either whole and new, with the `size` of its conversation, or as it stood before the
        write. `session` is given if the write makes it. A `RequestError` comes before anything is written.
        """
        backend = self._apps.running(execution.app)
        if backend is None:
            raise not_served(execution.app)
        if isinstance(execution, WholeExecution):
            size += len(execution.context)
            self.capacity.check_user(execution.user_id)
        else:
            size = await reads.stored_size(self._db, execution.id)
        if self.draining:
            raise RequestError(RequestCode.OVERLOADED, "This engine is stopping. Send the request again.")
        if self._would_crowd_out_others(backend):
            raise RequestError(
                RequestCode.OVERLOADED,
                f"App {backend.app!r} waits for {backend.waiting_for()}, and the engine is too full to hold "
                "more of its turns. Start that, and send the request again.",
            )
        place = self.capacity.admit(size, execution.user_id)
        # Shielded, since a client that goes away must not leave a durable turn unstarted.
        return await asyncio.shield(self._take(write, execution, session, backend, place))

    def _would_crowd_out_others(self, backend: Backend) -> bool:
        return not self._apps.only and self.capacity.is_half_full and bool(backend.waiting_for())

    async def _take(
        self,
        write: Sequence[Statement],
        execution: Execution,
        session: Session | None,
        backend: Backend,
        place: Permit,
    ) -> Executor | None:
        with contextlib.ExitStack() as unless_started:
            unless_started.callback(place.release)
            if not await self._db.try_write(*write):
                return None
            if isinstance(execution, WholeExecution):
                taken, transcript = execution, Transcript()
            else:
                transcript = await read_transcript(self._db, execution.id)
                found = await find(self._db, WholeExecution, id=execution.id, epoch=execution.epoch + 1)
                if found is None:
                    return None
                taken = found
            unless_started.pop_all()
        self.stop(taken.id)
        run = self.runs[taken.id] = Executor(self._host, backend, place, taken, transcript, session)
        run.task.add_done_callback(lambda _: self._forget(run, place))
        return run

    def _forget(self, run: Executor, place: Permit) -> None:
        size = place.size
        place.release()
        if run.keeps_journal:
            self._garbage.add(size, running_bytes=self.capacity.held_bytes)
        if self.runs.get(run.execution.id) is run:
            del self.runs[run.execution.id]
        if run.execution.id in self._with_queue:
            self.look_for_queued()

    def look_for_queued(self) -> None:
        """A queued turn may have been given its session. Otherwise it would wait for the next sweep."""
        self._sweep_soon.set()

    def can_wake(self, app: str) -> bool:
        """A turn sleeps on while its app is down, since it would fail if it were woken."""
        backend = self._apps.running(app)
        return bool(backend and not backend.waiting_for() and self.capacity.queue.has_place())

    async def wake(self, execution: Execution) -> bool:
        # With no room here, it is left for another engine or a later look.
        with contextlib.suppress(RequestError):
            return bool(await self.take(changes.transition(execution, "running", self.id), execution))
        return False

    async def run_wake_loop(self) -> None:
        """Wake the suspended turns whose timers are due. An index finds them, so none is held in memory."""
        while True:
            woken = []
            with contextlib.suppress(StoreUnavailable):
                for app in list(self._apps.served()):
                    if self.can_wake(app):
                        # Skip the users who have queued turns, or one user's many timers would hide the rest.
                        queued = list(itertools.islice(self.capacity.queue.waiting, _WAKES_PER_POLL))
                        due = await ownership.due_executions(
                            self._db, app, _WAKES_PER_POLL, except_users=queued
                        )
                        woken += await asyncio.gather(*map(self.wake, due))
            if not any(woken):
                await asyncio.sleep(_WAKE_POLL_SECONDS)

    async def notify(self, execution: Execution) -> None:
        """Act now on a signal or an answer that has been stored. Otherwise the next sweep would."""
        if execution.wake_at is not None and execution.wake_at <= now() and self.can_wake(execution.app):
            await self.wake(execution)
        elif run := self.runs.get(execution.id):
            run.mail.note(execution.received)

    def stop(self, execution_id: str) -> None:
        if run := self.runs.get(execution_id):
            run.task.cancel()

    async def cancel(self, execution: Execution, *first: Statement) -> bool:
        """Cancel an open turn, in one write with the statements before it. False if that lost a race."""
        write = [*first, *changes.transition(execution, "cancelled")]
        if cancelled := await self._db.try_write(*write, when_full="fail" if first else "use reserve"):
            self.stop(execution.id)
            metrics.turn_ended(execution, "cancelled")
            self.look_for_queued()
        return cancelled

    async def keep_watch(self) -> None:
        while True:
            began, took_over = time.monotonic(), False
            self._sweep_soon.clear()
            with contextlib.suppress(StoreUnavailable):
                took_over = await self._sweep()
                self.lease.confirmed_at = began
                await self._expire_waits()
            await asyncio.sleep(self._settings.lease_seconds / 64)
            # More orphans may be left, which the other engines have had their chance to take.
            if not took_over:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._settings.lease_seconds * 7 / 64):
                        await self._sweep_soon.wait()

    async def _sweep(self) -> bool:
        """Whether it took any execution over."""
        runs = dict(self.runs)
        # Executions first: an owner registers before it takes any, so none is missed.
        active = await ownership.active_executions(self._db)
        self._with_queue = {each.id for each in active if each.has_queue}
        for each in active:
            if run := runs.get(each.id):
                run.mail.note(each.received)
        engines = await self.lease.living_engines()
        await self.peers.keep_only(engines)
        epochs = {each.id: each.epoch for each in active}
        for key, run in runs.items():
            if epochs.get(key) != run.execution.epoch and not run.task.done():
                await self._stop_if_replaced(run)
        # Ours, but not running here: the store failed under it.
        idle = {each.id: each.epoch for each in active if each.owner == self.id and each.id not in self.runs}
        dropped = set(self._dropped.lapsed(idle))
        orphans = [
            each
            for each in active
            if (each.owner not in engines or each.id in dropped)
            and self.capacity.turns.fits(each.user_id)
            and (backend := self._apps.running(each.app))
            and not self._would_crowd_out_others(backend)
            # While its app is down, a whole queue would fail turn by turn.
            and not (each.is_dequeued and backend.waiting_for())
        ]
        chosen = choose_orphans(orphans, (run.execution.takeovers for run in self.runs.values()))
        return any(await asyncio.gather(*map(self._take_over, chosen)))

    async def _stop_if_replaced(self, run: Executor) -> None:
        stored = await find(self._db, Execution, id=run.execution.id)
        if stored is None or (stored.epoch != run.execution.epoch and not run.is_ending):
            run.task.cancel()

    async def _take_over(self, orphan: ownership.ActiveExecution) -> bool:
        execution = await find(self._db, Execution, id=orphan.id, epoch=orphan.epoch)
        if execution is None:
            return False
        count = _next_takeover_count(execution.owner, execution.takeovers)
        if count > _MAX_TAKEOVERS:
            error = (
                f"The engine was lost {count} times in a row under this turn, with nothing new recorded. "
                "See the engines' logs and their memory limit, and retry the turn."
            )
            return await self._fail(execution, FailureCode.UNAVAILABLE, error)
        values: dict[str, Any] = {"takeovers": count}
        if orphan.is_dequeued:
            # It may have waited on since it left the queue, for its app or for room. That is idle time too.
            values["idle"] = values["queued_for"] = max(execution.queued_for, now() - execution.created_at)
        write = changes.transition(execution, execution.status, self.id, **values)
        # With no room here, it is left for another engine or a later sweep.
        with contextlib.suppress(RequestError):
            if await self.take(write, execution):
                if not orphan.is_dequeued:
                    about = logs.about(execution.id, execution.trace)
                    log.info("Took over execution %s", execution.id, extra=about)
                    metrics.takeovers.record(1, execution.app)
                return True
        return False

    async def _fail(self, execution: Execution, code: FailureCode, error: str) -> bool:
        """End a turn that no engine runs, unless it has changed meanwhile."""
        write = changes.transition(execution, "error", error_code=code, error=error, takeovers=0)
        if failed := await self._db.try_write(*write):
            log.info("Execution %s failed with %s", execution.id, code)
            metrics.turn_ended(execution, "error", code)
        return failed

    async def _expire_waits(self) -> None:
        overdue = await ownership.past_their_deadline(self._db, _EXPIRED_AT_ONCE)
        await asyncio.gather(*map(self.unless_overdue, overdue))

    async def unless_overdue(self, execution: Execution) -> Execution:
        """Fail a turn that has waited too long, and give the execution as it then stands."""
        if execution.wait_deadline is None or execution.wait_deadline > now():
            return execution
        error = (
            "Nobody answered within durability.wait_timeout_seconds. Retry the turn to ask again, "
            "or raise that setting in agent.yaml."
        )
        await self._fail(execution, FailureCode.TIMEOUT, error)
        return await find(self._db, Execution, id=execution.id) or execution

    async def drain(self) -> None:
        """Take no more turns, and give those in hand time to end."""
        self.draining = True
        seconds = self._settings.drain_seconds
        if self.capacity.turns.total:
            log.info("Stopping within %g s, once the turns in hand have ended (%d)", seconds, len(self.runs))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.capacity.turns.total:
                    await asyncio.sleep(0.05)

    async def leave(self) -> None:
        self.draining = self.has_left = True
        left = [ownership.hand_over(run.execution) for run in self.runs.values()]
        tasks = [run.task for run in self.runs.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.peers.keep_only(())
        # With the store away, the lease runs out by itself.
        with contextlib.suppress(StoreUnavailable, TimeoutError):
            await asyncio.wait_for(self.lease.give_up(*left), self._settings.lease_seconds / 2)


def _next_takeover_count(owner: str, takeovers: int) -> int:
    """An execution with no owner was handed over in good order, which does not count."""
    return takeovers + bool(owner)


def choose_orphans(
    orphans: Iterable[ownership.ActiveExecution], running: Iterable[int]
) -> list[ownership.ActiveExecution]:
    """`running` has the count of takeovers of each turn that this engine has."""
    used = sum(_SUSPECT_WEIGHTS.get(count, 0) for count in running)
    chosen = []
    for orphan in sorted(orphans, key=lambda each: -each.takeovers):
        weight = _SUSPECT_WEIGHTS.get(_next_takeover_count(orphan.owner, orphan.takeovers), 0)
        # One that does not fit counts too, so that the lesser suspects behind it cannot keep it out.
        used += weight
        if not weight or used <= 1:
            chosen.append(orphan)
    return chosen[:_TAKEOVERS_PER_SWEEP]
