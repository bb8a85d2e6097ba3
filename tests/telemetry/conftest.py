"""A collector, and stacks that export to it."""

import pytest

from tests.policies.rules import put
from tests.telemetry.collector import Collector

APP = {"entrypoint": "tests.telemetry.app:app"}


@pytest.fixture(scope="session")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture
def traced(collector, shared_stack):
    """Services that export over HTTP, as the app's .env tells them to."""
    env = f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.http_url}\nOTEL_BSP_SCHEDULE_DELAY=20\n"
    return shared_stack(
        manifest=APP, env=env + "OTEL_METRIC_EXPORT_INTERVAL=500\n", lease_seconds=2, stuck_seconds=3
    )


@pytest.fixture
def workflows(collector, shared_stack, request):
    """Services on tests/telemetry/workflows.py. They export over gRPC, with the file's `ENV` and `FLAGS`."""
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.grpc_url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_BSP_SCHEDULE_DELAY": 20,
        "SDK_EXPORT_URL": f"{collector.http_url}/sdk",
        "SHOP_PASSWORD": "open-sesame-42",
        **request.module.ENV,
    }
    manifest = {
        "name": "shop",
        "entrypoint": "tests.telemetry.workflows:main",
        "runtime_env": ["SDK_EXPORT_URL"],
        "tools": {name: {"redact_fields": ["iban"]} for name in ("transfer", "billing")},
        "durability": {"reasoning": "keep"},
    }
    dotenv = "".join(f"{name}={value}\n" for name, value in env.items())
    stack = shared_stack(manifest=manifest, env=dotenv, **getattr(request.module, "FLAGS", {}))
    yield stack
    put(stack)
