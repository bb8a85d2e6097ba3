"""Exports spans and metrics over OTLP, from the OpenTelemetry SDK's own threads."""

import contextlib
import importlib
import importlib.metadata
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.metrics import Meter, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from agentengine._internal.telemetry import content, metrics, tracing
from agentengine._internal.telemetry.otel_spans import IdGenerator, SpanRecorder

log = logging.getLogger(__name__)

_SCOPE = "agentengine"
_FLUSH_SECONDS = 3
# A collector rejects a gRPC message over 4 MiB by default, and a batch of spans with content can be larger.
_REQUEST_BYTES = 1024 * 1024


class _SplittingExporter(SpanExporter):
    """Splits a batch into requests of about `_REQUEST_BYTES` each. After a failure, it drops the rest."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        first = size = 0
        for end, span in enumerate(spans, 1):
            values = (span.attributes or {}).values()
            size += sum(len(each.encode(errors="replace")) for each in values if isinstance(each, str))
            if size >= _REQUEST_BYTES or end == len(spans):
                if self._exporter.export(spans[first:end]) != SpanExportResult.SUCCESS:
                    return SpanExportResult.FAILURE
                first, size = end, 0
        return SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        self._exporter.shutdown()


class _TracerProvider(TracerProvider):
    """A tracer provider that turns off the MCP SDK's spans."""

    def get_tracer(self, instrumenting_module_name: str, *args: Any, **kwargs: Any) -> trace.Tracer:
        # Those spans would quote servers' errors. The MCP SDK still passes the trace context to its servers.
        if instrumenting_module_name == "mcp-python-sdk":
            return trace.NoOpTracer()
        return super().get_tracer(instrumenting_module_name, *args, **kwargs)


@contextlib.contextmanager
def export_telemetry(role: str, trace_transport: str | None, metric_transport: str | None) -> Iterator[None]:
    """Export spans and metrics while the `with` block lasts. A transport of None turns that signal off."""
    service_attributes = {
        "service.name": f"agentengine-{role}",
        "service.version": importlib.metadata.version("open-agent-engine"),
        "service.instance.id": f"{socket.gethostname()}:{os.getpid()}",
    }
    resource = Resource.create(service_attributes).merge(OTELResourceDetector().detect())
    shutdowns: list[Callable[[], object]] = []
    if trace_transport:
        if content.is_captured() and role == "engine":
            log.info("Spans have message content and user ids, as %s asks", content.CONTENT_VARIABLE)
        spans = _TracerProvider(resource=resource, shutdown_on_exit=False, id_generator=IdGenerator())
        exporter = _SplittingExporter(_exporter_module(trace_transport, "trace").OTLPSpanExporter())
        spans.add_span_processor(BatchSpanProcessor(exporter))
        # Make it the global provider, so that the app's own spans are exported too.
        trace.set_tracer_provider(spans)
        tracing.recorder = SpanRecorder(spans.get_tracer(_SCOPE))
        shutdowns.append(spans.shutdown)
    if metric_transport and metrics.registry:
        reader = PeriodicExportingMetricReader(
            _exporter_module(metric_transport, "metric").OTLPMetricExporter()
        )
        meters = MeterProvider([reader], resource, shutdown_on_exit=False)
        for metric in metrics.registry:
            _add_instrument(metric, meters.get_meter(_SCOPE))
        shutdowns.append(meters.shutdown)
    try:
        yield
    finally:
        _flush(shutdowns)


def _exporter_module(transport: str, signal: str) -> Any:
    """Import the exporter module for this transport and signal alone, because each is slow to load."""
    return importlib.import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{signal}_exporter")


def _add_instrument(metric: metrics.Metric, meter: Meter) -> None:
    """Create the OpenTelemetry instrument for a metric, and connect the metric to it."""
    name, unit, description = metric.name, metric.unit, metric.description
    if metric.read:
        meter.create_observable_gauge(
            name, [lambda _: [Observation(metric.read())] if metric.read else []], unit, description
        )
    elif metric.bounds:
        metric.forward = meter.create_histogram(
            name, unit, description, explicit_bucket_boundaries_advisory=metric.bounds
        ).record
    else:
        metric.forward = meter.create_counter(name, unit, description).add


def _flush(shutdowns: list[Callable[[], object]]) -> None:
    """Shut the providers down, which sends their last data, and wait at most `_FLUSH_SECONDS`.

    Each runs in a daemon thread that can be abandoned, because an exporter would wait much longer for a
    collector.
    """
    threads = [threading.Thread(target=shutdown, daemon=True) for shutdown in shutdowns]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + _FLUSH_SECONDS
    for thread in threads:
        thread.join(deadline - time.monotonic())
    if any(thread.is_alive() for thread in threads):
        log.warning("The collector did not take the last spans and metrics within %d s", _FLUSH_SECONDS)
