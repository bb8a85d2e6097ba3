"""Runs one stage's guardrails over the texts of one call."""

import asyncio
import functools
import heapq
import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.items import UnreadableItemError
from engine_svc.policies.document import Guardrail, Stage
from engine_svc.policies.patterns import Patterns
from engine_svc.store.records import PolicyMatch

T = TypeVar("T")

# Below this size, screening on the event loop takes less time than waking a thread.
_INLINE_BYTES = 16 * 1024
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_ESCAPED_SPACE = re.compile(rb"\\(?:[nrtfbv]|x[0-9a-f]{2}|u[0-9a-fA-F]{4})")
# How many screened strings of one JSON text are cached. Keys repeat, so this saves searches.
_CACHED_STRINGS = 256
_SUBJECTS = {
    "llm_input": "the model's input",
    "llm_output": "the model's response",
    "tool_input": "the input of tool {tool!r}",
    "tool_output": "the output of tool {tool!r}",
}


def denial(message: str) -> TurnError:
    """Return the error with which a policy fails a turn."""
    return TurnError(FailureCode.POLICY_DENIED, message)


class StageGuardrails:
    """The guardrails of one stage, compiled."""

    def __init__(self, stage: Stage, guardrails: Iterable[Guardrail]) -> None:
        self.stage = stage
        # Each guardrail, with the indexes of its patterns in `self.patterns`.
        self.guardrails: list[tuple[Guardrail, frozenset[int]]] = []
        values: list[str] = []
        for guardrail in guardrails:
            if guardrail.covers(stage):
                first = len(values)
                values += [pattern.value for pattern in guardrail.config.match_patterns]
                self.guardrails.append((guardrail, frozenset(range(first, len(values)))))
        self.patterns = Patterns(values)

    def __bool__(self) -> bool:
        return bool(self.guardrails)


class _LimitExceeded(Exception):
    """Screening took too long, or its replacements added too much. The message is safe to show."""


class Screener:
    """Applies one stage's guardrails to the texts of one call, and collects the guardrails that matched.

    `text`, `arguments`, `json` and `values` each return their input with the replacements made. Call them
    inside `run` to have a block raise `TurnError`.
    """

    def __init__(self, stage: StageGuardrails, settings: EngineSettings, tool: str = "") -> None:
        self._stage, self._settings, self._tool = stage, settings, tool
        self._deadline = time.monotonic() + settings.policy_seconds
        self._growth_left = settings.max_tool_bytes
        self.matched: set[str] = set()

    @property
    def matches(self) -> list[PolicyMatch]:
        return [PolicyMatch(each.name, each.action, self._stage.stage) for each in self.matched_guardrails()]

    def matched_guardrails(self, *actions: str) -> list[Guardrail]:
        """Return the guardrails that matched. If `actions` are given, return only those with one of them."""
        if not self.matched:
            return []
        matched = (each for each, _ in self._stage.guardrails if each.name in self.matched)
        return [each for each in matched if each.action in actions or not actions]

    async def run(self, size: int, work: Callable[[], T], matches: list[PolicyMatch]) -> T:
        """Call `work`, which screens about `size` bytes, and add the guardrails that matched to `matches`.

        Large work runs in a thread. Raises `TurnError` if a guardrail blocks the text, or if screening fails.
        """
        subject = _SUBJECTS[self._stage.stage].format(tool=self._tool)
        try:
            result = work() if size < _INLINE_BYTES else await asyncio.to_thread(work)
        except Exception as error:
            # Another exception's own message could quote the text.
            cause = str(error) if isinstance(error, _LimitExceeded) else f"it raised {type(error).__name__}."
            if isinstance(error, UnreadableItemError):
                cause = f"it holds content of type {str(error)[:64]!r}, which they cannot read."
            raise denial(f"The guardrails could not be evaluated on {subject}: {cause}") from None
        finally:
            matches += [match for match in self.matches if match not in matches]
        if blockers := self.matched_guardrails("block"):
            raise denial(f"The project's guardrail {blockers[0].name!r} blocked {subject}.")
        return result

    def text(self, text: str, actions: Sequence[str] = ()) -> str:
        """Screen a text. If `actions` is given, only the guardrails with one of those actions apply."""
        return self._screen_bytes(text.encode(), actions).decode()

    def _screen_bytes(self, data: bytes, actions: Sequence[str]) -> bytes:
        if not _is_json(data):
            return self._apply_guardrails(data, actions)
        # Screen each JSON string on its own, so that no escape hides a match and no match runs past the
        # string's end. Then screen what lies between the changed strings, to catch numbers and patterns that
        # include a key.
        result, done = bytearray(), 0
        screen_string = functools.lru_cache(_CACHED_STRINGS)(
            lambda each: self._screen_json_string(each, actions)
        )
        for string in _JSON_STRING.finditer(data):
            if (screened := screen_string(string[0])) != string[0]:
                result += self._apply_guardrails(data[done : string.start()], actions) + screened
                done = string.end()
        return bytes(result + self._apply_guardrails(data[done:], actions))

    def arguments(self, arguments: bytes) -> bytes:
        """Screen only the string values in a call's arguments, so that they stay valid JSON."""
        original = msgspec.json.decode(arguments)
        screened = self.values(original)
        return arguments if screened == original else msgspec.json.encode(screened)

    def json(self, encoded: bytes) -> bytes:
        """Screen all of a JSON value. If that leaves it invalid, as for a number, it becomes a string."""
        screened = self._screen_bytes(b"[%b]" % encoded, ())
        is_valid = screened.startswith(b"[") and _is_json(screened)
        return screened[1:-1] if is_valid else msgspec.json.encode(screened.decode())

    def values(self, value: Any) -> Any:
        """Screen every string in a decoded JSON value, except the keys."""
        if isinstance(value, dict):
            return {key: self.values(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.values(inner) for inner in value]
        return self.text(value) if isinstance(value, str) else value

    def _screen_json_string(self, string: bytes, actions: Sequence[str]) -> bytes:
        original = msgspec.json.decode(string, type=str).encode() if b"\\" in string else string[1:-1]
        screened = self._screen_bytes(original, actions)
        return string if screened == original else msgspec.json.encode(screened.decode())

    def _found_in(self, text: bytes) -> set[int]:
        return {
            number for variant in _search_variants(text) for number in self._stage.patterns.found_in(variant)
        }

    def _apply_guardrails(self, text: bytes, actions: Sequence[str]) -> bytes:
        """Apply the guardrails in order. Each sees the replacements of those before it."""
        self._check_time()
        found = self._found_in(text)
        for guardrail, numbers in self._stage.guardrails if found else ():
            other_tool = self._tool and guardrail.tools and self._tool not in guardrail.tools
            if found.isdisjoint(numbers) or other_tool or (actions and guardrail.action not in actions):
                continue
            self.matched.add(guardrail.name)
            if guardrail.action == "modify":
                text = self._replace(text, found & numbers, guardrail.config.replacement_text.encode())
                found = self._found_in(text)
        return text

    def _replace(self, text: bytes, numbers: set[int], replacement: bytes) -> bytes:
        """Replace each match of these patterns. Matches that overlap get one replacement."""
        result, done = bytearray(), 0
        searches = (self._stage.patterns.spans(numbers, variant) for variant in _search_variants(text))
        for start, end in heapq.merge(*searches):
            self._check_time()
            if replacement and replacement in text[max(0, end - len(replacement)) : start + len(replacement)]:
                continue  # The match is inside a replacement from an earlier stage.
            if done <= start < end:
                result += text[done:start] + replacement
                self._growth_left -= len(replacement) - (end - start)
            if start < end:
                done = max(done, end)
            if self._growth_left < 0:
                raise _LimitExceeded(
                    f"their replacements add more than {self._settings.max_tool_bytes:,} bytes. "
                    "Shorten replacement_text, or raise --max-tool-bytes."
                )
        return bytes(result + text[done:])

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise _LimitExceeded(
                f"they took more than {self._settings.policy_seconds:g} s. "
                "Simplify their patterns, or raise --policy-seconds."
            )


def _search_variants(text: bytes) -> list[bytes]:
    """Return the text, and a copy with its escapes blanked if it has any.

    Without the copy, the letter of an escaped line break would be read as part of the next word.
    """
    return [text, _ESCAPED_SPACE.sub(lambda escape: b" " * len(escape[0]), text)] if b"\\" in text else [text]


def _is_json(data: bytes) -> bool:
    if data.lstrip()[:1] not in (b"{", b"["):
        return False
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
