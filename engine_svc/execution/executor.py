"""Runs one execution that this engine owns, until it completes, fails or suspends.

The executor opens the journal, starts attempts, and stores the result. `attempt` is next: it serves the
stream of each attempt.
"""

import asyncio
import functools
import logging
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from agentengine._internal import items, json_changes
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode, TurnError, over_limit
from agentengine._internal.executions import POD_CALLS, as_text
from agentengine._internal.wire.runtime_pb2 import Accepted, Commit
from engine_svc import call_states
from engine_svc.backend import Backend
from engine_svc.capacity import Permit
from engine_svc.execution import waits, workflows
from engine_svc.execution.attempt import Attempt, AttemptResult, NeedsTurns
from engine_svc.execution.context import Dispatcher, ExecutionContext, ReceivedCounter
from engine_svc.execution.failed_turns import read_failed_turns
from engine_svc.execution.in_flight import InFlight, raise_if_fatal
from engine_svc.execution.journal import Journal, call_ids_in
from engine_svc.execution.lease import Lease
from engine_svc.execution.model_calls import ModelCalls
from engine_svc.execution.model_requests import ModelRequests
from engine_svc.execution.owner_writes import OwnershipLost
from engine_svc.execution.pods import Pods
from engine_svc.execution.tool_calls import ToolCalls
from engine_svc.policies.enforcer import Enforcer
from engine_svc.store import changes, reads
from engine_svc.store.database import Database, StoreUnavailable
from engine_svc.store.mapping import find
from engine_svc.store.records import (
    Activity,
    CallState,
    CommittedTurn,
    Execution,
    Session,
    WholeExecution,
    now,
)
from engine_svc.store.statuses import ActivityStatus
from engine_svc.streams import Busy, HandedOver, ResendBudget, StreamLost
from engine_svc.telemetry.observer import Observer
from engine_svc.transcript import Transcript

log = logging.getLogger(__name__)

# A conversation up to this size is read whole. Of a longer one, the engine reads only the turns that the
# runtime asks for, which costs a round trip.
_READ_WHOLE_BYTES = 256 * 1024
# A strike is the loss of a runtime while this turn's code ran, with nothing new recorded. Another turn may
# have been the cause. So the turn first becomes a suspect, which a runtime runs apart from other suspects,
# and fails only after more strikes.
_SUSPECT_STRIKES, _MAX_STRIKES = 2, 5


@dataclass(frozen=True)
class EngineContext:
    """What all of an engine's executors share."""

    db: Database
    lease: Lease
    settings: EngineSettings


class Executor:
    """Runs one execution in `task`, which starts at once.

    The task ends when the turn completes, fails or suspends, or when this engine loses the execution.
    """

    def __init__(
        self,
        engine: EngineContext,
        backend: Backend,
        permit: Permit,
        execution: WholeExecution,
        transcript: Transcript,
        new_session: Session | None,
    ) -> None:
        self.execution = execution
        self.transcript = transcript
        # Why a guardrail failed the turn. It is not stored, so only this executor's subscribers get it.
        self.reason = ""
        # Whether the final write has begun. If so, a new epoch in the store may be from that write.
        self.is_ending = False
        # The execution as it was stored, if this executor completed it.
        self.completed: Execution | None = None
        self.received_counter = ReceivedCounter(execution.received)
        self._new_session = new_session
        self._db, self._lease, self._settings = engine.db, engine.lease, engine.settings
        self._backend, self._pods, self._permit = backend, Pods(backend), permit
        self._observer = Observer(execution, transcript)
        self._in_flight = InFlight(self._observer)
        self._journal: weakref.ref[Journal] | None = None
        self.task = asyncio.create_task(self._observer.run(self._run))
        self.task.add_done_callback(lambda _: transcript.notify())

    @property
    def has_live_journal(self) -> bool:
        """Whether the journal is still in memory.

        After the task has ended, that means that a reference cycle holds it, for example through a traceback.
        """
        return bool(self._journal and self._journal())

    async def _run(self) -> None:
        try:
            try:
                async with self._permit.running():
                    await self._run_and_store()
            except (OwnershipLost, StoreUnavailable):
                raise
            except Exception:
                # Fail the turn, or else it would be taken over and fail in the same way forever.
                log.exception("Execution %s failed with an internal error in the engine", self.execution.id)
                failure: dict[str, Any] = {
                    "error_code": FailureCode.UNAVAILABLE,
                    "error": "The engine had an internal error; see its log.",
                }
                if await self._db.try_write(*changes.transition(self.execution, "error", "", **failure)):
                    self._observer.on_end("error", FailureCode.UNAVAILABLE)
        except OwnershipLost:
            log.info("Execution %s was cancelled or has another owner", self.execution.id)
        except StoreUnavailable as error:
            log.warning("Execution %s waits for the store: %s", self.execution.id, error)
        finally:
            self._in_flight.cancel_all()
            self._pods.close()
            self._store_drafts()

    def _store_drafts(self) -> None:
        """Store the text that readers got from unfinished model calls, for the record of a cancelled turn."""
        for path, model in self.transcript.unfinished.items():
            if text := self.transcript.shown_text(path):
                self._db.write(changes.store_draft(model, text)).add_done_callback(asyncio.Future.exception)

    async def _run_and_store(self) -> None:
        journal = await self._open_journal()
        self._journal = weakref.ref(journal)
        try:
            await self._store_result(journal, await self._run_turn(journal))
        except TurnError as error:
            await self._store_failure(journal, error)

    async def _open_journal(self) -> Journal:
        session = self._new_session or await find(self._db, Session, id=self.execution.session_id)
        if session is None:
            raise OwnershipLost
        first = 0 if session.size <= _READ_WHOLE_BYTES else session.turns
        turns = await reads.all_turns(self._db, session, first)
        return Journal(self._db, self._lease, self._permit, self.execution, session, turns, self.transcript)

    async def _run_turn(self, journal: Journal) -> AttemptResult:
        """Run attempts, wait for the calls in flight, and return the commit or the suspension to store."""
        policies = await Enforcer.open(self._db, self.execution, journal.activities.values(), self._settings)
        failed_turns = await read_failed_turns(self._db, self.execution, journal.turns)
        trace = self._observer.begin_trace(policies.rules if policies else None, self._settings)
        context = ExecutionContext(
            journal, self._in_flight, self._settings, policies, failed_turns, self.received_counter, trace
        )
        tools = ToolCalls(context, self._pods)
        dispatcher = Dispatcher(ModelCalls(context, self._pods).execute, tools.execute)
        new_attempt = functools.partial(Attempt, context, ModelRequests(context, dispatcher), dispatcher)
        self._recover(journal, tools)
        attempts = asyncio.create_task(_run_attempts(context, self._backend, self._observer, new_attempt))
        try:
            futures: list[asyncio.Future[Any]] = [attempts, self._in_flight.failed]
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        finally:
            attempts.cancel()
        if attempts.done() and (error := attempts.exception()):
            self._in_flight.fail(error)
        if failure := await self._in_flight.drain():
            raise failure
        result, accepted = attempts.result()
        if isinstance(result, Commit) and result.is_workflow:
            if review := await workflows.screen_output(context, result):
                return waits.new_suspension(journal, [review], accepted.wait_timeout_seconds)
            result.items = result.items or _message_and_answer(self.execution, result.answer)
        return result

    def _recover(self, journal: Journal, tools: ToolCalls) -> None:
        """Take on what an earlier owner left: tool calls that still run, and outcomes that fail the turn."""
        for activity in journal.activities.values():
            if activity.kind in POD_CALLS and activity.status == ActivityStatus.RUNNING:
                self._in_flight.start_or_join(activity, functools.partial(tools.execute, activity))
            try:
                raise_if_fatal(activity)
            except TurnError as error:
                self._in_flight.fail(error, activity.position)

    async def _store_result(self, journal: Journal, result: AttemptResult) -> None:
        """Store the commit or the suspension, in one write."""
        self.is_ending, self.execution.takeovers = True, 0
        if isinstance(result, Commit):
            models = (each for each in journal.activities.values() if each.kind == "model" and not each.scope)
            has_items = any(kind != "hosted_call" for model in models for kind in model.details.shown)
            completed, *other_statements = changes.transition(
                self.execution, "completed", has_items=int(has_items), **_response_columns(result)
            )
            appended = changes.append_turn(self.execution.app, self._committed_turn(journal, result))
            await journal.record(
                *self._observer.end_app_spans(), self.execution.pack(completed), *other_statements, *appended
            )
            self.completed = changes.updated_execution(self.execution, completed)
            self._observer.on_end("completed", answer=result.answer)
        else:
            suspended = changes.transition(
                self.execution,
                "suspended",
                wait_deadline=result.deadline,
                wake_at=result.wake_at,
                seen=result.received,
            )
            await journal.record(*suspended, new=result.waits)
            self._observer.on_end("suspended")

    def _committed_turn(self, journal: Journal, commit: Commit) -> CommittedTurn:
        """Return the row that this turn adds to its session. Raises `TurnError` if that is too large."""
        size, limit = journal.session.size + len(commit.items), self._settings.max_conversation_bytes
        if size > limit:
            raise TurnError(
                FailureCode.TOO_LARGE, over_limit("The conversation", size, limit, "--max-conversation-bytes")
            )
        call_ids = {each.call_id for each in journal.activities.values() if each.call_id and not each.scope}
        if commit.is_workflow:
            call_ids |= call_ids_in(commit.items)
        states = call_states.of_completed_turn(journal.activities)
        non_default_states = {
            key: state for key, state in states.items() if key in call_ids and state != CallState()
        }
        return CommittedTurn(
            session_id=self.execution.session_id,
            number=journal.session.turns,
            execution_id=self.execution.id,
            agent=commit.agent,
            started_at=self.execution.created_at,
            committed_at=now(),
            call_ids=" ".join(sorted(call_ids)),
            items=commit.items,
            context=with_late_changes(commit.context, commit.after, journal.activities.values()) or None,
            summary=commit.summary or None,
            calls=msgspec.json.encode(non_default_states),
        )

    async def _store_failure(self, journal: Journal, error: TurnError) -> None:
        self.is_ending, self.execution.takeovers = True, 0
        log.info("Execution %s failed with %s", self.execution.id, error.code)
        await journal.record(
            *self._observer.end_app_spans(error.code),
            *changes.transition(self.execution, "error", error_code=error.code, error=str(error)),
        )
        self.reason = error.reason
        self._observer.on_end("error", error.code)


def _response_columns(commit: Commit) -> dict[str, Any]:
    """Return the execution's response columns.

    The answer is stored only once. `response_format` says how to read the output from it.
    """
    is_text = commit.output.startswith(b'"') and as_text(commit.output) == commit.answer
    return {
        "response": commit.answer,
        "long_response": None,
        "response_format": "text" if is_text else "json" if commit.output else "",
    }


def _message_and_answer(execution: WholeExecution, answer: str) -> bytes:
    """Return the items that a workflow adds to the conversation if it has not used the session itself."""
    user_content = (
        items.decode(execution.content)
        if execution.content
        else execution.message or as_text(execution.input)
    )
    return msgspec.json.encode([items.user_message(user_content), items.assistant_message(answer)])


async def _run_attempts(
    context: ExecutionContext, backend: Backend, observer: Observer, new_attempt: Callable[[], Attempt]
) -> tuple[AttemptResult, Accepted]:
    """Start attempts until one commits or suspends the turn.

    Raises `TurnError` if no runtime takes the turn in time, or if the turn's code keeps ending its runtimes.
    """
    journal, settings = context.journal, context.settings

    def new_budget() -> ResendBudget:
        return ResendBudget(settings.runtime_wait_seconds, settings.stuck_seconds, backend.runtime_streams)

    strikes, progress, budget = 0, journal.progress_count, new_budget()
    while True:
        stream = backend.runtime_streams.open()
        attempt = new_attempt()
        try:
            with observer.attempt():
                result = await attempt.run(stream, is_suspect=strikes >= _SUSPECT_STRIKES)
            assert attempt.accepted
            return result, attempt.accepted
        except NeedsTurns as needed:
            await journal.read_turns_from(needed.first)
            continue
        except StreamLost as error:
            lost = error
        finally:
            stream.cancel()
        if attempt.accepted and not isinstance(lost, Busy):
            log.info(
                "Execution %s lost its runtime (%s), and starts a new attempt", journal.execution.id, lost
            )
            is_blameless = (
                isinstance(lost, HandedOver) or attempt.is_idle or journal.progress_count != progress
            )
            strikes = 0 if is_blameless else strikes + 1
            progress, budget = journal.progress_count, new_budget()
            if strikes >= _MAX_STRIKES:
                raise TurnError(
                    FailureCode.UNAVAILABLE,
                    f"The runtime was lost {strikes} times in a row with nothing new recorded: {lost}. "
                    "See its log for code of this turn that ends or blocks the process, and retry the turn.",
                )
            continue
        await budget.pause_after(lost)
        if budget.has_run_out():
            raise TurnError(
                FailureCode.UNAVAILABLE,
                f"No runtime at {backend.runtime_target} took the turn in time: {lost}. "
                "Start the runtime or see its log, and retry the turn.",
            )


def with_late_changes(context: bytes, after: int, activities: Iterable[Activity]) -> bytes:
    """Return a copy of the run context, updated by the calls that ended after the runtime made the copy.

    `after` is the sequence of the last outcome that the code had been given at that time.
    """
    late = [
        change
        for call in activities
        if call.result and not 0 < call.sequence <= after and not call.details.own_context
        for change in call.results.changes
    ]
    if not (context and late):
        return context
    fields = msgspec.json.decode(context)
    json_changes.apply(fields, late)
    return msgspec.json.encode(fields)
