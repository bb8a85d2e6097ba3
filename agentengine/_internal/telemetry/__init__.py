"""Traces, metrics and logs. OpenTelemetry itself is imported only when a collector is configured."""
