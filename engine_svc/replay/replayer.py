"""Replays a recording through the engine's own `Attempt`, until the turn needs something new."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.executions import APPROVALS, DURABLE_WAITS
from agentengine._internal.recordings import Recording, approval_target
from agentengine._internal.specs import MCP_LISTING
from engine_svc.execution.attempt import Attempt, RuntimeStream
from engine_svc.execution.context import Dispatcher, ExecutionContext, ModelCall
from engine_svc.execution.in_flight import InFlight
from engine_svc.execution.model_requests import ModelRequests
from engine_svc.execution.waits import Suspension
from engine_svc.replay.recorded_journal import journal_of, settings_for
from engine_svc.store.records import Activity
from engine_svc.store.statuses import UNFINISHED, ActivityStatus
from engine_svc.streams import StreamLost

_TIMEOUT_SECONDS = 60.0


@dataclass(frozen=True)
class ReplayResult:
    """What a replay found out about the app's current code."""

    failure: TurnError | None
    # The calls that have or await an approval and would never run, each with the activity that prevents it.
    dropped: list[tuple[Activity, Activity]]


class Replayer:
    """Plays the engine's part in one attempt, with a recording for its journal and no tool pod."""

    def __init__(self, recording: Recording, open_stream: Callable[[], RuntimeStream]) -> None:
        """`open_stream` returns a new stream to a runtime."""
        settings = settings_for(recording)
        self._journal = journal = journal_of(recording, settings)
        self._in_flight = InFlight(observer=self)
        context = ExecutionContext(journal, self._in_flight, settings, None)
        dispatcher = Dispatcher(self._model_call, self._tool_call)
        self._attempt = Attempt(context, ModelRequests(context, dispatcher), dispatcher)
        self._attempt.on_idle = self._note_idle
        self._open_stream = open_stream
        # The paths of the recorded model calls that the code has not been given yet.
        self._unreplayed_models = {path for path, each in journal.activities.items() if each.kind == "model"}
        # The paths of the model calls and steps that the turn would make next.
        self._new_calls: list[str] = []
        # The ids of the calls that the turn would suspend for, to ask for approval.
        self._suspended_call_ids: set[str] = set()
        # The paths that the code waited for when it went idle. It is None while the code is busy.
        self._awaited_paths: set[str] | None = None
        # This is set once the code can go no further on the recording.
        self._exhausted = asyncio.Event()
        self._recorded = set(journal.activities)
        subjects = [
            journal.activities[approval_target(each)]
            for each in recording.activities
            if each.kind in APPROVALS and each.status not in ("rejected", "cancelled")
            # A question that timed out is not in the journal, because a retry would ask it again.
            if approval_target(each) in journal.activities
        ]
        # The calls and held responses that should go on, because their approval or review is granted.
        self._approved = [
            each
            for each in subjects
            if each.status in ("pending", "held") and each.kind not in ("question", "output")
        ]

    async def run(self) -> ReplayResult:
        attempt = asyncio.create_task(self._attempt.run(self._open_stream()))
        exhausted = asyncio.create_task(self._exhausted.wait())
        futures: list[asyncio.Future[Any]] = [attempt, self._in_flight.failed, exhausted]
        try:
            ended, _ = await asyncio.wait(
                futures, timeout=_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if not ended:
                raise StreamLost(f"it was still running after {_TIMEOUT_SECONDS:g} s")
            if attempt.done() and not self._exhausted.is_set():
                result = attempt.result()
                self._suspended_call_ids = (
                    {each.call_id for each in result.waits} if isinstance(result, Suspension) else set()
                )
            elif self._in_flight.failed.done():
                self._in_flight.cancel_all()
                return ReplayResult(await self._in_flight.drain(), [])
        except TurnError as error:
            return ReplayResult(error, [])
        except StreamLost as lost:
            problem = f"The attempt did not end: {lost}. Look for a guardrail or a callback that hangs."
            return ReplayResult(TurnError(FailureCode.UNAVAILABLE, problem), [])
        finally:
            attempt.cancel()
            exhausted.cancel()
            self._in_flight.cancel_all()
            await asyncio.gather(attempt, return_exceptions=True)
        return ReplayResult(None, [(call, self._obstacle(call)) for call in self._dropped()])

    def on_reply(self, activity: Activity) -> None:
        if activity.kind == "model":
            self._unreplayed_models.discard(activity.path)
        # The code is about to be given this outcome, so it is not idle.
        self._awaited_paths = None
        # End the replay at a new asyncio timer that races a call or a wait. It would win only because nothing
        # answers those here.
        if activity.kind == "timer" and activity.path not in self._recorded and self._awaits_unrecorded():
            self._exhausted.set()

    def _awaits_unrecorded(self) -> bool:
        """Whether the code waits for a new call, or for a sleep, a signal or a question."""
        activities = self._journal.activities
        return bool(self._new_calls) or any(
            activities[path].kind in DURABLE_WAITS for path in self._journal.awaited if path in activities
        )

    def observe_activity(self, activity: Activity) -> contextlib.AbstractContextManager[None]:
        """Do nothing, because a replay is not traced or counted."""
        return contextlib.nullcontext()

    async def _model_call(self, call: ModelCall) -> Activity:
        return await self._never_answer(call.activity)

    async def _tool_call(self, call: Activity) -> Activity:
        """Complete an unfinished tool call with no output, so that the turn reaches its next model call."""
        if call.status in UNFINISHED and call.kind == "step" and call.name.startswith(MCP_LISTING):
            # No MCP server is asked, so its tools count as unchanged.
            call.status, call.output = ActivityStatus.COMPLETED, call.input
        if call.status in UNFINISHED:
            # An empty result will not do if code reads it, as it does for a step or in a tool's output
            # guardrail.
            if call.kind == "step" or call.details.guarded:
                call.status = ActivityStatus.RUNNING
                return await self._never_answer(call)
            call.status = ActivityStatus.COMPLETED
        return call

    async def _never_answer(self, activity: Activity) -> Activity:
        self._new_calls.append(activity.path)
        self._note_idle(self._awaited_paths)
        return await asyncio.Future[Activity]()

    def _note_idle(self, awaited: set[str] | None) -> None:
        """End the replay if the code waits only for calls that the recording lacks."""
        self._awaited_paths = awaited
        if awaited and awaited <= set(self._new_calls):
            self._exhausted.set()

    def _dropped(self) -> list[Activity]:
        """Return the approved calls and responses that the replayed code did not go on with."""
        released = [each for each in self._approved if each.kind == "model" and each.status == "completed"]
        due = [call for model in released for call in self._due_after(model)]
        not_hosted = [call for call in (*self._approved, *due) if not call.details.hosted]
        return [call for call in not_hosted if call.status in ("pending", "held", "failed")]

    def _due_after(self, model: Activity) -> list[Activity]:
        """Return the calls of a released response that should have begun.

        Only the first handoff is taken, and only after the other calls.
        """
        calls = [call for call in self._journal.calls_of(model) if call.details.target]
        scope, _, ordinal = model.path.rpartition(":")
        went_on = f"{scope}:{int(ordinal) + 1}" in self._new_calls
        handoffs = [call for call in calls if call.kind == "handoff"][:1] if went_on else []
        # The code does not ask for an approval while a nested agent beside it is still running.
        return handoffs + [
            call
            for call in calls
            if call.kind != "handoff" and call.call_id not in self._suspended_call_ids
            if went_on
            or self._suspended_call_ids
            or call.status == "failed"
            or not call.details.needs_approval
        ]

    def _obstacle(self, call: Activity) -> Activity:
        """Return the outermost agent tool above the call that was never entered, or else the call itself."""
        obstacle = call
        while (
            obstacle.scope in self._journal.activities
            and f"{obstacle.scope}/model:0" in self._unreplayed_models
        ):
            obstacle = self._journal.activities[obstacle.scope]
        return obstacle
