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
from engine_svc.policies.screening import Screening
from engine_svc.store.records import Activity, redacted
from engine_svc.transcript import Transcript

# A shorter value would be found inside other words.
_SHORTEST_VALUE = 4
# A string in compact JSON, and the colon after it if it is a key.
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"(:)?')


class Redactor:
    """Applies the policies, each tool's `redact_fields` and the guardrails' verdicts to one turn's texts."""

    def __init__(self, transcript: Transcript, rules: Rules | None, settings: EngineSettings) -> None:
        self._transcript, self._activities, self._settings = transcript, transcript.activities, settings
        stages = (rules.llm_input, rules.llm_output, rules.tool_input, rules.tool_output) if rules else ()
        self._screens = list(filter(None, stages))
        self.has_guardrails = any(
            each.action != "log_only" for screen in self._screens for each, _ in screen.guardrails
        )
        self._calls: dict[str, set[str]] = {}
        # By an activity's path, the values that are hidden wherever they appear.
        self._hidden: dict[str, set[str]] = {}
        self._values: list[str] = []
        self._read: dict[str, Activity] = {}
        # By path, how each activity stood when its values were read, if those may still change.
        self._watched: dict[str, tuple[str, bytes]] = {}
        self._events_read = 0
        # The model calls whose output guardrails have passed.
        self._passed: set[str] = set()

    @property
    def hides_values(self) -> bool:
        return bool(self._values)

    def refresh(self, *ended: Activity) -> None:
        """Take in what has been recorded since, and the outcome of `ended`. Call it before each span."""
        activities, events = self._activities, self._transcript.events
        passed = {event.path for event in events[self._events_read :] if event.kind == "passed"}
        self._events_read = len(events)
        self._passed |= passed
        new = list(
            takewhile(lambda each: self._read.get(each.path) is not each, reversed(activities.values()))
        )
        for each in new:
            self._read[each.path] = each
            if each.call_id and each.kind != "approval":
                self._calls.setdefault(each.call_id, set()).add(each.path)
        watched = (activities[path] for path in self._watched if path in activities)
        changed = [
            each
            for each in watched
            if (each.status, each.detail) != self._watched[each.path] or each.path in passed
        ]
        if sum(map(self._read_values, (*new, *changed, *ended))):
            self._values = _longest_first(self._hidden.values())

    def _read_values(self, activity: Activity) -> bool:
        """Gives whether the activity can have any values to hide."""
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
                values += _leaves([arguments.get(field) for field in detail.redact_fields])
        self._hidden[activity.path] = {form for value in values for form in _forms(value)}
        return True

    def forget_withheld(self) -> None:
        """The turn has completed, so its answer has passed its guardrails."""
        of_calls = (each for path, each in self._hidden.items() if self._read[path].kind != "model")
        self._values = _longest_first(of_calls)

    def redact(self, text: str) -> str:
        """Every guardrail applies, whatever its stage, since a text moves from one stage to the next."""
        for screen in self._screens:
            screening = Screening(screen, self._settings)
            try:
                text = screening.text(text)
            except Exception:
                return REDACTED
            if screening.did("block", "require_review"):
                return REDACTED
        for value in self._values:
            text = text.replace(value, REDACTED)
        return text

    def text(self, text: str) -> str:
        return content.for_span(text, self.redact)

    def calls_with_id(self, call_id: str) -> list[Activity]:
        """Two runs may use the same id. A call of an earlier turn has no activity here."""
        return [self._activities[path] for path in self._calls.get(call_id, ()) if path in self._activities]

    def arguments(self, encoded: str, calls: list[Activity]) -> str:
        """Without a call to an offered tool, nothing says which of the arguments are to be hidden."""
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
        """A result may repeat the arguments in `redact_fields`."""
        may_show = calls and all(
            call_states.may_show_result(call, self._activities)
            and not (call.details.redact_fields or call.results.secrets)
            for call in calls
        )
        return self.text(text) if may_show else REDACTED


def _longest_first(groups: Iterable[set[str]]) -> list[str]:
    return sorted(set[str]().union(*groups), key=len, reverse=True)


def without_strings(encoded: str) -> str:
    """JSON with only its keys, numbers and booleans left."""
    return _JSON_STRING.sub(lambda found: found[0] if found[1] else f'"{REDACTED}"', encoded)


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _leaves(inner)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _forms(value: str) -> set[str]:
    """The value as it is, and as JSON writes it."""
    is_findable = _SHORTEST_VALUE <= len(value) <= content.MAX_READ_BYTES
    return {value, msgspec.json.encode(value).decode()[1:-1]} if is_findable else set()
