"""The owner's in-memory copy of an execution, and the writes that change it.

A change shows in this copy once it is durable, unless its write is deferred. `Journal.record` is the last
step of every activity: it gives the outcome its sequence, and passes it to the attempt that awaits it.
"""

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
    """Holds an execution's activities and events, and its session's turns. `record` changes them."""

    def __init__(
        self,
        db: Database,
        lease: Lease,
        permit: Permit,
        execution: WholeExecution,
        session: Session,
        turns: list[CommittedTurn],
        transcript: Transcript,
    ) -> None:
        self.db = db
        self.permit = permit
        self.lease = lease
        self.execution = execution
        self.writes = OwnerWrites(db, execution)
        self.session = session
        self.turns = turns
        # The turns before this number were read without their items.
        self.first_turn = next((each.number for each in turns if each.items), len(turns))
        self._counted_history_bytes = session.size
        self.transcript = transcript
        self.activities = transcript.activities
        # How many writes have recorded something new. It shows whether a lost attempt made progress.
        self.progress_count = 0
        self._positions = itertools.count(transcript.next_position)
        self._event_numbers = itertools.count(len(transcript.events))
        self._recorded_events = {(event.kind, event.path) for event in transcript.events}
        # By the scope of an outermost run, the call ids that the run has used.
        self._call_ids: dict[str, set[str]] = {}
        for each in self.activities.values():
            self._call_ids.setdefault(self._outermost_run(each.scope), set()).add(each.call_id)
        self._runs_with_history: set[str] = set()
        self._blobs: dict[str, bytes] = {}
        self._sequences = itertools.count(
            max((each.sequence for each in self.activities.values()), default=0) + 1
        )
        # By path, the callback that sends an outcome to the current attempt, for each one that it awaits.
        self.awaited: dict[str, Callable[[Activity], None]] = {}
        # The paths of the guarded activities whose guardrails have passed.
        self.guardrails_passed: set[str] = set()

    async def read_turns_from(self, first: int) -> None:
        self.turns, self.first_turn = await reads.all_turns(self.db, self.session, first), first

    def recount_history(self) -> None:
        """Make the permit count only the committed turns that were read.

        A turn is admitted by the size of its whole conversation, but the runtime may need only a part.
        """
        size = sum(len(each.items) for each in self.turns)
        self.permit.grow(size - self._counted_history_bytes)
        self._counted_history_bytes = size

    def used_call_ids(self, model: Activity) -> set[str]:
        """Return the call ids that a response may not use again: those of its run and the run's input.

        An agent tool's run counts as part of its parent's run, because the two share their approvals.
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
        """Return the call that a model made at `path`, or raise `TurnError`.

        The runtime runs the app's code, so the engine does not trust it to ask for any other call.
        """
        call = self.activities.get(path)
        if call is None or not call.call_id or call.kind == "approval":
            raise TurnError(FailureCode.AGENT_ERROR, f"The runtime asked for {path}, which no model called.")
        return call

    def new_activity(
        self, path: str, kind: ActivityKind, scope: str, name: str, agent: str, detail: Detail
    ) -> Activity:
        """Return an activity at the next position, without recording it."""
        position, encoded = next(self._positions), msgspec.json.encode(detail)
        return Activity(self.execution.id, path, position, scope, kind, name, agent, detail=encoded)

    def next_position(self) -> int:
        return next(self._positions)

    def put_blob(self, body: bytes, *, shared: bool = False) -> str:
        """Store `body` with the next write, and return its digest. The session owns it unless `shared`."""
        key = digest(body)
        if key not in self._blobs:
            self._blobs[key] = body
            self.permit.grow(len(body))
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
        """Store these changes in one write, and then apply them to this copy.

        Raises `OwnershipLost` if the write is fenced off. An event that is recorded already is left out.

        `ended` is an activity that has its outcome, by this write at the latest. If the attempt awaits it, it
        gets the next sequence, and the attempt is sent the outcome once the write is durable.
        """
        new_events = [event for event in events if event not in self._recorded_events]
        deliver = self.awaited.pop(ended.path, None) if ended else None
        sequence, time = (next(self._sequences), self.execution.clock()) if deliver else (0, 0)
        # The row is made from a copy, because the activity in memory gets no sequence until that is durable.
        inserted = [
            msgspec.structs.replace(each, sequence=sequence, delivered_at=time) if each is ended else each
            for each in new
        ]
        if ended and deliver and not any(each is ended for each in new):
            statements = (*statements, changes.set_sequence(ended, sequence, time))
        if not (statements or new or changed or new_events):
            return
        self._recorded_events.update(new_events)
        rows = [Event(self.execution.id, next(self._event_numbers), *event) for event in new_events]
        self.permit.grow(sum(ACTIVITY_BYTES + len(each.input) + len(each.output) for each in new))
        if is_progress := bool(new or changed or rows or deliver):
            self.execution.takeovers = 0
        write = self.writes.begin(
            *(changes.end_model_call(each) if each.kind == "model" else each.insert() for each in inserted),
            *(row.insert() for row in rows),
            *(changes.change_activity(activity, **values) for activity, values in changed),
            *statements,
        )

        # This is a callback, so that readers see writes in order even if this task is cancelled.
        def publish(done: asyncio.Future[None]) -> None:
            if done.exception():
                return
            for activity in new:
                self.activities[activity.path] = activity
                self.transcript.drafts.pop(activity.path, None)
                self.transcript.unfinished.pop(activity.path, None)
            for activity, values in changed:
                set_columns(activity, values)
            self.transcript.events += rows
            self.progress_count += is_progress
            self.transcript.notify()
            if ended and deliver:
                set_columns(self.activities[ended.path], {"sequence": sequence, "delivered_at": time})
                deliver(self.activities[ended.path])

        write.done.add_done_callback(publish)
        await write.until_durable()

    def begin_model_call(self, model: Activity, tries: Sequence[Activity]) -> None:
        """Show a model call as running, and add these tries of it. Neither counts as progress.

        The write is deferred until the call has been sent, so that it does not delay the call.
        """
        self.transcript.unfinished[model.path] = model
        self.activities |= {each.path: each for each in tries}
        self.writes.defer(changes.begin_model_call(model), *(each.insert() for each in tries))

    def change_before_claim(self, call: Activity, values: Mapping[str, object]) -> None:
        """Change a call that has not been offered yet. The write is deferred, to share the claim's commit.

        This copy changes at once. A claim is fenced by `writes.count`, so the tool does not run before the
        change is durable.
        """
        self.execution.takeovers = 0
        self.writes.defer(changes.change_activity(call, **values))
        set_columns(call, values)
        self.progress_count += 1

    async def deliver(self, activity: Activity) -> Activity:
        """Send an outcome that is already stored to the attempt that awaits it, unless it fails the turn."""
        if activity.status in OUTCOMES and not activity.error_code:
            await self.record(ended=activity)
        return activity

    async def check_ownership(self) -> None:
        """Raise `OwnershipLost` unless this engine still owns the execution.

        Call it before an action that no write fences. It costs nothing while the lease is confirmed.
        """
        # This does not use `try_write`, because a running turn waits for room when the disk is full.
        if not self.lease.is_confirmed and not await committed(
            self.db.write(changes.change_execution(self.execution))
        ):
            raise OwnershipLost

    async def compare_and_set(self, activity: Activity, values: Mapping[str, object]) -> Activity:
        """Change a tool call unless a pod has changed it first, and return it as the store then has it."""
        return await self.reload(await self.try_change(activity, values))

    async def try_change(self, activity: Activity, values: Mapping[str, object]) -> Activity:
        """Change an activity, and return it. If another writer came first, return that writer's version."""
        write = self.writes.begin_uncounted(changes.change_activity(activity, **values))
        # This is a callback, so that this copy follows the store even if this task is cancelled.
        write.done.add_done_callback(lambda done: None if done.exception() else set_columns(activity, values))
        try:
            await write.until_durable()
        except Conflict:
            return await self.reload(activity)
        return activity

    async def forget(self, activity: Activity) -> None:
        """Remove an activity from the journal, so that it can be created again."""
        await self.record(*changes.forget_activity(activity))
        del self.activities[activity.path]
        for event in self.transcript.events:
            if event.path == activity.path:
                self._recorded_events.discard((event.kind, event.path))
                event.kind = "forgotten"

    async def reload(self, activity: Activity) -> Activity:
        """Replace this copy of an activity with the stored one, and return that."""
        stored = await find(self.db, Activity, execution_id=activity.execution_id, path=activity.path)
        if stored is None:
            raise OwnershipLost
        if stored.kind == "approval" and stored.output and not activity.output:
            # The approver may have edited the call in the same write. It must never run with its old
            # arguments.
            await self.reload(self.activities[stored.parent_path])
        self.activities[stored.path] = stored
        return stored


def call_ids_in(items: bytes) -> set[str]:
    return {each.decode() for each in _CALL_ID.findall(items)}


def set_columns(activity: Activity, values: Mapping[str, object]) -> None:
    for column, value in values.items():
        setattr(activity, column, value)


def events_of(activity: Activity, *kinds: EventKind) -> list[NewEvent]:
    """Return events of these kinds for an activity. Streams get none for a step or a hidden activity."""
    return (
        []
        if activity.kind == "step" or activity.details.hidden
        else [(kind, activity.path) for kind in kinds]
    )
