"""Adds the app's own spans and the conversation's content to a turn's trace, when spans are exported."""

import logging
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from agentengine._internal.errors import FailureCode
from agentengine._internal.telemetry import content
from agentengine._internal.telemetry.tracing import Span
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.toolpod_pb2 import ToolTracing
from engine_svc import call_states
from engine_svc.store.database import Statement
from engine_svc.store.records import Activity, CommittedTurn, WholeExecution
from engine_svc.telemetry import messages
from engine_svc.telemetry.app_spans import AppSpans
from engine_svc.telemetry.redaction import Redactor, without_strings
from engine_svc.transcript import Transcript

log = logging.getLogger(__name__)

_CALL_KINDS = ("tool", "step", "agent", "workflow", "handoff")
# The path of an input guardrail's verdict. It ends in /value if the guardrail may have changed the message.
_INPUT_VERDICT = re.compile(r"(?:.*/)?guardrail:input:[^/]+(/value)?")


class _Verdict(msgspec.Struct):
    tripped: bool = False


class _TraceOptions(NamedTuple):
    """A copy of `wire.TraceOptions`, since holding part of a protobuf message holds all of it in memory."""

    parent: str
    disabled: bool
    hides_content: bool


class TurnTrace:
    """Nests the engine's spans among the app's own, and gives them their content if that is captured."""

    def __init__(
        self,
        execution: WholeExecution,
        transcript: Transcript,
        redactor: Redactor,
        enclosing_span: Callable[[str], tuple[str, Span]],
    ) -> None:
        """`enclosing_span` returns the path and span of the engine's innermost span around a scope."""
        self._execution, self._redactor, self._enclosing_span = execution, redactor, enclosing_span
        self._activities = transcript.activities
        self._app_spans = AppSpans(execution, transcript.activities)
        self.has_content = content.is_captured()
        # By path, the trace options that the runtime has sent for each activity.
        self._options: dict[str, _TraceOptions] = {}
        self._inputs: dict[str, messages.ModelInput] = {}
        self._hides_turn = False

    def note_request(self, request: wire.Schedule) -> None:
        """Store the trace options of an activity that the runtime schedules."""
        self._store_options(request.path, request.trace)
        self._hides_turn |= (
            request.kind == "model" and request.trace.hides_content and not request.model.hidden
        )

    def note_mark(self, mark: wire.Mark) -> None:
        """Store the trace options of an agent tool or a run, from its first mark."""
        if mark.WhichOneof("kind") in ("status", "run") and mark.path not in self._options:
            self._store_options(mark.path, mark.trace)

    def _store_options(self, path: str, options: wire.TraceOptions) -> None:
        self._options[path] = _TraceOptions(options.parent, options.disabled, options.hides_content)

    def note_model_input(
        self, request: wire.Schedule, turns: list[CommittedTurn], scope_items: list[bytes]
    ) -> None:
        """Hold a model call's input until its span ends. `scope_items` is the input after the history."""
        if self._may_show_content(request.path):
            model = request.model
            history = [turn.items for turn in turns[len(turns) - model.history_turns :]]
            self._inputs[request.path] = messages.ModelInput(
                model.spec, history, scope_items, bool(model.summary)
            )

    def app_span_of(self, activity: Activity) -> Span | None:
        """Return the app's span that is an activity's parent, if any.

        A call that never ran has the same parent as its model call.
        """
        options = self._options.get(activity.path) or self._options.get(activity.parent_path)
        return self._app_span(activity.scope, options.parent) if options else None

    def _app_span(self, scope: str, span_id: str) -> Span | None:
        """Return the span with this id, unless an agent tool or a run around `scope` has begun inside it."""
        path, scoped = self._enclosing_span(scope)[0], self._app_spans.by_id.get(span_id)
        return scoped.span if scoped and (not path or f"{scoped.scope}/".startswith(f"{path}/")) else None

    def on_app_span(self, mark: wire.Mark, next_position: Callable[[], int]) -> Iterator[Statement]:
        """Begin or end one of the app's spans, and return the statements that record that."""
        reported = mark.span
        if not reported.has_ended:
            parent = self._app_span(mark.scope, reported.parent) or self._enclosing_span(mark.scope)[1]
            return self._app_spans.begin(reported, mark.scope, parent, next_position)
        if not self.has_content:
            reported.data = reported.error = ""
        if _is_in_guardrail(mark.scope):
            texts = reported.data, reported.error, reported.metadata
            reported.data, reported.error, reported.metadata = map(without_strings, texts)
        self._redactor.refresh()
        return self._app_spans.end(reported, self._redactor.redact)

    def end_app_spans(self, error_code: str) -> Iterator[Statement]:
        self._redactor.refresh()
        return self._app_spans.end_all(error_code, self._redactor.redact)

    def options_for_pod(self, call: Activity) -> ToolTracing:
        """Return the tracing options to send with a tool call.

        A pod exports a call's custom spans itself, so it may include their data only if none would need
        redacting.
        """
        options, detail = self._options.get(call.path), call.details
        tracing = ToolTracing(disabled=bool(options and options.disabled))
        if self._may_show_content(call.path) and not call_states.is_withheld(call, self._activities):
            self._redactor.refresh()
            is_redacted = self._redactor.has_guardrails or self._redactor.hides_values
            tracing.shows_data = not (is_redacted or detail.redact_fields or detail.guarded or detail.hidden)
        return tracing

    def content_of(self, activity: Activity) -> dict[str, str]:
        """Return the content attributes for the span of an activity that has ended."""
        model_input = self._inputs.pop(activity.path, None)
        if not self.has_content:
            return {}
        self._redactor.refresh(activity)
        if not self._may_show_content(activity.path):
            return {}
        try:
            if model_input:
                return messages.model_attributes(activity, model_input, self._redactor)
            return messages.call_attributes(activity, self._redactor) if activity.kind in _CALL_KINDS else {}
        except Exception as error:
            # The app's code can write items of any shape, and a span must never fail a turn.
            log.warning("The span of %s has no content: %s", activity.path, type(error).__name__)
            return {}

    def content_of_turn(self, error_code: str, answer: str | None) -> dict[str, str]:
        """Return the user's message and the answer as attributes for the executor's span."""
        # The user's message may be what a policy or a guardrail has rejected.
        if not self.has_content or self._hides_turn or error_code == FailureCode.POLICY_DENIED:
            return {}
        self._redactor.refresh()
        if answer is not None:
            self._redactor.forget_withheld()
        hides_input = any(map(_rejects_or_edits_input, self._activities.values()))
        texts = {
            "input.value": "" if hides_input else messages.request_text(self._execution, self._redactor),
            "output.value": self._redactor.text(answer or ""),
        }
        return {name: text for name, text in texts.items() if text}

    def _may_show_content(self, path: str) -> bool:
        """Return whether an activity's span may have content.

        One that the runtime never asked for may not.
        """
        options = self._options.get(path)
        return self.has_content and bool(options and not options.hides_content) and not _is_in_guardrail(path)


def _rejects_or_edits_input(activity: Activity) -> bool:
    """Return whether this is the verdict of an input guardrail that tripped or may have changed the message.

    A workflow can catch a tripwire, so the turn's outcome does not show this.
    """
    found = activity.kind == "value" and _INPUT_VERDICT.fullmatch(activity.path)
    return bool(found and (found[1] or msgspec.json.decode(activity.output or "{}", type=_Verdict).tripped))


def _is_in_guardrail(path: str) -> bool:
    """Return whether a path is in a guardrail's code, which handles text that has yet to pass."""
    return "guardrail:" in path
