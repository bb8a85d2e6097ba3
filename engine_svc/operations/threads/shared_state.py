"""Tells what a client has changed in a run context from what it only sends back.

An AG-UI client sends its whole copy with every request. That copy may be redacted or out of date, so a field
is set only if its value is new. Values are remembered as digests.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from engine_svc.store.records import digest

_MAX_REDACTED = 1000


class SharedState(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is known of a client's copy. Each digest is of a field's name and its value."""

    # The fields that it had before the last snapshot, and those of that snapshot, if one has answered its
    # last request.
    sent: frozenset[str] = frozenset()
    shown: frozenset[str] | None = None
    # The fields that it has set in the last turn. These digests are of their names alone.
    changed: frozenset[str] = frozenset()
    # The texts that a policy has put in place of others, in any snapshot.
    redacted: tuple[str, ...] = ()

    def changes(self, state: Mapping[str, Any], *, was_delivered: bool) -> dict[str, Any]:
        """The fields that are no echo. The flag says whether the client has had the last snapshot."""
        echoes = self.shown or frozenset()
        if self.shown is None or not was_delivered:
            echoes |= self.sent
        return {name: value for name, value in state.items() if _digest(name, value) not in echoes}

    def set_in_last_turn(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in state.items() if _digest(name, None) in self.changed}

    def redacted_in(self, state: Mapping[str, Any]) -> set[str]:
        """The names of the fields that hold such a text."""
        if not (redacted := set(self.redacted)):
            return set()
        return {name for name, value in state.items() if not redacted.isdisjoint(_digests(_texts(value)))}

    def after_request(
        self, state: Mapping[str, Any], changes: Mapping[str, Any], *, resumes: bool
    ) -> "SharedState":
        changed = _fields(dict.fromkeys(changes)) | (self.changed if resumes else frozenset())
        return SharedState(_fields(state), None, changed, self.redacted)

    def after_snapshot(self, shown: Mapping[str, Any], real: Mapping[str, Any]) -> "SharedState":
        added = _digests(set(_texts(shown)) - set(_texts(real)))
        redacted = tuple(dict.fromkeys((*self.redacted, *added)))[-_MAX_REDACTED:]
        return SharedState(self.sent | (self.shown or frozenset()), _fields(shown), self.changed, redacted)


def _fields(state: Mapping[str, Any]) -> frozenset[str]:
    return frozenset(_digest(name, value) for name, value in state.items())


def _digest(name: str, value: object) -> str:
    """Numbers count as doubles, since that is how JavaScript sends them back."""
    as_doubles = json.loads(msgspec.json.encode([name, value]), parse_int=float)
    return digest(msgspec.json.encode(as_doubles, order="sorted"))[:16]


def _digests(texts: Iterable[str]) -> Iterator[str]:
    return (digest(text.encode())[:16] for text in set(texts))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(each)
