"""The engine's own end of an attempt, run on a recording until the turn would need something new."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.executions import APPROVALS, DURABLE_WAITS
from agentengine._internal.recordings import Recording, waited_on
from agentengine._internal.specs import MCP_LISTING
from engine_svc.execution.attempt import Attempt, Stream
from engine_svc.execution.context import Dispatch, ExecutionContext, ModelCall
from engine_svc.execution.in_flight import InFlight
from engine_svc.execution.model_requests import ModelRequests
from engine_svc.execution.waits import Suspension
from engine_svc.replay.recorded_journal import journal_of, settings_for
from engine_svc.store.records import Activity
from engine_svc.store.statuses import UNFINISHED, Status
from engine_svc.streams import StreamLost

_TIMEOUT_SECONDS = 60.0


@dataclass(frozen=True)
class Outcome:
    failure: TurnError | None
    # The paths of the model calls and steps that the turn would make next.
    new_calls: list[str]
    # The calls that have or await an approval and have yet to run, each with what stands in its way.
    dropped: list[tuple[Activity, Activity]]


class Replayer:
    """Plays the engine's part in one attempt, with a recording for its journal and no tool pod."""

    def __init__(self, recording: Recording, open_stream: Callable[[], Stream]) -> None:
        """`open_stream` gives a stream to a runtime."""
        settings = settings_for(recording)
        self._journal = journal = journal_of(recording, settings)
        self._in_flight = InFlight(observer=self)
        context = ExecutionContext(journal, self._in_flight, settings, None)
        dispatch = Dispatch(self._model_call, self._tool_call)
        self._attempt = Attempt(context, ModelRequests(context, dispatch), dispatch)
        self._attempt.on_idle = self._note_idle
        self._open_stream = open_stream
        self._unasked = {path for path, each in journal.activities.items() if each.kind == "model"}
        self._new_calls: list[str] = []
        # The calls that it would stop to ask about.
        self._waiting: set[str] = set()
        # What the code waited for when it was last idle, and whether all of that is new.
        self._awaited_paths: set[str] | None = None
        self._exhausted = asyncio.Event()
        self._recorded = set(journal.activities)
        waited = [
            journal.activities[waited_on(each)]
            for each in recording.activities
            if each.kind in APPROVALS and each.status not in ("rejected", "cancelled")
            # A question that timed out is not in the journal, since a retry would ask it anew.
            if waited_on(each) in journal.activities
        ]
        self._awaited = [
            each
            for each in waited
            if each.status in ("pending", "held") and each.kind not in ("question", "output")
        ]

    async def run(self) -> Outcome:
        attempt = asyncio.create_task(self._attempt.run(self._open_stream()))
        exhausted = asyncio.create_task(self._exhausted.wait())
        endings: list[asyncio.Future[Any]] = [attempt, self._in_flight.stopped, exhausted]
        try:
            ended, _ = await asyncio.wait(
                endings, timeout=_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if not ended:
                raise StreamLost(f"it was still running after {_TIMEOUT_SECONDS:g} s")
            if attempt.done() and not self._exhausted.is_set():
                ending = attempt.result()
                self._waiting = (
                    {each.call_id for each in ending.waits} if isinstance(ending, Suspension) else set()
                )
            elif self._in_flight.stopped.done():
                self._in_flight.abandon()
                return Outcome(await self._in_flight.drain(), [], [])
        except TurnError as error:
            return Outcome(error, [], [])
        except StreamLost as lost:
            problem = f"The attempt did not end: {lost}. Look for a guardrail or a callback that hangs."
            return Outcome(TurnError(FailureCode.UNAVAILABLE, problem), [], [])
        finally:
            attempt.cancel()
            exhausted.cancel()
            self._in_flight.abandon()
            await asyncio.gather(attempt, return_exceptions=True)
        return Outcome(None, self._new_calls, [(call, self._obstacle(call)) for call in self._dropped()])

    def replied(self, activity: Activity) -> None:
        if activity.kind == "model":
            self._unasked.discard(activity.path)
        # The code is about to be given this, so it is idle no longer.
        self._awaited_paths = None
        # A new asyncio timer would win its race only because nothing answers a call or a wait here.
        if activity.kind == "timer" and activity.path not in self._recorded and self._awaits_the_unknown():
            self._exhausted.set()

    def _awaits_the_unknown(self) -> bool:
        activities = self._journal.activities
        return bool(self._new_calls) or any(
            activities[path].kind in DURABLE_WAITS for path in self._journal.awaited if path in activities
        )

    def working_on(self, activity: Activity) -> contextlib.AbstractContextManager[None]:
        """Nothing in a replay is traced or counted."""
        return contextlib.nullcontext()

    async def _model_call(self, call: ModelCall) -> Activity:
        return await self._never_answer(call.activity)

    async def _tool_call(self, call: Activity) -> Activity:
        """A tool that has yet to end gives nothing, so that the turn goes on to its next model call."""
        if call.status in UNFINISHED and call.kind == "step" and call.name.startswith(MCP_LISTING):
            # No server is asked, so its tools count as unchanged.
            call.status, call.output = Status.COMPLETED, call.input
        if call.status in UNFINISHED:
            # Code reads the result of a step, and so does a tool's output guardrail.
            if call.kind == "step" or call.details.guarded:
                call.status = Status.RUNNING
                return await self._never_answer(call)
            call.status = Status.COMPLETED
        return call

    async def _never_answer(self, activity: Activity) -> Activity:
        self._new_calls.append(activity.path)
        self._note_idle(self._awaited_paths)
        return await asyncio.Future[Activity]()

    def _note_idle(self, awaited: set[str] | None) -> None:
        """The replay is over once the code waits for nothing but calls that the recording lacks."""
        self._awaited_paths = awaited
        if awaited and awaited <= set(self._new_calls):
            self._exhausted.set()

    def _dropped(self) -> list[Activity]:
        released = [each for each in self._awaited if each.kind == "model" and each.status == "completed"]
        due = [call for model in released for call in self._due_after(model)]
        ours = [call for call in (*self._awaited, *due) if not call.details.hosted]
        return [call for call in ours if call.status in ("pending", "held", "failed")]

    def _due_after(self, model: Activity) -> list[Activity]:
        """A released response's calls that should have begun. One handoff is taken, after the rest."""
        calls = [call for call in self._journal.calls_of(model) if call.details.target]
        scope, _, ordinal = model.path.rpartition(":")
        went_on = f"{scope}:{int(ordinal) + 1}" in self._new_calls
        handoffs = [call for call in calls if call.kind == "handoff"][:1] if went_on else []
        # An approval is not asked for while a nested agent beside it is still going.
        return handoffs + [
            call
            for call in calls
            if call.kind != "handoff" and call.call_id not in self._waiting
            if went_on or self._waiting or call.status == "failed" or not call.details.needs_approval
        ]

    def _obstacle(self, call: Activity) -> Activity:
        """The call itself, or the outermost agent tool above it that was never entered."""
        obstacle = call
        while obstacle.scope in self._journal.activities and f"{obstacle.scope}/model:0" in self._unasked:
            obstacle = self._journal.activities[obstacle.scope]
        return obstacle
