"""Spans, and which turn the running code belongs to. With export off, a span only remembers that.

A `trace` is a place in a trace as text: a W3C traceparent, then a space and the tracestate if there is one.
"""

import re
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal, Self

if TYPE_CHECKING:
    from agentengine._internal.telemetry.otel_spans import SpanRecorder

Attributes = Mapping[str, str | int | float | bool]
Kind = Literal["INTERNAL", "SERVER", "CLIENT"]

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}(-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(-.*)?"
)
_TRACESTATE = re.compile(r"[ -~]{1,512}")

# Set while spans are exported.
recorder: "SpanRecorder | None" = None


def from_headers(traceparent: str, tracestate: str) -> str:
    """As the standard asks, what is malformed is ignored and is no error."""
    match = _TRACEPARENT.fullmatch(traceparent.strip())
    if match is None or (match[2] and match[0].startswith("00")):
        return ""
    return f"00{match[1]} {tracestate}" if _TRACESTATE.fullmatch(tracestate) else f"00{match[1]}"


class Span:
    """It is exported only if it is ended. It takes no exception's message, which may hold users' text."""

    def __init__(
        self,
        name: str,
        execution_id: str,
        parent: str,
        kind: Kind = "INTERNAL",
        *,
        started_at: int | None = None,
        link: str = "",
        span_id: str = "",
    ) -> None:
        """Times are microseconds since 1970. A span with no name only stands for its parent."""
        self.execution_id = execution_id
        self.trace = parent
        self._recording = None
        if recorder and name:
            self._recording = recorder.start(name, parent, kind, started_at, link, span_id)
            self.trace = self._recording.trace
            self.describe({"agentengine.execution.id": execution_id})

    @property
    def is_recording(self) -> bool:
        return self._recording is not None and self._recording.span.is_recording()

    def describe(self, attributes: Attributes, name: str = "") -> None:
        if self._recording and self.is_recording:
            self._recording.span.set_attributes(attributes)
            if name:
                self._recording.span.update_name(name)

    def describe_agent(self, agent: str, session_id: str, operation: str = "invoke_agent") -> None:
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.agent.name": agent,
            "gen_ai.conversation.id": session_id,
        }
        self.describe(attributes, f"{operation} {agent}")

    def fail(self, error_type: str) -> None:
        if self._recording and self.is_recording:
            self._recording.fail(error_type)

    def end(self, ended_at: int | None = None) -> None:
        if self._recording and self.is_recording:
            self._recording.span.end(ended_at and ended_at * 1000)

    def make_current(self) -> None:
        """For the rest of this task and the tasks that it starts: their log lines, and their own spans."""
        _current.set(self)
        if self._recording:
            self._recording.make_current()

    def __enter__(self) -> Self:
        self.make_current()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A cancelled task is no failure of its own.
        if kind and issubclass(kind, Exception):
            self.fail(kind.__name__)
        self.end()


_current = ContextVar("span", default=Span("", "", ""))  # noqa: B039


def current() -> Span:
    """Outside a turn, one with no execution and no trace."""
    return _current.get()
