"""Removes the executions and sessions that have passed their age, and ends removals that were cut off.

Every engine does this. Each write is conditional, so engines that meet only repeat some reads.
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
from engine_svc.store.remover import AT_ONCE, Remover

log = logging.getLogger(__name__)

_DAY_SECONDS = 86_400
# The pause between two looks is a tenth of the shorter age, within these bounds.
_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.1, 10.0
_LOG_SECONDS = 60.0

_removed = Metric(
    "agentengine.retention.removed", "{record}", "What retention removed.", ("agentengine.kind",)
)


class Retention:
    def __init__(self, db: Database, settings: EngineSettings) -> None:
        self._db, self._remover = db, Remover(db)
        self._execution_seconds = settings.retain_executions_days * _DAY_SECONDS
        self._session_seconds = settings.retain_sessions_days * _DAY_SECONDS
        # What has been removed since the last log line, and when the next may be written.
        self._unlogged: Counter[str] = Counter()
        self._log_at = 0.0

    async def run(self) -> None:
        ages = [each for each in (self._execution_seconds, self._session_seconds) if each]
        pause = max(_MIN_PAUSE_SECONDS, min([_MAX_PAUSE_SECONDS, *(each / 10 for each in ages)]))
        while True:
            try:
                with contextlib.suppress(StoreUnavailable):
                    await self.sweep()
            except Exception:
                # A fault here must not stop the engine's turns.
                log.exception("Retention met a fault, and will try again")
                await asyncio.sleep(_MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def sweep(self) -> None:
        """Remove all that is past its age as this begins."""
        if await self._remover.finish():
            await self._db.scrub()
        await backfill.finish(self._db)
        sessions, executions = _ago(self._session_seconds), _ago(self._execution_seconds)
        # The two take turns, so that neither waits for all of the other.
        while any([await self._some_sessions(sessions), await self._some_executions(executions)]):
            self._log()
        self._log()

    async def _some_sessions(self, before: int) -> bool:
        found = await retention.old_sessions(self._db, before, AT_ONCE) if before else []
        await asyncio.gather(*(self._expire_session(each, before) for each in found))
        return bool(found)

    async def _expire_session(self, old: retention.OldSession, before: int) -> None:
        session = old.session
        if old.last_used >= before:
            await self._remover.write(retention.note_use(session, old.last_used))
        elif await self._remover.write(retention.expire_session(session, before)):
            self._count("session")
            await self._remover.clear(RemovedSession(session.id, session.user_id, session.created_at, 0))

    async def _some_executions(self, before: int) -> bool:
        if not (before and (found := await retention.old_executions(self._db, before, AT_ONCE))):
            return False
        for session_id in await retention.with_unknown_blobs(self._db, {each.session_id for each in found}):
            async for batches in retention.note_blob_uses(self._db, session_id):
                await asyncio.gather(asyncio.sleep(0), *map(self._remover.write, batches))
        await asyncio.gather(*(self._expire_execution(each, before) for each in found))
        return True

    async def _expire_execution(self, execution: EndedExecution, before: int) -> None:
        if execution.updated_at >= before:
            await self._remover.write(retention.note_end(execution))
        elif execution.status != "completed" and (
            hold := await retention.hold_if_remembered(self._db, execution)
        ):
            await self._remover.write(hold)
        elif await self._remover.remove_execution(execution, retention.expire_execution(execution)):
            self._count("execution")

    def _count(self, kind: str) -> None:
        _removed.record(1, kind)
        self._unlogged[kind] += 1

    def _log(self) -> None:
        if self._unlogged and time.monotonic() >= self._log_at:
            counts, self._unlogged = self._unlogged, Counter()
            log.info("Retention removed executions: %d, sessions: %d", counts["execution"], counts["session"])
            self._log_at = time.monotonic() + _LOG_SECONDS


def _ago(seconds: float) -> int:
    """The time that long ago. It is 0, which nothing is before, if the age is 0 or goes back past 1970."""
    return int(max(0, now() - seconds * 1e6)) if seconds else 0
