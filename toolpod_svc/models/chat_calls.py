"""Joins the fragments of a Chat Completions stream into tool calls.

Servers differ. Some give every call the same index, some repeat the id and name in each fragment or make up a
new id for each, and some send `{}` before the arguments or all of the arguments again after them. Fragments
that could be one call or two count as one, because an extra call could repeat an effect such as a payment.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

from agentengine._internal import json_values
from agentengine._internal.items import Item
from toolpod_svc.models import output
from toolpod_svc.models.reasoning import SIGNATURE

_SPACE = re.compile(r"\s*")


@dataclass
class _PartialCall:
    """A call, or one or more fragments of it."""

    # The place of its first fragment in the stream.
    position: int
    id: str
    name: str
    pieces: list[str] = field(default_factory=list)
    signature: str = ""

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    def item(self) -> Item:
        call = output.call(self.id, self.name, self.arguments)
        return call | {"provider_data": {SIGNATURE: self.signature}} if self.signature else call


class ToolCallAssembler:
    """Collects the tool call fragments of one stream, and joins them into function call items at its end."""

    def __init__(self) -> None:
        self._fragments: list[tuple[int | None, _PartialCall]] = []

    def add(self, fragment: output.Json) -> None:
        function = fragment.get("function") or {}
        call = _PartialCall(len(self._fragments), fragment.get("id") or "", function.get("name") or "")
        if arguments := output.arguments_text(function.get("arguments")):
            call.pieces.append(arguments)
        call.signature = _signature(fragment)
        if call.id or call.name or call.pieces or call.signature:
            self._fragments.append((fragment.get("index"), call))

    def result(self) -> list[Item]:
        calls = [call for fragments in self._by_index() for call in _merge_repeats(_split(fragments))]
        calls.sort(key=lambda call: call.position)
        return [call.item() for call in calls if call.name or call.pieces]

    def _by_index(self) -> list[list[_PartialCall]]:
        """Group the fragments. An index that never gets a name continues the one before it."""
        named = {index for index, fragment in self._fragments if fragment.name}
        groups: dict[int | None, list[_PartialCall]] = {}
        group: list[_PartialCall] = []
        for index, fragment in self._fragments:
            if index in named or not groups:
                group = groups.setdefault(index, [])
            group.append(fragment)
        return list(groups.values())


def _signature(fragment: output.Json) -> str:
    """Return Gemini's thought signature, from where Google's own server or LiteLLM puts it."""
    extra = fragment.get("extra_content")
    candidates = [
        extra.get("google") if isinstance(extra, dict) else None,
        fragment.get("provider_specific_fields"),
    ]
    return next(
        (each[SIGNATURE] for each in candidates if isinstance(each, dict) and each.get(SIGNATURE)), ""
    )


def _split(fragments: list[_PartialCall]) -> Iterator[_PartialCall]:
    """Join one index's fragments into parts. A name starts a new part if it is new or follows whole JSON."""
    text = "".join(fragment.arguments for fragment in fragments).rstrip()
    ends = set(_value_ends(text))
    # Broken JSON does not show where its call ends, so the ids have to.
    by_id = bool(text) and len(text) not in ends
    call, length, whole = _PartialCall(fragments[0].position, "", ""), 0, False
    for fragment in fragments:
        if fragment.name and call.name and (whole or _is_another_call(call, fragment, by_id)):
            yield call
            call, whole = _PartialCall(fragment.position, "", ""), False
        if fragment.id and not (call.id and call.pieces):
            call.id = fragment.id
        call.name = fragment.name or call.name
        call.pieces += fragment.pieces
        call.signature = fragment.signature or call.signature
        if piece := fragment.arguments.rstrip():
            whole = length + len(piece) in ends
        length += len(fragment.arguments)
    yield call


def _is_another_call(call: _PartialCall, fragment: _PartialCall, by_id: bool) -> bool:
    if call.id and fragment.id in ("", call.id):
        return False  # a new name under the call's own id only corrects its name, as in the SDK
    return fragment.name != call.name or (by_id and bool(call.id))


def _value_ends(text: str) -> list[int]:
    """Return the offset at which each of the consecutive JSON values in `text` ends."""
    ends, end, decoder = [], 0, json.JSONDecoder()
    with suppress(ValueError, RecursionError):
        while space := _SPACE.match(text, end):
            _, end = decoder.raw_decode(text, space.end())
            ends.append(end)
    return ends


def _merge_repeats(parts: Iterator[_PartialCall]) -> list[_PartialCall]:
    """Merge each part that repeats the call before it into that call. Its arguments win unless empty."""
    calls: list[_PartialCall] = []
    for part in parts:
        if part.pieces:
            part.pieces = [_last_version(part.arguments)]
        if not calls or _is_new_call(calls[-1], part):
            calls.append(part)
            continue
        calls[-1].signature = part.signature or calls[-1].signature
        if not json_values.is_empty(part.arguments):
            calls[-1].pieces = part.pieces
    return calls


def _is_new_call(call: _PartialCall, part: _PartialCall) -> bool:
    if part.name != call.name:
        return True
    if call.id and part.id not in ("", call.id):
        return bool(part.arguments.strip())
    # With no id to say that they are one call, arguments that merely begin alike are another call's.
    return not _is_repeat(call.arguments, part.arguments, may_grow=bool(call.id))


def _last_version(arguments: str) -> str:
    """Return the last of several JSON values that repeat each other.

    Any other text is returned as it is. Such text is not valid as arguments, so no tool runs with it.
    """
    ends = _value_ends(arguments)
    if len(ends) < 2 or arguments[ends[-1] :].strip():
        return arguments
    values = [arguments[start:end].strip() for start, end in pairwise([0, *ends])]
    versions = [value for value in values if not json_values.is_empty(value)] or values
    are_repeats = all(_is_repeat(*pair, may_grow=True) for pair in pairwise(versions))
    return versions[-1] if are_repeats else arguments


def _is_repeat(earlier: str, later: str, *, may_grow: bool) -> bool:
    """Whether two arguments are equal, or one is empty.

    With `may_grow`, `later` may also extend `earlier`.
    """
    if json_values.is_empty(earlier) or json_values.is_empty(later):
        return True
    if may_grow and later.strip().startswith(earlier.strip().rstrip('"]} \n')):
        return True
    return json_values.normalized(earlier) == json_values.normalized(later)
