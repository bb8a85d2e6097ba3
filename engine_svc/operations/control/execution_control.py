"""Controls a turn that has begun: answers an interrupt, skips a timer, retries it or cancels it."""

from dataclasses import dataclass

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode
from agentengine._internal.executions import OPEN
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.execution.owner import Owner
from engine_svc.operations import lookup, views
from engine_svc.operations.control import answers, retry
from engine_svc.operations.control.edits import EditValidator
from engine_svc.operations.control.retry import RetryRequest
from engine_svc.operations.streaming.subscriptions import StartedTurn
from engine_svc.store import changes
from engine_svc.store.database import Database
from engine_svc.store.records import now
from engine_svc.transcript import read_transcript
from engine_svc.validation import check_json, invalid


@dataclass
class AnswerRequest:
    execution_id: str
    interrupt_id: str
    # The answer as the client sent it. The `answers` module validates it.
    answer: object
    user_id: str
    wait: bool


class ExecutionControl:
    """Changes an existing execution at a client's request.

    Each method reads the execution, checks the request against it, and makes one conditional write. If the
    write loses a race, the method starts again from the read.
    """

    def __init__(self, db: Database, owner: Owner, settings: EngineSettings) -> None:
        self._db, self._owner, self._settings = db, owner, settings
        self._edit_validator = EditValidator(db, settings)

    async def answer(self, request: AnswerRequest, caller: Caller) -> StartedTurn:
        """Record the answer to one interrupt, and resume the turn if it can then go on."""
        check_json("The answer", request.answer, self._settings, as_text=True)
        while True:
            execution = await lookup.authorized_execution(self._db, request, caller)
            execution = await self._owner.fail_if_overdue(execution)
            transcript = await read_transcript(self._db, execution.id)
            if request.interrupt_id not in answers.interrupts_by_id(transcript):
                raise lookup.no_interrupt_error(execution, request.interrupt_id)
            resume_map = {request.interrupt_id: request.answer}
            write, resumes = await answers.build_write(
                execution,
                transcript,
                resume_map,
                caller,
                self._owner.id,
                self._edit_validator,
                require_all=False,
            )
            if started := await answers.commit(self._db, self._owner, execution, write, resumes):
                return started

    async def skip_timer(self, request: api.SkipTimerRequest, caller: Caller) -> StartedTurn:
        """Wake a suspended turn now, by moving its clock forward to the time when it would wake."""
        while True:
            execution = await lookup.authorized_execution(self._db, request, caller)
            if execution.status != "suspended" or execution.wake_at is None:
                state = "waits for no timer" if execution.status == "suspended" else f"is {execution.status}"
                raise invalid(
                    f"Execution {execution.id} {state}. Skip a timer while the turn is suspended on one."
                )
            skipped = execution.skipped + max(0, execution.wake_at - now())
            write = changes.transition(execution, "running", self._owner.id, skipped=skipped)
            if executor := await self._owner.take_ownership(write, execution):
                return StartedTurn(executor.execution, executor=executor)

    async def retry(self, request: RetryRequest, caller: Caller) -> StartedTurn:
        """Reopen a session's last turn after it has failed, and run it on this engine."""
        check_json("resolved", request.resolved, self._settings, as_text=True)
        while True:
            execution = await lookup.authorized_execution(self._db, request, caller)
            if (
                request.rerun_unknown
                or request.resolved
                or execution.error_code == FailureCode.OUTCOME_UNKNOWN
            ):
                caller.require("Retrying a call whose outcome is unknown", "admin")
            session = await lookup.get_session(self._db, execution.session_id)
            if session.busy:
                raise lookup.busy_error(
                    session, "Only a session's last turn can be retried, once it has failed."
                )
            if execution.status != "error" or session.last_execution != execution.id:
                state = (
                    "no longer its session's last turn" if execution.status == "error" else execution.status
                )
                raise invalid(
                    f"Execution {execution.id} is {state}, so it cannot be retried. Send a new message."
                )
            transcript = await read_transcript(self._db, execution.id)
            activities = transcript.activities.values()
            # Check each activity as well as the turn. A call parallel to the denied one may have failed
            # first, and given the turn its error code.
            if FailureCode.POLICY_DENIED in (execution.error_code, *(each.error_code for each in activities)):
                raise invalid(
                    f"Execution {execution.id} was denied, and a denial stands. Send a new message."
                )
            write = [
                changes.occupy_session(session, execution.id),
                *await retry.resolve(self._db, self._settings, execution, transcript, request, caller.name),
                *retry.reopen(execution, transcript, request, self._owner.id),
            ]
            if executor := await self._owner.take_ownership(write, execution):
                return StartedTurn(executor.execution, executor=executor)

    async def cancel(
        self, request: api.CancelExecutionRequest, caller: Caller
    ) -> api.CancelExecutionResponse:
        """Cancel an open turn. For a turn that has already ended, only report its status."""
        while True:
            execution = await lookup.authorized_execution(self._db, request, caller)
            if execution.status not in OPEN:
                return api.CancelExecutionResponse(
                    execution_id=execution.id,
                    cancelled=execution.status == "cancelled",
                    status=views.status_value(execution.status),
                )
            await self._owner.cancel(execution)
