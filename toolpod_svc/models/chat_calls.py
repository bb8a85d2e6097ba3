"""Joins the fragments of a Chat Completions stream into tool calls.

Servers differ. Some give every call the same index, some repeat the id and name in each fragment or make up a
new id for each, and some send `{}` before the arguments or all of the arguments again after them. Fragments
that could be one call or two are one, since a call too many may pay twice.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from agentengine._internal import json_values
from agentengine._internal.wire.toolpod_pb2 import OutputCall
from toolpod_svc.models import output

_SPACE = re.compile(r"\s*")


@dataclass
class _Call:
    """A call, or one or more fragments of it."""

    # The place of its first fragment in the stream.
    position: int
    id: str
    name: str
    pieces: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)


class ChatCalls:
    def __init__(self) -> None:
        self._fragments: list[tuple[int | None, _Call]] = []

    def add(self, fragment: output.Json) -> None:
        function = fragment.get("function") or {}
        call = _Call(len(self._fragments), fragment.get("id") or "", function.get("name") or "")
        if arguments := output.arguments_text(function.get("arguments")):
            call.pieces.append(arguments)
        if call.id or call.name or call.pieces:
            self._fragments.append((fragment.get("index"), call))

    def result(self) -> list[OutputCall]:
        calls: list[_Call] = []
        for fragments in self._by_index():
            # A part without a name belongs to the part before it. Only then can calls be compared.
            named = _merge(_split(fragments), lambda call, part: bool(call.name and part.name))
            calls += _merge(named, _is_new_call)
        calls.sort(key=lambda call: call.position)
        return [output.call(call.id, call.name, call.arguments) for call in calls if call.name or call.pieces]

    def _by_index(self) -> list[list[_Call]]:
        """Group the fragments. An index that never gets a name continues the one before it."""
        named = {index for index, fragment in self._fragments if fragment.name}
        groups: dict[int | None, list[_Call]] = {}
        group: list[_Call] = []
        for index, fragment in self._fragments:
            if index in named or not groups:
                group = groups.setdefault(index, [])
            group.append(fragment)
        return list(groups.values())


def _split(fragments: list[_Call]) -> Iterator[_Call]:
    """Join one index's fragments. Begin again after each whole JSON value, and for another function."""
    ends = _value_ends("".join(fragment.arguments for fragment in fragments))
    call, length, whole = _Call(fragments[0].position, "", ""), 0, False
    for fragment in fragments:
        text = fragment.arguments
        if whole or _is_another_function(call, fragment):
            yield call
            call, whole = _Call(fragment.position, "", ""), False
        if fragment.id and not (call.id and call.pieces):
            call.id = fragment.id
        call.name = fragment.name or call.name
        call.pieces += fragment.pieces
        if text.strip():
            whole = length + len(text.rstrip()) in ends
        length += len(text)
    yield call


def _is_another_function(call: _Call, fragment: _Call) -> bool:
    """A new name under the call's own id only corrects its name, as in the SDK."""
    same_id = call.id and fragment.id in ("", call.id)
    return bool(call.name and fragment.name not in ("", call.name) and not same_id)


def _value_ends(text: str) -> set[int]:
    """The offsets at which the JSON values that follow each other in `text` end."""
    ends, end, decoder = set(), 0, json.JSONDecoder()
    with suppress(ValueError, RecursionError):
        while space := _SPACE.match(text, end):
            _, end = decoder.raw_decode(text, space.end())
            ends.add(end)
    return ends


def _merge(parts: Iterator[_Call], is_new: Callable[[_Call, _Call], bool]) -> Iterator[_Call]:
    """A part that is not new replaces the arguments of the call before it, if it has any."""
    call = next(parts)
    for part in parts:
        if is_new(call, part):
            yield call
            call = part
            continue
        call.id, call.name = call.id or part.id, call.name or part.name
        if not json_values.is_empty(part.arguments) or not call.arguments.strip():
            call.pieces = part.pieces
    yield call


def _is_new_call(call: _Call, part: _Call) -> bool:
    if part.name != call.name:
        return True
    if not part.arguments.strip():
        return False
    if call.id or part.id:
        return bool(call.id) and part.id not in ("", call.id)
    both = call.arguments, part.arguments
    return not any(map(json_values.is_empty, both)) and len(set(map(json_values.normalized, both))) > 1
