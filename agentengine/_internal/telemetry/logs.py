"""Formats a service's log as text or JSON. Any line that is logged during a turn gets that turn's ids."""

import json
import logging
from datetime import UTC, datetime

from agentengine._internal.errors import SetupError
from agentengine._internal.telemetry import tracing

_CONTROL_CODES = (*range(32), *range(127, 160))
# The text format indents every line of a record but the first, and escapes control characters. So a message
# can neither imitate another record nor control a terminal.
_TEXT_ESCAPES = {code: f"\\x{code:02x}" for code in _CONTROL_CODES} | {
    ord("\n"): "\n    ",
    ord("\t"): "\t",
    0x2028: "\\u2028",
    0x2029: "\\u2029",
}


def turn_extra(execution_id: str, trace: str) -> dict[str, object]:
    """Return the logging `extra` for a line that concerns a turn, but is logged outside that turn's tasks."""
    return {"agentengine_turn": (execution_id, trace)}


def _turn_ids(record: logging.LogRecord) -> dict[str, str]:
    span = tracing.current()
    execution_id, trace = getattr(record, "agentengine_turn", (span.execution_id, span.trace))
    ids = {"execution_id": execution_id, "trace_id": trace[3:35], "span_id": trace[36:52]}
    return {key: value for key, value in ids.items() if value}


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        ids = " ".join(f"{key}={value}" for key, value in _turn_ids(record).items() if key != "span_id")
        head = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname} {f'[{ids}] ' if ids else ''}"
        return head + super().format(record).translate(_TEXT_ESCAPES)


class _JsonFormatter(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "service": self._role,
            "logger": record.name,
            "message": record.getMessage(),
            **_turn_ids(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(role: str, log_format: str) -> None:
    """Set up the process's logging: INFO for our own packages, and WARNING for libraries."""
    formatter = {"text": _TextFormatter(), "json": _JsonFormatter(role)}.get(log_format.strip().lower())
    if formatter is None:
        raise SetupError(f"--log-format is {log_format!r}. Give text or json.")
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    for package in (f"{role}_svc", "agentengine"):
        show_info_from(package)


def show_info_from(entrypoint: str) -> None:
    """Log at INFO from the whole top-level package that contains a module, or a `module:name`."""
    logging.getLogger(entrypoint.partition(":")[0].partition(".")[0]).setLevel(logging.INFO)
