"""Starts a turn at each tick of the apps' schedules.

Every engine tries every tick. One conditional write both advances the schedule and makes the execution, so
exactly one engine succeeds, and a crash leaves either both or neither.
"""

import asyncio
import contextlib
import logging
import secrets
from datetime import UTC, datetime

import msgspec
import pydantic

from agentengine._internal.config import schedules
from agentengine._internal.config.schedules import Schedule
from agentengine._internal.config.yaml_files import first_problem, key_name
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.telemetry import logs
from engine_svc.apps import Apps
from engine_svc.backend import Backend
from engine_svc.execution.owner import Owner
from engine_svc.operations.control.invoke import Invocation, Invoker
from engine_svc.store import schedules as store
from engine_svc.store.database import Database, StoreUnavailable
from engine_svc.store.records import now
from engine_svc.store.schedules import ScheduleState

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
# The store's times are in microseconds, and a schedule's in seconds.
_SECOND = 1_000_000
# A longer gap between two polls counts as an outage.
_MAX_POLL_GAP = 2 * _SECOND


async def run_schedules(db: Database, owner: Owner, apps: Apps, invoker: Invoker) -> None:
    """Run a `Scheduler` for each app, until the engine drains."""
    backends = [apps.only] if apps.only else apps.served().values()
    await asyncio.gather(*(Scheduler(db, owner, backend, invoker).run() for backend in backends))


class Scheduler:
    """Runs the schedules of one app. Between ticks it asks neither the store nor a runtime for anything."""

    def __init__(self, db: Database, owner: Owner, backend: Backend, invoker: Invoker) -> None:
        self._db, self._owner, self._backend, self._invoker = db, owner, backend, invoker
        self._encoded = b""
        # The schedules that `_encoded` holds, by name, or None if it cannot be decoded.
        self._schedules: dict[str, Schedule] | None = {}
        # The schedules' rows as last read. They are used only to decide when to read the store again.
        self._states: dict[str, ScheduleState] | None = None
        # When the last poll that found nothing to do began. It is None if the runtime has been unavailable
        # since.
        self._idle_at: int | None = None

    async def run(self) -> None:
        await self._backend.described.wait()
        while not self._owner.draining:
            with contextlib.suppress(StoreUnavailable):
                await self._poll()
            await asyncio.sleep(_POLL_SECONDS)

    async def _poll(self) -> None:
        began = now()
        if not self._backend.has_runtime:
            self._idle_at = None
        elif not self._has_work():
            self._idle_at = began
        else:
            self._states = await store.read_states(self._db, self._backend.app)
            # The description may be from before a deploy, so a runtime is asked again before any write.
            if self._has_work() and await self._backend.describe():
                await self._update_and_run(self._states)

    def _current_schedules(self) -> dict[str, Schedule] | None:
        """Return the app's schedules as a runtime last described them, or None if they are invalid."""
        if (encoded := self._backend.description.schedules) != self._encoded:
            self._encoded = encoded
            try:
                self._schedules = {each.name: each for each in schedules.decode(encoded)}
            except pydantic.ValidationError as error:
                self._schedules = None
                keys, problem = first_problem(error)
                log.error(
                    "No schedule of app %r runs, since this engine finds that %s %s "
                    "Give the engine and the runtime the same release and time zone data.",
                    self._backend.app,
                    key_name(["schedules", *keys]),
                    problem,
                )
        return self._schedules

    def _has_work(self) -> bool:
        """Whether the rows have yet to be read, a schedule has changed, or a tick is due."""
        if (current := self._current_schedules()) is None:
            return False
        if (states := self._states) is None or _changed_timings(current, states):
            return True
        return any(self._due_tick(each, states[name]) for name, each in current.items())

    def _due_tick(self, schedule: Schedule, state: ScheduleState) -> int | None:
        """Return the tick to run now, if there is one.

        Of several missed ticks, only the latest runs. It waits while the app is unavailable.
        """
        if state.timing != schedule.timing or not self._owner.can_wake(state.app):
            return None
        return schedule.latest_tick(state.handled_until // _SECOND, now() // _SECOND)

    async def _update_and_run(self, states: dict[str, ScheduleState]) -> None:
        """Record the schedules that have changed, and then run the ticks that are due."""
        if (current := self._current_schedules()) is None:
            return
        if changed := _changed_timings(current, states):
            await asyncio.gather(*(self._set_timing(*each, states) for each in changed.items()))
            states = self._states = await store.read_states(self._db, self._backend.app)
        await asyncio.gather(*(self._run_tick(each, states[name]) for name, each in current.items()))

    async def _set_timing(self, name: str, timing: str, states: dict[str, ScheduleState]) -> None:
        """Record that a schedule was added, changed or removed. Its past ticks do not run.

        The new timing begins at the last idle poll, and not now. Otherwise runtimes that disagree during a
        deploy could lose a tick that both versions have.
        """
        since = now()
        if self._idle_at is not None and since - self._idle_at <= _MAX_POLL_GAP:
            since = self._idle_at
        if state := states.get(name):
            await self._db.try_write(store.set_timing(state, timing, max(since, state.handled_until)))
        else:
            await self._db.try_write(ScheduleState(self._backend.app, name, timing, since).insert())

    async def _run_tick(self, schedule: Schedule, state: ScheduleState) -> None:
        """Run or skip the tick that is due. If the write loses a race, the next poll looks again."""
        if (tick := self._due_tick(schedule, state)) is None:
            return
        if await store.is_last_turn_open(self._db, state):
            await self._skip(state, tick, f"Its last turn, {state.last_execution}, is still open.")
            return
        request = Invocation(
            app=state.app,
            session_id=f"sched_{schedule.name}_{_format_tick(tick)}_{secrets.token_hex(8)}",
            user_id=schedule.user_id,
            message=schedule.message,
            input=msgspec.UNSET if schedule.input is None else schedule.input,
            context=schedule.context,
        )
        try:
            started = await self._invoker.start_internal(
                request,
                lambda _session, execution_id, _event: [store.run_tick(state, tick * _SECOND, execution_id)],
            )
        except RequestError as error:
            # If this engine is overloaded, the tick is left for another engine or a later poll.
            if error.code != RequestCode.OVERLOADED:
                await self._skip(state, tick, str(error))
            return
        if started:
            execution = started.execution
            log.info(
                "Schedule %s of app %r started execution %s for the tick %s",
                *(state.name, state.app, execution.id, _format_tick(tick)),
                extra=logs.turn_extra(execution.id, execution.trace),
            )

    async def _skip(self, state: ScheduleState, tick: int, reason: str) -> None:
        if await self._db.try_write(store.skip_tick(state, tick * _SECOND)):
            log.warning(
                "Schedule %s of app %r skipped the tick %s. %s",
                state.name,
                state.app,
                _format_tick(tick),
                reason,
            )


def _changed_timings(current: dict[str, Schedule], states: dict[str, ScheduleState]) -> dict[str, str]:
    """Return the timing of each schedule whose row is missing or differs. A removed one's is empty."""
    timings = dict.fromkeys(states, "") | {name: each.timing for name, each in current.items()}
    return {name: new for name, new in timings.items() if name not in states or states[name].timing != new}


def _format_tick(tick: int) -> str:
    return f"{datetime.fromtimestamp(tick, UTC):%Y%m%dT%H%M%SZ}"
