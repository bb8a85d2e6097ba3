"""Exports the traces and custom spans that the app's code makes with the SDK in the runtime.

Every attempt reports them again, with the same ids. Each has a row in the journal, which holds its start, its
parent, and whether it has been exported. So a span can stay open across a wait, and is exported once.
"""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from agentengine._internal.telemetry import content
from agentengine._internal.telemetry.content import MAX_APP_SPANS
from agentengine._internal.telemetry.tracing import Span
from agentengine._internal.wire.common_pb2 import AppSpan
from engine_svc.store import changes
from engine_svc.store.database import Statement
from engine_svc.store.records import SPAN_PREFIX, Activity, Execution, now
from engine_svc.store.statuses import ActivityStatus
from engine_svc.telemetry import spans

log = logging.getLogger(__name__)

_SPAN_ID = re.compile(r"[0-9a-f]{16}")


class ScopedSpan(NamedTuple):
    """One of the app's spans, and the scope of the code that made it."""

    span: Span
    scope: str


class AppSpans:
    """The app's own spans in one execution.

    A method that changes a span yields the statements that record it.
    """

    def __init__(self, execution: Execution, activities: Mapping[str, Activity]) -> None:
        self._execution = execution
        self._rows = {
            path.removeprefix(SPAN_PREFIX): row for path, row in activities.items() if row.is_app_span
        }
        self.by_id: dict[str, ScopedSpan] = {}
        # By id, the names of the spans that have yet to be exported.
        self._open: dict[str, str] = {}

    def begin(
        self, reported: AppSpan, scope: str, parent: Span, next_position: Callable[[], int]
    ) -> Iterator[Statement]:
        """Start a span, or restore it from its row. An invalid id, or a span over the limit, is ignored."""
        if reported.id in self.by_id or not _SPAN_ID.fullmatch(reported.id):
            return
        row = self._rows.get(reported.id)
        if row is None:
            if len(self._rows) >= MAX_APP_SPANS:
                return
            row = Activity(
                self._execution.id, SPAN_PREFIX + reported.id, next_position(), "", "value", "", ""
            )
            row.status, row.started_at, row.output = (
                ActivityStatus.COMPLETED,
                now(),
                f'"{_traceparent(parent)}"'.encode(),
            )
            self._rows[reported.id] = row
            if len(self._rows) == MAX_APP_SPANS:
                log.warning("The turn has made %d spans of its own, so no more are exported", MAX_APP_SPANS)
            yield row.insert()
        parent_trace = " ".join([row.output.decode().strip('"'), *parent.trace.split(" ", 1)[1:]])
        span = Span(
            "custom", self._execution.id, parent_trace, started_at=row.started_at, span_id=reported.id
        )
        self.by_id[reported.id] = ScopedSpan(span, scope)
        if not row.ended_at:
            self._open[reported.id] = reported.name

    def end(self, reported: AppSpan, redact: Callable[[str], str]) -> Iterator[Statement]:
        """End a span and export it, unless it has already been exported."""
        if self._open.pop(reported.id, None) is None:
            return
        span, row = self.by_id[reported.id].span, self._rows[reported.id]
        attributes = {
            **spans.session_attributes(self._execution),
            **content.app_span_attributes(reported, redact),
        }
        span.describe(attributes, content.for_span(reported.name, redact))
        if reported.error_type:
            span.fail(reported.error_type)
        span.end()
        yield changes.change_activity(row, ended_at=now())

    def end_all(self, error_code: str, redact: Callable[[str], str]) -> Iterator[Statement]:
        """End every open span. The turn is over, so the code will not end them."""
        for span_id, name in list(self._open.items()):
            yield from self.end(AppSpan(id=span_id, name=name, error_type=error_code), redact)


def _traceparent(span: Span) -> str:
    """Return a span's W3C traceparent, without the tracestate."""
    return span.trace.partition(" ")[0]
