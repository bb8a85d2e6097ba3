"""Decides what a turn's spans may show. A collector is outside the project, so this errs towards hiding."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

import msgspec

from agentengine._internal import items
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode
from agentengine._internal.executions import POD_CALLS
from agentengine._internal.telemetry import content
from agentengine._internal.telemetry.content import REDACTED
from engine_svc import call_states
from engine_svc.policies.rules import Rules
from engine_svc.policies.screening import Screener
from engine_svc.store.records import Activity, redacted
from engine_svc.transcript import Transcript

# A shorter value would be found inside other words.
_MIN_HIDDEN_LENGTH = 4
# A string in compact JSON, and the colon after it if it is a key.
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"(:)?')


class Redactor:
    """Applies the policies, each tool's `redact_fields` and the guardrails' verdicts to one turn's texts."""

    def __init__(self, transcript: Transcript, rules: Rules | None, settings: EngineSettings) -> None:
        self._transcript, self._activities, self._settings = transcript, transcript.activities, settings
        stages = (rules.llm_input, rules.llm_output, rules.tool_input, rules.tool_output) if rules else ()
        self._stages = list(filter(None, stages))
        self.has_guardrails = any(
            each.action != "log_only" for stage in self._stages for each, _ in stage.guardrails
        )
        self._paths_by_call_id: dict[str, set[str]] = {}
        # By an activity's path, the values that are hidden wherever they appear.
        self._hidden_by_path: dict[str, set[str]] = {}
        # All of those values, longest first, so that a value is replaced before any that it contains.
        self._hidden_values: list[str] = []
        self._seen: dict[str, Activity] = {}
        # By path, the status and detail that each activity had when its values were collected, if those may
        # still change.
        self._watched: dict[str, tuple[str, bytes]] = {}
        self._events_read = 0
        # The model calls whose output guardrails have passed.
        self._passed: set[str] = set()

    @property
    def hides_values(self) -> bool:
        return bool(self._hidden_values)

    def refresh(self, *ended: Activity) -> None:
        """Collect the values to hide from new or changed activities, and from `ended`.

        Call this before each span.
        """
        activities, events = self._activities, self._transcript.events
        passed = {event.path for event in events[self._events_read :] if event.kind == "passed"}
        self._events_read = len(events)
        self._passed |= passed
        new = list(
            takewhile(lambda each: self._seen.get(each.path) is not each, reversed(activities.values()))
        )
        for each in new:
            self._seen[each.path] = each
            if each.call_id and each.kind != "approval":
                self._paths_by_call_id.setdefault(each.call_id, set()).add(each.path)
        watched = (activities[path] for path in self._watched if path in activities)
        changed = [
            each
            for each in watched
            if (each.status, each.detail) != self._watched[each.path] or each.path in passed
        ]
        if sum(map(self._collect_hidden_values, (*new, *changed, *ended))):
            self._hidden_values = _longest_first(self._hidden_by_path.values())

    def _collect_hidden_values(self, activity: Activity) -> bool:
        """Update the values to hide for one activity. Return whether it can have any."""
        detail = activity.details
        is_withheld = activity.kind == "model" and (detail.guarded or (detail.withheld and not detail.hidden))
        values = list(activity.results.secrets) if activity.kind in POD_CALLS else []
        if not (is_withheld or values or detail.redact_fields or activity.path in self._watched):
            return False
        self._watched[activity.path] = activity.status, activity.detail
        if is_withheld and activity.output and activity.path not in self._passed:
            values += map(items.text, items.decode(activity.output))
        for encoded in (activity.input, detail.original_input) if detail.redact_fields else ():
            # A hosted call's arguments are recorded even if they cannot be read.
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                arguments = msgspec.json.decode(encoded or "{}")
                values += _leaf_values([arguments.get(field) for field in detail.redact_fields])
        self._hidden_by_path[activity.path] = {form for value in values for form in _written_forms(value)}
        return True

    def forget_withheld(self) -> None:
        """Stop hiding withheld model text.

        Call this when the turn completes, as its answer has then passed.
        """
        of_calls = (each for path, each in self._hidden_by_path.items() if self._seen[path].kind != "model")
        self._hidden_values = _longest_first(of_calls)

    def redact(self, text: str) -> str:
        """Apply the guardrails and hide the collected values. A block, review or error hides the whole text.

        Every guardrail applies, whatever its stage, since a text moves from one stage to the next.
        """
        for stage in self._stages:
            screener = Screener(stage, self._settings)
            try:
                text = screener.text(text)
            except Exception:
                return REDACTED
            if screener.matched_guardrails("block", "require_review"):
                return REDACTED
        for value in self._hidden_values:
            text = text.replace(value, REDACTED)
        return text

    def text(self, text: str) -> str:
        """Return a text redacted, and cut to the length that a span may hold."""
        return content.for_span(text, self.redact)

    def calls_with_id(self, call_id: str) -> list[Activity]:
        """Return this turn's calls that have this id.

        Two runs may use the same id, so there may be several.
        """
        return [
            self._activities[path]
            for path in self._paths_by_call_id.get(call_id, ())
            if path in self._activities
        ]

    def arguments(self, encoded: str, calls: list[Activity]) -> str:
        """Return the arguments of `calls` as a span may show them.

        They are hidden entirely if a policy denied the call, or if there is no call to an offered tool, since
        nothing then says which fields to hide.
        """
        details = [call.details for call in calls]
        if not details or not all(each.target or each.hosted for each in details):
            return REDACTED
        if any(call.error_code == FailureCode.POLICY_DENIED for call in calls):
            return REDACTED
        if fields := [field for each in details for field in each.redact_fields]:
            try:
                encoded = msgspec.json.encode(redacted(msgspec.json.decode(encoded), fields)).decode()
            except (msgspec.DecodeError, AttributeError, RecursionError):
                return REDACTED
        return self.text(encoded)

    def result(self, text: str, calls: list[Activity]) -> str:
        """Return the result of `calls` as a span may show it.

        The result of a tool that has `redact_fields` is hidden entirely, since it may repeat those arguments.
        """
        may_show = calls and all(
            call_states.may_show_result(call, self._activities)
            and not (call.details.redact_fields or call.results.secrets)
            for call in calls
        )
        return self.text(text) if may_show else REDACTED


def _longest_first(groups: Iterable[set[str]]) -> list[str]:
    return sorted(set[str]().union(*groups), key=len, reverse=True)


def without_strings(encoded: str) -> str:
    """Return JSON with every string value redacted. Keys, numbers and booleans remain."""
    return _JSON_STRING.sub(lambda found: found[0] if found[1] else f'"{REDACTED}"', encoded)


def _leaf_values(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _leaf_values(inner)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _written_forms(value: str) -> set[str]:
    """Return the value as it is and as JSON writes it, unless it is too short or long to search for."""
    is_findable = _MIN_HIDDEN_LENGTH <= len(value) <= content.MAX_READ_BYTES
    return {value, msgspec.json.encode(value).decode()[1:-1]} if is_findable else set()
