"""Removes executions and sessions that are past their retention age, and finishes incomplete removals.

Every engine does this. Each write is conditional, so engines that work on the same rows only repeat some
reads.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections import Counter

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.telemetry.metrics import Metric
from engine_svc.store import backfill, retention
from engine_svc.store.database import Database, StoreUnavailable
from engine_svc.store.records import now
from engine_svc.store.removal import EndedExecution, RemovedSession
from engine_svc.store.remover import CONCURRENCY, Remover

log = logging.getLogger(__name__)

_DAY_SECONDS = 86_400
# The pause between two sweeps is a tenth of the shorter retention age, within these bounds.
_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.1, 10.0
_LOG_SECONDS = 60.0

_removed_metric = Metric(
    "agentengine.retention.removed", "{record}", "What retention removed.", ("agentengine.kind",)
)


class Retention:
    """The background task that sweeps the store for expired sessions and executions."""

    def __init__(self, db: Database, settings: EngineSettings) -> None:
        self._db, self._remover = db, Remover(db)
        self._execution_seconds = settings.retain_executions_days * _DAY_SECONDS
        self._session_seconds = settings.retain_sessions_days * _DAY_SECONDS
        # What has been removed since the last log line, and when the next may be written.
        self._unlogged: Counter[str] = Counter()
        self._next_log_at = 0.0

    async def run(self) -> None:
        ages = [each for each in (self._execution_seconds, self._session_seconds) if each]
        pause = max(_MIN_PAUSE_SECONDS, min([_MAX_PAUSE_SECONDS, *(each / 10 for each in ages)]))
        while True:
            try:
                with contextlib.suppress(StoreUnavailable):
                    await self.sweep()
            except Exception:
                # An error here must not end the engine's turns.
                log.exception("Retention failed with an internal error, and will try again")
                await asyncio.sleep(_MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def sweep(self) -> None:
        """Remove everything that is past its retention age when the sweep begins."""
        if await self._remover.finish():
            await self._db.scrub()
        await backfill.finish(self._db)
        session_cutoff, execution_cutoff = _cutoff(self._session_seconds), _cutoff(self._execution_seconds)
        # Batches of sessions and of executions alternate, so that neither kind waits for all of the other.
        while any(
            [
                await self._expire_session_batch(session_cutoff),
                await self._expire_execution_batch(execution_cutoff),
            ]
        ):
            self._log_counts()
        self._log_counts()

    async def _expire_session_batch(self, cutoff: int) -> bool:
        """Handle one batch of sessions that may have expired. Return False if there are none."""
        found = await retention.old_sessions(self._db, cutoff, CONCURRENCY) if cutoff else []
        await asyncio.gather(*(self._expire_session(each, cutoff) for each in found))
        return bool(found)

    async def _expire_session(self, old: retention.OldSession, cutoff: int) -> None:
        """Remove the session or, if it was used since the cutoff, record that use instead."""
        session = old.session
        if old.last_used >= cutoff:
            await self._remover.write(retention.advance_used_at(session, old.last_used))
        elif await self._remover.write(retention.expire_session(session, cutoff)):
            self._count("session")
            await self._remover.purge(RemovedSession(session.id, session.user_id, session.created_at, 0))

    async def _expire_execution_batch(self, cutoff: int) -> bool:
        """Handle one batch of executions that may have expired. Return False if there are none."""
        if not (cutoff and (found := await retention.old_executions(self._db, cutoff, CONCURRENCY))):
            return False
        for session_id in await retention.sessions_with_unknown_blobs(
            self._db, {each.session_id for each in found}
        ):
            async for batches in retention.resolve_blob_uses(self._db, session_id):
                await asyncio.gather(asyncio.sleep(0), *map(self._remover.write, batches))
        await asyncio.gather(*(self._expire_execution(each, cutoff) for each in found))
        return True

    async def _expire_execution(self, execution: EndedExecution, cutoff: int) -> None:
        """Remove the execution, unless it changed since the cutoff or the next turn must be told of it."""
        if execution.updated_at >= cutoff:
            await self._remover.write(retention.correct_ended_at(execution))
        elif execution.status != "completed" and (
            hold := await retention.retain_if_needed(self._db, execution)
        ):
            await self._remover.write(hold)
        elif await self._remover.remove_execution(execution, retention.expire_execution(execution)):
            self._count("execution")

    def _count(self, kind: str) -> None:
        _removed_metric.record(1, kind)
        self._unlogged[kind] += 1

    def _log_counts(self) -> None:
        if self._unlogged and time.monotonic() >= self._next_log_at:
            counts, self._unlogged = self._unlogged, Counter()
            log.info("Retention removed executions: %d, sessions: %d", counts["execution"], counts["session"])
            self._next_log_at = time.monotonic() + _LOG_SECONDS


def _cutoff(seconds: float) -> int:
    """Return the store's time that many seconds ago.

    If the age is 0, or goes back past 1970, return 0. Nothing is older than that, so nothing expires.
    """
    return int(max(0, now() - seconds * 1e6)) if seconds else 0
