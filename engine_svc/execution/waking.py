"""Wakes the suspended turns whose timers are due. They are found by an index, so none is held in memory."""

import asyncio
import contextlib
import itertools

from engine_svc.apps import Apps
from engine_svc.execution.owner import Owner
from engine_svc.store import ownership
from engine_svc.store.database import Database, StoreUnavailable

_POLL_SECONDS = 0.2
# How many turns of one app are woken together, so that new turns and other engines get their share.
_AT_ONCE = 50


async def keep_waking(db: Database, owner: Owner, apps: Apps) -> None:
    while True:
        woken = []
        with contextlib.suppress(StoreUnavailable):
            for app in list(apps.served()):
                if owner.can_wake(app):
                    # One user's many timers must not keep the others' from being seen.
                    queued = list(itertools.islice(owner.capacity.queue.waiting, _AT_ONCE))
                    due = await ownership.due_executions(db, app, _AT_ONCE, except_users=queued)
                    woken += await asyncio.gather(*map(owner.wake, due))
        if not any(woken):
            await asyncio.sleep(_POLL_SECONDS)
