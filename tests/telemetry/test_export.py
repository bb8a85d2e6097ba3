"""Export over gRPC from replicas that log JSON, and what happens as they or the collector go."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest
from starlette.responses import JSONResponse

from agentengine._internal.errors import SetupError
from agentengine._internal.telemetry.collector import exporting, transport_of
from agentengine_testing import Call
from tests.mcp_tools.library import library
from tests.mcp_tools.servers import Served
from tests.support.cluster import Cluster
from tests.support.stack import until
from tests.telemetry.collector import Collector, named
from tests.telemetry.conftest import APP

GRPC_CORE_LINE = re.compile(r"[IWE]\d{4} |WARNING: All log messages before absl")


def refuse_calls(seen):
    error = {"code": -32602, "message": "private"}
    return seen.method == "tools/call" and JSONResponse(
        {"jsonrpc": "2.0", "id": seen.message["id"], "error": error}
    )


@pytest.fixture(scope="module")
def lib():
    served = Served(library(), refuse_calls)
    yield served
    served.stop()


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def started(tmp_path_factory, collector, lib, postgres):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.grpc_url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=shop",
        # So that only a full batch or a shutdown sends anything.
        "OTEL_BSP_SCHEDULE_DELAY": "3600000",
        "OTEL_METRIC_EXPORT_INTERVAL": "3600000",
    }
    manifest = APP | {"mcp": {"servers": {"lib": {"url": lib.url, "allowed_tools": ["find"]}}}}
    dotenv = "".join(f"{name}={value}\n" for name, value in env.items())
    folder, store = tmp_path_factory.mktemp("cluster"), postgres.create_database()
    cluster = Cluster(folder, (2, 1, 1), manifest, dotenv, lease_seconds=2, drain_seconds=0.1, store=store)
    for replica in cluster.services:
        replica.settings["log_format"] = "json"
    with cluster:
        yield cluster


def stop(*replicas):
    for replica in replicas:
        replica.signal(signal.SIGTERM)
    assert [replica.wait() for replica in replicas] == [0] * len(replicas)


def test_a_takeover_stays_in_the_trace_and_shutdown_sends_all_of_it(started, collector, lib):
    cluster = started
    first, second = cluster.engines
    cluster.script(
        Call("lib__find", {"title": "Emma"}),
        Call("hold", {"gate": "a"}),
        Call("search_async", {"text": 'a"\n{"level": "forged"}'}),
        "Done.",
    )
    execution_id = cluster.invoke(wait=False)["execution_id"]
    until(cluster.effects)
    assert collector.requests == []
    stop(first)
    until(lambda: second.said("Took over"))
    cluster.open_gate("a")
    assert cluster.via(second).settled(execution_id)["status"] == "completed"
    stop(second, *cluster.runtimes, *cluster.toolpods)

    spans = collector.trace_of(execution_id)
    runs = named(spans, "invoke_workflow shop")
    assert [run.attributes["agentengine.status"] for run in runs] == ["interrupted", "completed"]
    assert {span.parent for span in spans} - {span.id for span in spans} == {""}
    assert {span.service for span in spans} == {
        f"agentengine-{role}" for role in ("engine", "runtime", "toolpod")
    }
    assert [span.error for span in named(spans, "execute_tool hold")] == ["interrupted", None]
    assert collector.metrics()["agentengine.takeovers"].sum.data_points[0].as_int == 1
    assert {headers["x-team"] for headers in collector.headers} == {"shop"}

    (mcp_call,) = named(spans, "run_tool find")
    (seen,) = lib.seen("tools/call")
    assert seen.message["params"]["_meta"]["traceparent"].startswith(f"00-{mcp_call.trace_id}-{mcp_call.id}-")
    assert (mcp_call.error, "private" in str(collector.requests)) == ("tool_error", False)

    written = [line for replica in cluster.services for line in replica.log]
    lines = [json.loads(line) for line in written if not GRPC_CORE_LINE.match(line)]
    assert {line["service"] for line in lines} == {"engine", "runtime", "toolpod"}
    of_the_turn = {line["message"]: line for line in lines if line.get("execution_id") == execution_id}
    assert of_the_turn[f"Took over execution {execution_id}"]["trace_id"] == runs[0].trace_id
    own = of_the_turn["Nothing was found"]
    assert (own["level"], own["logger"], own["trace_id"]) == (
        "ERROR",
        "tests.telemetry.app",
        runs[0].trace_id,
    )
    assert own["exception"].endswith('LookupError: a"\n{"level": "forged"}')


def test_a_collector_that_never_answers_holds_up_no_turn_and_no_shutdown(started, collector):
    cluster = started
    collector.answering.clear()
    asked = len(collector.requests)
    engine = cluster.engines[0]
    for replica in (engine, *cluster.runtimes, *cluster.toolpods):
        replica.kill()
        replica.environ |= {"OTEL_BSP_SCHEDULE_DELAY": "10", "OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
        replica.start()
    for replica in (engine, *cluster.runtimes, *cluster.toolpods):
        replica.wait_serving()
    cluster.script("One.", Call("ping"), "Two.")
    cluster.invoke()
    until(lambda: len(collector.requests) >= asked + 3)

    assert cluster.invoke()["response"] == "Two."
    stop(*cluster.runtimes, *cluster.toolpods, engine)
    assert engine.said("The collector did not take the last spans")


@pytest.mark.parametrize(
    ("endpoint", "protocol", "fault"),
    [
        (
            "http://127.0.0.1:1",
            "http/json",
            "OTEL_EXPORTER_OTLP_PROTOCOL is 'http/json'.*grpc or http/protobuf",
        ),
        ("127.0.0.1:1", "", "OTEL_EXPORTER_OTLP_ENDPOINT is not an HTTP address"),
    ],
)
def test_a_setting_that_cannot_work_is_named(monkeypatch, endpoint, protocol, fault):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    with pytest.raises(SetupError, match=fault), exporting("engine"):
        pass


ONE_OF_EACH = """
from agentengine._internal.telemetry import collector, metrics, tracing

turns = metrics.Metric("turns", "", "")
with collector.exporting("engine"), tracing.Span("turn", "exec_1", ""):
    turns.record(1)
"""


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ("EXPORTER_OTLP_ENDPOINT={url} TRACES_EXPORTER=none", ([], ["turns"])),
        ("EXPORTER_OTLP_ENDPOINT={url} METRICS_EXPORTER=None", (["turn"], [])),
        (
            "EXPORTER_OTLP_ENDPOINT={url} METRICS_EXPORTER=prometheus TRACES_EXPORTER=console,otlp",
            (["turn"], []),
        ),
        ("EXPORTER_OTLP_ENDPOINT={url} SDK_DISABLED=true", ([], [])),
        ("EXPORTER_OTLP_METRICS_ENDPOINT={url}/v1/metrics", ([], ["turns"])),
    ],
)
def test_each_signal_is_sent_or_not_by_itself(variables, sent):
    with Collector() as collector:
        given = dict(f"OTEL_{each}".split("=") for each in variables.format(url=collector.http_url).split())
        environ = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        done = subprocess.run(
            [sys.executable, "-c", ONE_OF_EACH],
            env=environ | given,
            capture_output=True,
            text=True,
            check=True,
        )

    assert ([span.name for span in collector.spans()], list(collector.metrics())) == sent
    assert ("only otlp is supported, not prometheus" in done.stderr) == ("prometheus" in variables)


def test_a_signal_with_no_endpoint_goes_nowhere(monkeypatch):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT", raising=False)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://collector.invalid:4317")

    assert (transport_of("TRACES"), transport_of("METRICS")) == ("grpc", None)


def test_the_services_import_no_telemetry_library_by_themselves():
    modules = "engine_svc.service, runtime_svc.service, toolpod_svc.service"
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True
    )

    assert {name.partition(".")[0] for name in loaded.split()} & {
        "opentelemetry",
        "prometheus_client",
    } == set()
