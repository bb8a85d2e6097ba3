"""What can be done to a turn that has begun: answer one wait, retry it, cancel it."""

from dataclasses import dataclass

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode, RequestCode, RequestError
from agentengine._internal.executions import OPEN
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.execution.owner import Owner
from engine_svc.operations import answers, lookup, retry, views
from engine_svc.operations.edits import Edits
from engine_svc.operations.retry import RetryRequest
from engine_svc.operations.subscriptions import Begun, begin_answered
from engine_svc.store import changes
from engine_svc.store.database import Database
from engine_svc.store.records import Activity, Execution, now
from engine_svc.transcript import Transcript, read_transcript
from engine_svc.validation import check_json, invalid


@dataclass
class AnswerRequest:
    execution_id: str
    interrupt_id: str
    # As the client sent it; `answers` judges its form.
    answer: object
    user_id: str
    wait: bool


class ExecutionControl:
    def __init__(self, db: Database, owner: Owner, settings: EngineSettings) -> None:
        self._db, self._owner, self._settings = db, owner, settings
        self._edits = Edits(db, settings)

    async def answer(self, request: AnswerRequest, caller: Caller) -> Begun:
        check_json("The answer", request.answer, self._settings, as_text=True)
        while True:
            execution = await lookup.execution_for(self._db, request, caller)
            execution = await self._owner.unless_overdue(execution)
            transcript = await read_transcript(self._db, execution.id)
            _wait(execution, transcript, request.interrupt_id)
            given = {request.interrupt_id: request.answer}
            write, resumes = await answers.record_answers(
                execution, transcript, given, caller, self._owner.id, self._edits, whole=False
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

    async def retry(self, request: RetryRequest, caller: Caller) -> Begun:
        check_json("resolved", request.resolved, self._settings, as_text=True)
        while True:
            execution = await lookup.execution_for(self._db, request, caller)
            if (
                request.rerun_unknown
                or request.resolved
                or execution.error_code == FailureCode.OUTCOME_UNKNOWN
            ):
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
            transcript = await read_transcript(self._db, execution.id)
            activities = transcript.activities.values()
            # A call beside the denied one may have failed first, and given the turn its code.
            if FailureCode.POLICY_DENIED in (execution.error_code, *(each.error_code for each in activities)):
                raise invalid(
                    f"Execution {execution.id} was denied, and a denial stands. Send a new message."
                )
            write = [
                changes.occupy(session, execution.id),
                *await retry.resolve(self._db, self._settings, execution, transcript, request, caller.name),
                *retry.reopen(execution, transcript, request, self._owner.id),
            ]
            if run := await self._owner.take(write, execution):
                return Begun(run.execution, run=run)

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
            await self._owner.cancel(execution)


def _wait(execution: Execution, transcript: Transcript, interrupt_id: str) -> Activity:
    wait = answers.waits_of(transcript).get(interrupt_id)
    if wait is None:
        raise RequestError(
            RequestCode.NOT_FOUND,
            f"Execution {execution.id} has no interrupt {interrupt_id[:80]!r}. Check the id.",
        )
    return wait
