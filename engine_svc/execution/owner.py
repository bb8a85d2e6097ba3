"""Manages the executions that this engine owns.

An execution comes here when it starts, resumes or wakes, or when its owner is lost. `executor` is next: each
execution gets an `Executor`, which runs it.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Iterable, Sequence
from typing import Any

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode, RequestCode, RequestError
from agentengine._internal.service.garbage import GcTrigger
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

_EXPIRED_WAITS_PER_SWEEP = 1000
_WAKE_POLL_SECONDS = 0.2
# How many turns of one app are woken together, so that new turns and other engines get their share.
_WAKES_PER_POLL = 50
# An execution fails if it would need more takeovers than this in a row, with nothing new recorded.
_MAX_TAKEOVERS = 5
# How many orphans are taken in one sweep, so that the other engines get their share.
_TAKEOVERS_PER_SWEEP = 250
# By a turn's count of takeovers, the share that it takes of this engine's room for suspects.
_SUSPECT_WEIGHTS = {3: 1 / 64, 4: 1 / 8, _MAX_TAKEOVERS: 1}


class Owner:
    """Starts an executor for each execution that this engine takes, and cancels those that it loses.

    Its sweep also takes over orphans, which are active executions that no live engine runs.
    """

    def __init__(self, db: Database, apps: Apps, peers: Peers, settings: EngineSettings) -> None:
        self.lease = Lease(db, settings)
        self.id = self.lease.engine_id
        self.capacity = Capacity(settings)
        metrics.read_gauges_from(self.capacity, db)
        self.peers = peers
        self.executors: dict[str, Executor] = {}
        # The engine takes no new turns once it is draining (after SIGTERM), and runs none once it has left.
        self.draining = self.has_left = False
        self._db, self._apps, self._settings = db, apps, settings
        self._engine = EngineContext(db, self.lease, settings)
        self._gc_trigger = GcTrigger()
        # This times the executions that the store says are ours, but that have no executor here.
        self._dropped_expiry = LeaseExpiry[str](settings.lease_seconds / 2, self.lease.steady_seconds)
        # The executions that had turns queued behind them at the last sweep.
        self._with_queue: set[str] = set()
        self._sweep_requested = asyncio.Event()

    def starts_at_once(self, app: str, user: str) -> bool:
        """Whether a new turn would start now, without waiting for a runtime or in the queue."""
        backend = self._apps.backend_for_execution(app)
        return bool(backend and backend.has_runtime and self.capacity.queue.starts_at_once(user))

    async def take_ownership(
        self, write: Sequence[Statement], execution: Execution, size: int = 0, session: Session | None = None
    ) -> Executor | None:
        """Make a write that gives an execution to this engine, and start its executor.

        Returns None if the write lost a race. A `RequestError` is raised before anything is written.

        `execution` is either a new `WholeExecution`, with the `size` of its conversation, or an existing one
        as it was before the write. `session` is given if the write creates it.
        """
        backend = self._apps.backend_for_execution(execution.app)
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
        permit = self.capacity.admit(size, execution.user_id)
        # This is shielded, because a client that disconnects must not leave a stored turn unstarted.
        return await asyncio.shield(self._take(write, execution, session, backend, permit))

    def _would_crowd_out_others(self, backend: Backend) -> bool:
        """Whether this app is down, and its waiting turns would take room that the other apps need."""
        return not self._apps.only and self.capacity.is_half_full and bool(backend.waiting_for())

    async def _take(
        self,
        write: Sequence[Statement],
        execution: Execution,
        session: Session | None,
        backend: Backend,
        permit: Permit,
    ) -> Executor | None:
        with contextlib.ExitStack() as unless_started:
            unless_started.callback(permit.release)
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
        self._cancel_executor(taken.id)
        executor = self.executors[taken.id] = Executor(
            self._engine, backend, permit, taken, transcript, session
        )
        executor.task.add_done_callback(lambda _: self._on_executor_done(executor, permit))
        return executor

    def _on_executor_done(self, executor: Executor, permit: Permit) -> None:
        size = permit.size
        permit.release()
        if executor.has_live_journal:
            self._gc_trigger.add(size, running_bytes=self.capacity.held_bytes)
        if self.executors.get(executor.execution.id) is executor:
            del self.executors[executor.execution.id]
        if executor.execution.id in self._with_queue:
            self.request_sweep()

    def request_sweep(self) -> None:
        """Ask for an early sweep, because a queued turn may have been given its session."""
        self._sweep_requested.set()

    def can_wake(self, app: str) -> bool:
        """Whether the app is up and there is room for a turn.

        A turn woken while its app is down would fail.
        """
        backend = self._apps.backend_for_execution(app)
        return bool(backend and not backend.waiting_for() and self.capacity.queue.has_room())

    async def wake(self, execution: Execution) -> bool:
        """Take a suspended execution and run it. Return whether this engine got it."""
        # If there is no room here, the execution is left for another engine or a later poll.
        with contextlib.suppress(RequestError):
            return bool(
                await self.take_ownership(changes.transition(execution, "running", self.id), execution)
            )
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
        """Act now on a signal or an answer that has been stored, instead of at the next sweep."""
        if execution.wake_at is not None and execution.wake_at <= now() and self.can_wake(execution.app):
            await self.wake(execution)
        elif executor := self.executors.get(execution.id):
            executor.received_counter.update(execution.received)

    def _cancel_executor(self, execution_id: str) -> None:
        if executor := self.executors.get(execution_id):
            executor.task.cancel()

    async def cancel(self, execution: Execution, *first: Statement) -> bool:
        """Cancel an open turn, in one write with the statements in `first`.

        Return False if it lost a race.
        """
        write = [*first, *changes.transition(execution, "cancelled")]
        if cancelled := await self._db.try_write(*write, when_full="fail" if first else "use reserve"):
            self._cancel_executor(execution.id)
            metrics.turn_ended(execution, "cancelled")
            self.request_sweep()
        return cancelled

    async def run_sweep_loop(self) -> None:
        """Sweep eight times in each lease period, or sooner on request, and fail the overdue waits."""
        while True:
            began, took_over = time.monotonic(), False
            self._sweep_requested.clear()
            with contextlib.suppress(StoreUnavailable):
                took_over = await self._sweep()
                self.lease.confirmed_at = began
                await self._expire_waits()
            await asyncio.sleep(self._settings.lease_seconds / 64)
            # After a takeover, sweep again now. More orphans may be left, and the other engines have had
            # their chance to take them.
            if not took_over:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._settings.lease_seconds * 7 / 64):
                        await self._sweep_requested.wait()

    async def _sweep(self) -> bool:
        """Compare the executors with the store, and return whether any execution was taken over.

        It tells executors of new signals and answers, cancels those that lost ownership, and takes orphans.
        """
        executors = dict(self.executors)
        # Read the executions before the engines. An owner registers before it takes any, so none is missed.
        active = await ownership.active_executions(self._db)
        self._with_queue = {each.id for each in active if each.has_queue}
        for each in active:
            if executor := executors.get(each.id):
                executor.received_counter.update(each.received)
        engines = await self.lease.live_engines()
        await self.peers.close_all_except(engines)
        epochs = {each.id: each.epoch for each in active}
        for execution_id, executor in executors.items():
            if epochs.get(execution_id) != executor.execution.epoch and not executor.task.done():
                await self._cancel_if_lost(executor)
        # These are ours but have no executor, because the store failed while they ran.
        without_executor = {
            each.id: each.epoch for each in active if each.owner == self.id and each.id not in self.executors
        }
        dropped = set(self._dropped_expiry.expired(without_executor))
        orphans = [
            each
            for each in active
            if (each.owner not in engines or each.id in dropped)
            and self.capacity.turns.fits(each.user_id)
            and (backend := self._apps.backend_for_execution(each.app))
            and not self._would_crowd_out_others(backend)
            # Leave a queued turn while its app is down, or the whole queue would fail, one turn after
            # another.
            and not (each.is_dequeued and backend.waiting_for())
        ]
        chosen = choose_orphans(
            orphans, (executor.execution.takeovers for executor in self.executors.values())
        )
        return any(await asyncio.gather(*map(self._take_over, chosen)))

    async def _cancel_if_lost(self, executor: Executor) -> None:
        stored = await find(self._db, Execution, id=executor.execution.id)
        if stored is None or (stored.epoch != executor.execution.epoch and not executor.is_ending):
            executor.task.cancel()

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
            # The turn may have waited for its app or for room since it left the queue. That is idle time too.
            values["idle"] = values["queued_for"] = max(execution.queued_for, now() - execution.created_at)
        write = changes.transition(execution, execution.status, self.id, **values)
        # If there is no room here, the execution is left for another engine or a later sweep.
        with contextlib.suppress(RequestError):
            if await self.take_ownership(write, execution):
                if not orphan.is_dequeued:
                    about = logs.turn_extra(execution.id, execution.trace)
                    log.info("Took over execution %s", execution.id, extra=about)
                    metrics.takeovers.record(1, execution.app)
                return True
        return False

    async def _fail(self, execution: Execution, code: FailureCode, error: str) -> bool:
        """Fail a turn that no engine runs, unless it has changed meanwhile. Return whether it did."""
        write = changes.transition(execution, "error", error_code=code, error=error, takeovers=0)
        if failed := await self._db.try_write(*write):
            log.info("Execution %s failed with %s", execution.id, code)
            metrics.turn_ended(execution, "error", code)
        return failed

    async def _expire_waits(self) -> None:
        overdue = await ownership.timed_out_executions(self._db, _EXPIRED_WAITS_PER_SWEEP)
        await asyncio.gather(*map(self.fail_if_overdue, overdue))

    async def fail_if_overdue(self, execution: Execution) -> Execution:
        """Fail the turn if its wait is past the deadline, and return the execution as it then stands."""
        if execution.wait_deadline is None or execution.wait_deadline > now():
            return execution
        error = (
            "Nobody answered within durability.wait_timeout_seconds. Retry the turn to ask again, "
            "or raise that setting in agent.yaml."
        )
        await self._fail(execution, FailureCode.TIMEOUT, error)
        return await find(self._db, Execution, id=execution.id) or execution

    async def drain(self) -> None:
        """Take no more turns, and give the current ones time to end."""
        self.draining = True
        seconds = self._settings.drain_seconds
        if self.capacity.turns.total:
            log.info(
                "Stopping within %g s, once the current turns have ended (%d)", seconds, len(self.executors)
            )
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.capacity.turns.total:
                    await asyncio.sleep(0.05)

    async def leave(self) -> None:
        """Cancel every executor, and hand their executions over to the other engines."""
        self.draining = self.has_left = True
        handovers = [ownership.release_execution(executor.execution) for executor in self.executors.values()]
        tasks = [executor.task for executor in self.executors.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.peers.close_all_except(())
        # If the store is unavailable, the lease expires by itself.
        with contextlib.suppress(StoreUnavailable, TimeoutError):
            await asyncio.wait_for(self.lease.release(*handovers), self._settings.lease_seconds / 2)


def _next_takeover_count(owner: str, takeovers: int) -> int:
    """Return the count after one more takeover. An orderly handover leaves no owner, and does not count."""
    return takeovers + bool(owner)


def choose_orphans(
    orphans: Iterable[ownership.ActiveExecution], running: Iterable[int]
) -> list[ownership.ActiveExecution]:
    """Return the orphans to take over now, in a way that isolates a turn that kills its engines.

    Any turn of a lost engine may be the cause. Turns that are lost again and again with nothing new recorded
    are suspects, and run in ever smaller groups. The innocent ones record something and are cleared, until
    the cause is lost alone.

    `running` has the count of takeovers of each turn that this engine runs.
    """
    used = sum(_SUSPECT_WEIGHTS.get(count, 0) for count in running)
    chosen = []
    for orphan in sorted(orphans, key=lambda each: -each.takeovers):
        weight = _SUSPECT_WEIGHTS.get(_next_takeover_count(orphan.owner, orphan.takeovers), 0)
        # A suspect that does not fit counts too, so that the lesser suspects after it cannot keep it out.
        used += weight
        if not weight or used <= 1:
            chosen.append(orphan)
    return chosen[:_TAKEOVERS_PER_SWEEP]
