"""What can be done to a turn that has begun: answer one wait, retry it, cancel it."""

from dataclasses import dataclass
from typing import Any

from agentengine._internal.errors import FailureCode, RequestCode, RequestError
from agentengine._internal.executions import OPEN, UNLISTED, WAITS
from agentengine._internal.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.checks import check_json, invalid
from engine_svc.observing import measures
from engine_svc.operations import answers, lookup, views
from engine_svc.operations.following import Begun, begin_answered
from engine_svc.running import retries
from engine_svc.running.owner import Owner
from engine_svc.store import changes
from engine_svc.store.database import Database, Statement
from engine_svc.store.records import Activity, Execution, now
from engine_svc.transcript import Transcript, read_transcript


@dataclass
class Answering:
    execution_id: str
    interrupt_id: str
    # As the client sent it; `answers` judges its form.
    answer: object
    user_id: str
    wait: bool


@dataclass
class Retrying:
    execution_id: str
    user_id: str
    rerun_unknown: bool
    # By path, what became of calls whose outcome is unknown, as the client sent it.
    resolved: dict[str, dict[str, Any]]
    wait: bool


class Steering:
    def __init__(self, db: Database, owner: Owner, settings: EngineSettings) -> None:
        self._db, self._owner, self._settings = db, owner, settings

    async def answer(self, request: Answering, caller: Caller) -> Begun:
        check_json("The answer", request.answer, self._settings, as_text=True)
        while True:
            execution = await lookup.execution_for(self._db, request, caller)
            execution = await self._owner.unless_overdue(execution)
            transcript = await read_transcript(self._db, execution.id)
            _wait(execution, transcript, request.interrupt_id)
            given = {request.interrupt_id: request.answer}
            write, resumes = answers.record_answers(
                execution, transcript, given, caller, self._owner.id, whole=False
            )
            if begun := await begin_answered(self._db, self._owner, execution, write, resumes):
                return begun

    async def skip_timer(self, request: api.SkipTimerRequest, caller: Caller) -> Begun:
        while True:
            execution = await lookup.execution_for(self._db, request, caller)
            if execution.status != "suspended" or execution.wake_at is None:
                state = "waits for no timer" if execution.status == "suspended" else f"is {execution.status}"
                raise invalid(
                    f"Execution {execution.id} {state}. Skip a timer while the turn is suspended on one."
                )
            skipped = execution.skipped + max(0, execution.wake_at - now())
            write = changes.transition(execution, "running", self._owner.id, skipped=skipped)
            if run := await self._owner.take(write, execution):
                return Begun(run.execution, run=run)

    async def retry(self, request: Retrying, caller: Caller) -> Begun:
        while True:
            execution = await lookup.execution_for(self._db, request, caller)
            if request.rerun_unknown or execution.error_code == FailureCode.OUTCOME_UNKNOWN:
                caller.require("Retrying a call whose outcome is unknown", "admin")
            session = await lookup.session_of(self._db, execution.session_id)
            if session.busy:
                raise lookup.busy(session, "Only a session's last turn can be retried, once it has failed.")
            if execution.status != "error" or session.last_execution != execution.id:
                state = (
                    "no longer its session's last turn" if execution.status == "error" else execution.status
                )
                raise invalid(
                    f"Execution {execution.id} is {state}, so it cannot be retried. Send a new message."
                )
            activities = list((await read_transcript(self._db, execution.id)).activities.values())
            # A call beside the denied one may have failed first, and given the turn its code.
            if FailureCode.POLICY_DENIED in (execution.error_code, *(each.error_code for each in activities)):
                raise invalid(
                    f"Execution {execution.id} was denied, and a denial stands. Send a new message."
                )
            write = [
                changes.occupy(session, execution.id),
                *self._reopen(execution, activities, request.rerun_unknown),
            ]
            if run := await self._owner.take(write, execution):
                return Begun(run.execution, run=run)

    def _reopen(
        self, execution: Execution, activities: list[Activity], rerun_unknown: bool
    ) -> list[Statement]:
        lost = [each for each in activities if each.status == "unknown" and each.kind != "try"]
        if lost and not rerun_unknown:
            raise invalid(
                f"The call {lost[0].call_id or lost[0].path} to {lost[0].name!r} may already have had its "
                "effect. If it may run again, retry with rerun_unknown."
            )
        repeated = retries.to_repeat(execution, activities)
        anew = retries.to_forget(repeated, activities)
        forgotten = [*anew, *retries.refused_updates(execution, activities)]
        # With nothing left to replay, the turn may take up today's settings.
        has_record = any(each.kind not in UNLISTED and each not in anew for each in activities)
        return [
            *changes.transition(
                execution,
                "running",
                self._owner.id,
                error="",
                error_code="",
                pinned=execution.pinned if has_record else "",
                forgotten_calls=execution.forgotten_calls + sum(each.kind == "model" for each in anew),
            ),
            *(statement for each in forgotten for statement in changes.forget_activity(each)),
            *(
                changes.change_activity(call, **changes.next_try(call))
                for call in (*lost, *repeated)
                if call.kind not in retries.MADE_ANEW
            ),
            # People have the whole of wait_timeout_seconds again.
            *(
                changes.change_activity(wait, started_at=now())
                for wait in activities
                if wait.kind in WAITS and wait.status == "pending" and wait not in anew
            ),
        ]

    async def cancel(
        self, request: api.CancelExecutionRequest, caller: Caller
    ) -> api.CancelExecutionResponse:
        while True:
            execution = await lookup.execution_for(self._db, request, caller)
            if execution.status not in OPEN:
                return api.CancelExecutionResponse(
                    execution_id=execution.id,
                    cancelled=execution.status == "cancelled",
                    status=views.status_value(execution.status),
                )
            if await self._db.try_write(*changes.transition(execution, "cancelled"), when_full="use reserve"):
                self._owner.stop(execution.id)
                measures.turn_ended(execution, "cancelled")


def _wait(execution: Execution, transcript: Transcript, interrupt_id: str) -> Activity:
    wait = answers.waits_of(transcript).get(interrupt_id)
    if wait is None:
        raise RequestError(
            RequestCode.NOT_FOUND,
            f"Execution {execution.id} has no interrupt {interrupt_id[:80]!r}. Check the id.",
        )
    return wait
