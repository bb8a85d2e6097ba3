"""The owner's copy of an execution. A change shows once it is durable, unless its write is put off."""

import asyncio
import itertools
import re
from collections.abc import Callable, Mapping, Sequence

import msgspec

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.executions import ActivityKind
from engine_svc.capacity import Permit
from engine_svc.execution.lease import Lease
from engine_svc.execution.owner_writes import OwnershipLost, OwnerWrites
from engine_svc.store import changes, reads
from engine_svc.store.database import Conflict, Database, Statement, committed
from engine_svc.store.mapping import find
from engine_svc.store.reads import ACTIVITY_BYTES
from engine_svc.store.records import (
    Activity,
    Blob,
    CommittedTurn,
    Detail,
    Event,
    EventKind,
    Session,
    SessionBlob,
    WholeExecution,
    digest,
    read_blob,
    read_session_blob,
)
from engine_svc.store.statuses import OUTCOMES
from engine_svc.transcript import Transcript

NewEvent = tuple[EventKind, str]

_CALL_ID = re.compile(rb'"call_id":"([^"]+)"')


class Journal:
    """An execution's activities and events. The owner changes them through `record`."""

    def __init__(
        self,
        db: Database,
        lease: Lease,
        place: Permit,
        execution: WholeExecution,
        session: Session,
        turns: list[CommittedTurn],
        transcript: Transcript,
    ) -> None:
        self.db = db
        self.place = place
        self.lease = lease
        self.execution = execution
        self.writes = OwnerWrites(db, execution)
        self.session = session
        self.turns = turns
        # The turns before this one have been read without their items.
        self.first_turn = next((each.number for each in turns if each.items), len(turns))
        self._counted_history = session.size
        self.transcript = transcript
        self.activities = transcript.activities
        # How many writes have recorded something new.
        self.progress = 0
        self._positions = itertools.count(transcript.next_position)
        self._event_numbers = itertools.count(len(transcript.events))
        self._announced = {(event.kind, event.path) for event in transcript.events}
        # By outermost run, the call ids that it has used.
        self._call_ids: dict[str, set[str]] = {}
        for each in self.activities.values():
            self._call_ids.setdefault(self._outermost_run(each.scope), set()).add(each.call_id)
        self._runs_with_history: set[str] = set()
        self._blobs: dict[str, bytes] = {}
        self._sequences = itertools.count(
            max((each.sequence for each in self.activities.values()), default=0) + 1
        )
        # By path, how to give the present attempt each outcome that it has asked for and not yet had.
        self.awaited: dict[str, Callable[[Activity], None]] = {}
        # The guarded activities whose guardrails have passed.
        self.released: set[str] = set()

    async def read_turns_from(self, first: int) -> None:
        self.turns, self.first_turn = await reads.all_turns(self.db, self.session, first), first

    def count_history(self) -> None:
        """A turn is admitted by its whole conversation, and from now on counts only with what was read."""
        size = sum(len(each.items) for each in self.turns)
        self.place.grow(size - self._counted_history)
        self._counted_history = size

    def call_ids(self, model: Activity) -> set[str]:
        """The call ids that a response may not use again: those of its run, and of the run's input.

        An agent tool's run counts as part of its parent's, since the two share their approvals.
        """
        run = self._outermost_run(model.scope)
        used = self._call_ids.setdefault(run, set())
        if run not in self._runs_with_history:
            self._runs_with_history.add(run)
            used.update(" ".join(turn.call_ids for turn in self.turns).split())
        if model.scope:
            used.update(call_ids_in(model.input))
        return used

    def _outermost_run(self, scope: str) -> str:
        while (call := self.activities.get(scope)) and call.kind == "agent":
            scope = call.scope
        return scope

    def calls_of(self, model: Activity) -> list[Activity]:
        return [self.activities[path] for path in model.details.calls]

    def recorded_call(self, path: str) -> Activity:
        """A call that a model has made. The runtime runs the app's code, so it may ask for no other."""
        call = self.activities.get(path)
        if call is None or not call.call_id or call.kind == "approval":
            raise TurnError(FailureCode.AGENT_ERROR, f"The runtime asked for {path}, which no model called.")
        return call

    def new_activity(
        self, path: str, kind: ActivityKind, scope: str, name: str, agent: str, detail: Detail
    ) -> Activity:
        """An activity at the next position. It is not recorded yet."""
        position, encoded = next(self._positions), msgspec.json.encode(detail)
        return Activity(self.execution.id, path, position, scope, kind, name, agent, detail=encoded)

    def next_position(self) -> int:
        return next(self._positions)

    def put_blob(self, body: bytes, *, shared: bool = False) -> str:
        """Store `body` with the next write, and give its digest. Unless it is shared, the session owns it."""
        key = digest(body)
        if key not in self._blobs:
            self._blobs[key] = body
            self.place.grow(len(body))
            owned = SessionBlob(self.session.id, key, body, self.execution.id)
            self.writes.attach((Blob(key, body) if shared else owned).insert(required=False))
        return key

    async def get_blob(self, key: str, *, shared: bool = False) -> bytes:
        if not key:
            return b""
        if key not in self._blobs:
            body = await (
                read_blob(self.db, key) if shared else read_session_blob(self.db, self.session.id, key)
            )
            if body is None:
                raise OwnershipLost
            self._blobs[key] = body
        return self._blobs[key]

    async def record(
        self,
        *statements: Statement,
        new: Sequence[Activity] = (),
        changed: Sequence[tuple[Activity, Mapping[str, object]]] = (),
        events: Sequence[NewEvent] = (),
        ended: Activity | None = None,
    ) -> None:
        """One write under the epoch, or `OwnershipLost`. An event that is given again is left out.

        `ended` is an activity that has its outcome, by this write at the latest. If the attempt awaits it, it
        takes the next place in the order of completion, and the attempt is given it once that is durable.
        """
        unannounced = [event for event in events if event not in self._announced]
        deliver = self.awaited.pop(ended.path, None) if ended else None
        sequence, time = (next(self._sequences), self.execution.clock()) if deliver else (0, 0)
        # The activities in memory get no sequence until it is durable, so the row is made from a copy.
        inserted = [
            msgspec.structs.replace(each, sequence=sequence, delivered_at=time) if each is ended else each
            for each in new
        ]
        if ended and deliver and not any(each is ended for each in new):
            statements = (*statements, changes.set_sequence(ended, sequence, time))
        if not (statements or new or changed or unannounced):
            return
        self._announced.update(unannounced)
        rows = [Event(self.execution.id, next(self._event_numbers), *event) for event in unannounced]
        self.place.grow(sum(ACTIVITY_BYTES + len(each.input) + len(each.output) for each in new))
        if is_progress := bool(new or changed or rows or deliver):
            self.execution.takeovers = 0
        write = self.writes.begin(
            *(changes.end_model_call(each) if each.kind == "model" else each.insert() for each in inserted),
            *(row.insert() for row in rows),
            *(changes.change_activity(activity, **values) for activity, values in changed),
            *statements,
        )

        # A callback, so that readers see writes in order even if this task is cancelled.
        def publish(done: asyncio.Future[None]) -> None:
            if done.exception():
                return
            for activity in new:
                self.activities[activity.path] = activity
                self.transcript.drafts.pop(activity.path, None)
                self.transcript.unfinished.pop(activity.path, None)
            for activity, values in changed:
                assign(activity, values)
            self.transcript.events += rows
            self.progress += is_progress
            self.transcript.notify()
            if ended and deliver:
                assign(self.activities[ended.path], {"sequence": sequence, "delivered_at": time})
                deliver(self.activities[ended.path])

        write.done.add_done_callback(publish)
        await write.until_durable()

    def begin_model_call(self, model: Activity, tries: Sequence[Activity]) -> None:
        """Show the call as running, and add these tries of it. Neither is progress after a takeover.

        The write is put off until the call has been sent, so that it does not delay that.
        """
        self.transcript.unfinished[model.path] = model
        self.activities |= {each.path: each for each in tries}
        self.writes.defer(changes.begin_model_call(model), *(each.insert() for each in tries))

    def change_before_claim(self, call: Activity, values: Mapping[str, object]) -> None:
        """Change a call that has yet to be offered. The write is put off, to share the commit of the claim.

        This copy changes at once. A claim is fenced by `writes.count`, so nothing runs before it is durable.
        """
        self.execution.takeovers = 0
        self.writes.defer(changes.change_activity(call, **values))
        assign(call, values)
        self.progress += 1

    async def deliver(self, activity: Activity) -> Activity:
        """Give the attempt an outcome that is recorded already, if it awaits it and the turn can go on."""
        if activity.status in OUTCOMES and not activity.error_code:
            await self.record(ended=activity)
        return activity

    async def check_still_ours(self) -> None:
        """Before something that no write fences. It costs nothing while the lease is sure."""
        # It is not `try_write`, because a running turn waits for a full disk.
        if not self.lease.is_sure and not await committed(
            self.db.write(changes.change_execution(self.execution))
        ):
            raise OwnershipLost

    async def compare_and_set(self, activity: Activity, values: Mapping[str, object]) -> Activity:
        """Change a tool call unless a pod has changed it first, and give it as it then stands."""
        return await self.reload(await self.try_change(activity, values))

    async def try_change(self, activity: Activity, values: Mapping[str, object]) -> Activity:
        """Give the activity with these values, or as another writer has left it who came first."""
        write = self.writes.begin_uncounted(changes.change_activity(activity, **values))
        # A callback, so that this copy follows the store even if this task is cancelled.
        write.done.add_done_callback(lambda done: None if done.exception() else assign(activity, values))
        try:
            await write.until_durable()
        except Conflict:
            return await self.reload(activity)
        return activity

    async def forget(self, activity: Activity) -> None:
        """Take an activity out of the journal, so that it can be made anew."""
        await self.record(*changes.forget_activity(activity))
        del self.activities[activity.path]
        for event in self.transcript.events:
            if event.path == activity.path:
                self._announced.discard((event.kind, event.path))
                event.kind = "forgotten"

    async def reload(self, activity: Activity) -> Activity:
        stored = await find(self.db, Activity, execution_id=activity.execution_id, path=activity.path)
        if stored is None:
            raise OwnershipLost
        if stored.kind == "approval" and stored.output and not activity.output:
            # The write of the answer may have edited the call, which must never run as it was before.
            await self.reload(self.activities[stored.parent_path])
        self.activities[stored.path] = stored
        return stored


def call_ids_in(items: bytes) -> set[str]:
    return {each.decode() for each in _CALL_ID.findall(items)}


def assign(activity: Activity, values: Mapping[str, object]) -> None:
    for column, value in values.items():
        setattr(activity, column, value)


def events_of(activity: Activity, *kinds: EventKind) -> list[NewEvent]:
    """These events of a call, unless it is one that streams leave out."""
    return (
        []
        if activity.kind == "step" or activity.details.hidden
        else [(kind, activity.path) for kind in kinds]
    )
