"""An OTLP receiver on loopback, for gRPC and for HTTP, and a reader of /metrics."""

import secrets
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as metrics_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as traces_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.support.stack import until

PLAIN_TURN = """
        engine: invoke_workflow shop
          engine: attempt
            runtime: invoke_agent desk
            engine: chat scripted
              toolpod: run_model scripted
        """

IMPLIED = {"agentengine_app": "shop", "gen_ai_operation_name": "chat", "gen_ai_provider_name": "openai"}


def scrape(stack):
    """Each sample by its name and the values of its labels, but for buckets and times."""
    response = stack.http.get("/metrics")
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    samples = Counter()
    for family in text_string_to_metric_families(response.text):
        for name, labels, value, *_ in family.samples:
            if not name.endswith(("_bucket", "_seconds_sum")):
                values = [text for label, text in sorted(labels.items()) if text != IMPLIED.get(label, "")]
                samples[" ".join([name, *values])] = value
    return samples


def caller(flags="01"):
    """The headers of a client that is in a trace."""
    return {
        "traceparent": f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-{flags}",
        "tracestate": "shop=1",
    }


def named(spans, name):
    return [span for span in spans if span.name == name]


@dataclass
class Span:
    service: str
    name: str
    trace_id: str
    id: str
    parent: str
    attributes: dict
    raw: object

    @property
    def error(self):
        assert ("error.type" in self.attributes) == (
            self.raw.status.code == self.raw.status.STATUS_CODE_ERROR
        )
        return self.attributes.get("error.type")

    def label(self):
        marks = ["replayed" * self.attributes.get("agentengine.replayed", False), self.error]
        return " ".join(
            [f"{self.service.removeprefix('agentengine-')}:", self.name, *(f"({m})" for m in marks if m)]
        )


def as_dict(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


def outline(spans):
    """The spans as an indented tree. One whose parent has not arrived stands at the margin."""
    ids = {span.id for span in spans}
    ordered = sorted(spans, key=lambda span: span.raw.start_time_unix_nano)

    def lines(span, depth):
        yield "  " * depth + span.label()
        for child in ordered:
            if child.parent == span.id:
                yield from lines(child, depth + 1)

    return [line for span in ordered if span.parent not in ids for line in lines(span, 0)]


class Collector:
    def __init__(self):
        self.requests = []
        self.headers = []
        # The path of each request over HTTP.
        self.paths = []
        # While this is clear, requests are left unanswered.
        self.answering = threading.Event()
        self.answering.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                collector.paths.append(self.path)
                kinds = {
                    "traces": traces.ExportTraceServiceRequest,
                    "metrics": metrics.ExportMetricsServiceRequest,
                }
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector._take(kinds[self.path.rpartition("/v1/")[2]].FromString(body), self.headers.items())
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        class Service:
            def __init__(self, response):
                self.response = response

            def Export(self, request, context):
                collector._take(request, context.invocation_metadata())
                return self.response

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._grpc = grpc.server(ThreadPoolExecutor(8))
        traces_grpc.add_TraceServiceServicer_to_server(
            Service(traces.ExportTraceServiceResponse()), self._grpc
        )
        metrics_grpc.add_MetricsServiceServicer_to_server(
            Service(metrics.ExportMetricsServiceResponse()), self._grpc
        )
        self.grpc_url = f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        self.http_url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.answering.set()
        self._grpc.stop(0).wait()
        self._http.shutdown()
        self._http.server_close()

    def _take(self, request, headers):
        self.headers.append({key.lower(): value for key, value in headers})
        self.requests.append(request)
        self.answering.wait()

    def spans(self):
        return [
            Span(
                as_dict(resource.resource.attributes)["service.name"],
                span.name,
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                as_dict(span.attributes),
                span,
            )
            for request in list(self.requests)
            for resource in getattr(request, "resource_spans", [])
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    def trace_of(self, execution_id):
        """Every span of the one trace that the execution's spans are in."""
        spans = self.spans()
        ids = {
            span.trace_id for span in spans if span.attributes.get("agentengine.execution.id") == execution_id
        }
        assert len(ids) <= 1, "the turn is in several traces"
        return [span for span in spans if span.trace_id in ids]

    def of_ended_turn(self, execution_id, *names, runs=1):
        """The trace, once all of the engine's spans have come, and one of each of these names."""

        def arrived():
            spans = self.trace_of(execution_id)
            has_runs = len(named(spans, "invoke_workflow shop")) >= runs
            return has_runs and all(named(spans, name) for name in names) and spans

        return until(arrived, timeout=20)

    def expect(self, execution_id, expected):
        """Wait for the trace to have this outline, and give its spans."""
        lines = [line.removeprefix(" " * 8) for line in expected.strip("\n").rstrip().splitlines()]
        try:
            until(lambda: outline(self.trace_of(execution_id)) == lines, timeout=20)
        finally:
            assert (found := outline(self.trace_of(execution_id))) == lines, "\n".join(["", *found])
        return self.trace_of(execution_id)

    def metrics(self):
        """The latest of each, by name."""
        return {
            metric.name: metric
            for request in list(self.requests)
            for resource in getattr(request, "resource_metrics", [])
            for scope in resource.scope_metrics
            for metric in scope.metrics
        }
