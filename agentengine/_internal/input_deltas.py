"""Sends a pod only what a model call adds to the input of the last one on the same stream.

Otherwise the engine's work would grow with the square of a turn's length.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agentengine._internal import optimizations
from agentengine._internal.items import json_array
from agentengine._internal.service.fair_share import FairShare
from agentengine._internal.wire.toolpod_pb2 import RunModelRequest


class Items:
    """Encoded items. A list that only adds to another shares its storage, and so costs only what it adds."""

    def __init__(self) -> None:
        self._items: list[bytes] = []
        # The size of the first n items, each with the bracket or comma before it.
        self._sizes = [0]
        self._length = 0

    def __iter__(self) -> Iterator[bytes]:
        return itertools.islice(self._items, self._length)

    @property
    def size(self) -> int:
        return self._sizes[self._length]

    def continued(self, kept: int, added: Iterable[bytes]) -> "Items":
        """Its first `kept` items, and then those that are added."""
        new, kept = Items(), min(kept, self._length)
        new._items, new._sizes = self._items, self._sizes
        if kept < len(self._items):
            new._items, new._sizes = self._items[:kept], self._sizes[: kept + 1]
        for item in added:
            new._items.append(item)
            new._sizes.append(new._sizes[-1] + 1 + len(item))
        new._length = len(new._items)
        return new

    def beyond(self, earlier: "Items") -> list[bytes] | None:
        """What it adds to the earlier list, or None if it is not known to begin with that."""
        if self._items is earlier._items and earlier._length <= self._length:
            return self._items[earlier._length : self._length]
        return None


class InputParts(NamedTuple):
    """A model call's input in the engine."""

    # Each has one or more items, such as those of an earlier turn.
    first: Sequence[bytes] = ()
    rest: Items = Items()

    @property
    def size(self) -> int:
        return _size_of(self.first) + self.rest.size + 1


def _size_of(pieces: Sequence[bytes]) -> int:
    return len(pieces) + sum(map(len, pieces))


def set_input(request: RunModelRequest, input: InputParts, kept: InputParts) -> None:
    """`kept` is the input that the pod has kept."""
    same = [*map(operator.eq, input.first, kept.first), False].index(False)
    added = input.rest.beyond(kept.rest) if same == len(input.first) == len(kept.first) else None
    if added is None:
        request.kept_bytes, added = _size_of(input.first[:same]), [*input.first[same:], *input.rest]
    else:
        request.kept_bytes = kept.size - 1
    request.input = b",".join([b"", *added]) + b"]" if request.kept_bytes else json_array(added)


class ModelInput:
    """A JSON array of items. A search in it skips what was searched in the input that it begins with."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        # By text, how many of the first bytes are known not to hold it.
        self._searched: dict[bytes, int] = {}

    def __contains__(self, text: bytes) -> bool:
        if not (found := self.data.find(text, max(0, self._searched.get(text, 0) - len(text))) >= 0):
            self._searched[text] = len(self.data)
        return found

    def continued(self, kept_bytes: int, rest: bytes) -> "ModelInput":
        whole = ModelInput(b"".join([memoryview(self.data)[:kept_bytes], rest]) if kept_bytes else rest)
        whole._searched = {text: min(size, kept_bytes) for text, size in self._searched.items()}
        return whole


class CachedInput:
    """A pod's copy of the last input on one stream. All of its streams share the `room`."""

    def __init__(self, room: FairShare) -> None:
        self._room, self._input = room, ModelInput(b"")

    def take_input(self, request: RunModelRequest) -> ModelInput:
        """The request's whole input."""
        whole = self._input.continued(request.kept_bytes, request.input)
        self.close()
        return whole

    def keep(self, input: ModelInput) -> bool:
        """Whether there is room for it."""
        if fits := optimizations.ARE_ON and self._room.total + len(input.data) <= self._room.limit:
            self._input = input
            self._room.add("", len(input.data))
        return fits

    def close(self) -> None:
        self._room.add("", -len(self._input.data))
        self._input = ModelInput(b"")
