"""The OpenTelemetry side of `tracing.Span`. This module is imported only when a collector is named."""

import random
from contextvars import ContextVar

from opentelemetry import context, trace
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_W3C = TraceContextTextMapPropagator()
# The id that the next span must get, if its caller chose one.
_chosen_id = ContextVar("chosen_id", default="")


class IdGenerator(RandomIdGenerator):
    """Generates ids from the system's random source.

    The default generator draws from the `random` module's shared state, which the app may seed and rely on.
    """

    _random = random.SystemRandom()

    def generate_span_id(self) -> int:
        return int(chosen, 16) if (chosen := _chosen_id.get()) else self._random.randrange(1, 2**64)

    def generate_trace_id(self) -> int:
        return self._random.randrange(1, 2**128)


class OtelSpan:
    """An OpenTelemetry span that has started, with its W3C trace context as text in `trace`."""

    def __init__(self, span: trace.Span) -> None:
        self.span = span
        self._context = trace.set_span_in_context(span, context.Context())
        headers: dict[str, str] = {}
        _W3C.inject(headers, self._context)
        self.trace = " ".join(headers.values())

    def fail(self, error_type: str) -> None:
        self.span.set_attribute("error.type", error_type)
        self.span.set_status(trace.StatusCode.ERROR)

    def make_current(self) -> None:
        context.attach(self._context)


class SpanRecorder:
    """Starts OpenTelemetry spans from trace contexts that are given as text."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    def start(
        self, name: str, parent: str, kind: str, started_at: int | None, link: str, span_id: str
    ) -> OtelSpan:
        links = [trace.Link(trace.get_current_span(_parse_context(link)).get_span_context())] if link else []
        start_time = started_at and started_at * 1000
        token = _chosen_id.set(span_id)
        span = self._tracer.start_span(
            name, _parse_context(parent), trace.SpanKind[kind], links=links, start_time=start_time
        )
        _chosen_id.reset(token)
        return OtelSpan(span)


def _parse_context(trace_context: str) -> context.Context:
    return _W3C.extract(dict(zip(("traceparent", "tracestate"), trace_context.split(" ", 1), strict=False)))
