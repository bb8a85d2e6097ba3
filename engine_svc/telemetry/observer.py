"""Follows one run of an execution, and tells what happens for the first time from what is replayed."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.executions import APPROVALS, DURABLE_WAITS, UNLISTED, WAITS
from agentengine._internal.telemetry.tracing import Span
from engine_svc.policies.rules import Rules
from engine_svc.store.database import Statement
from engine_svc.store.records import Activity, WholeExecution
from engine_svc.store.statuses import UNFINISHED
from engine_svc.streams import HandedOver, StreamLost
from engine_svc.telemetry import metrics, spans
from engine_svc.telemetry.redaction import Redactor
from engine_svc.telemetry.turn_trace import TurnTrace
from engine_svc.transcript import Transcript

# These have activities under them, and their spans last from one task to another.
_PARENTS = ("agent", "run", "workflow")
_WITHOUT_CALL = (*UNLISTED, *WAITS, *DURABLE_WAITS)


class Observer:
    def __init__(self, execution: WholeExecution, transcript: Transcript) -> None:
        self._execution, self._transcript = execution, transcript
        self._trace: TurnTrace | None = None
        self._activities = transcript.activities
        # By its event, since a pod may have recorded an outcome that no owner has seen yet.
        self._counted = {event.path for event in transcript.events if event.kind == "tool_result"}
        self._counted |= {path for path, each in self._activities.items() if each.sequence}
        self._run = self._attempt = spans.of_run(execution)
        # For the present attempt: what it finds done, and the agent tools that it is inside.
        self._replayable: set[str] = set()
        self._agents: dict[str, Span] = {}

    async def run(self, work: Callable[[], Awaitable[None]]) -> None:
        with self._run:
            # Unless it gets to an ending, the turn was cancelled or goes on elsewhere.
            self._run.describe({"agentengine.status": "interrupted"})
            if self._run.is_recording:
                self._show_answered_waits()
            await work()

    def begin_trace(self, rules: Rules | None, settings: EngineSettings) -> TurnTrace | None:
        """Once the policies are known. Gives None unless the run's spans are exported."""
        if self._run.is_recording:
            redactor = Redactor(self._transcript, rules, settings)
            self._trace = TurnTrace(self._execution, self._transcript, redactor, self._enclosing)
        return self._trace

    def end_app_spans(self, error_code: str = "") -> list[Statement]:
        """End those that the code has left open. Gives what to write with the turn's ending."""
        return list(self._trace.end_app_spans(str(error_code))) if self._trace else []

    def ended(self, status: str, error_code: str = "", answer: str | None = None) -> None:
        """Once that is durable."""
        if self._trace:
            self._run.describe(self._trace.content_of_turn(error_code, answer))
        self._run.describe({"agentengine.status": status})
        if error_code:
            self._run.fail(str(error_code))
        if status == "suspended":
            metrics.suspensions.record(1, self._execution.app)
        else:
            metrics.turn_ended(self._execution, status, error_code)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        before = self._execution.attempts
        span = self._attempt = Span("attempt", self._execution.id, self._run.trace, "CLIENT")
        span.make_current()
        span.describe({"agentengine.attempt": before + 1})
        if span.is_recording:
            self._replayable = {
                each.path for each in self._activities.values() if each.status not in UNFINISHED
            }
        try:
            yield
        except StreamLost as lost:
            if self._execution.attempts == before:
                # No runtime took it, so there was no attempt.
                self._attempt = self._run
                self._run.make_current()
            elif not isinstance(lost, HandedOver):
                span.fail("runtime_lost")
                metrics.attempts_lost.record(1, self._execution.app)
            raise
        finally:
            for path in list(self._agents):
                self._end(self._agents.pop(path), self._activities[path])
            if self._attempt is span:
                span.end()

    def replied(self, activity: Activity) -> None:
        """The runtime is told how an activity stands."""
        if not self._run.is_recording or activity.kind in _WITHOUT_CALL:
            return
        if activity.path in self._replayable:
            self._replayable.remove(activity.path)
            spans.end_activity(self._start(activity), activity, self._execution, replayed=True)
        elif activity.kind in _PARENTS and activity.status == "running":
            self._agents.setdefault(activity.path, self._start(activity))

    @contextlib.contextmanager
    def working_on(self, activity: Activity) -> Iterator[None]:
        """Around the task that takes an activity further, or finds it done."""
        is_recorded = activity.kind == "model" and activity.status not in (*UNFINISHED, "held")
        if (
            activity.path in self._counted
            or activity.error_code
            or is_recorded
            or activity.kind in _WITHOUT_CALL
        ):
            yield
            if activity.kind in ("approval", *DURABLE_WAITS) and activity.details.in_workflow:
                self._show_wait(self._activities[activity.path])
            return
        # A held response was counted when it came.
        released, agent = activity.status == "held", activity.kind in _PARENTS
        span = None if released or agent else self._start(activity)
        if span:
            span.make_current()
        # A tool's outcome is left for the next owner to count, unless its event has been recorded too.
        is_ours = activity.kind == "model"
        try:
            yield
            is_ours = True
        finally:
            recorded = self._activities.get(activity.path)
            if is_ours and recorded and recorded.status not in UNFINISHED:
                if not released:
                    self._count(recorded, span or self._agents.pop(activity.path, None))
                if recorded.kind == "model":
                    self._count_refused_calls(recorded)
            elif span:
                span.fail("interrupted")
                self._end(span, recorded or activity)

    def _count(self, activity: Activity, span: Span | None = None) -> None:
        if activity.kind != "model":
            self._counted.add(activity.path)
        if activity.kind != "run":
            metrics.call_ended(self._execution.app, activity)
        self._end(span or self._start(activity), activity)

    def _end(self, span: Span, activity: Activity) -> None:
        if self._trace:
            span.describe(self._trace.content_of(activity))
        spans.end_activity(span, activity, self._execution)

    def _count_refused_calls(self, model: Activity) -> None:
        """Those that fail as the response is read, and so never get a task."""
        for path in model.details.calls:
            if self._activities[path].status not in UNFINISHED:
                self._count(self._activities[path])

    def _start(self, activity: Activity) -> Span:
        return spans.of_activity(activity, self._app_span_of(activity) or self._enclosing(activity.scope)[1])

    def _app_span_of(self, activity: Activity) -> Span | None:
        return self._trace.app_span_of(activity) if self._trace else None

    def _enclosing(self, scope: str) -> tuple[str, Span]:
        """The innermost run or agent tool around a scope, with its path, or else the attempt."""
        while scope and scope not in self._agents:
            scope = scope.rpartition("/")[0]
        return scope, self._agents.get(scope, self._attempt)

    def _show_answered_waits(self) -> None:
        """Those whose answers nothing has acted on yet, which are why this run began."""
        for wait in self._activities.values():
            if wait.kind in APPROVALS and not (wait.kind == "approval" and wait.details.in_workflow):
                awaited = self._activities[wait.parent_path]
                if awaited.status in ("pending", "held"):
                    self._show_wait(wait)

    def _show_wait(self, wait: Activity) -> None:
        if wait.ended_at:
            span = spans.of_activity(wait, self._app_span_of(wait) or self._run, wait.started_at)
            spans.end_activity(span, wait, self._execution)
