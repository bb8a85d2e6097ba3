"""Where each signal goes, as OpenTelemetry's standard variables say."""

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
    """Sends what has a collector, for as long as the `with` block lasts."""
    traces, metrics = transport_of("TRACES"), transport_of("METRICS")
    if not traces and not metrics:
        return contextlib.nullcontext()
    from agentengine._internal.telemetry.export import sending

    return sending(role, traces, metrics)


def transport_of(signal: Signal) -> Transport | None:
    """None if it is not sent. Unlike the standard, there is no default endpoint."""
    endpoint = _setting(signal, "ENDPOINT")
    if not endpoint.value or _value("OTEL_SDK_DISABLED").lower() == "true":
        return None
    exporters = {each.strip() for each in (_value(f"OTEL_{signal}_EXPORTER") or "otlp").lower().split(",")}
    if others := exporters - {"otlp", "none"}:
        log.warning("OTEL_%s_EXPORTER: only otlp is supported, not %s", signal, ", ".join(sorted(others)))
    if "otlp" not in exporters:
        return None
    # The standard's default is HTTP, but nobody who names gRPC's port means that.
    usual = "grpc" if endpoint.value.rstrip("/").endswith(":4317") else "http/protobuf"
    protocol = _setting(signal, "PROTOCOL")
    transport = _TRANSPORTS.get(protocol.value.lower() or usual)
    if transport is None:
        raise SetupError(
            f"{protocol.variable} is {protocol.value!r}, which is not supported. "
            "Set it to grpc or http/protobuf."
        )
    if transport == "http" and urlsplit(endpoint.value).scheme not in ("http", "https"):
        raise SetupError(f"{endpoint.variable} is not an HTTP address. Write it as in http://localhost:4318.")
    return transport


def _setting(signal: Signal, name: str) -> _Setting:
    own = f"OTEL_EXPORTER_OTLP_{signal}_{name}"
    variable = own if _value(own) else f"OTEL_EXPORTER_OTLP_{name}"
    return _Setting(variable, _value(variable))


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()
