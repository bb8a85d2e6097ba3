"""This engine's executions: its lease on them, and its taking over of those whose owner has gone."""

import asyncio
import logging
from collections.abc import Sequence

from agentengine._internal.errors import FailureCode
from agentengine._internal.settings import EngineSettings
from engine_svc.backend import Backend
from engine_svc.lapses import LapseWatch
from engine_svc.running.run import Run
from engine_svc.store import changes
from engine_svc.store.database import Database, Statement, StoreUnavailable
from engine_svc.store.records import ACTIVE, Engine, Execution, WholeExecution, find, new_id, now, select
from engine_svc.transcript import Transcript, read_transcript

log = logging.getLogger(__name__)


class Owner:
    def __init__(self, db: Database, backend: Backend, settings: EngineSettings) -> None:
        self.id = new_id("engine")
        self.runs: dict[str, Run] = {}
        self.leaving = False
        self._db, self._backend, self._settings = db, backend, settings
        self._address = settings.advertise or settings.internal_listen
        self._engines = LapseWatch[str](settings.lease_seconds)
        self._dropped = LapseWatch[str](settings.lease_seconds / 2)

    async def register(self) -> None:
        # We hold this address now, so whoever had it is gone, and its lease need not run out.
        earlier = await select(self._db, Engine, "WHERE address = :address", address=self._address)
        forgotten = [changes.forget_engine(engine.id) for engine in earlier]
        await self._db.write(*forgotten, changes.heartbeat(self.id, self._address))

    async def take(self, write: Sequence[Statement], execution: Execution) -> Run | None:
        """Make a write that gives an execution to this engine, and run it. None if the write lost a race.

        `execution` is either whole and new, or as it stood before the write.
        """
        # Shielded, since a client that goes away must not leave a durable turn unstarted.
        return await asyncio.shield(self._take(write, execution))

    async def _take(self, write: Sequence[Statement], execution: Execution) -> Run | None:
        if not await self._db.try_write(*write):
            return None
        if isinstance(execution, WholeExecution):
            return self._start(execution, Transcript())
        transcript = await read_transcript(self._db, execution.id)
        taken = await find(self._db, WholeExecution, id=execution.id, epoch=execution.epoch + 1)
        return self._start(taken, transcript) if taken else None

    def _start(self, execution: WholeExecution, transcript: Transcript) -> Run:
        self.stop(execution.id)
        run = self.runs[execution.id] = Run(self._db, self._backend, self._settings, execution, transcript)
        run.task.add_done_callback(
            lambda _: self.runs.get(execution.id) is run and self.runs.pop(execution.id)
        )
        return run

    def stop(self, execution_id: str) -> None:
        if run := self.runs.get(execution_id):
            run.task.cancel()

    async def keep_watch(self) -> None:
        while True:
            try:
                await self._db.write(changes.heartbeat(self.id, self._address))
                await self._sweep()
                await self._expire_waits()
            except StoreUnavailable as error:
                log.warning("The store is unavailable: %s", error)
            await asyncio.sleep(self._settings.lease_seconds / 8)

    async def _sweep(self) -> None:
        runs = dict(self.runs)
        # Executions first: an owner registers before it takes any, so none is missed.
        active = {each.id: each for each in await select(self._db, Execution, f"WHERE status IN {ACTIVE}")}
        engines = {engine.id: engine.heartbeats for engine in await select(self._db, Engine, "")}
        for engine_id in self._engines.lapsed(engines):
            await self._db.write(changes.forget_engine(engine_id))
            del engines[engine_id]
        for run in runs.values():
            await self._stop_if_replaced(run, active.get(run.execution.id))
        # Ours, but not running here: the store failed under it.
        idle = {
            key: each.epoch for key, each in active.items() if each.owner == self.id and key not in self.runs
        }
        dropped = set(self._dropped.lapsed(idle))
        orphans = [each for each in active.values() if each.owner not in engines or each.id in dropped]
        await asyncio.gather(*map(self._take_over, orphans))

    async def _stop_if_replaced(self, run: Run, stored: Execution | None) -> None:
        stored = stored or await find(self._db, Execution, id=run.execution.id)
        # Any other status is the run's own ending, which it is about to learn has been recorded.
        if stored is None or (
            stored.epoch != run.execution.epoch and stored.status in (*ACTIVE, "cancelled")
        ):
            run.task.cancel()

    async def _take_over(self, execution: Execution) -> None:
        if await self.take(changes.transition(execution, execution.status, self.id), execution):
            log.info("Took over execution %s", execution.id)

    async def _expire_waits(self) -> None:
        overdue = await select(self._db, Execution, "WHERE wait_deadline < :now LIMIT 1000", now=now())
        await asyncio.gather(*map(self.unless_overdue, overdue))

    async def unless_overdue(self, execution: Execution) -> Execution:
        """Fail a turn that has waited too long, and give the execution as it then stands."""
        if execution.wait_deadline is None or execution.wait_deadline > now():
            return execution
        error = (
            "Nobody answered within durability.wait_timeout_seconds. Retry the turn to ask again, "
            "or raise that setting in agent.yaml."
        )
        await self._db.try_write(
            *changes.transition(execution, "error", error_code=FailureCode.TIMEOUT, error=error)
        )
        return await find(self._db, Execution, id=execution.id) or execution

    async def leave(self) -> None:
        """Give up the lease, so that another engine takes over without waiting for it to run out."""
        self.leaving = True
        tasks = [run.task for run in self.runs.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._db.write(changes.forget_engine(self.id))
