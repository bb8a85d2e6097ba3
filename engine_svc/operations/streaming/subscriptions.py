"""Follows a turn for a client until it ends or suspends, and returns its events or its result."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.executions import ACTIVE
from agentengine._internal.service.lag import pace
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.execution.executor import Executor
from engine_svc.execution.owner import Owner
from engine_svc.operations import views
from engine_svc.operations.lookup import get_execution
from engine_svc.operations.streaming.event_reader import EventReader, shows_output
from engine_svc.store import reads
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Event, Execution
from engine_svc.transcript import read_transcript
from engine_svc.validation import invalid

_POLL_SECONDS = 0.2
_SUSPENDED_POLL_SECONDS = 1
_OUTPUTS_PER_READ = 8
_ACTIVE = [views.status_value(status) for status in ACTIVE]

Events = AsyncGenerator[api.Event, None]
# Each batch is all that is ready to send at one time, so that a slow client holds only that much memory.
_Batches = AsyncGenerator[list[api.Event], None]


@dataclass(frozen=True)
class StartedTurn:
    """A turn that a request has started, resumed or joined, durably."""

    execution: Execution
    first_event: int = 0
    # The executor that this request started. It is None if the request joined an earlier one, was queued, or
    # stored an answer without resuming the turn.
    executor: Executor | None = None


class Subscription:
    """Delivers turns' events and results to clients.

    Events come from the executor's memory if this engine owns the turn, and from the owning engine if another
    does. Whatever neither can give is read from the store.
    """

    def __init__(self, db: Database, owner: Owner) -> None:
        self._db = db
        self._owner = owner

    async def result(self, started: StartedTurn, wait: bool) -> api.Execution:
        """Return the turn's state: at once, or with `wait` when it has ended or suspended."""
        if not wait and started.executor:
            view = await views.execution(self._db, started.execution)
            view.status = api.EXECUTION_STATUS_PENDING
            return view
        if wait and started.executor:
            await asyncio.wait([started.executor.task])
        latest = (started.executor and started.executor.completed) or await get_execution(
            self._db, started.execution.id
        )
        view = await views.execution(self._db, latest)
        if not wait or view.status not in _ACTIVE:
            return view
        async with contextlib.aclosing(self.events(started)) as events:
            async for event in events:
                last = event
        return last.error.execution if last.HasField("error") else last.done

    def events(self, started: StartedTurn, *, until_asked: bool = False) -> Events:
        """Return the turn's events, from the request's first until the turn ends or suspends.

        With `until_asked`, they continue through a suspension that has no interrupt for a person to answer.
        """
        if not started.executor:
            self._owner.capacity.check_watchers()
        return self._with_memory_limit(
            self._follow(EventReader(started.execution, started.first_event), started.executor, until_asked)
        )

    async def watch(self, execution: Execution, cursor: str) -> Events:
        """Return the execution's events after `cursor`, or from the start if that is empty."""
        reader = EventReader(execution)
        if cursor:
            reader.seek(cursor)
        if reader.next_event and not await find(
            self._db, Event, execution_id=execution.id, number=reader.next_event - 1
        ):
            raise invalid("This cursor is past the end of the stream. Pass one back exactly as it was given.")
        self._owner.capacity.check_watchers()
        return self._with_memory_limit(self._follow(reader, None))

    def recorded(self, started: StartedTurn, until: int | None = None) -> Events:
        """Return the stored events before number `until`, and then the turn's state even if it is running."""
        return self._with_memory_limit(
            self._recorded_batches(EventReader(started.execution, started.first_event), until)
        )

    async def watch_for_peer(self, request: api.WatchExecutionRequest) -> AsyncIterator[api.Event]:
        """Yield the live events of a turn that this engine runs, to a peer that has a client for it."""
        if executor := self._owner.executors.get(request.execution_id):
            reader = EventReader(executor.execution)
            reader.seek(request.cursor)
            # If this engine is overloaded, the stream just ends, and the peer reads the store.
            with contextlib.suppress(RequestError):
                async with contextlib.aclosing(
                    self._with_memory_limit(_live_batches(reader, executor))
                ) as events:
                    async for event in events:
                        yield event
                # Only this engine knows why a guardrail failed the turn. The peer can read the rest from the
                # store.
                if executor.reason:
                    yield reader.stamp(api.Event(error=api.ErrorEvent(reason=executor.reason)))

    async def _with_memory_limit(self, batches: _Batches) -> Events:
        """Yield the batches' events, and count each batch against the memory limit until the next comes."""
        capacity, held = self._owner.capacity, 0
        try:
            async with contextlib.aclosing(batches):
                async for batch in batches:
                    held = capacity.hold_unsent(sum(map(api.Event.ByteSize, batch)), in_place_of=held)
                    for event in batch:
                        yield event
        finally:
            capacity.hold_unsent(0, in_place_of=held)

    async def _follow(
        self, reader: EventReader, executor: Executor | None, until_asked: bool = False
    ) -> _Batches:
        """Yield batches of events until the turn ends or suspends, across any change of owner.

        Each round streams from the local executor or the owning engine for as long as it can, and then
        catches up from the store.
        """
        with self._owner.capacity.watching():
            reason, owner, version_read = "", "", None
            while True:
                if executor := executor or self._owner.executors.get(reader.execution_id):
                    async for batch in _live_batches(reader, executor):
                        yield batch
                    if executor.completed:
                        yield [reader.stamp(_last_event(await views.execution(self._db, executor.completed)))]
                        return
                    reason, executor = executor.reason, None
                elif owner not in ("", self._owner.id) and not self._owner.has_left:
                    watch = api.WatchExecutionRequest(execution_id=reader.execution_id, cursor=reader.cursor)
                    async for event in self._owner.peers.follow(owner, watch):
                        reader.seek(event.cursor)
                        if not (reason := event.error.reason):
                            yield [event]
                # Read the status before the events. If the turn has ended, all of its events are then stored.
                execution = await get_execution(self._db, reader.execution_id)
                view = await views.execution(self._db, execution)
                # Read the events only if the execution has changed. Watchers of a lost engine's turns must
                # leave the store free for the takeover.
                if version_read != (execution.epoch, execution.writes, view.status):
                    version_read = (execution.epoch, execution.writes, view.status)
                    async for batch in self._stored_batches(reader):
                        yield batch
                if until_asked and view.status == api.EXECUTION_STATUS_SUSPENDED and not view.interrupts:
                    await self._pause(reader.execution_id, _SUSPENDED_POLL_SECONDS)
                elif view.status not in _ACTIVE:
                    yield [reader.stamp(_last_event(view, reason))]
                    return
                # Pause only if the owner is the same. A new owner is tried at once.
                elif execution.owner == owner:
                    await self._pause(reader.execution_id)
                owner = execution.owner

    async def _recorded_batches(self, reader: EventReader, until: int | None) -> _Batches:
        view = await views.execution(self._db, await get_execution(self._db, reader.execution_id))
        async for batch in self._stored_batches(reader, until):
            yield batch
        yield [reader.stamp(_last_event(view))]

    async def _stored_batches(self, reader: EventReader, until: int | None = None) -> _Batches:
        """Yield the stored events that the reader lacks, before number `until`.

        Tools' outputs can be large, so only those that are still to be sent are read, a few at a time.
        """
        transcript = await read_transcript(self._db, reader.execution_id, to_stream=True)
        events, activities = transcript.events[:until], transcript.activities
        with_output = [
            (event.number, activities[event.path])
            for event in events[reader.next_event :]
            if event.kind == "tool_result" and event.path in activities
            if shows_output(activities[event.path], transcript)
        ]
        transcript.events = []
        for start in range(0, len(with_output), _OUTPUTS_PER_READ):
            numbers, calls = zip(*with_output[start : start + _OUTPUTS_PER_READ], strict=True)
            outputs = await reads.outputs(self._db, reader.execution_id, [call.path for call in calls])
            for call in calls:
                call.output = outputs.get(call.path, b"")
            transcript.events += events[len(transcript.events) : numbers[-1] + 1]
            batch = list(reader.catch_up(transcript))
            for call in calls:
                call.output = b""
            del outputs
            yield batch
        transcript.events = events
        yield list(reader.catch_up(transcript))

    async def _pause(self, execution_id: str, seconds: float = _POLL_SECONDS) -> None:
        """Sleep before the next poll, or raise OVERLOADED if this engine is shutting down."""
        if self._owner.has_left:
            raise RequestError(
                RequestCode.OVERLOADED,
                f"This engine is stopping. Execution {execution_id} goes on when one is up; watch it there.",
                execution_id=execution_id,
            )
        await asyncio.sleep(seconds)


def _last_event(view: api.Execution, reason: str = "") -> api.Event:
    if view.status == api.EXECUTION_STATUS_ERROR:
        return api.Event(error=api.ErrorEvent(execution=view, reason=reason))
    return api.Event(done=view)


async def _live_batches(reader: EventReader, executor: Executor) -> _Batches:
    """Yield batches of events from the executor's transcript, until the executor ends."""
    while True:
        while batch := list(reader.catch_up(executor.transcript)):
            yield batch
        if executor.task.done():
            return
        await executor.transcript.changed()
        await pace()
