"""Tells the fields that a client has changed in a run context from those that it only echoes back.

An AG-UI client sends its whole copy with every request. That copy may be redacted or out of date, so a field
is set only if its value is new. Values are stored as digests.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from engine_svc.store.records import digest

_MAX_REDACTED = 1000


class SharedState(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the engine knows of a client's copy of the run context. It is stored as JSON.

    Each digest is of a field's name and its value, unless a comment says otherwise.
    """

    # `sent` has the fields that the client had before the last snapshot. `shown` has the fields of that
    # snapshot, or is None if no snapshot has answered the client's last request.
    sent: frozenset[str] = frozenset()
    shown: frozenset[str] | None = None
    # The fields that the client has set in the last turn. These digests are of their names alone.
    changed: frozenset[str] = frozenset()
    # The digests of the texts that a policy has redacted, as they appeared in any snapshot.
    redacted: tuple[str, ...] = ()

    def changes(self, state: Mapping[str, Any], *, was_delivered: bool) -> dict[str, Any]:
        """Return the fields that are not echoes. `was_delivered` says if the client got the last snapshot."""
        echoes = self.shown or frozenset()
        if self.shown is None or not was_delivered:
            echoes |= self.sent
        return {name: value for name, value in state.items() if _field_digest(name, value) not in echoes}

    def set_in_last_turn(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in state.items() if _field_digest(name, None) in self.changed}

    def redacted_in(self, state: Mapping[str, Any]) -> set[str]:
        """Return the names of the fields that hold redacted text."""
        if not (redacted := set(self.redacted)):
            return set()
        return {
            name for name, value in state.items() if not redacted.isdisjoint(_text_digests(_strings(value)))
        }

    def after_request(
        self, state: Mapping[str, Any], changes: Mapping[str, Any], *, resumes: bool
    ) -> "SharedState":
        """Return this record, updated for a request that sent `state` and set the fields in `changes`."""
        changed = _field_digests(dict.fromkeys(changes)) | (self.changed if resumes else frozenset())
        return SharedState(_field_digests(state), None, changed, self.redacted)

    def after_snapshot(self, shown: Mapping[str, Any], real: Mapping[str, Any]) -> "SharedState":
        """Return this record, updated for a snapshot that showed the context `real` as `shown`."""
        added = _text_digests(set(_strings(shown)) - set(_strings(real)))
        redacted = tuple(dict.fromkeys((*self.redacted, *added)))[-_MAX_REDACTED:]
        return SharedState(
            self.sent | (self.shown or frozenset()), _field_digests(shown), self.changed, redacted
        )


def _field_digests(state: Mapping[str, Any]) -> frozenset[str]:
    return frozenset(_field_digest(name, value) for name, value in state.items())


def _field_digest(name: str, value: object) -> str:
    """Return a field's digest. Numbers count as doubles, since that is how JavaScript sends them back."""
    as_doubles = json.loads(msgspec.json.encode([name, value]), parse_int=float)
    return digest(msgspec.json.encode(as_doubles, order="sorted"))[:16]


def _text_digests(texts: Iterable[str]) -> Iterator[str]:
    return (digest(text.encode())[:16] for text in set(texts))


def _strings(value: object) -> Iterator[str]:
    """Yield every string in a JSON value, including the keys of objects."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(each)
