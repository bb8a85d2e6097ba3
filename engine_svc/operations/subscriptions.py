"""Follows a turn until it ends or suspends, in its owner's memory, and then through the store."""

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
from engine_svc.operations.lookup import execution_of
from engine_svc.operations.reader import Reader, shows_output
from engine_svc.store import reads
from engine_svc.store.database import Database, Statement
from engine_svc.store.mapping import find
from engine_svc.store.records import Event, Execution
from engine_svc.transcript import read_transcript
from engine_svc.validation import invalid

_POLL_SECONDS = 0.2
_SUSPENDED_POLL_SECONDS = 1
_OUTPUTS_AT_ONCE = 8
_ACTIVE = [views.status_value(status) for status in ACTIVE]

Events = AsyncGenerator[api.Event, None]
# All that there is to send at one time, so that a slow reader holds only that.
_Batches = AsyncGenerator[list[api.Event], None]


@dataclass(frozen=True)
class Begun:
    """A turn that a request has started, resumed or joined, durably."""

    execution: Execution
    first_event: int = 0
    # Absent when the request joined an earlier one.
    run: Executor | None = None


async def begin_answered(
    db: Database,
    owner: Owner,
    execution: Execution,
    write: list[Statement],
    resumes: bool,
    first_event: int = 0,
) -> Begun | None:
    """Make the write that records some answers, and have the turn act on them. None if it lost a race."""
    if resumes:
        run = await owner.take(write, execution)
        return Begun(run.execution, first_event, run) if run else None
    if not await db.try_write(*write):
        return None
    await owner.notify(await execution_of(db, execution.id))
    return Begun(execution, first_event)


class Subscription:
    def __init__(self, db: Database, owner: Owner) -> None:
        self._db = db
        self._owner = owner

    async def result(self, begun: Begun, wait: bool) -> api.Execution:
        if not wait and begun.run:
            view = await views.execution(self._db, begun.execution)
            view.status = api.EXECUTION_STATUS_PENDING
            return view
        if wait and begun.run:
            await asyncio.wait([begun.run.task])
        latest = (begun.run and begun.run.completed) or await execution_of(self._db, begun.execution.id)
        view = await views.execution(self._db, latest)
        if not wait or view.status not in _ACTIVE:
            return view
        async with contextlib.aclosing(self.events(begun)) as events:
            async for event in events:
                last = event
        return last.error.execution if last.HasField("error") else last.done

    def events(self, begun: Begun, *, until_asked: bool = False) -> Events:
        """With `until_asked`, they go on over a suspension that has nothing for a person to answer."""
        if not begun.run:
            self._owner.capacity.check_watchers()
        return self._counted(self._follow(Reader(begun.execution, begun.first_event), begun.run, until_asked))

    async def watch(self, execution: Execution, cursor: str) -> Events:
        reader = Reader(execution)
        if cursor:
            reader.seek(cursor)
        if reader.next_event and not await find(
            self._db, Event, execution_id=execution.id, number=reader.next_event - 1
        ):
            raise invalid("This cursor is past the end of the stream. Pass one back exactly as it was given.")
        self._owner.capacity.check_watchers()
        return self._counted(self._follow(reader, None))

    def recorded(self, begun: Begun, until: int | None = None) -> Events:
        """The stored events before that number. The last tells how the turn stands, even if it runs."""
        return self._counted(self._recorded(Reader(begun.execution, begun.first_event), until))

    async def for_another_engine(self, request: api.WatchExecutionRequest) -> AsyncIterator[api.Event]:
        if run := self._owner.runs.get(request.execution_id):
            reader = Reader(run.execution)
            reader.seek(request.cursor)
            # With no room here, the other engine reads the store.
            with contextlib.suppress(RequestError):
                async with contextlib.aclosing(self._counted(_live(reader, run))) as events:
                    async for event in events:
                        yield event
                # Only this engine has the reason. The other can tell the rest from the store.
                if run.reason:
                    yield reader.stamp(api.Event(error=api.ErrorEvent(reason=run.reason)))

    async def _counted(self, batches: _Batches) -> Events:
        """A batch stays in memory until the next one comes."""
        capacity, held = self._owner.capacity, 0
        try:
            async with contextlib.aclosing(batches):
                async for batch in batches:
                    held = capacity.hold_unsent(sum(map(api.Event.ByteSize, batch)), in_place_of=held)
                    for event in batch:
                        yield event
        finally:
            capacity.hold_unsent(0, in_place_of=held)

    async def _follow(self, reader: Reader, run: Executor | None, until_asked: bool = False) -> _Batches:
        with self._owner.capacity.watching():
            reason, owner, read_at = "", "", None
            while True:
                if run := run or self._owner.runs.get(reader.execution_id):
                    async for batch in _live(reader, run):
                        yield batch
                    if run.completed:
                        yield [reader.stamp(_last_event(await views.execution(self._db, run.completed)))]
                        return
                    reason, run = run.reason, None
                elif owner not in ("", self._owner.id) and not self._owner.has_left:
                    watch = api.WatchExecutionRequest(execution_id=reader.execution_id, cursor=reader.cursor)
                    async for event in self._owner.peers.follow(owner, watch):
                        reader.seek(event.cursor)
                        if not (reason := event.error.reason):
                            yield [event]
                # The status first: if the turn is over, its events are then all there.
                execution = await execution_of(self._db, reader.execution_id)
                view = await views.execution(self._db, execution)
                # Watchers of a lost engine's turns must leave the store free for the takeover.
                if read_at != (execution.epoch, execution.writes, view.status):
                    read_at = (execution.epoch, execution.writes, view.status)
                    async for batch in self._stored(reader):
                        yield batch
                if until_asked and view.status == api.EXECUTION_STATUS_SUSPENDED and not view.interrupts:
                    await self._pause(reader.execution_id, _SUSPENDED_POLL_SECONDS)
                elif view.status not in _ACTIVE:
                    yield [reader.stamp(_last_event(view, reason))]
                    return
                # A new owner is tried at once.
                elif execution.owner == owner:
                    await self._pause(reader.execution_id)
                owner = execution.owner

    async def _recorded(self, reader: Reader, until: int | None) -> _Batches:
        view = await views.execution(self._db, await execution_of(self._db, reader.execution_id))
        async for batch in self._stored(reader, until):
            yield batch
        yield [reader.stamp(_last_event(view))]

    async def _stored(self, reader: Reader, until: int | None = None) -> _Batches:
        """Tools' outputs can be large, so only those that are still to be sent are read, a few at a time."""
        transcript = await read_transcript(self._db, reader.execution_id, to_stream=True)
        events, activities = transcript.events[:until], transcript.activities
        with_output = [
            (event.number, activities[event.path])
            for event in events[reader.next_event :]
            if event.kind == "tool_result" and event.path in activities
            if shows_output(activities[event.path], transcript)
        ]
        transcript.events = []
        for start in range(0, len(with_output), _OUTPUTS_AT_ONCE):
            numbers, calls = zip(*with_output[start : start + _OUTPUTS_AT_ONCE], strict=True)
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


async def _live(reader: Reader, run: Executor) -> _Batches:
    while True:
        while batch := list(reader.catch_up(run.transcript)):
            yield batch
        if run.task.done():
            return
        await run.transcript.changed()
        await pace()
