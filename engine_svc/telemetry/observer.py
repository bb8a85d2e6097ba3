"""Makes the spans and metrics of one executor, and tells new activities from replayed ones."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.executions import APPROVALS, DURABLE_WAITS, INTERRUPT_KINDS, UNLISTED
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

# These kinds have other activities under them, so their spans outlast a single task.
_PARENT_KINDS = ("agent", "run", "workflow")
_KINDS_WITHOUT_CALL = (*UNLISTED, *INTERRUPT_KINDS, *DURABLE_WAITS)


class Observer:
    """Receives an executor's progress, and turns it into spans and metrics.

    A call is counted in the metrics once, however many attempts and owners replay it.
    """

    def __init__(self, execution: WholeExecution, transcript: Transcript) -> None:
        self._execution, self._transcript = execution, transcript
        self._trace: TurnTrace | None = None
        self._activities = transcript.activities
        # The paths of the calls that have been counted. A call's event or sequence shows that, and its status
        # does not, since a pod may have recorded an outcome that no owner has seen yet.
        self._counted = {event.path for event in transcript.events if event.kind == "tool_result"}
        self._counted |= {path for path, each in self._activities.items() if each.sequence}
        self._executor_span = self._attempt_span = spans.executor_span(execution)
        # For the present attempt: the finished activities that it has yet to replay, and the open spans of
        # its agent tools and runs.
        self._replayable: set[str] = set()
        self._parent_spans: dict[str, Span] = {}

    async def run(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run the executor's `work` inside the executor's span."""
        with self._executor_span:
            # This status remains only if the executor reports no ending: the turn was cancelled, or continues
            # on another engine.
            self._executor_span.describe({"agentengine.status": "interrupted"})
            if self._executor_span.is_recording:
                self._export_answered_waits()
            await work()

    def begin_trace(self, rules: Rules | None, settings: EngineSettings) -> TurnTrace | None:
        """Create the turn's trace once its policies are known. Return None unless spans are exported."""
        if self._executor_span.is_recording:
            redactor = Redactor(self._transcript, rules, settings)
            self._trace = TurnTrace(self._execution, self._transcript, redactor, self._enclosing_span)
        return self._trace

    def end_app_spans(self, error_code: str = "") -> list[Statement]:
        """End the spans that the app's code left open. Return the statements to write with the turn's end."""
        return list(self._trace.end_app_spans(str(error_code))) if self._trace else []

    def on_end(self, status: str, error_code: str = "", answer: str | None = None) -> None:
        """Record that the turn has ended or suspended. Call this once that is durable."""
        if self._trace:
            self._executor_span.describe(self._trace.content_of_turn(error_code, answer))
        self._executor_span.describe({"agentengine.status": status})
        if error_code:
            self._executor_span.fail(str(error_code))
        if status == "suspended":
            metrics.suspensions.record(1, self._execution.app)
        else:
            metrics.turn_ended(self._execution, status, error_code)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Put one attempt in a span of its own, and count it if it loses its runtime."""
        before = self._execution.attempts
        span = self._attempt_span = Span("attempt", self._execution.id, self._executor_span.trace, "CLIENT")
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
                self._attempt_span = self._executor_span
                self._executor_span.make_current()
            elif not isinstance(lost, HandedOver):
                span.fail("runtime_lost")
                metrics.attempts_lost.record(1, self._execution.app)
            raise
        finally:
            for path in list(self._parent_spans):
                self._end_span(self._parent_spans.pop(path), self._activities[path])
            if self._attempt_span is span:
                span.end()

    def on_reply(self, activity: Activity) -> None:
        """Record that the runtime has been sent an activity's state.

        A finished activity gets a span that is marked as replayed. A running agent tool or run gets an open
        one.
        """
        if not self._executor_span.is_recording or activity.kind in _KINDS_WITHOUT_CALL:
            return
        if activity.path in self._replayable:
            self._replayable.remove(activity.path)
            spans.end_activity(self._start_span(activity), activity, self._execution, replayed=True)
        elif activity.kind in _PARENT_KINDS and activity.status == "running":
            self._parent_spans.setdefault(activity.path, self._start_span(activity))

    @contextlib.contextmanager
    def observe_activity(self, activity: Activity) -> Iterator[None]:
        """Wrap the task that runs an activity, or finds it finished.

        A new call gets a span and is counted.
        """
        is_recorded = activity.kind == "model" and activity.status not in (*UNFINISHED, "held")
        if (
            activity.path in self._counted
            or activity.error_code
            or is_recorded
            or activity.kind in _KINDS_WITHOUT_CALL
        ):
            yield
            if activity.kind in ("approval", *DURABLE_WAITS) and activity.details.in_workflow:
                self._export_wait(self._activities[activity.path])
            return
        # A held response was counted when it came.
        released, is_parent = activity.status == "held", activity.kind in _PARENT_KINDS
        span = None if released or is_parent else self._start_span(activity)
        if span:
            span.make_current()
        # A tool's outcome is left for the next owner to count, unless its event has been recorded too.
        should_count = activity.kind == "model"
        try:
            yield
            should_count = True
        finally:
            recorded = self._activities.get(activity.path)
            if should_count and recorded and recorded.status not in UNFINISHED:
                if not released:
                    self._record_end(recorded, span or self._parent_spans.pop(activity.path, None))
                if recorded.kind == "model":
                    self._record_rejected_calls(recorded)
            elif span:
                span.fail("interrupted")
                self._end_span(span, recorded or activity)

    def _record_end(self, activity: Activity, span: Span | None = None) -> None:
        """Count an activity that has ended, and end its span."""
        if activity.kind != "model":
            self._counted.add(activity.path)
        if activity.kind != "run":
            metrics.call_ended(self._execution.app, activity)
        self._end_span(span or self._start_span(activity), activity)

    def _end_span(self, span: Span, activity: Activity) -> None:
        if self._trace:
            span.describe(self._trace.content_of(activity))
        spans.end_activity(span, activity, self._execution)

    def _record_rejected_calls(self, model: Activity) -> None:
        """Count the calls that ended as the model's response was read, and so never get a task."""
        for path in model.details.calls:
            if self._activities[path].status not in UNFINISHED:
                self._record_end(self._activities[path])

    def _start_span(self, activity: Activity) -> Span:
        return spans.activity_span(
            activity, self._app_span_of(activity) or self._enclosing_span(activity.scope)[1]
        )

    def _app_span_of(self, activity: Activity) -> Span | None:
        return self._trace.app_span_of(activity) if self._trace else None

    def _enclosing_span(self, scope: str) -> tuple[str, Span]:
        """Return the path and span of the innermost run or agent tool around a scope, or of the attempt."""
        while scope and scope not in self._parent_spans:
            scope = scope.rpartition("/")[0]
        return scope, self._parent_spans.get(scope, self._attempt_span)

    def _export_answered_waits(self) -> None:
        """Export the approvals and reviews whose answers resumed the turn, and have yet to be acted on."""
        for wait in self._activities.values():
            if wait.kind in APPROVALS and not (wait.kind == "approval" and wait.details.in_workflow):
                awaited = self._activities[wait.parent_path]
                if awaited.status in ("pending", "held"):
                    self._export_wait(wait)

    def _export_wait(self, wait: Activity) -> None:
        if wait.ended_at:
            span = spans.activity_span(wait, self._app_span_of(wait) or self._executor_span, wait.started_at)
            spans.end_activity(span, wait, self._execution)
