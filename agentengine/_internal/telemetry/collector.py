"""Reads OpenTelemetry's standard variables, and exports traces and metrics if they name a collector."""

import contextlib
import logging
import os
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from agentengine._internal.errors import SetupError

log = logging.getLogger(__name__)

Signal = Literal["TRACES", "METRICS"]
Transport = Literal["grpc", "http"]

_TRANSPORTS: dict[str, Transport] = {"grpc": "grpc", "http/protobuf": "http"}


class _Setting(NamedTuple):
    variable: str
    value: str


def exporting(role: str) -> contextlib.AbstractContextManager[None]:
    """Return a context manager that exports traces and metrics, each only if it has a collector."""
    traces, metrics = transport_of("TRACES"), transport_of("METRICS")
    if not traces and not metrics:
        return contextlib.nullcontext()
    # The import is here so that a service with no collector never loads OpenTelemetry.
    from agentengine._internal.telemetry.export import export_telemetry

    return export_telemetry(role, traces, metrics)


def transport_of(signal: Signal) -> Transport | None:
    """Return the transport by which traces or metrics are exported, or None if they are not exported.

    Unlike in the standard, there is no default endpoint.
    """
    endpoint = _setting(signal, "ENDPOINT")
    if not endpoint.value or _env("OTEL_SDK_DISABLED").lower() == "true":
        return None
    exporters = {each.strip() for each in (_env(f"OTEL_{signal}_EXPORTER") or "otlp").lower().split(",")}
    if unsupported := exporters - {"otlp", "none"}:
        log.warning(
            "OTEL_%s_EXPORTER: only otlp is supported, not %s", signal, ", ".join(sorted(unsupported))
        )
    if "otlp" not in exporters:
        return None
    # The standard's default is HTTP, but an endpoint on gRPC's port 4317 surely means gRPC.
    default_protocol = "grpc" if endpoint.value.rstrip("/").endswith(":4317") else "http/protobuf"
    protocol = _setting(signal, "PROTOCOL")
    transport = _TRANSPORTS.get(protocol.value.lower() or default_protocol)
    if transport is None:
        raise SetupError(
            f"{protocol.variable} is {protocol.value!r}, which is not supported. "
            "Set it to grpc or http/protobuf."
        )
    if transport == "http" and urlsplit(endpoint.value).scheme not in ("http", "https"):
        raise SetupError(f"{endpoint.variable} is not an HTTP address. Write it as in http://localhost:4318.")
    return transport


def _setting(signal: Signal, name: str) -> _Setting:
    """Return the signal's own OTLP variable if it is set, and otherwise the general one."""
    specific = f"OTEL_EXPORTER_OTLP_{signal}_{name}"
    variable = specific if _env(specific) else f"OTEL_EXPORTER_OTLP_{name}"
    return _Setting(variable, _env(variable))


def _env(variable: str) -> str:
    return os.environ.get(variable, "").strip()
