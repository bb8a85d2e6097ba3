"""The owner's copy of an execution. It changes only once the same change is durable."""

import asyncio
import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property

from engine_svc.capacity import Place
from engine_svc.running.lease import Lease
from engine_svc.store import changes
from engine_svc.store.database import Conflict, Database, Statement
from engine_svc.store.records import (
    Activity,
    Blob,
    Event,
    EventKind,
    Session,
    Turn,
    WholeExecution,
    digest,
    find,
    read_blob,
)
from engine_svc.transcript import Transcript

NewEvent = tuple[EventKind, str]


class Replaced(Exception):
    """The execution was cancelled or has another owner, so this one can record nothing more."""


class Journal:
    def __init__(
        self,
        db: Database,
        lease: Lease,
        place: Place,
        execution: WholeExecution,
        session: Session,
        turns: list[Turn],
        transcript: Transcript,
    ) -> None:
        self.db = db
        self.place = place
        self.lease = lease
        self.execution = execution
        self.session = session
        self.turns = turns
        self.transcript = transcript
        self.activities = transcript.activities
        # How many writes have recorded something new.
        self.progress = 0
        self._positions = itertools.count(
            max((each.position for each in self.activities.values()), default=-1) + 1
        )
        self._event_numbers = itertools.count(len(transcript.events))
        self._announced = {(event.kind, event.path) for event in transcript.events}
        self._blobs: dict[str, bytes] = {}
        self._unsaved_blobs: list[Blob] = []

    @cached_property
    def call_ids(self) -> set[str]:
        """Every call id in the conversation and in this turn."""
        earlier = " ".join(turn.call_ids for turn in self.turns).split()
        return {*earlier, *(activity.call_id for activity in self.activities.values())}

    def calls_of(self, model: Activity) -> list[Activity]:
        return [self.activities[path] for path in model.details.calls]

    def has_announced(self, event: NewEvent) -> bool:
        return event in self._announced

    def next_position(self) -> int:
        return next(self._positions)

    def keep(self, body: bytes) -> str:
        """Store `body` with the next write, and give its digest."""
        key = digest(body)
        if key not in self._blobs:
            self._blobs[key] = body
            self._unsaved_blobs.append(Blob(key, body))
        return key

    async def kept(self, key: str) -> bytes:
        return self._blobs.get(key) or await read_blob(self.db, key)

    async def record(
        self,
        *statements: Statement,
        new: Sequence[Activity] = (),
        changed: Sequence[tuple[Activity, Mapping[str, object]]] = (),
        events: Sequence[NewEvent] = (),
    ) -> None:
        """One write under the epoch, or `Replaced`. An event that is given again is left out."""
        unannounced = [event for event in events if event not in self._announced]
        if not (statements or new or changed or unannounced):
            return
        self._announced.update(unannounced)
        rows = [Event(self.execution.id, next(self._event_numbers), *event) for event in unannounced]
        blobs, self._unsaved_blobs = self._unsaved_blobs, []
        self.place.grow(sum(len(each.input) + len(each.output) for each in new))
        self.execution.writes += 1
        fence = changes.progress(self.execution)
        written = self.db.write(
            fence,
            *(blob.insert(required=False) for blob in blobs),
            *(row.insert() for row in (*new, *rows)),
            *(changes.change_activity(activity, **values) for activity, values in changed),
            *statements,
        )

        # A callback, so that readers see writes in order even if this task is cancelled.
        def publish(_: object) -> None:
            if written.exception():
                return
            for activity in new:
                self.activities[activity.path] = activity
                self.transcript.drafts.pop(activity.path, None)
            for activity, values in changed:
                assign(activity, values)
            self.transcript.events += rows
            self.progress += bool(new or changed or rows)
            self.transcript.notify()

        written.add_done_callback(publish)
        try:
            await asyncio.shield(written)
        except Conflict as conflict:
            if conflict.unmet is fence:
                raise Replaced from conflict
            raise

    async def check_still_ours(self) -> None:
        """Before something that no write fences. It costs nothing while the lease is sure."""
        if not self.lease.is_sure and not await self.db.try_write(changes.change_execution(self.execution)):
            raise Replaced

    async def race_pod(self, activity: Activity, values: Mapping[str, object]) -> Activity:
        """Change a tool call unless a pod has changed it first, and give it as it then stands."""
        fence = changes.change_execution(self.execution)
        try:
            await self.db.write(fence, changes.change_activity(activity, **values))
        except Conflict as conflict:
            if conflict.unmet is fence:
                raise Replaced from conflict
        return await self.reload(activity)

    async def reload(self, activity: Activity) -> Activity:
        stored = await find(self.db, Activity, execution_id=activity.execution_id, path=activity.path)
        if stored is None:
            raise Replaced
        self.activities[stored.path] = stored
        return stored


def assign(activity: Activity, values: Mapping[str, object]) -> None:
    for column, value in values.items():
        setattr(activity, column, value)
