"""Exports the traces and custom spans that a tool or a step makes with the SDK."""

import secrets

import agents

from agentengine._internal.telemetry import content, tracing
from agentengine._internal.wire.common_pb2 import AppSpan
from agentengine_adapter.tracing import span_sink
from toolpod_svc.workers import messages
from toolpod_svc.workers.failures import ErrorFormatter


class CallSpans:
    """The `SpanSink` of one call. Its spans go under the pod's span for that call."""

    def __init__(self, call: messages.CallSpec) -> None:
        self._call = call
        self._spans: dict[str, tracing.Span] = {}
        self.is_recording = tracing.recorder is not None and bool(call.trace)

    def enter(self) -> None:
        """Make this the current context's sink, and give a tool a current span, as the SDK does."""
        span_sink.set(self)
        call = self._call
        if call.tracing_disabled:
            agents.custom_span(call.name, disabled=True).start(mark_as_current=True)
        elif not call.is_step:
            agents.function_span(call.name).start(mark_as_current=True)

    def new_id(self, name: str) -> str:
        return secrets.token_hex(16)

    def is_replaying(self) -> bool:
        return False

    def takes_content(self) -> bool:
        return self._call.shows_span_data

    def send(self, span: AppSpan) -> None:
        call = self._call
        if not span.has_ended:
            parent = self._spans[span.parent].trace if span.parent in self._spans else call.trace
            self._spans[span.id] = tracing.Span("custom", call.request.execution_id, parent)
        elif ended := self._spans.pop(span.id, None):
            redact = ErrorFormatter(call).redact
            ended.describe(content.app_span_attributes(span, redact), content.for_span(span.name, redact))
            if span.error_type:
                ended.fail(span.error_type)
            ended.end()
