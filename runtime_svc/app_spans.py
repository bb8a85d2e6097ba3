"""Passes the app's own traces and custom spans to the engine, which exports each of them once."""

import hashlib

from agents.tracing import get_trace_provider

from agent_engine_sdk_openai_agents import _tracing
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import AppSpan
from runtime_svc import scopes
from runtime_svc.turn import Turn


class AttemptSpans:
    """The `SpanSink` of one attempt."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self._scheduler = turn, turn.scheduler
        self.is_recording = turn.start.is_traced

    def new_id(self) -> str:
        """A replay gives the same ids, which is how the engine knows a span again."""
        # Counted since the last outcome, so that code which skips spans on replay does not shift the rest.
        path = scopes.current().next_path(f"span@{self._scheduler.last_sequence}")
        return hashlib.sha256(f"{self._turn.start.execution_id}/{path}".encode()).hexdigest()[:32]

    def is_replaying(self) -> bool:
        """Also once the attempt has stopped: its code is then cancelled, and the next attempt goes on."""
        return self._scheduler.is_replaying or self._scheduler.stopped

    def takes_content(self) -> bool:
        # Apps disable all tracing only to stop the export to OpenAI, so that says nothing about content.
        is_disabled = _tracing.is_disabled_here() and not get_trace_provider().is_disabled()
        return self._turn.start.traces_content and not (is_disabled or scopes.current().hides_content)

    def send(self, span: AppSpan) -> None:
        self._turn.on_own_loop(self._scheduler.mark, wire.Mark(scope=scopes.current().path, span=span))
