"""Passes the app's own traces and custom spans to the engine, which exports each of them once."""

import hashlib

from agentengine._internal.telemetry.content import MAX_APP_SPANS
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import AppSpan
from agentengine_adapter import tracing
from runtime_svc.scheduling import scopes
from runtime_svc.state.attempt_context import AttemptContext

# The most span content, in characters, that is sent between two outcomes. The engine redacts all that arrives
# together in one go, and its other turns wait meanwhile.
_MAX_CONTENT_BETWEEN_OUTCOMES = 4 * 1024 * 1024


class AttemptSpans:
    """The `SpanSink` of one attempt."""

    def __init__(self, attempt: AttemptContext) -> None:
        self._attempt, self._scheduler = attempt, attempt.scheduler
        self.is_recording = attempt.start.is_traced
        self._started_count = 0
        self._open_ids: set[str] = set()
        # The size of the content that has been sent since the outcome with this sequence number.
        self._sequence = self._size = 0

    def new_id(self, name: str) -> str:
        """Return an id that a replay repeats, so that the engine recognizes the span."""
        # Spans are numbered by name, and from the last outcome. So a span that the code skips on replay, or
        # makes only on a retry, does not change the ids of the others.
        path = scopes.current().next_path(f"span@{self._scheduler.last_sequence} {name}")
        return hashlib.sha256(f"{self._attempt.start.execution_id}/{path}".encode()).hexdigest()[:32]

    def is_replaying(self) -> bool:
        """Return whether the attempt is replaying or has ended.

        The code of an ended attempt is only being cancelled, and the next attempt continues its spans.
        """
        return self._scheduler.is_replaying or self._scheduler.has_ended

    def takes_content(self) -> bool:
        # `is_switched_off` is not checked. Apps switch off all tracing only to stop the export to OpenAI, so
        # that says nothing about content.
        is_hidden = tracing.is_disabled_here() or scopes.current().hides_content
        return self._attempt.start.traces_content and not is_hidden

    def send(self, span: AppSpan) -> None:
        self._attempt.call_on_loop(self._send, wire.Mark(scope=scopes.current().path, span=span))

    def _send(self, mark: wire.Mark) -> None:
        """Send the start or the end of a span. Spans beyond `MAX_APP_SPANS` are dropped."""
        span = mark.span
        if not span.has_ended and self._started_count < MAX_APP_SPANS:
            self._started_count += 1
            self._open_ids.add(span.id)
        elif span.id in self._open_ids:
            self._open_ids.remove(span.id)
            self._limit_content(span)
        else:
            return
        self._scheduler.mark(mark)

    def _limit_content(self, span: AppSpan) -> None:
        if self._sequence != self._scheduler.last_sequence:
            self._sequence, self._size = self._scheduler.last_sequence, 0
        self._size += len(span.data) + len(span.error) + len(span.metadata)
        if self._size > _MAX_CONTENT_BETWEEN_OUTCOMES:
            span.data = span.error = span.metadata = ""
