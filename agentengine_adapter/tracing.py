"""Replaces the SDK's trace provider, and passes the app's own traces and custom spans to the service.

The platform has its own spans for agents, model calls and tools, so the SDK's are not made.
"""

import contextlib
import json
from contextvars import ContextVar, Token
from typing import Any, Protocol

import agents
import pydantic
from agents import CustomSpanData, RunConfig, Span, Trace
from agents.tracing import TracingConfig, get_trace_provider
from agents.tracing.provider import DefaultTraceProvider, SynchronousMultiTracingProcessor
from agents.tracing.spans import NoOpSpan, SpanImpl
from agents.tracing.traces import NoOpTrace, TraceImpl

from agentengine._internal.telemetry.content import MAX_READ_BYTES, omission_note
from agentengine._internal.text import valid_text
from agentengine._internal.wire.common_pb2 import AppSpan
from agentengine_adapter import sdk_internals

_MAX_NAME_LENGTH = 256


class SpanSink(Protocol):
    """Receives the spans of one attempt in the runtime, or of one call in a tool pod's worker."""

    is_recording: bool

    def new_id(self, name: str) -> str:
        """Return 32 hex digits that identify the next span or trace with this name."""

    def is_replaying(self) -> bool: ...

    def takes_content(self) -> bool: ...

    def send(self, span: AppSpan) -> None:
        """Report a span. This is called when it starts, and again when it has ended."""


span_sink: ContextVar[SpanSink | None] = ContextVar("span_sink", default=None)
# The id of the app's innermost span that the running code is in.
enclosing_span = ContextVar("enclosing_span", default="")


class _AppSpan(Protocol):
    def describe(self, span: AppSpan, with_content: bool) -> None: ...


class _Reporter(SynchronousMultiTracingProcessor):
    """The only processor of one trace or span. It reports to the sink, and to the app's processors."""

    def __init__(self, sink: SpanSink, processors: list[agents.TracingProcessor], name: str) -> None:
        """A trace or a span with an empty `name` is not exported."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.set_processors(processors)
        self._sink, self._name = sink, valid_text(str(name))[:_MAX_NAME_LENGTH]
        self._id, self._parent = sink.new_id(f"named {self._name}")[:16], ""
        self._is_exported = bool(name) and sink.is_recording
        self._token: Token[str] | None = None
        self._has_announced_start = False
        self.error_type = ""

    def on_trace_start(self, trace: Trace) -> None:
        if self._start():
            super().on_trace_start(trace)

    def on_span_start(self, span: Span[Any]) -> None:
        if self._start():
            super().on_span_start(span)

    def on_trace_end(self, trace: Any) -> None:
        if self._end(trace):
            if not self._has_announced_start:
                super().on_trace_start(trace)
            super().on_trace_end(trace)

    def on_span_end(self, span: Any) -> None:
        if self._end(span):
            if not self._has_announced_start:
                super().on_span_start(span)
            super().on_span_end(span)

    def _start(self) -> bool:
        """Report the start. Return whether to tell the app's processors, which are not told of a replay."""
        if self._is_exported:
            self._parent = self._parent or enclosing_span.get()
            self._sink.send(AppSpan(id=self._id, parent=self._parent, name=self._name))
        self._has_announced_start = not self._sink.is_replaying()
        return self._has_announced_start

    def _end(self, source: _AppSpan) -> bool:
        """Report the end. Return whether to tell the app's processors."""
        if self._is_exported:
            span = AppSpan(id=self._id, name=self._name, has_ended=True, error_type=self.error_type)
            source.describe(span, self._sink.takes_content() and not self._sink.is_replaying())
            self._sink.send(span)
        return not self._sink.is_replaying()

    def set_parent(self, parent: "_Reporter") -> None:
        self._parent = parent._id if parent._is_exported else ""

    def enter(self) -> None:
        if self._is_exported and not self._token:
            self._token = enclosing_span.set(self._id)

    def leave(self) -> None:
        token, self._token = self._token, None
        # `reset` fails if a generator is closed by a different task from the one that entered the span.
        with contextlib.suppress(ValueError):
            if token:
                enclosing_span.reset(token)


class _Reported:
    """A mixin for traces and custom spans, which sets `enclosing_span` and notes errors."""

    reporter: _Reporter

    def start(self, mark_as_current: bool = False) -> None:
        super().start(mark_as_current)  # type: ignore[misc]
        if mark_as_current:
            self.reporter.enter()

    def finish(self, reset_current: bool = False) -> None:
        if reset_current:
            self.reporter.leave()
        super().finish(reset_current)  # type: ignore[misc]

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        # A cancel is not an `Exception`, so it does not count as a failure.
        if isinstance(error, Exception):
            self.reporter.error_type = type(error).__name__
        self.reporter.leave()
        super().__exit__(kind, error, traceback)  # type: ignore[misc]


class _Trace(_Reported, TraceImpl):
    def describe(self, span: AppSpan, with_content: bool) -> None:
        span.trace_id, span.group_id = valid_text(str(self.trace_id)), valid_text(str(self.group_id or ""))
        span.metadata = _as_json(self.metadata)


class _CustomSpan(_Reported, SpanImpl[Any]):
    def describe(self, span: AppSpan, with_content: bool) -> None:
        if self.error:
            span.error_type = span.error_type or "span_error"
        if with_content:
            span.data, span.error = _as_json(self.span_data.data), _as_json(self.error)


class _DisabledTrace(NoOpTrace):
    """A trace that the code has disabled. Unlike a plain no-op, it hides all spans and content under it."""


class _DisabledSpan(NoOpSpan[Any]):
    """A span that the code has disabled, which hides all spans and content under it."""


class _Provider(DefaultTraceProvider):
    """Creates traces and custom spans that report to `span_sink`. Outside a turn, nothing is traced."""

    def is_disabled(self) -> bool:
        """Always return True, or a realtime session would have OpenAI's server trace it."""
        return True

    def is_switched_off(self) -> bool:
        return super().is_disabled()

    def gen_trace_id(self) -> str:
        return f"trace_{sink.new_id('trace')}" if (sink := span_sink.get()) else super().gen_trace_id()

    def gen_span_id(self) -> str:
        return f"span_{sink.new_id('span')[:24]}" if (sink := span_sink.get()) else super().gen_span_id()

    def create_trace(
        self,
        name: str,
        trace_id: str | None = None,
        group_id: str | None = None,
        metadata: dict[str, Any] | None = None,
        disabled: bool = False,
        tracing: TracingConfig | None = None,
    ) -> Trace:
        sink = span_sink.get()
        if disabled:
            return _DisabledTrace()  # type: ignore[no-untyped-call]
        if sink is None or self.is_switched_off():
            return NoOpTrace()  # type: ignore[no-untyped-call]
        # The Runner makes a default trace for any run that has none. That one is not exported, since the
        # platform's own trace shows all that it would.
        is_default = name == RunConfig.workflow_name and not (trace_id or group_id or metadata)
        reporter = _Reporter(sink, list(self.get_processors()), "" if is_default else name)
        trace = _Trace(name, trace_id or self.gen_trace_id(), group_id, metadata, reporter)
        trace.reporter = reporter
        return trace

    def create_span(
        self,
        span_data: Any,
        span_id: str | None = None,
        parent: Trace | Span[Any] | None = None,
        disabled: bool = False,
    ) -> Span[Any]:
        sink = span_sink.get()
        is_custom = isinstance(span_data, CustomSpanData)
        if (disabled and is_custom) or (_disables(parent) if parent else is_disabled_here()):
            return _DisabledSpan(span_data)
        if sink is None or not is_custom or self.is_switched_off():
            return NoOpSpan(span_data)
        reporter = _Reporter(sink, list(self.get_processors()), span_data.name or "custom")
        if isinstance(parent, _Reported):
            reporter.set_parent(parent.reporter)
        enclosing = parent or self.get_current_span()
        trace_source = enclosing if isinstance(enclosing, _Reported) else self.get_current_trace()
        span = _CustomSpan(
            trace_source.trace_id if trace_source else self.gen_trace_id(),
            span_id or self.gen_span_id(),
            enclosing.span_id if isinstance(enclosing, _CustomSpan) else None,
            reporter,
            span_data,
            None,
        )
        span.reporter = reporter
        return span


def install() -> None:
    agents.set_trace_provider(_Provider())
    sdk_internals.stop_trace_export()


def is_replaced() -> bool:
    """Return whether the app has installed a provider that traces by itself.

    Call this outside a turn, where the platform's provider traces nothing.
    """
    return agents.trace("probe").trace_id != "no-op"


def is_switched_off() -> bool:
    """Return whether the app has turned off all of the SDK's tracing."""
    return isinstance(provider := get_trace_provider(), _Provider) and provider.is_switched_off()


def is_disabled_here() -> bool:
    """Return whether the running code is in a run, a trace or a span that has tracing disabled."""
    return _disables(agents.get_current_trace()) or _disables(agents.get_current_span())


def _disables(parent: object) -> bool:
    return isinstance(parent, _DisabledTrace | _DisabledSpan)


def _as_json(value: object) -> str:
    """Return the value as JSON, or an empty string if it is empty or has no JSON form."""

    def plain(other: object) -> object:
        return other.model_dump(mode="json") if isinstance(other, pydantic.BaseModel) else str(other)

    # The app's own serializers run here, and may raise anything.
    with contextlib.suppress(Exception):
        if value:
            text = json.dumps(value, default=plain, skipkeys=True, ensure_ascii=False, separators=(",", ":"))
            return valid_text(text) if len(text) <= MAX_READ_BYTES else json.dumps(omission_note(len(text)))
    return ""
