"""The traces and custom spans that the app's code makes with the SDK in the runtime.

Every attempt reports them again, with the same ids. Each has a row in the journal, which says when it began,
under what, and whether it has been exported. So a span can stay open across a wait, and is exported once.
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
from engine_svc.store.statuses import Status
from engine_svc.telemetry import spans

log = logging.getLogger(__name__)

_ID = re.compile(r"[0-9a-f]{16}")


class Place(NamedTuple):
    """A span that others can go under, and the scope of the code that made it."""

    span: Span
    scope: str


class AppSpans:
    """Those of one execution. A method that changes one gives the write that records this."""

    def __init__(self, execution: Execution, activities: Mapping[str, Activity]) -> None:
        self._execution = execution
        self._rows = {
            path.removeprefix(SPAN_PREFIX): row for path, row in activities.items() if row.is_app_span
        }
        self.places: dict[str, Place] = {}
        # The names of those that have yet to be exported.
        self._open: dict[str, str] = {}

    def begin(
        self, given: AppSpan, scope: str, parent: Span, next_position: Callable[[], int]
    ) -> Iterator[Statement]:
        if given.id in self.places or not _ID.fullmatch(given.id):
            return
        row = self._rows.get(given.id)
        if row is None:
            if len(self._rows) >= MAX_APP_SPANS:
                return
            row = Activity(self._execution.id, SPAN_PREFIX + given.id, next_position(), "", "value", "", "")
            row.status, row.started_at, row.output = Status.COMPLETED, now(), f'"{_ids(parent)}"'.encode()
            self._rows[given.id] = row
            if len(self._rows) == MAX_APP_SPANS:
                log.warning("The turn has made %d spans of its own, so no more are exported", MAX_APP_SPANS)
            yield row.insert()
        above = " ".join([row.output.decode().strip('"'), *parent.trace.split(" ", 1)[1:]])
        span = Span("custom", self._execution.id, above, started_at=row.started_at, span_id=given.id)
        self.places[given.id] = Place(span, scope)
        if not row.ended_at:
            self._open[given.id] = given.name

    def end(self, given: AppSpan, redact: Callable[[str], str]) -> Iterator[Statement]:
        if self._open.pop(given.id, None) is None:
            return
        span, row = self.places[given.id].span, self._rows[given.id]
        attributes = {**spans.owner_of(self._execution), **content.of_app_span(given, redact)}
        span.describe(attributes, content.for_span(given.name, redact))
        if given.error_type:
            span.fail(given.error_type)
        span.end()
        yield changes.change_activity(row, ended_at=now())

    def end_all(self, error_code: str, redact: Callable[[str], str]) -> Iterator[Statement]:
        """The turn is over, so the code will not end those that are open."""
        for span_id, name in list(self._open.items()):
            yield from self.end(AppSpan(id=span_id, name=name, error_type=error_code), redact)


def _ids(span: Span) -> str:
    """Its traceparent, without the tracestate."""
    return span.trace.partition(" ")[0]
