"""Spans, and the turn that the running code belongs to. With export off, a span only holds that turn's ids.

A `trace` or a `parent` is a W3C trace context as text: the traceparent, then a space and the tracestate if
there is one.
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

# The recorder is set only when spans are exported.
recorder: "SpanRecorder | None" = None


def from_headers(traceparent: str, tracestate: str) -> str:
    """Return the trace context in a request's headers. As the standard asks, a malformed one is ignored."""
    match = _TRACEPARENT.fullmatch(traceparent.strip())
    if match is None or (match[2] and match[0].startswith("00")):
        return ""
    return f"00{match[1]} {tracestate}" if _TRACESTATE.fullmatch(tracestate) else f"00{match[1]}"


class Span:
    """A span of one turn, which is exported when it ends.

    It never records an exception's message, because that may contain users' text.
    """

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
        """Start a span. With no `name`, it records nothing, and only carries the parent's context.

        Times are microseconds since 1970.
        """
        self.execution_id = execution_id
        self.trace = parent
        self._otel = None
        if recorder and name:
            self._otel = recorder.start(name, parent, kind, started_at, link, span_id)
            self.trace = self._otel.trace
            self.describe({"agentengine.execution.id": execution_id})

    @property
    def is_recording(self) -> bool:
        return self._otel is not None and self._otel.span.is_recording()

    def describe(self, attributes: Attributes, name: str = "") -> None:
        """Set attributes on the span, and rename it if `name` is given."""
        if self._otel and self.is_recording:
            self._otel.span.set_attributes(attributes)
            if name:
                self._otel.span.update_name(name)

    def describe_agent(self, agent: str, session_id: str, operation: str = "invoke_agent") -> None:
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.agent.name": agent,
            "gen_ai.conversation.id": session_id,
        }
        self.describe(attributes, f"{operation} {agent}")

    def fail(self, error_type: str) -> None:
        if self._otel and self.is_recording:
            self._otel.fail(error_type)

    def end(self, ended_at: int | None = None) -> None:
        if self._otel and self.is_recording:
            self._otel.span.end(ended_at and ended_at * 1000)

    def make_current(self) -> None:
        """Make this the current span for the rest of this task, and for the tasks that it starts.

        Their log lines get its ids, and their own spans become its children.
        """
        _current.set(self)
        if self._otel:
            self._otel.make_current()

    def __enter__(self) -> Self:
        self.make_current()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # Cancellation is not an `Exception`, so it does not mark the span as failed.
        if kind and issubclass(kind, Exception):
            self.fail(kind.__name__)
        self.end()


_current = ContextVar("span", default=Span("", "", ""))  # noqa: B039


def current() -> Span:
    """Return the current span. Outside a turn, it has no execution id and no trace."""
    return _current.get()
