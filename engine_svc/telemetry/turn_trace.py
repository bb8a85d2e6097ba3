"""What a turn's trace takes from the app's code and from the conversation. It exists only while exporting."""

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

_CALLS = ("tool", "step", "agent", "workflow", "handoff")
# The path of an input guardrail's verdict. It ends in /value if the guardrail may have changed the message.
_INPUT_VERDICT = re.compile(r"(?:.*/)?guardrail:input:[^/]+(/value)?")


class _Verdict(msgspec.Struct):
    tripped: bool = False


class _Options(NamedTuple):
    """A copy of `TraceOptions`, since a part of a message keeps all of that message in memory."""

    parent: str
    disabled: bool
    hides_content: bool


class TurnTrace:
    """Places the engine's spans among the app's own, and gives them their content if that is captured."""

    def __init__(
        self,
        execution: WholeExecution,
        transcript: Transcript,
        redactor: Redactor,
        enclosing: Callable[[str], tuple[str, Span]],
    ) -> None:
        """`enclosing` gives the innermost of the engine's spans around a scope, with its path."""
        self._execution, self._redactor, self._enclosing = execution, redactor, enclosing
        self._activities = transcript.activities
        self._app_spans = AppSpans(execution, transcript.activities)
        self.has_content = content.is_captured()
        # By path, what the runtime has said of each activity.
        self._options: dict[str, _Options] = {}
        self._inputs: dict[str, messages.ModelInput] = {}
        self._hides_turn = False

    def note_request(self, request: wire.Schedule) -> None:
        self._note_options(request.path, request.trace)
        self._hides_turn |= (
            request.kind == "model" and request.trace.hides_content and not request.model.hidden
        )

    def note_mark(self, mark: wire.Mark) -> None:
        if mark.WhichOneof("kind") in ("status", "run") and mark.path not in self._options:
            self._note_options(mark.path, mark.trace)

    def _note_options(self, path: str, options: wire.TraceOptions) -> None:
        self._options[path] = _Options(options.parent, options.disabled, options.hides_content)

    def note_model_input(
        self, request: wire.Schedule, turns: list[CommittedTurn], scope_items: list[bytes]
    ) -> None:
        """`scope_items` is the input after the history."""
        if self._shows(request.path):
            given = request.model
            history = [turn.items for turn in turns[len(turns) - given.history_turns :]]
            self._inputs[request.path] = messages.ModelInput(
                given.spec, history, scope_items, bool(given.summary)
            )

    def app_span_of(self, activity: Activity) -> Span | None:
        """The app's span that it goes under. A call that never got to run goes with its model call."""
        options = self._options.get(activity.path) or self._options.get(activity.parent_path)
        return self._app_span(activity.scope, options.parent) if options else None

    def _app_span(self, scope: str, span_id: str) -> Span | None:
        """The span with this id, unless an agent tool or a run around `scope` has begun inside it."""
        path, place = self._enclosing(scope)[0], self._app_spans.places.get(span_id)
        return place.span if place and (not path or f"{place.scope}/".startswith(f"{path}/")) else None

    def on_app_span(self, mark: wire.Mark, next_position: Callable[[], int]) -> Iterator[Statement]:
        given = mark.span
        if not given.has_ended:
            parent = self._app_span(mark.scope, given.parent) or self._enclosing(mark.scope)[1]
            return self._app_spans.begin(given, mark.scope, parent, next_position)
        if not self.has_content:
            given.data = given.error = ""
        if _is_a_guardrails(mark.scope):
            texts = given.data, given.error, given.metadata
            given.data, given.error, given.metadata = map(without_strings, texts)
        self._redactor.refresh()
        return self._app_spans.end(given, self._redactor.redact)

    def end_app_spans(self, error_code: str) -> Iterator[Statement]:
        self._redactor.refresh()
        return self._app_spans.end_all(error_code, self._redactor.redact)

    def options_for_pod(self, call: Activity) -> ToolTracing:
        """A pod exports a call's custom spans itself, so they get no data that we would have to redact."""
        options, detail = self._options.get(call.path), call.details
        tracing = ToolTracing(disabled=bool(options and options.disabled))
        if self._shows(call.path) and not call_states.is_withheld(call, self._activities):
            self._redactor.refresh()
            is_redacted = self._redactor.has_guardrails or self._redactor.hides_values
            tracing.shows_data = not (is_redacted or detail.redact_fields or detail.guarded or detail.hidden)
        return tracing

    def content_of(self, activity: Activity) -> dict[str, str]:
        given = self._inputs.pop(activity.path, None)
        if not self.has_content:
            return {}
        self._redactor.refresh(activity)
        if not self._shows(activity.path):
            return {}
        try:
            if given:
                return messages.of_model(activity, given, self._redactor)
            return messages.of_call(activity, self._redactor) if activity.kind in _CALLS else {}
        except Exception as error:
            # The app's code can write items of any shape, and a span must never fail a turn.
            log.warning("The span of %s has no content: %s", activity.path, type(error).__name__)
            return {}

    def content_of_turn(self, error_code: str, answer: str | None) -> dict[str, str]:
        # The user's message may be what a policy or a guardrail has stopped.
        if not self.has_content or self._hides_turn or error_code == FailureCode.POLICY_DENIED:
            return {}
        self._redactor.refresh()
        if answer is not None:
            self._redactor.forget_withheld()
        is_stopped = any(map(_stops_or_edits_input, self._activities.values()))
        texts = {
            "input.value": "" if is_stopped else messages.of_request(self._execution, self._redactor),
            "output.value": self._redactor.text(answer or ""),
        }
        return {name: text for name, text in texts.items() if text}

    def _shows(self, path: str) -> bool:
        """A call that the runtime has not asked for has no options, so nothing says that it may be shown."""
        options = self._options.get(path)
        return self.has_content and bool(options and not options.hides_content) and not _is_a_guardrails(path)


def _stops_or_edits_input(activity: Activity) -> bool:
    """A workflow can catch a tripwire, so the turn's outcome does not tell."""
    found = activity.kind == "value" and _INPUT_VERDICT.fullmatch(activity.path)
    return bool(found and (found[1] or msgspec.json.decode(activity.output or "{}", type=_Verdict).tripped))


def _is_a_guardrails(path: str) -> bool:
    """Whether it is in a guardrail's code, which handles text that has yet to pass."""
    return "guardrail:" in path
